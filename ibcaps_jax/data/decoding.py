"""Decoding one image to upright, resized sRGB. A large image is converted in strips."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from ibcaps_jax.data import formats
from ibcaps_jax.data.bit_depth import check_overflow, quantize
from ibcaps_jax.data.color import convert_to_srgb
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.data.resizing import REDUCING_GAP, compute_geometry
from ibcaps_jax.errors import UserError
from ibcaps_jax.memory import get_memory_limit

EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
STRIP_PIXELS = 2**18
LARGE_IMAGE_PIXELS = 2**24  # Larger images are decoded one at a time.
_LARGE_IMAGE_LOCK = threading.Lock()

type ImageInput = str | Path | Image.Image


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # uint8 [height, width, 3], composited on white
    alpha: np.ndarray | None  # uint8 [height, width], if any pixel is transparent
    peak: int = 0  # the maximum value of an untagged 16-bit image
    is_expanded: bool = True  # whether its values are all 8-bit values times 257


def decode_image(
    source: ImageInput, size: tuple[int, ...] | None, preprocessing: Preprocessing
) -> DecodedImage:
    """Decodes a file or a Pillow image at `size` (height, width), or at its own size if None.

    Under the resize mode "pad", one side may be shorter: the caller pads it.
    """
    name = "a Pillow image" if isinstance(source, Image.Image) else str(source)
    try:
        if isinstance(source, Image.Image):
            return _Decoder(name, source, None, preprocessing).decode(size)
        with contextlib.ExitStack() as stack:
            image = formats.open_image(source)
            stack.callback(image.close)
            if size:
                image.draft(None, (16 * max(size),) * 2)  # A large JPEG decodes faster when shrunk.
            if image.width * image.height > LARGE_IMAGE_PIXELS:
                _check_image_memory(image)
                stack.enter_context(_LARGE_IMAGE_LOCK)
                stack.callback(image.close)  # Frees the pixels before the next thread decodes.
            low_bytes = None if preprocessing.is_legacy else formats.open_low_bytes(source, image)
            return _Decoder(name, image, low_bytes, preprocessing).decode(size)
    except UserError:
        raise
    except Exception as error:  # Pillow's decoders raise many types.
        cause = str(error).rstrip(".") or type(error).__name__
        raise UserError(f"Cannot read {name}: {cause}.") from error


def _check_image_memory(image: Image.Image) -> None:
    pixel_bytes = {"1": 1, "L": 1, "P": 1, "I;16": 2, "I;16B": 2}.get(image.mode, 4)
    required, limit = image.width * image.height * pixel_bytes, get_memory_limit() // 2
    if required > limit:
        raise ValueError(
            f"decoding it would take {required / 2**20:,.0f} MiB, and the limit on this machine is "
            f"{limit / 2**20:,.0f} MiB, so shrink it first"
        )


class _Decoder:
    """Converts and reduces an image strip by strip, so that only the source is held whole."""

    def __init__(
        self,
        name: str,
        image: Image.Image,
        low_bytes: Image.Image | None,
        preprocessing: Preprocessing,
    ) -> None:
        self.name, self.image, self.low_bytes = name, image, low_bytes
        self.is_legacy, self.resize = preprocessing.is_legacy, preprocessing.resize
        self.bit_depth = preprocessing.bit_depth or 16
        self.tagged_depth = None if self.is_legacy else formats.get_tagged_bit_depth(image)
        image.load()  # Pillow applies a TIFF's orientation here.
        self.icc_profile = None if self.is_legacy else image.info.get("icc_profile")
        # `ImageOps.exif_transpose` also rewrites other tags, and fails on malformed ones.
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        self.orientation = orientation if orientation in EXIF_TRANSPOSES else 1
        self.width, self.height = image.size[:: -1 if self.orientation > 4 else 1]

    def decode(self, size: tuple[int, ...] | None) -> DecodedImage:
        source_size = self.height, self.width
        if (size or source_size) == source_size and self._is_plain():
            return DecodedImage(np.asarray(convert_to_srgb(self.image, None)), None)
        (left, top, right, bottom), (height, width) = compute_geometry(
            source_size, size or source_size, self.resize
        )
        factor_x = max(int(right - left) // (width * REDUCING_GAP), 1)
        factor_y = max(int(bottom - top) // (height * REDUCING_GAP), 1)
        row_count = max(STRIP_PIXELS // (self.width * factor_y), 1) * factor_y
        strips = [(y, min(y + row_count, self.height)) for y in range(0, self.height, row_count)]

        is_deep = self.low_bytes is not None or self.image.mode.startswith(("I", "F"))
        statistics = self._measure_samples(strips) if is_deep else (0, True)
        color_strips, alpha_strips = [], []
        for rows in strips:
            strip = self._scale_samples(rows) if is_deep else self._crop_rows(self.image, rows)
            color, alpha = self._split_alpha(strip)
            color_strips.append(color.reduce((factor_x, factor_y)))
            if alpha is not None:
                alpha_strips.append(alpha.reduce((factor_x, factor_y)))

        def resize_strips(parts: list[Image.Image]) -> np.ndarray:
            reduced = (
                parts[0]
                if len(parts) == 1
                else Image.fromarray(np.concatenate([np.asarray(part) for part in parts]))
            )
            box = (left / factor_x, top / factor_y, right / factor_x, bottom / factor_y)
            return np.asarray(reduced.resize((width, height), Image.Resampling.BICUBIC, box))

        has_alpha = any(part.getextrema() != (255, 255) for part in alpha_strips)
        opacity = resize_strips(alpha_strips) if has_alpha and not self.is_legacy else None
        return DecodedImage(resize_strips(color_strips), opacity, *statistics)

    def _is_plain(self) -> bool:
        """Returns whether the pixels are already upright, opaque, 8-bit sRGB."""
        is_converted = self.icc_profile or self.low_bytes or self.image.has_transparency_data
        return self.image.mode in ("L", "RGB") and self.orientation == 1 and not is_converted

    def _crop_rows(self, image: Image.Image, rows: tuple[int, int]) -> Image.Image:
        """Returns the rows [top, bottom) of the upright image."""
        top, bottom = rows
        if bottom - top < self.height:
            if self.orientation in (3, 4, 7, 8):
                top, bottom = self.height - bottom, self.height - top
            is_sideways = self.orientation > 4
            image = image.crop(
                (top, 0, bottom, self.width) if is_sideways else (0, top, self.width, bottom)
            )
        return image.transpose(EXIF_TRANSPOSES[self.orientation]) if self.orientation > 1 else image

    def _split_alpha(self, strip: Image.Image) -> tuple[Image.Image, Image.Image | None]:
        """Returns the sRGB image composited on white, and its alpha channel if it has one."""
        if not strip.has_transparency_data:
            return convert_to_srgb(strip, self.icc_profile), None
        rgba = strip.convert("RGBA")
        alpha = rgba.getchannel("A")
        if self.icc_profile:
            rgba = Image.merge("RGBA", [*convert_to_srgb(strip, self.icc_profile).split(), alpha])
        white = Image.new("RGBA", strip.size, "white")
        return Image.alpha_composite(white, rgba).convert("RGB"), alpha

    def _read_samples(self, rows: tuple[int, int]) -> np.ndarray:
        """Returns the stored values of a 16-bit or float image, as [rows, width, channels]."""
        samples = np.atleast_3d(np.asarray(self._crop_rows(self.image, rows)))
        if self.low_bytes is None:
            return samples
        return samples.astype(np.uint16) << 8 | np.asarray(self._crop_rows(self.low_bytes, rows))

    def _iterate_colors(self, strips: list[tuple[int, int]]) -> Iterator[np.ndarray]:
        return (self._read_samples(rows)[..., :3] for rows in strips)

    def _measure_samples(self, strips: list[tuple[int, int]]) -> tuple[int, bool]:
        """Validates the range and settles `bit_depth`. Returns `peak` and `is_expanded`."""
        ranges = np.array([(x.min(), x.max()) for x in self._iterate_colors(strips)])
        is_float = self.image.mode == "F"
        if not (ranges.min() >= 0 and ranges.max() <= (1 if is_float else 65535)):
            raise ValueError("its values are neither 16-bit integers nor floats in [0, 1]")
        if is_float:
            return 0, True
        peak = int(ranges.max())
        if not self.is_legacy and (bits := formats.read_significant_bits(self.image)):
            # PNG requires such values to be scaled to 16 bits, but cameras also store them as is.
            step = 2 ** (16 - bits)
            is_scaled = all((x % step <= 1).all() for x in self._iterate_colors(strips))
            self.tagged_depth = 16 if is_scaled or peak >> bits else bits
        if self.tagged_depth and not peak >> self.tagged_depth:
            self.bit_depth = self.tagged_depth
            return 0, True
        if peak >> self.bit_depth:
            fractions = [(x >= 2**self.bit_depth).mean() for x in self._iterate_colors(strips)]
            weights = [bottom - top for top, bottom in strips]
            check_overflow(self.name, np.average(fractions, weights=weights), peak, self.bit_depth)
        return peak, not any((x % 257).any() for x in self._iterate_colors(strips))

    def _scale_samples(self, rows: tuple[int, int]) -> Image.Image:
        """Scales a strip to 8 bits. Pillow's `convert` would clip it."""
        samples = self._read_samples(rows)
        color, alpha = samples[..., :3], samples[..., 3:]
        if self.image.mode != "F":
            color = np.minimum(color / (2**self.bit_depth - 1), 1)
        if formats.is_white_zero(self.image) and not self.is_legacy:
            color = 1 - color
        if "transparency" in self.image.info:
            is_transparent = (samples == self.image.info["transparency"]).all(-1, keepdims=True)
            alpha = np.where(is_transparent, 0, 65535)
        channels = np.concatenate([quantize(color), quantize(alpha / 65535)], -1)
        return Image.fromarray(channels[..., 0] if channels.shape[-1] == 1 else channels)
