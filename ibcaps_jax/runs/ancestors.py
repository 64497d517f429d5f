"""The runs whose weights a run started from, and keeping their images out of its test split.

origin.json     the description of each ancestor's data, and of the run's initial weights
origin-seen.npz a copy of each ancestor's seen.npz, so that the run needs no other directory
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ibcaps_jax.data import DataInfo, Dataset, Source, Split
from ibcaps_jax.data.duplicates import compute_hashes
from ibcaps_jax.data.images import convert_images
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import FORMAT, read_arrays, read_json, write_arrays, write_json
from ibcaps_jax.results import Results
from ibcaps_jax.runs.seen import find_seen_images

RECORD_FILENAME, SEEN_FILENAME = "origin.json", "origin-seen.npz"
CONVERTIBLE_CHANNELS = {1, 3}


class Ancestor(NamedTuple):
    info: DataInfo
    seen: dict[str, np.ndarray]  # its seen.npz


class Origin(NamedTuple):
    """Where a run's initial weights came from. It is empty for a run from scratch."""

    ancestors: Sequence[Ancestor] = ()  # the run in `train.init_from` first
    initialization: Results | None = None  # that entry of results.json


def read_origin(workdir: Path) -> Origin:
    if not (workdir / RECORD_FILENAME).exists() and not (workdir / SEEN_FILENAME).exists():
        return Origin()
    record, arrays = read_json(workdir / RECORD_FILENAME), read_arrays(workdir / SEEN_FILENAME)

    def parse_ancestor(prefix: str, content: Results) -> Ancestor:
        seen = {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
        return Ancestor(DataInfo.from_json(content), seen)

    try:
        ancestors = [parse_ancestor(f"{i}_", each) for i, each in enumerate(record["ancestors"])]
        return Origin(ancestors, record["initialization"])
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{workdir / RECORD_FILENAME} is invalid: {error!r}") from error


def write_origin(workdir: Path, origin: Origin) -> None:
    if origin.initialization:
        ancestors = origin.ancestors
        arrays = {
            f"{i}_{key}": x for i, each in enumerate(ancestors) for key, x in each.seen.items()
        }
        write_arrays(workdir / SEEN_FILENAME, arrays)
        record = {"format": FORMAT, "initialization": origin.initialization}
        infos = [dataclasses.asdict(ancestor.info) for ancestor in ancestors]
        write_json(workdir / RECORD_FILENAME, record | {"ancestors": infos})


def adapt_dataset(dataset: Dataset, source: Source, ancestors: Sequence[Ancestor]) -> Dataset:
    """Returns `dataset` without the test images that `ancestors` trained or validated on.

    It also gets the first ancestor's normalisation, which the loaded weights expect.
    """
    if not ancestors:
        return dataset
    info, parent = dataset.info, ancestors[0].info
    if parent.image_shape[-1] == info.image_shape[-1]:
        info = dataclasses.replace(info, mean=parent.mean, std=parent.std)
    # A run on the same source kept the source's own test split out of its training.
    others = [
        a
        for a in ancestors
        if a.info.fingerprint != info.fingerprint or "test" not in source.splits
    ]
    test, notes = exclude_ancestor_images(others, dataset.test, info)

    hashes = compute_hashes(dataset.validation.images)
    others = [
        _drop_validation(a) for a in ancestors if not np.isin(hashes, a.seen["validation"]).all()
    ]
    if count := _find_ancestor_images(others, dataset.validation, info).sum():
        notes += (
            f"The run in train.init_from trained on {count:,} of the {len(hashes):,} validation "
            "images, so the validation score is optimistic.",
        )
    info = dataclasses.replace(info, test_examples=test.size, notes=(*info.notes, *notes))
    return dataset._replace(test=test, info=info)


def exclude_ancestor_images(
    ancestors: Sequence[Ancestor], test: Split, info: DataInfo
) -> tuple[Split, tuple[str, ...]]:
    """Returns `test` without copies of the images of `ancestors`, and notes on that."""
    is_seen, notes = _find_ancestor_images(ancestors, test, info), []
    subject = "that the run in train.init_from trained or validated on"
    if is_seen.all():
        raise UserError(
            f"All {test.size:,} test images are copies of images {subject}, so none is left to "
            "test. Give other test images."
        )
    if is_seen.any():
        test = test.take(~is_seen)
        notes.append(f"Left out {is_seen.sum():,} test images {subject}.")
    if any(_may_share_resized_images(ancestor.info, info) for ancestor in ancestors):
        notes.append(
            f"The images {subject} had another size, so a copy of one may remain in the test "
            "split. To rule that out, keep that run's images and data.seed, or its test split."
        )
    return test, tuple(notes)


def _may_share_resized_images(first: DataInfo, second: DataInfo) -> bool:
    is_related = first.name == second.name or "custom" in (first.name, second.name)
    return is_related and first.image_shape[:2] != second.image_shape[:2]


def _drop_validation(ancestor: Ancestor) -> Ancestor:
    count = len(ancestor.seen["train"])
    seen = {key: x[: 0 if key == "validation" else count] for key, x in ancestor.seen.items()}
    return ancestor._replace(seen=seen)


def _find_ancestor_images(
    ancestors: Sequence[Ancestor], split: Split, info: DataInfo
) -> np.ndarray:
    """Returns a mask of `split`, which is compared at each ancestor's own image shape."""
    is_seen = np.zeros(split.size, bool)
    for known, seen in ancestors:
        channels = {known.image_shape[-1], info.image_shape[-1]}
        if len(channels) > 1 and channels != CONVERTIBLE_CHANNELS:
            continue
        query = Split(image=convert_images(split.images, known.image_shape, info.preprocessing))
        if info.class_names and set(info.class_names) <= set(known.class_names):
            indices = {name: index for index, name in enumerate(known.class_names)}
            query["label"] = np.array([indices[n] for n in info.class_names], np.int32)[
                split.strata
            ]
        elif "labels" in seen:  # The images may have been relabelled, so pixels alone decide.
            seen = seen | {"labels": np.zeros_like(seen["labels"])}
        is_seen |= find_seen_images(seen, query)
    return is_seen
