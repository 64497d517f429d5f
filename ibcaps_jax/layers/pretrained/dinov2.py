"""DINOv2 (Oquab et al., 2023, arXiv 2304.07193), as `transformers.Dinov2Model` computes it."""

import math
import re
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from ibcaps_jax.layers.pretrained.backbone import Backbone

PATCH_SIZE = 14
POSITION_GRID = 37  # patches on each side of the 518x518 images of pretraining
EPSILON = 1e-6
TORCH_PREFIXES = {
    "patches": "embeddings.patch_embeddings.projection",
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "norm": "layernorm",
    r"layer(\d+)\.(query|key|value)": r"encoder.layer.\1.attention.attention.\2",
    r"layer(\d+)\.output": r"encoder.layer.\1.attention.output.dense",
    r"layer(\d+)\.(fc\d)": r"encoder.layer.\1.mlp.\2",
    r"layer(\d+)\.(norm\d)": r"encoder.layer.\1.\2",
    r"layer(\d+)\.(layer_scale\d)": r"encoder.layer.\1.\2.lambda1",
}


def make_bicubic_matrix(input_size: int, output_size: int) -> np.ndarray:
    """PyTorch's bicubic interpolation along one axis, [output_size, input_size].

    `jax.image.resize` has another kernel: Keys's with a = -0.5, where PyTorch has a = -0.75.
    """
    a, centers = -0.75, (np.arange(output_size)[:, None] + 0.5) * input_size / output_size - 0.5
    taps = np.floor(centers).astype(int) + np.arange(-1, 3)[None]
    d = np.abs(taps - centers)
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    selection = np.eye(input_size)[taps.clip(0, input_size - 1)]
    return np.einsum("ot,oti->oi", weights, selection).astype(np.float32)


class TransformerLayer(nn.Module):
    """Pre-norm attention and an MLP, each with LayerScale, on tokens [batch, tokens, width]."""

    head_count: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        batch, token_count, width = x.shape

        def project(x: Array, features: int, name: str) -> Array:
            return nn.Dense(features, dtype=self.dtype, name=name)(x)

        def scale_branch(x: Array, name: str) -> Array:
            return x * self.param(name, nn.initializers.ones, (width,))[None]

        x = x.reshape(-1, width)
        h = nn.LayerNorm(EPSILON, name="norm1")(x)
        query, key, value = (
            project(h, width, name).reshape(batch, token_count, self.head_count, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        logits = (query / math.sqrt(query.shape[-1])) @ key.mT
        h = nn.softmax(logits.astype(jnp.float32)).astype(self.dtype) @ value
        x += scale_branch(
            project(h.swapaxes(1, 2).reshape(x.shape), width, "output"), "layer_scale1"
        )

        h = project(nn.LayerNorm(EPSILON, name="norm2")(x), 4 * width, "fc1")
        h = 0.5 * h * (1 + lax.erf(h / math.sqrt(2)))  # GELU. `nn.gelu` uses the slower erfc.
        x += scale_branch(project(h, width, "fc2"), "layer_scale2")
        return x.reshape(batch, token_count, width)


class DinoV2(Backbone):
    """Each position's features are the class token and then that patch's token.

    The defaults are those of ViT-S/14.
    """

    size_multiple: ClassVar[int] = PATCH_SIZE
    width: int = 384
    depth: int = 12
    head_count: int = 6

    @nn.compact
    def compute_map(self, images: Array, train: bool = False) -> Array:
        batch, (rows, columns) = images.shape[0], (n // PATCH_SIZE for n in images.shape[1:3])
        patches = images.reshape(batch, rows, PATCH_SIZE, columns, PATCH_SIZE, 3).swapaxes(2, 3)
        x = nn.Dense(self.width, dtype=self.dtype, name="patches")(
            patches.reshape(batch, rows * columns, -1)
        )
        initializer = nn.initializers.normal(0.02)
        class_token = self.param("class_token", initializer, (self.width,))
        positions = self.param("positions", initializer, (1 + POSITION_GRID**2, self.width))
        patch_positions = jnp.einsum(
            "ri,cj,ijw->rcw",
            make_bicubic_matrix(POSITION_GRID, rows),
            make_bicubic_matrix(POSITION_GRID, columns),
            positions[1:].reshape(POSITION_GRID, POSITION_GRID, -1),
        )
        first = jnp.broadcast_to(class_token + positions[0], (batch, 1, self.width))
        x = jnp.concatenate([first, x + patch_positions.reshape(1, -1, self.width)], 1)
        for index in range(self.depth):
            x = TransformerLayer(self.head_count, self.dtype, name=f"layer{index}")(x)
        x = nn.LayerNorm(EPSILON, name="norm")(x)
        x = jnp.concatenate([jnp.broadcast_to(x[:, :1], x[:, 1:].shape), x[:, 1:]], -1)
        return x.reshape(batch, rows, columns, -1)

    def get_torch_name(self, name: str) -> str:
        pattern = next(p for p in TORCH_PREFIXES if re.match(rf"{p}(\.|$)", name))
        return re.sub(pattern, TORCH_PREFIXES[pattern], name, count=1)
