"""The in-memory dataset types."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from ml_collections import ConfigDict

from ibcaps_jax.data.preprocessing import BLACK, PIPELINE_VERSION, WHITE, Preprocessing
from ibcaps_jax.data.resizing import RESIZE_MODES
from ibcaps_jax.data.rows import list_chunks, take_rows
from ibcaps_jax.registry import read_source_code

# The values that a data.json without `pipeline_version` implies.
LEGACY_FIELDS = {"pipeline_version": 1, "bit_depth": 16, "background": WHITE, "labels_per_image": 1}
FILE_KEY = "file_name"  # of the validation and test images, which never affects a result
OPTIONAL_FIELDS = {"resize": "stretch", "min_labels_per_image": None}  # added within format 2


type Batch = dict[str, Array]  # examples inside the step, with the keys of a `Split`
type BatchGenerator = Callable[[Array, Batch, Batch], Batch]  # (key, batch, the whole split)


class Split(dict[str, np.ndarray]):
    """Examples as a dict of arrays, each with one row for each example.

    It has "image", uint8 [n, height, width, channels], and whatever else the source has. "label" is
    int32: class indices [n], or 0 or 1 [n, classes]. An array that does not fit in memory is a
    `rows.LazyRows`, which reads only the rows that are indexed.
    """

    @property
    def images(self) -> np.ndarray:
        return self["image"]

    @property
    def labels(self) -> np.ndarray:
        return self["label"]

    @property
    def size(self) -> int:
        return len(self.images)

    @property
    def strata(self) -> np.ndarray:
        """One class index for each example, by which to stratify. Without labels, all are 0."""
        if "label" not in self:
            return np.zeros(self.size, np.int32)
        return self.labels if self.labels.ndim == 1 else self.labels.argmax(1)

    def take(self, index: np.ndarray | slice) -> "Split":
        return Split({key: take_rows(array, index) for key, array in self.items()})


class Source(NamedTuple):
    """What a dataset's factory returns.

    Attributes:
        splits: "train" and perhaps "validation" and "test", each a dict with the keys of a `Split`.
            The missing splits are held out of "train". Images may be floats in [0, 1].
        class_names: the name of each class index. Empty without labels.
        notes: sentences for the report, on how it differs from the standard dataset.
        preprocessing: as resolved while reading image files.
        generate: makes each training batch from one of `splits["train"]`, inside the step. The
            validation and test splits are generated once, from `data.seed`.
        is_benchmark: whether its splits are standard, and so keep their duplicate images.
        group_key: the key of an integer array. Examples with equal values stay in one split.
    """

    splits: Mapping[str, Split]
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    preprocessing: Preprocessing | None = None
    generate: BatchGenerator | None = None
    is_benchmark: bool = False
    group_key: str | None = None

    def compute_fingerprint(self) -> str:
        """Returns a hash of the arrays, the class names and the source of a user's generator."""
        digest = hashlib.sha256(json.dumps(self.class_names).encode())
        for name, split in sorted(self.splits.items()):
            digest.update(f"{name}{split.images.shape}".encode())
            for key in sorted(split.keys() - {FILE_KEY}):
                for rows in list_chunks(split[key]):
                    digest.update(np.ascontiguousarray(split[key][rows]).data)
        if self.generate:
            function = getattr(self.generate, "func", self.generate)  # of a partial
            name = getattr(function, "__name__", type(function).__name__)
            is_builtin = getattr(function, "__module__", "").startswith(f"{__package__}.")
            digest.update((name if is_builtin else read_source_code(function) or name).encode())
        return digest.hexdigest()[:16]


type DatasetFactory = Callable[[ConfigDict, Preprocessing], Source]


@dataclasses.dataclass(frozen=True)
class DataInfo:
    """All that a model must know of its data. A run keeps it as data.json."""

    name: str
    class_names: tuple[str, ...]
    image_shape: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    train_examples: int
    validation_examples: int
    test_examples: int
    fingerprint: str
    notes: tuple[str, ...]
    pipeline_version: int = PIPELINE_VERSION
    bit_depth: int | None = None
    background: int = WHITE
    labels_per_image: int = 1  # If the count varies, the number of capsules that are decoded.
    min_labels_per_image: int | None = None  # None unless the count varies
    resize: str = "stretch"

    @property
    def preprocessing(self) -> Preprocessing:
        """The settings with which the run reads any image."""
        return Preprocessing(
            self.pipeline_version,
            self.bit_depth,
            self.background,
            is_fitted=True,
            resize=self.resize,
        )

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "DataInfo":
        """Parses data.json of any version. Raises ValueError naming a missing or invalid field."""
        values = {**OPTIONAL_FIELDS, **content}
        values |= {} if "pipeline_version" in content else LEGACY_FIELDS
        fields: dict[str, Any] = {}
        for field in dataclasses.fields(cls):
            if field.name not in values:
                raise ValueError(f"the key {field.name!r} is missing")
            value = values[field.name]
            fields[field.name] = tuple(value) if isinstance(value, list) else value
        info = cls(**fields)
        if name := info._find_invalid_field():
            raise ValueError(f"{name} cannot be {values[name]!r}"[:300])
        return info

    def _find_invalid_field(self) -> str | None:
        def is_tuple_of(values: object, *types: type) -> bool:
            return isinstance(values, tuple) and all(type(value) in types for value in values)

        shape = self.image_shape
        if not (is_tuple_of(shape, int) and len(shape) == 3 and min(shape) > 0):
            return "image_shape"

        def is_per_channel(values: tuple[float, ...]) -> bool:
            is_numeric = is_tuple_of(values, int, float)
            return is_numeric and len(values) == shape[-1] and all(map(math.isfinite, values))

        is_valid = {
            "name": isinstance(self.name, str),
            "class_names": is_tuple_of(self.class_names, str) and len(self.class_names) != 1,
            "mean": is_per_channel(self.mean),
            "std": is_per_channel(self.std) and min(self.std) > 0,
            "notes": is_tuple_of(self.notes, str),
            "pipeline_version": self.pipeline_version in range(1, PIPELINE_VERSION + 1),
            "bit_depth": self.bit_depth is None or self.bit_depth in range(1, 17),
            "labels_per_image": self.labels_per_image
            in range(1, max(len(self.class_names), 1) + 1),
            "min_labels_per_image": self.min_labels_per_image
            in (None, *range(len(self.class_names) + 1)),
            "resize": self.resize in RESIZE_MODES,
            "background": self.background in (BLACK, WHITE),
        }
        return next((name for name, valid in is_valid.items() if not valid), None)


class Dataset(NamedTuple):
    train: Split
    validation: Split
    test: Split
    info: DataInfo
    generate: BatchGenerator | None = None  # If there is one, `train` holds its inputs.

    @property
    def fixed_train(self) -> Split | None:
        """The training split, if its examples are what the model sees."""
        return None if self.generate else self.train


def format_names(names: Sequence[object]) -> str:
    """Returns the first five of `names`, quoted, and the count of the rest."""
    listed = ", ".join(repr(str(name)) for name in names[:5])
    return listed + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
