"""The base class of pretrained networks, and the stem that turns their features into capsules."""

import math
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ibcaps_jax.errors import UserError
from ibcaps_jax.layers.vectors import squash

IMAGENET_MEAN = np.array([[[[0.485, 0.456, 0.406]]]], np.float32)
IMAGENET_STD = np.array([[[[0.229, 0.224, 0.225]]]], np.float32)


def make_pooling_matrix(input_size: int, output_size: int) -> np.ndarray:
    """Adaptive average pooling along one axis, [output_size, input_size]."""
    cells, indices = np.arange(output_size)[:, None], np.arange(input_size)[None]
    is_inside = (indices >= cells * input_size // output_size) & (
        indices * output_size < (cells + 1) * input_size
    )
    return (is_inside / is_inside.sum(1, keepdims=True)).astype(np.float32)


class Backbone(nn.Module, kw_only=True):
    """Grey or RGB images in [0, 1] → features [batch, grid, grid, channels] in float32.

    Attributes:
        resolution: images are resized to about this many pixels squared, at their aspect ratio.
        grid: the feature map is averaged over this many cells on each side.
        dtype: of the matmuls and convolutions.
    """

    size_multiple: ClassVar[int] = 1  # of each side of the resized images
    resolution: int = 224
    grid: int = 1
    dtype: DTypeLike = jnp.float32

    def __call__(self, images: Array, train: bool = False) -> Array:
        batch, height, width, channel_count = images.shape
        if channel_count not in (1, 3):
            raise UserError(
                f"A pretrained stem takes 1 or 3 channels, and its input has {channel_count}. It "
                "needs grey or RGB images, and model.input=image."
            )
        scale = self.resolution / math.sqrt(height * width) / self.size_multiple
        size = (max(round(side * scale), 1) * self.size_multiple for side in (height, width))
        resized = jax.image.resize(images, (batch, *size, channel_count), "bicubic").clip(0, 1)
        features = self.compute_map((resized - IMAGENET_MEAN) / IMAGENET_STD, train)
        matrices = (make_pooling_matrix(side, self.grid) for side in features.shape[1:3])
        return jnp.einsum("ri,cj,bijf->brcf", *matrices, features.astype(jnp.float32))

    def compute_map(self, images: Array, train: bool = False) -> Array:
        """Normalised RGB images → the last feature map, [batch, rows, columns, channels]."""
        raise NotImplementedError

    def get_torch_name(self, name: str) -> str:
        """Returns the published name of the variable `name`, such as "layer1.0.conv1.weight"."""
        return name


class PretrainedCapsules(nn.Module):
    """Images in [0, 1] → capsules [batch, grid, grid, types, dim], with no new parameters.

    Each position's features are standardised, and each `dim` consecutive ones form a capsule.

    Attributes:
        backbone: the pretrained network.
        dim: components of each capsule.
        squashed: whether the capsules are squashed.
    """

    backbone: Backbone
    dim: int = 8
    squashed: bool = True

    def __call__(self, images: Array, train: bool = False) -> Array:
        features = jax.nn.standardize(self.backbone(images, train))
        if features.shape[-1] % self.dim:
            raise UserError(
                f"model.capsule_dim is {self.dim}, which does not divide the pretrained stem's "
                f"{features.shape[-1]} features. Choose a power of two."
            )
        s = features.reshape(*features.shape[:3], -1, self.dim) / math.sqrt(self.dim)
        return squash(s) if self.squashed else s
