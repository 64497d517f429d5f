"""Convolutions on maps [batch, rows, columns, channels]."""

import functools
import math

import jax
from jax import Array, lax

from ibcaps_jax.ops import native, spectral
from ibcaps_jax.ops.cpu import strided
from ibcaps_jax.ops.cpu.banded import conv_banded
from ibcaps_jax.ops.cpu.conv_pair import conv_pair_toom_cook, transform_pair_kernel

__all__ = ["conv", "conv_pair", "conv_strided", "transform_pair_kernel"]

MIN_SPECTRAL_BATCH = 64  # A smaller batch does not amortise the transform of the kernel,
MAX_SPECTRAL_POSITIONS = 256  # which has this many taps for images of 40x40.


def conv(x: Array, kernel: Array, padding: int = 0) -> Array:
    """A stride-1 convolution with few channels. For wide 3x3 layers, see `Layout.conv3x3`.

    Args:
        x: [batch, rows, columns, in].
        kernel: [size, size, in, out].
        padding: zeros added on each side of `x`.

    Returns:
        [batch, rows + 2 · padding − size + 1, columns + 2 · padding − size + 1, out].
    """
    return lax.platform_dependent(
        x,
        kernel,
        cpu=functools.partial(conv_banded, padding=padding),
        default=functools.partial(native.conv, padding=padding),
    )


@functools.partial(jax.jit, static_argnames=("stride", "is_padded"))  # Equal layers share a trace.
def conv_strided(x: Array, kernel: Array, stride: int = 1, is_padded: bool = True) -> Array:
    """A convolution with many channels.

    Args:
        x: [batch, rows, columns, in].
        kernel: [size, size, in, out], with an odd size.
        stride: along the rows and the columns.
        is_padded: whether `size // 2` zeros are added on each side.

    Returns:
        [batch, ⌈rows / stride⌉, ⌈columns / stride⌉, out], if it is padded.
    """
    padding = len(kernel) // 2 if is_padded else 0
    return lax.platform_dependent(
        x,
        kernel,
        cpu=functools.partial(strided.conv_strided, stride=stride, padding=padding),
        default=functools.partial(native.conv, padding=padding, stride=stride),
    )


def conv_pair(
    images: Array,
    first_kernel: Array,
    bias: Array,
    second_kernel: Array,
    *,
    transformed_kernel: list[Array] | None = None,
) -> Array:
    """conv(relu(conv(images, first_kernel) + bias), second_kernel, stride 2), without padding.

    This is the paper's stem, and 95% of its model's arithmetic. CPUs use Toom-Cook. CUDA GPUs use
    a DFT, or cuDNN for large images and small batches. Other platforms use their own convolution.

    Args:
        images: [batch, height, width, channels], with height and width at least 17.
        first_kernel: [9, 9, channels, hidden].
        bias: [hidden].
        second_kernel: [9, 9, hidden, features].
        transformed_kernel: `transform_pair_kernel(second_kernel, images.shape)`, which saves the
            CPU that work when the weights are fixed.

    Returns:
        [batch, rows, columns, features], in the dtype of `images`.
    """
    batch = images.shape[0]
    is_large_batch = isinstance(batch, int) and batch >= MIN_SPECTRAL_BATCH
    is_small_map = math.prod(spectral.get_map_shape(images.shape)) <= MAX_SPECTRAL_POSITIONS
    return lax.platform_dependent(
        images,
        first_kernel,
        bias,
        second_kernel,
        cpu=functools.partial(conv_pair_toom_cook, transformed_kernel=transformed_kernel),
        cuda=spectral.conv_pair_spectral if is_large_batch and is_small_map else native.conv_pair,
        default=native.conv_pair,
    )
