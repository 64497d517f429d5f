"""Sources with `__len__` and `__getitem__`, as in TFDS, Grain, Hugging Face and PyTorch.

They are recognized by those methods alone, so none of these libraries is imported.
"""

import io
import itertools
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from ibcaps_jax.data import formats
from ibcaps_jax.data.arrays import MAX_NATIVE_SIZE
from ibcaps_jax.data.cache import Origin, store_images
from ibcaps_jax.data.dataset import Source, format_names
from ibcaps_jax.data.decoding import DecodedImage, ImageInput, decode_image
from ibcaps_jax.data.fields import Fields, find_fields
from ibcaps_jax.data.images import DEFAULT_SIZE, decode_array, decode_into
from ibcaps_jax.data.naming import (
    Labels,
    Part,
    convert_labels,
    divide_images,
    make_source,
    parse_split_name,
)
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.errors import UserError

MAX_EXAMPLES = 20_000_000  # in one split
SAMPLE_COUNT = 16  # examples of each split whose shapes decide the default size


class RandomAccessSource(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class Example(NamedTuple):
    image: ImageInput | np.ndarray
    label: object
    group: object


def find_sources(data: object) -> dict[str, RandomAccessSource] | None:
    """Returns the source of each split, or None if `data` holds arrays instead."""
    parts: Any = data if isinstance(data, Mapping) else {"train": data}
    if isinstance(data, tuple | list) and len(data) == 2 and all(map(_is_source, data)):
        parts = {"train": data[0], "test": data[1]}
    if not parts or not all(map(_is_source, parts.values())):
        return None
    if not any(parse_split_name(str(name)) for name in parts):
        return None
    sources = {}
    for name, source in parts.items():
        if (split := parse_split_name(name)) is None:
            print(f"Not train, validation or test, so skipped: {name!r}", file=sys.stderr)
        elif split in sources:
            raise UserError(f"data has two {split} splits. Keep one of {format_names([*parts])}.")
        else:
            sources[split] = source
    return sources


def _is_source(data: object) -> bool:
    if isinstance(data, tuple | list):  # Only as a list of examples.
        return len(data) > 2 and isinstance(data[0], Mapping | tuple)
    is_other = isinstance(data, str | bytes | Mapping) or hasattr(data, "__array__")
    return not is_other and hasattr(data, "__len__") and hasattr(data, "__getitem__")


def read_sources(
    sources: Mapping[str, RandomAccessSource],
    size: tuple[int, ...] | None,
    preprocessing: Preprocessing,
    columns: Mapping[str, tuple[str, ...]],
) -> Source:
    """Reads each split's source, at `size` or else at the default size of arrays.

    `columns` holds the keys that the user has chosen for "image", "label" and "group".
    """
    for split, source in sources.items():
        if not 0 < len(source) <= MAX_EXAMPLES:
            raise UserError(
                f"The {split} split has {len(source):,} examples, and must have from 1 to "
                f"{MAX_EXAMPLES:,}. Give each example once, without repeat()."
            )
    fields = find_fields(sources.get("train", next(iter(sources.values()))), columns)
    images = (
        _get_example(source, int(index), fields, split).image
        for split, source in sources.items()
        for index in np.unique(np.linspace(0, len(source) - 1, SAMPLE_COUNT).astype(int))
    )
    shapes = {_get_shape(image) for image in images}
    if size is None:
        sizes = {shape[:2] for shape in shapes}
        size = (
            min(sizes) if len(sizes) == 1 and max(min(sizes)) <= MAX_NATIVE_SIZE else DEFAULT_SIZE
        )
    channel_count = next((shape[2] for shape in shapes if shape[2] not in (1, 3, 4)), 3)
    return read_examples(sources, fields, (*size, channel_count), preprocessing)


def read_examples(
    sources: Mapping[str, RandomAccessSource],
    fields: Fields,
    shape: tuple[int, ...],
    preprocessing: Preprocessing,
    origin: Origin | None = None,
) -> Source:
    """Converts every example to the image `shape`.

    Only prepared files, which have an `origin`, are cached and are read by several threads.
    """
    keys = [(split, index) for split, source in sources.items() for index in range(len(source))]
    annotations: dict[int, tuple[object, object]] = {}

    def read_image(position: int) -> ImageInput | np.ndarray:
        split, index = keys[position]
        image, label, group = _get_example(sources[split], index, fields, split)
        annotations[position] = label, group
        return image

    def decode_example(position: int, settings: Preprocessing) -> DecodedImage:
        if not isinstance(image := read_image(position), np.ndarray):
            return decode_image(image, shape[:2], settings)
        name = "The pixels of {} example {}".format(*keys[position])
        return decode_array(name, image, shape, settings)

    def decode(output: np.ndarray) -> Preprocessing:
        return decode_into(output, decode_example, preprocessing, is_thread_safe=bool(origin))

    images, resolved = store_images(decode, (len(keys), *shape), preprocessing, origin)
    for position in range(len(annotations), len(keys)):  # The cache holds only the images.
        read_image(position)
    labels, groups = zip(*(annotations[position] for position in range(len(keys))), strict=True)
    group_indices = np.unique(np.array(groups, str), return_inverse=True)[1].astype(np.int32)

    counts, parts = [len(source) for source in sources.values()], {}
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    for split, x, (start, end) in zip(sources, divide_images(images, counts), bounds, strict=True):
        names = None if fields.label is None else _name_labels(labels[start:end], fields, split)
        parts[split] = Part(x, names, None if fields.group is None else group_indices[start:end])
    if any(part.labels for part in parts.values()):  # Some test splits hide their labels.
        for split in [split for split, part in parts.items() if not part.labels]:
            print(f"The {split} split has no labels, so it is skipped.", file=sys.stderr)
            del parts[split]
    if fields.group is not None:
        _check_groups(parts, fields.group)
    return make_source(parts, resolved, fields.class_names)


def _check_groups(parts: Mapping[str, Part], key: str | int) -> None:
    for (name, part), (other_name, other) in itertools.combinations(parts.items(), 2):
        if count := len(np.intersect1d(np.asarray(part.groups), np.asarray(other.groups))):
            raise UserError(
                f"{count:,} values of {key!r} are in both the {name} and the {other_name} split. "
                "Keep each group in one split, or unset data.group_column."
            )


def _name_labels(values: tuple[object, ...], fields: Fields, split: str) -> Labels | None:
    """Returns None if every label is missing, which TFDS and Hugging Face write as -1."""
    is_missing = [x is None or (x == -1 and bool(fields.class_names)) for x in values]
    if all(is_missing):
        return None
    if any(is_missing):
        raise UserError(f"Example {is_missing.index(True)} of the {split} split has no label.")
    if fields.is_label_list:
        labels: Labels = [tuple(map(str, row)) for row in values]  # type: ignore[call-overload]
    else:
        labels = convert_labels(values, split)
    names = {str(index): name for index, name in enumerate(fields.class_names)}
    return [  # type: ignore[return-value]
        names.get(x, x) if isinstance(x, str) else tuple(names.get(item, item) for item in x)
        for x in labels
    ]


def _get_example(source: RandomAccessSource, index: int, fields: Fields, split: str) -> Example:
    item = source[index]
    try:
        image = _convert_image(item if fields.image is None else item[fields.image])
        label, group = (None if key is None else item[key] for key in (fields.label, fields.group))
    except (LookupError, TypeError, ValueError, OSError) as error:
        raise UserError(f"Cannot read example {index} of the {split} split: {error!r}.") from error
    return Example(image, np.asarray(label).tolist(), np.asarray(group).tolist())


def _convert_image(value: Any) -> ImageInput | np.ndarray:
    """Returns a path, a Pillow image, or an array [height, width, channels]."""
    if isinstance(value, Mapping):  # Hugging Face's Image(decode=False)
        value = value["bytes"] or value["path"]
    if isinstance(value, bytes):
        return Image.open(io.BytesIO(value), formats=formats.FORMATS)
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Image.Image):
        return value
    array = np.asarray(value)
    if array.ndim not in (2, 3):
        raise ValueError(f"an image must be [height, width, channels], not {list(array.shape)}")
    if array.ndim == 2:
        return array[..., None]
    is_tensor = hasattr(value, "permute")  # PyTorch's convention is channels-first.
    is_channels_first = array.shape[2] > 4 and (array.shape[0] <= 4 or is_tensor)
    return array.transpose(1, 2, 0) if is_channels_first else array


def _get_shape(image: ImageInput | np.ndarray) -> tuple[int, ...]:
    if isinstance(image, np.ndarray):
        return image.shape
    return (image.height, image.width, 3) if isinstance(image, Image.Image) else (*DEFAULT_SIZE, 3)
