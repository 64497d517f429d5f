"""Images and labels as arrays: from Python, or from an .npz file."""

import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ibcaps_jax.data.dataset import Source, format_names
from ibcaps_jax.data.images import (
    DEFAULT_SIZE,
    check_memory,
    convert_images,
    quantize_images,
    read_batches,
)
from ibcaps_jax.data.naming import (
    ROLES,
    Part,
    convert_labels,
    make_source,
    parse_split_name,
    split_words,
)
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.data.rows import take_rows
from ibcaps_jax.errors import UserError

MAX_NATIVE_SIZE = 64  # Arrays up to this size are not resized by default.
NAMING_HINT = "Name them images and labels, or x_train, y_train, x_test and y_test."


def read_npz(path: Path, size: tuple[int, ...] | None, preprocessing: Preprocessing) -> Source:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_memory(f"Unpacking {path}", unpacked, "Save the images as files instead")
        with np.load(path, allow_pickle=False) as content:
            arrays = dict(content)
    except UserError:
        raise
    except Exception as error:
        if "pickle" in str(error):
            raise UserError(
                f"{path} holds Python objects, which are unsafe to load. "
                "Save the images as one numeric array, and text labels with labels.astype(str)."
            ) from error
        raise UserError(
            f"{path} is neither a directory nor a readable .npz file ({error})."
        ) from error
    unnamed = {"arr_0": "images", "arr_1": "labels"} if len(arrays) <= 2 else {}
    return read_arrays(
        {unnamed.get(key, key): value for key, value in arrays.items()}, size, preprocessing
    )


def read_arrays(data: object, size: tuple[int, ...] | None, preprocessing: Preprocessing) -> Source:
    """Takes images, (images, labels), Keras's ((x, y), (x, y)), or a mapping as in an .npz."""
    found = _group_by_split(data)
    batches = {f"The {split} images": part["images"] for split, part in found.items()}
    arrays, preprocessing = read_batches(batches, size, preprocessing)
    images = dict(zip(found, map(quantize_images, arrays), strict=True))
    if all(x.shape[-1] == 4 and x[..., 3].min(initial=255) == 255 for x in images.values()):
        images = {split: x[..., :3] for split, x in images.items()}  # Opaque RGBA is RGB.
    shapes = {x.shape[1:] for x in images.values()}
    if size is None:
        sizes = {shape[:2] for shape in shapes}
        small = len(sizes) == 1 and max(min(sizes)) <= MAX_NATIVE_SIZE
        size = sizes.pop() if small else DEFAULT_SIZE
    shape = (*size, max(shape[2] for shape in shapes))

    parts = {}
    for split, x in images.items():
        labels = None
        if "labels" in found[split]:
            labels = convert_labels(found[split]["labels"], split)
        if not len(x):
            raise UserError(f"The {split} split has 0 images.")
        if labels is not None and len(labels) != len(x):
            raise UserError(f"The {split} split has {len(x):,} images and {len(labels):,} labels.")
        parts[split] = Part(take_rows(convert_images(x, shape, preprocessing), slice(None)), labels)
    return make_source(parts, preprocessing)


def _group_by_split(data: object) -> dict[str, dict[str, Any]]:
    """{split: {"images": ..., "labels": ...}}, without "labels" for unlabelled data."""
    if hasattr(data, "shape") or (isinstance(data, list) and len(data) > 2):
        data = {"images": data}
    if isinstance(data, tuple | list) and len(data) == 2:
        keras = all(isinstance(part, tuple) and len(part) == 2 for part in data)
        data = {"train": data[0], "test": data[1]} if keras else {"train": tuple(data)}
    if not isinstance(data, Mapping):
        raise UserError(
            "data must be images, (images, labels), a dataset with __len__ and __getitem__ (not a "
            "DataLoader or an iterator), or a dict of splits such as {'train': (x, y), ...}."
        )
    found: dict[str, dict[str, Any]] = {}
    for key, value in data.items():
        split, roles = (
            parse_split_name(key),
            {ROLES[word] for word in split_words(key) if word in ROLES},
        )
        if split and not roles and isinstance(value, tuple | list) and len(value) == 2:
            arrays = dict(zip(("images", "labels"), value, strict=True))
        elif roles and "names" not in split_words(key):
            arrays = {max(roles): value}  # "image_labels" are labels.
        elif split and np.ndim(value) >= 3:
            arrays = {"images": value}
        elif np.ndim(value) < 3:
            print(f"Not images or labels, so skipped: {key!r}", file=sys.stderr)
            continue
        else:
            raise UserError(f"It is unclear what the array {key!r} holds. {NAMING_HINT}")
        part = found.setdefault(split or "train", {})
        if part.keys() & arrays.keys():
            raise UserError(f"{key!r} and another array seem to hold the same thing. {NAMING_HINT}")
        part |= arrays
    layouts = {frozenset(part) for part in found.values()}
    if len(layouts) != 1 or "images" not in layouts.pop():
        raise UserError(
            "Each split needs images, and all or none need labels, but there is "
            f"{format_names(list(data))}. {NAMING_HINT}"
        )
    return found
