"""Dividing a source's images into the training, validation and test splits."""

import numpy as np
from ml_collections import ConfigDict

from ibcaps_jax.corruptions import get_authors_statistics
from ibcaps_jax.data.dataset import FILE_KEY, DataInfo, Dataset, Source, Split, format_names
from ibcaps_jax.data.duplicates import (
    ImageDigests,
    compute_digests,
    compute_hashes,
    find_copies,
    group_copies,
)
from ibcaps_jax.data.generation import generate_split
from ibcaps_jax.data.holdout import (
    hold_out_examples,
    merge_groups,
    rank_within_class,
    sample_indices,
)
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.errors import UserError

# In each pair, copies of the second split's images are removed from the first. What the test and
# validation splits share stays in the test split, which may be all of it.
EXCLUSIONS = (("test", "train"), ("validation", "train"), ("validation", "test"))
MAX_DECODED_LABELS = 4  # if the number of labels varies
STATISTICS_EXAMPLE_COUNT = 5000  # of a generated dataset, for its mean and deviation
SPLIT_ADJECTIVES = {"train": "training", "validation": "validation", "test": "test"}


def split_dataset(source: Source, config: ConfigDict) -> Dataset:
    """Makes the splits that `source` lacks and applies the limits of the config's `data`."""
    _check_source(source)
    splits, notes, preprocessing = (
        dict(source.splits),
        list(source.notes),
        source.preprocessing or Preprocessing(),
    )
    if not (source.is_benchmark or preprocessing.is_legacy):
        splits, groups, exclusion_notes = _exclude_copies(splits, config.stratify)
        notes += exclusion_notes
    else:
        groups = np.arange(splits["train"].size)
    if source.group_key:
        groups = merge_groups(groups, splits["train"][source.group_key])

    rng = np.random.default_rng(config.seed)
    for name in ("test", "validation"):
        if name not in splits:
            pool = splits["train"]
            labels = pool["label"] if config.stratify and "label" in pool else None
            fraction = config[f"{name}_fraction"]
            is_held = hold_out_examples(labels, groups, fraction, rng, bool(source.group_key))
            splits["train"], splits[name] = pool.take(~is_held), pool.take(is_held)
            groups = groups[~is_held]
        if not splits[name].size:
            raise UserError(
                f"There are too few images for a {name} split: give each class 3 or more. "
                "Copies of an image count as one"
                + (", and so do the images of a group." if source.group_key else ".")
            )
    train, validation, test = splits["train"], splits["validation"], splits["test"]
    train = Split({key: array for key, array in train.items() if key != FILE_KEY})
    if untested := _find_absent_classes(test, source.class_names):
        notes.append(f"Class {format_names(untested)} has no test images, so it is not tested.")

    available_count = train.size
    if config.per_class:
        train = train.take(rank_within_class(train.strata, rng) < config.per_class)
    if config.train_limit:
        train, validation = (
            split.take(sample_indices(_get_strata(split, config.stratify), config.train_limit, rng))
            for split in (train, validation)
        )
    if train.size < available_count:
        notes.append(f"Trained on {train.size:,} of the {available_count:,} training images.")
    sample = train
    if generate := source.generate:
        train, validation, test = (
            Split({key: np.asarray(x) for key, x in s.items()}) for s in (train, validation, test)
        )
        sample = generate_split(generate, train, config.seed, STATISTICS_EXAMPLE_COUNT)
        validation, test = (generate_split(generate, s, config.seed) for s in (validation, test))
    test, limit_notes = limit_examples(test, config.test_limit)
    if preprocessing.is_legacy and not source.is_benchmark:
        seen_hashes = np.concatenate([compute_hashes(s.images) for s in (train, validation)])
        if count := np.isin(compute_hashes(test.images), seen_hashes).sum():
            notes.append(f"{count:,} test images are copies of training or validation images.")

    shape = sample.images.shape[1:]
    label_count, min_label_count = _count_labels(sample, validation, test)
    mean, std = _compute_statistics(sample.images)
    if config.normalization == "authors":
        mean, std = ((value,) * shape[-1] for value in get_authors_statistics(shape[-1]))
    info = DataInfo(
        name=config.name,
        class_names=source.class_names,
        image_shape=shape,
        mean=mean,
        std=std,
        train_examples=train.size,
        validation_examples=validation.size,
        test_examples=test.size,
        fingerprint=source.compute_fingerprint(),
        notes=(*notes, *limit_notes),
        pipeline_version=preprocessing.pipeline_version,
        bit_depth=preprocessing.bit_depth,
        background=preprocessing.background,
        labels_per_image=label_count,
        min_labels_per_image=min_label_count,
        resize=preprocessing.resize,
    )
    return Dataset(train, validation, test, info, generate)


