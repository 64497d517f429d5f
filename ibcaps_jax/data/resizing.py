"""`data.resize`: fitting an image to a size with another aspect ratio."""

import numpy as np
from PIL import Image

RESIZE_MODES = ("stretch", "crop", "pad")
REDUCING_GAP = 4  # Box-average to no less than this multiple of the output size, then bicubic.

type Box = tuple[float, float, float, float]  # left, top, right, bottom


def compute_geometry(
    source_size: tuple[int, ...], size: tuple[int, ...], mode: str
) -> tuple[Box, tuple[int, int]]:
    """Returns the box of the source to keep, and its size in the output, before padding.

    All sizes are (height, width).
    """
    (source_height, source_width), (height, width) = source_size, size
    left = top = 0.0
    if mode == "crop":
        left = max(source_width - source_height * width / height, 0) / 2
        top = max(source_height - source_width * height / width, 0) / 2
    elif mode == "pad":
        scale = min(height / source_height, width / source_width)
        height, width = (max(round(side * scale), 1) for side in source_size)
    return (left, top, source_width - left, source_height - top), (height, width)


def pad_image(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Centers `pixels` [height, width, channels] on a black image of `size`."""
    if pixels.shape[:2] == size:
        return pixels
    margins = (side - actual for side, actual in zip(size, pixels.shape[:2], strict=True))
    return np.pad(pixels, [*((n // 2, n - n // 2) for n in margins), (0, 0)])


def resize_planes(pixels: np.ndarray, size: tuple[int, ...], mode: str) -> np.ndarray:
    """Fits uint8 [height, width, channels] to `size`, with any number of channels."""
    box, (height, width) = compute_geometry(pixels.shape[:2], size, mode)
    planes = [
        Image.fromarray(plane).resize((width, height), Image.Resampling.BICUBIC, box, REDUCING_GAP)
        for plane in np.moveaxis(pixels, -1, 0)
    ]
    return pad_image(np.stack([np.asarray(plane) for plane in planes], -1), size)
