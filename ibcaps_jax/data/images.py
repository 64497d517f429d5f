"""Converting image files and users' arrays to a model's pixels.

Training, evaluation and prediction all use these functions, so they treat an image alike.
"""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ibcaps_jax.data import color
from ibcaps_jax.data.bit_depth import quantize, resolve_bit_depth
from ibcaps_jax.data.cache import Origin, allocate_images, store_images
from ibcaps_jax.data.decoding import DecodedImage, ImageInput, decode_image
from ibcaps_jax.data.preprocessing import BLACK, WHITE, Preprocessing
from ibcaps_jax.data.resizing import pad_image, resize_planes
from ibcaps_jax.data.rows import list_chunks
from ibcaps_jax.data.threads import map_in_threads
from ibcaps_jax.data.validation import ImageBatch, check_shape, get_colors, is_16_bit, scale_values
from ibcaps_jax.errors import UserError
from ibcaps_jax.memory import get_memory_limit

DEFAULT_SIZE = (32, 32)
MAX_ALLOCATION_BYTES = 16 * 2**30

type Decoder = Callable[[int, Preprocessing], DecodedImage]  # for the image at an index


def check_memory(
    name: str, byte_count: int, advice: str = "Use fewer images, or a smaller data.image_size"
) -> None:
    """Refuses an array that cannot be memory-mapped, before it is allocated."""
    limit = min(MAX_ALLOCATION_BYTES, get_memory_limit() // 4)
    if byte_count > limit:
        raise UserError(
            f"{name} would take {byte_count / 2**30:,.1f} GiB, and the limit on this machine is "
            f"{limit / 2**30:.1f} GiB. {advice}."
        )


def read_images(
    sources: Sequence[ImageInput],
    size: tuple[int, ...],
    preprocessing: Preprocessing,
    origin: Origin | None = None,
) -> tuple[np.ndarray, Preprocessing]:
    """Decodes images to uint8 RGB [n, height, width, 3]. Also returns the resolved settings.

    Many images are memory-mapped, and cached if `origin` is given: see `store_images`.
    """

    def decode(output: np.ndarray) -> Preprocessing:
        return decode_into(output, _make_decoder(sources, size), preprocessing)

    return store_images(decode, (len(sources), *size, 3), preprocessing, origin)


def read_dataset_files(
    location: Path, paths: Sequence[str], size: tuple[int, ...], preprocessing: Preprocessing
) -> tuple[np.ndarray, Preprocessing]:
    """As `read_images`, for all the files of the dataset at `location`."""
    images, preprocessing = read_images(paths, size, preprocessing, Origin(location, paths))
    is_inferred = not (preprocessing.is_fitted or preprocessing.bit_depth)
    if is_inferred and all(image.max() <= 16 for image in images):
        maximum = max(image.max() for image in images)
        if maximum:
            raise UserError(
                f"The images in {location} are nearly black: their maximum value is {maximum} of "
                "255. Scale them to their full range, or set data.bit_depth=8 to use them as they "
                "are."
            )
    return images, preprocessing


def iterate_images(
    sources: Sequence[ImageInput], size: tuple[int, ...], preprocessing: Preprocessing, count: int
) -> Iterator[np.ndarray]:
    """Yields what `read_images` returns for a fitted `preprocessing`, `count` images at a time."""
    for start in range(0, max(len(sources), 1), count):
        images = np.empty((min(count, len(sources) - start), *size, 3), np.uint8)
        decoder = _make_decoder(sources[start:], size)
        preprocessing = decode_into(images, decoder, preprocessing, len(sources) - start)
        yield images


def _make_decoder(sources: Sequence[ImageInput], size: tuple[int, ...] | None) -> Decoder:
    return lambda index, settings: decode_image(sources[index], size, settings)


def decode_into(
    output: np.ndarray | list[np.ndarray],
    decoder: Decoder,
    preprocessing: Preprocessing,
    total_count: int = 0,
    is_thread_safe: bool = True,
) -> Preprocessing:
    """Fills each row of `output`, and returns `preprocessing` with its unknown settings inferred.

    The images that depend on an inferred setting are decoded again, so that none is held in memory.

    Args:
        output: an array, to whose size the images are padded, or a list.
        decoder: decodes one image.
        preprocessing: the known settings.
        total_count: if `decoder` has more images than `output`, their count. They all take part in
            inferring a bit depth.
        is_thread_safe: whether several threads may call `decoder`.
    """
    peaks: dict[int, tuple[int, bool]] = {}  # of each untagged 16-bit image
    is_invisible: dict[int, bool] = {}  # on white, for each transparent image

    def decode_rows(indices: Sequence[int]) -> None:
        images = map_in_threads(lambda i: decoder(i, preprocessing), indices, is_thread_safe)
        with warnings.catch_warnings(action="ignore"):  # Pillow's, on metadata and on large images
            for index, image in zip(indices, images, strict=True):
                if image.peak:
                    peaks[index] = image.peak, image.is_expanded
                if image.alpha is not None and not preprocessing.is_fitted:
                    is_invisible[index] = color.is_invisible(image.pixels, image.alpha, WHITE)
                if index < len(output):
                    size = None if isinstance(output, list) else output.shape[1:3]
                    output[index] = _compose_image(image, size, preprocessing)

    decode_rows(range(len(output)))
    if preprocessing.bit_depth is None and peaks:  # They were decoded as 16 bits.
        decode_rows(range(len(output), total_count))
        values, is_expanded = zip(*peaks.values(), strict=True)
        preprocessing = resolve_bit_depth(preprocessing, values, all(is_expanded))
        if preprocessing.bit_depth != 16:
            decode_rows([index for index in peaks if index < len(output)])
    if 2 * sum(is_invisible.values()) > len(is_invisible):
        preprocessing = dataclasses.replace(preprocessing, background=BLACK)
        decode_rows(list(is_invisible))
    return preprocessing


def _compose_image(
    image: DecodedImage, size: tuple[int, ...] | None, preprocessing: Preprocessing
) -> np.ndarray:
    """Applies the background, and then the padding."""
    pixels = image.pixels
    if image.alpha is not None:
        pixels = color.apply_background(pixels, image.alpha, preprocessing.background)
    return pad_image(pixels, size) if size else pixels


def decode_array(
    name: str, image: np.ndarray, shape: tuple[int, ...], preprocessing: Preprocessing
) -> DecodedImage:
    """As `decode_image`, for an array [height, width, channels] and a model's `shape`."""
    settings = preprocessing.override_bit_depth(preprocessing.bit_depth or 16)
    batch = check_shape(name, image[None], image.shape[:2], settings)
    pixels = _convert_image(quantize(scale_values(name, batch, settings))[0], shape, settings)
    if not is_16_bit(batch):
        return DecodedImage(pixels, None)
    colors = get_colors(batch)
    return DecodedImage(pixels, None, int(colors.max()), not (colors % 257).any())


def read_batches(
    batches: dict[str, ImageBatch], size: tuple[int, ...] | None, preprocessing: Preprocessing
) -> tuple[list[np.ndarray], Preprocessing]:
    """Validates users' arrays, or lists of Pillow images, which share one bit depth.

    Args:
        batches: the images, by the name that error messages give them.
        size: the expected (height, width), if known. An array of this size is channels-last.
        preprocessing: the settings, of which the unknown ones are inferred.

    Returns:
        Arrays [n, height, width, channels] of uint8 or of floats in [0, 1], and the settings.
    """
    lists = {name: list(x) for name, x in batches.items() if isinstance(x, list | tuple)}
    # As an array, a palette image would be its indices.
    pillow_images = [x for items in lists.values() for x in items if isinstance(x, Image.Image)]
    if pillow_images:
        decoded = [np.empty(0)] * len(pillow_images)
        preprocessing = decode_into(decoded, _make_decoder(pillow_images, None), preprocessing)
        remaining = iter(decoded)
        for items in lists.values():
            items[:] = [next(remaining) if isinstance(x, Image.Image) else x for x in items]
    arrays = {
        name: check_shape(name, lists.get(name, batch), size, preprocessing)
        for name, batch in batches.items()
    }
    colors = [get_colors(x) for x in arrays.values() if is_16_bit(x) and x.size]
    if colors and preprocessing.bit_depth is None:
        peaks = np.concatenate([x.max((1, 2, 3)) for x in colors]).tolist()
        is_expanded = not any((image % 257).any() for x in colors for image in x)
        preprocessing = resolve_bit_depth(preprocessing, peaks, is_expanded)
    return [scale_values(name, x, preprocessing) for name, x in arrays.items()], preprocessing


def convert_images(
    images: np.ndarray, shape: tuple[int, ...], preprocessing: Preprocessing
) -> np.ndarray:
    """Converts validated images to a model's [height, width, channels], as if they were files."""
    if images.shape[1:] == shape:
        return images
    _check_channels(images.shape[-1], shape[-1])
    output = allocate_images((len(images), *shape))
    converted = map_in_threads(
        lambda index: _convert_image(quantize(images[index]), shape, preprocessing),
        range(len(images)),
    )
    for index, image in enumerate(converted):
        output[index] = image
    return output


def quantize_images(images: np.ndarray) -> np.ndarray:
    """As `quantize`, without a temporary copy of all `images`."""
    if images.dtype == np.uint8:
        return images
    output = allocate_images(images.shape)
    for rows in list_chunks(images):
        output[rows] = quantize(images[rows])
    return output


def _check_channels(channel_count: int, expected_count: int) -> None:
    is_convertible = channel_count in (1, 3, 4) and expected_count in (1, 3)
    if channel_count != expected_count and not is_convertible:
        raise UserError(
            f"The model takes images with {expected_count} channels, and these have "
            f"{channel_count}."
        )


def _convert_image(
    image: np.ndarray, shape: tuple[int, ...], preprocessing: Preprocessing
) -> np.ndarray:
    size, channel_count = shape[:2], image.shape[-1]
    if channel_count == shape[-1]:
        return image if image.shape == shape else resize_planes(image, size, preprocessing.resize)
    _check_channels(channel_count, shape[-1])
    source = Image.fromarray(image[..., 0] if channel_count == 1 else image)
    rgb = _compose_image(decode_image(source, size, preprocessing), size, preprocessing)
    return rgb if shape[-1] == 3 else np.asarray(Image.fromarray(rgb).convert("L"))[..., None]
