"""Checking the layout and the value range of users' image arrays."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ibcaps_jax.data.bit_depth import check_overflow
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.data.rows import LazyRows
from ibcaps_jax.errors import UserError

type ImageBatch = ArrayLike | Sequence[Image.Image]


def check_shape(
    name: str, images: ImageBatch, size: tuple[int, ...] | None, preprocessing: Preprocessing
) -> np.ndarray:
    try:
        x = cast(np.ndarray, images) if isinstance(images, LazyRows) else np.asarray(images)
    except ValueError as error:
        raise UserError(f"{name} differ in size. Resize them, or give them as files.") from error
    if x.dtype.kind not in "buif":
        raise UserError(f"{name} must be numbers, not {x.dtype}.")
    if x.ndim == 3 and x.shape[-1] not in (1, 3, 4):
        x = x[..., None]
    if x.ndim != 4 or 0 in x.shape[1:]:
        hint = " For one image, add an axis with image[None]." if x.ndim in (2, 3) else ""
        raise UserError(f"{name} must be [n, height, width, channels], not {list(x.shape)}.{hint}")
    _, height, width, channel_count = x.shape
    if (height, width) != size and _is_channels_first(x.shape[1:], preprocessing):
        raise UserError(
            f"{name} are {list(x.shape)}, with the channels first. "
            "Move them last, with images.transpose(0, 2, 3, 1). If they really have "
            f"{channel_count} channels, set data.image_size={height},{width}."
        )
    return x


def _is_channels_first(shape: tuple[int, ...], preprocessing: Preprocessing) -> bool:
    """Returns whether `shape` is more plausible as [channels, height, width]."""
    first, short_side, long_side = shape[0], *sorted(shape[1:])
    if shape[2] <= 4:
        return False
    if preprocessing.is_legacy:
        return first in (1, 3, 4)
    is_square = short_side == long_side != first
    return first <= 4 or is_square or (first < short_side and long_side < 4 * short_side)


def is_16_bit(images: np.ndarray) -> bool:
    return images.dtype.kind == "u" and images.itemsize == 2


def get_colors(images: np.ndarray) -> np.ndarray:
    """Drops an opaque 16-bit alpha channel, which says nothing about the bit depth."""
    is_opaque_rgba = images.shape[-1] == 4 and (images[..., 3] == 65535).all()
    return images[..., :3] if is_opaque_rgba else images


def scale_values(name: str, x: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    if x.dtype == np.uint8 or not x.size:
        return x
    low, high = x.min(), x.max()
    if x.dtype.kind == "f":
        if np.isnan(high):
            raise UserError(
                f"{name} contain NaN, first in image {np.isnan(x).any((1, 2, 3)).argmax()}."
            )
        if low < -1e-5 or high > 1 + 1e-5:
            raise UserError(
                f"{name} are floats from {low:g} to {high:g}, outside [0, 1]. "
                "Give them unnormalised, and divide by 255 if they run to 255."
            )
        return x
    if x.dtype == bool:
        return x * np.uint8(255)
    if is_16_bit(x):
        bit_depth = preprocessing.bit_depth or 16
        if preprocessing.is_legacy and bit_depth == 16 and 0 < high <= 255:
            raise UserError(
                f"{name} are uint16 up to {high}, so their scale is unclear. Set data.bit_depth."
            )
        maximum = 2**bit_depth - 1
        if high > maximum:
            fractions = (get_colors(x) > maximum).mean((1, 2, 3))
            index = fractions.argmax()
            check_overflow(f"Image {index}", fractions[index], x[index].max(), bit_depth)
        return np.minimum(x, maximum) / np.float32(maximum)
    if low < 0 or high > 255 or high == 1:
        raise UserError(
            f"{name} are {x.dtype} from {low} to {high}, so their scale is unclear. "
            "Give them as uint8, as uint16, or as floats in [0, 1]."
        )
    return x.astype(np.uint8)
