"""Strided convolutions whose gradients avoid XLA's convolution, which is slow inside a loop."""

import functools
import itertools

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibcaps_jax.ops import native
from ibcaps_jax.ops.cpu import conv3x3

MIN_NATIVE_POSITIONS = 100  # of the output map. On a smaller one, XLA's forward pass is slower.


def conv_strided(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """`ops.conv_strided` by the kernel that is fastest for these shapes."""
    if (len(kernel), stride) == (conv3x3.TAP_COUNT, 1):
        return jnp.moveaxis(conv3x3.conv(jnp.moveaxis(x, 0, 2), kernel, padding), 2, 0)
    if len(kernel) > 1 and x.shape[1] * x.shape[2] >= MIN_NATIVE_POSITIONS * stride**2:
        return _conv_native_forward(x, kernel, stride, padding)
    return conv_patches(x, kernel, stride, padding)


def conv_patches(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """Concatenates one strided slice of `x` for each tap, and applies one matmul."""
    padded = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    rows, columns = (side - len(kernel) + 1 for side in padded.shape[1:3])
    windows = [
        lax.slice_in_dim(
            lax.slice_in_dim(padded, top, top + rows, stride, 1), left, left + columns, stride, 2
        )
        for top, left in itertools.product(range(len(kernel)), repeat=2)
    ]
    patches = jnp.concatenate(windows, -1)
    y = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return y.reshape(*patches.shape[:3], -1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _conv_native_forward(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """XLA's convolution, replaced by `conv_patches` wherever it is differentiated."""
    return native.conv(x, kernel, padding, stride)


@_conv_native_forward.defjvp
def _push_tangents(
    stride: int, padding: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    return jax.jvp(
        functools.partial(conv_patches, stride=stride, padding=padding), primals, tangents
    )
