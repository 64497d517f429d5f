"""The stem of the stacked capsule autoencoder: four 3x3 convolutions without padding."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from ibcaps_jax import ops
from ibcaps_jax.layers.vectors import squash

STRIDES = (2, 2, 1, 1)
MIN_SIDE = 23  # Smaller images are padded to it.


class StridedCapsules(nn.Module):
    """Images → capsules [batch, rows, columns, types, dim]. A side of 40 gives 5 rows."""

    channels: int = 128
    types: int = 16
    dim: int = 8
    dtype: DTypeLike = jnp.float32
    squashed: bool = True

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> Array:
        padding = [(0, max(MIN_SIDE - side, 0)) for side in images.shape[1:3]]
        x = jnp.pad(images, [(0, 0), *padding, (0, 0)]).astype(self.dtype)
        widths = [self.channels] * (len(STRIDES) - 1) + [self.types * self.dim]
        for index, (width, stride) in enumerate(zip(widths, STRIDES, strict=True)):
            shape = 3, 3, x.shape[-1], width
            kernel = self.param(f"conv_{index}", nn.initializers.lecun_normal(), shape)
            bias = self.param(f"conv_{index}_bias", nn.initializers.zeros, (1, 1, 1, width))
            x = ops.conv_strided(x, kernel.astype(x.dtype), stride, is_padded=False)
            x = nn.relu(x + bias.astype(x.dtype))
        s = x.astype(jnp.float32).reshape(*x.shape[:3], self.types, self.dim)
        return squash(s) if self.squashed else s