def limit_examples(test: Split, limit: int) -> tuple[Split, tuple[str, ...]]:
    """Returns the first `limit` test images, and a note if that is not all of them."""
    if not 0 < limit < test.size:
        return test, ()
    return test.take(slice(limit)), (f"Tested on the first {limit:,} of {test.size:,} images.",)


def _count_labels(train: Split, *others: Split) -> tuple[int, int | None]:
    """Returns `labels_per_image` and `min_labels_per_image` of `DataInfo`."""
    if np.ndim(train.get("label", 0)) != 2:
        return 1, None
    counts = train.labels.sum(1)
    if counts[0] and all((x.labels.sum(1) == counts[0]).all() for x in (train, *others)):
        return int(counts[0]), None
    # Models take a count above 1 to mean that the classes are not exclusive.
    return int(np.clip(counts.max(), 2, MAX_DECODED_LABELS)), int(counts.min())


def _check_source(source: Source) -> None:
    if "train" not in source.splits:
        raise UserError(f"The data has no training split, only {format_names([*source.splits])}.")
    if len(names := source.class_names) == 1:
        raise UserError(
            f"The data has only one class, {format_names(names)}, and training needs two or more. "
            "For a directory, give the one that holds a subdirectory for each class."
        )
    if absent := _find_absent_classes(source.splits["train"], names):
        raise UserError(
            f"Class {format_names(absent)} is in the test or validation split but has no training "
            "images. Add some, or check the spelling."
        )
    images = source.splits["train"].images
    if all((image == images[:1, 0, 0]).all() for image in images):
        raise UserError(
            "Every training image is the same flat color, so there is nothing to learn."
        )


def _find_absent_classes(split: Split, class_names: tuple[str, ...]) -> list[str]:
    if "label" not in split:
        return []
    labels = split.labels
    counts = labels.sum(0) if labels.ndim == 2 else np.bincount(labels, minlength=len(class_names))
    return [name for name, count in zip(class_names, counts, strict=True) if not count]


def _get_strata(split: Split, stratify: bool) -> np.ndarray:
    return split.strata if stratify else np.zeros(split.size, np.int32)


def _exclude_copies(
    splits: dict[str, Split], stratify: bool
) -> tuple[dict[str, Split], np.ndarray, list[str]]:
    """Removes the copies that cross the user's splits.

    Returns:
        The splits, without "validation" if none of it remains; the group of copies of each training
        image; and notes that count the removed images.
    """
    digests = ImageDigests.concatenate(
        *(compute_digests(x.images, _get_strata(x, stratify)) for x in splits.values())
    )
    groups = group_copies(digests)
    owners = np.repeat(list(splits), [split.size for split in splits.values()])
    is_kept, notes = np.ones(len(owners), bool), []
    for name, original in EXCLUSIONS:
        is_excluded = find_copies(digests, groups, owners == original) & (owners == name) & is_kept
        if count := is_excluded.sum():
            is_kept &= ~is_excluded
            notes.append(
                f"Left out {count:,} {name} images that are copies of "
                f"{SPLIT_ADJECTIVES[original]} images."
            )
    masks = {name: is_kept[owners == name] for name in splits}
    if "test" in masks and not masks["test"].any():
        raise UserError(
            f"All {splits['test'].size:,} test images are copies of training images. "
            "Give other test images, or none, to have some held out."
        )
    kept = {
        name: splits[name] if mask.all() else splits[name].take(mask)
        for name, mask in masks.items()
        if mask.any()
    }
    return kept, groups[owners == "train"], notes


def _compute_statistics(images: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Returns each channel's mean and standard deviation in [0, 1] units."""
    moments = np.zeros((2, *images.shape[1:]))
    for start in range(0, len(images), 256):  # Sums of 256 squared bytes are exact in float32.
        x = images[start : start + 256].astype(np.float32)
        moments += x.sum(0), np.einsum("n...,n...->...", x, x)
    mean, square = moments.mean((1, 2)) / len(images)
    std = np.sqrt(np.maximum(square - mean**2, 0))
    return tuple((mean / 255).tolist()), tuple((np.maximum(std, 1) / 255).tolist())
