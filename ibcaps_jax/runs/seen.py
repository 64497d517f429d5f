"""seen.npz: the digests of a run's training and validation images, which `evaluate` excludes."""

from pathlib import Path

import numpy as np

from ibcaps_jax.data.dataset import Dataset, Split
from ibcaps_jax.data.duplicates import (
    ImageDigests,
    compute_digests,
    compute_hashes,
    find_copies,
    group_copies,
)
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import read_arrays, write_arrays

FILENAME = "seen.npz"
SKETCH_SIZE = 16  # numbers for each image


def _compute_sketches(split: Split) -> ImageDigests:
    """Returns the digests, with each signature reduced to `SKETCH_SIZE` random projections.

    They preserve distances roughly. A signature is a thumbnail, which a shared run must not reveal.
    """
    digests = compute_digests(split.images, split.strata)
    cell_count = digests.signatures.shape[1]
    bits = np.random.PCG64(0).random_raw((cell_count, SKETCH_SIZE)) % 2  # a stable stream
    sketches = digests.signatures @ (2 * bits.astype(np.float32) - 1) / np.sqrt(cell_count)
    return digests._replace(signatures=np.rint(sketches).astype(np.int16))


def write_seen_images(workdir: Path, dataset: Dataset) -> None:
    train, validation = _compute_sketches(dataset.train), _compute_sketches(dataset.validation)
    if dataset.generate:  # Only the validation split holds images that the model was given.
        train = validation.take(np.arange(0))
    _, sketches, labels = ImageDigests.concatenate(train, validation)
    hashes = {"train": train.hashes, "validation": validation.hashes}
    write_arrays(workdir / FILENAME, hashes | {"sketches": sketches, "labels": labels})


def find_seen_images(arrays: dict[str, np.ndarray], test: Split) -> np.ndarray:
    """Returns a mask of the copies in `test` of the images that the `arrays` of a seen.npz list."""
    hashes = np.concatenate([arrays["train"], arrays["validation"]])
    if "sketches" in arrays:
        seen = ImageDigests(hashes, arrays["sketches"], arrays["labels"])
        digests = ImageDigests.concatenate(seen, _compute_sketches(test))
        is_original = np.arange(len(digests.hashes)) < len(hashes)
        is_seen = find_copies(digests, group_copies(digests), is_original)[~is_original]
    else:  # Version 0.1.0 saved only hashes.
        is_seen = np.isin(compute_hashes(test.images), hashes)
    return is_seen


def exclude_seen_images(workdir: Path, test: Split) -> tuple[Split, tuple[str, ...]]:
    """Returns `test` without copies of the run's images, and a note that counts them."""
    is_seen = find_seen_images(read_arrays(workdir / FILENAME), test)
    if is_seen.all():
        raise UserError(
            f"All {test.size:,} images are copies of those that {workdir} trained or validated on, "
            "so none is left to test. Give other images, or omit --data for the run's test split."
        )
    note = f"Left out {is_seen.sum():,} images that the run trained or validated on."
    return test.take(~is_seen), (note,) if is_seen.any() else ()
