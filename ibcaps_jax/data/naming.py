"""What every reader of a user's own data shares: split names, class names and one fixed order."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ibcaps_jax.data.cache import is_gray
from ibcaps_jax.data.dataset import FILE_KEY, Source, Split
from ibcaps_jax.data.duplicates import compute_hashes
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.data.rows import take_channels, take_rows
from ibcaps_jax.errors import UserError

ROLES = {
    **dict.fromkeys(("x", "image", "images", "img", "imgs", "data", "inputs"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
}
MAX_CLASSES = 10_000
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "tests", "testing", "eval", "evaluation"), "test"),
}


def split_words(name: str) -> list[str]:
    """Each of x_train, X-Train and xTrain gives ["x", "train"]."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def parse_split_name(name: str) -> str | None:
    """The split that a name such as "Training", "x_val" or "testset" stands for."""
    stems = (re.sub("(data)?(set)?$", "", word) for word in split_words(name))
    return next((SPLITS[stem] for stem in stems if stem in SPLITS), None)


def sort_names(names: Iterable[str]) -> tuple[str, ...]:
    """Class names in alphabetical order, or by value if all of them are whole numbers."""
    ordered = sorted(set(names))
    numeric = all(re.fullmatch(r"-?\d{1,30}", name) for name in ordered)
    return tuple(sorted(ordered, key=int) if numeric else ordered)


type Labels = Sequence[str] | Sequence[tuple[str, ...]]  # each image's class name, or names


class Part(NamedTuple):
    """One split, as a reader finds it."""

    images: np.ndarray  # uint8
    labels: Labels | None = None
    groups: np.ndarray | None = None  # int32
    files: Sequence[str] | None = None  # relative to the dataset


def convert_labels(labels: Any, split: str) -> Labels:
    """Returns the class names for whole numbers, text, or rows of 0 and 1."""
    try:
        y = np.asarray(labels)
    except ValueError:  # Lists of different lengths.
        return [tuple(map(str, convert_labels(np.ravel(row), split))) for row in labels]
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all():
        if not (y.sum(1) == 1).all():
            return [tuple(map(str, np.flatnonzero(row))) for row in y]
        y = y.argmax(1)
    if y.ndim != 1:
        raise UserError(
            f"The {split} labels must be [n], or [n, classes] of 0 or 1, not {list(y.shape)}."
        )
    names = {}
    for label in set(values := y.tolist()):
        if label is None or (isinstance(label, float) and not label.is_integer()):
            raise UserError(
                f"The {split} labels contain {'NaN' if label != label else label}. "
                "Each must be a whole number or text."
            )
        text = label.decode(errors="backslashreplace") if isinstance(label, bytes) else label
        names[label] = unicodedata.normalize("NFC", str(int(text) if type(text) is float else text))
    return [names[label] for label in values]


def divide_images(images: np.ndarray, counts: Sequence[int]) -> list[np.ndarray]:
    """Returns consecutive runs of `images`, with these lengths."""
    ends = np.cumsum(counts)
    return [take_rows(images, slice(end - n, end)) for n, end in zip(counts, ends, strict=True)]


def make_source(
    parts: Mapping[str, Part], preprocessing: Preprocessing, class_order: Sequence[str] = ()
) -> Source:
    """Returns a source whose classes are those that occur, sorted or in `class_order`.

    Images are ordered by a hash of their pixels. So neither file names nor the order they came in
    can change a result, and the first few of a split are a fair sample of it.
    """
    distinct = {label for part in parts.values() for label in part.labels or ()}
    is_multi_label = not all(isinstance(label, str) for label in distinct)
    used = {name for label in distinct for name in _list_names(label)}
    names = tuple(x for x in dict.fromkeys((*class_order, *sort_names(used))) if x in used)
    if len(names) > MAX_CLASSES:
        raise UserError(f"There are {len(names):,} classes, and the limit is {MAX_CLASSES:,}.")
    index = {name: i for i, name in enumerate(names)}
    gray = all(is_gray(part.images) for part in parts.values())
    splits = {}
    for split_name, (images, labels, groups, files) in parts.items():
        split = Split(image=take_channels(images, 1) if gray else images)
        if labels is not None and is_multi_label:
            split["label"] = np.zeros((len(labels), len(names)), np.int32)
            for row, label in zip(split.labels, labels, strict=True):
                row[[index[name] for name in _list_names(label)]] = 1
        elif labels is not None:
            split["label"] = np.array([index[str(label)] for label in labels], np.int32)
        if groups is not None:
            split["group"] = groups
        if files is not None:
            split[FILE_KEY] = np.array(
                [os.fsencode(x).decode(errors="backslashreplace") for x in files], str
            )
        columns = [
            x for key in ("group", "label") if key in split for x in np.atleast_2d(split[key].T)
        ]
        splits[split_name] = split.take(np.lexsort((*columns, compute_hashes(split.images))))
    group_key = "group" if any("group" in split for split in splits.values()) else None
    return Source(splits, names, preprocessing=preprocessing, group_key=group_key)


def _list_names(label: str | Sequence[str]) -> Sequence[str]:
    return (label,) if isinstance(label, str) else label
