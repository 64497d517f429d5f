"""Reading the dataset that a config selects, and validating what its factory returns."""

from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from ibcaps_jax.data.custom import read_custom_arrays
from ibcaps_jax.data.dataset import DataInfo, Dataset, Source, Split
from ibcaps_jax.data.images import quantize_images, read_batches
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.data.splitting import split_dataset
from ibcaps_jax.errors import UserError
from ibcaps_jax.registry import DATASETS

SPLIT_NAMES = ("train", "validation", "test")


def load_dataset(
    config: ConfigDict, arrays: object = None, saved_info: DataInfo | None = None
) -> Dataset:
    """Reads and splits a dataset. The arguments are those of `read_source`."""
    return split_dataset(read_source(config, arrays, saved_info), config.data)


def read_source(
    config: ConfigDict, arrays: object = None, saved_info: DataInfo | None = None
) -> Source:
    """Reads the examples, in the splits that they come in.

    Args:
        config: a resolved config.
        arrays: images and labels, or a random-access source, in place of `data.path`.
        saved_info: a run's `DataInfo`, whose preprocessing is used instead of an inferred one.
    """
    preprocessing = (
        saved_info.preprocessing if saved_info else Preprocessing(resize=config.data.resize)
    )
    preprocessing = preprocessing.override_bit_depth(config.data.bit_depth)
    if arrays is not None:
        return read_custom_arrays(config, preprocessing, arrays)
    component = DATASETS[config.data.name]
    source = component.factory(config, preprocessing)
    if not isinstance(source, Source):
        raise UserError(
            f"The dataset {component.name!r} must return a data.Source, not a "
            f"{type(source).__name__}."
        )
    source = source._replace(preprocessing=(preprocessing := source.preprocessing or preprocessing))
    return (
        source if component.is_builtin else _validate_source(source, component.name, preprocessing)
    )


def _validate_source(source: Source, name: str, preprocessing: Preprocessing) -> Source:
    """Returns `source` with a `Split` of uint8 images and int32 labels for each split."""
    class_names, splits = tuple(map(str, source.class_names)), {}
    for split_name, arrays in source.splits.items():
        subject = f"The {split_name!r} split of {name}"
        if (
            split_name not in SPLIT_NAMES
            or not isinstance(arrays, Mapping)
            or "image" not in arrays
        ):
            raise UserError(
                f"{subject} must be one of {', '.join(SPLIT_NAMES)}, and a dict with an 'image' "
                "array."
            )
        (images,), preprocessing = read_batches(
            {f"The {split_name} images": arrays["image"]}, None, preprocessing
        )
        split = Split(
            {key: np.asarray(x) for key, x in arrays.items()}, image=quantize_images(images)
        )
        for key, array in split.items():
            if array.shape[:1] != (split.size,) or array.dtype.kind not in "buif":
                raise UserError(
                    f"{subject} has {split.size:,} images, so {key!r} must be as many numbers or "
                    f"arrays, not {array.dtype} {list(array.shape)}."
                )
        if source.group_key and np.shape(split.get(source.group_key, ())) != (split.size,):
            raise UserError(f"{subject} needs an array [n] for group_key={source.group_key!r}.")
        if "label" in split:
            split["label"] = _validate_labels(split.labels, len(class_names), subject)
        splits[split_name] = split
    layouts = {name: {k: x.shape[1:] for k, x in split.items()} for name, split in splits.items()}
    if any(layout != next(iter(layouts.values())) for layout in layouts.values()):
        raise UserError(f"The splits of {name} must have the same keys and shapes, not {layouts}.")
    return source._replace(splits=splits, class_names=class_names, preprocessing=preprocessing)


def _validate_labels(labels: np.ndarray, class_count: int, subject: str) -> np.ndarray:
    is_indices = labels.ndim == 1 and np.isin(labels, np.arange(class_count)).all()
    is_multi_hot = labels.shape[1:] == (class_count,) and np.isin(labels, (0, 1)).all()
    if not (is_indices or is_multi_hot):
        raise UserError(
            f"{subject} must have labels [n] that index its {class_count} class_names, or labels "
            f"[n, {class_count}] of 0 or 1."
        )
    return labels.astype(np.int32, copy=False)
