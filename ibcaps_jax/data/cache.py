"""Memory-mapped files for decoded images that do not fit in memory.

An entry is a directory with the raw pixels and an index. The index is written last and atomically,
so an entry without one is incomplete. It holds a stamp of the source files, so a stale entry is
detected and replaced.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import filelock
import numpy as np
import PIL

from ibcaps_jax.data.duplicates import compute_digests, compute_hashes
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.data.rows import fits_in_memory, list_chunks, make_lazy
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import get_data_directory, read_arrays, write_arrays

CACHE_VERSION = 1  # Increase it when decoding, the hashes or the signatures change.
MAX_CACHE_BYTES = 64 * 2**30  # Beyond this, the least recently used entries are evicted.
MIN_FREE_BYTES = 2**30  # left on the disk, for checkpoints
VERIFIED_IMAGE_COUNT = 64
PIXELS_FILENAME, INDEX_FILENAME = "pixels.bin", "index.npz"

type Decode = Callable[[np.ndarray], Preprocessing]  # fills an array, and returns its settings


class Origin(NamedTuple):
    location: Path  # of the dataset, which has one entry for each size and resize mode
    files: Sequence[str | Path]  # on which the pixels depend, in order


def allocate_images(shape: tuple[int, ...]) -> np.ndarray:
    """Returns an uninitialized uint8 array, mapped to an unnamed temporary file if it is large."""
    if fits_in_memory(math.prod(shape)):
        return np.empty(shape, np.uint8)
    with _open_directory() as directory, tempfile.TemporaryFile(dir=directory) as file:
        return _map_new_file(cast(BinaryIO, file), shape, directory)


def store_images(
    decode: Decode, shape: tuple[int, ...], preprocessing: Preprocessing, origin: Origin | None
) -> tuple[np.ndarray, Preprocessing]:
    """Returns the decoded images and the resolved settings, through the cache if they are large.

    Args:
        decode: called unless a valid entry exists.
        shape: [n, height, width, channels]. Cached RGB images that are all gray have one channel.
        preprocessing: the settings that `decode` starts from.
        origin: None for a source whose changes cannot be detected, which is never cached.
    """
    if origin is None or fits_in_memory(math.prod(shape)):
        return (images := allocate_images(shape)), decode(images)
    versions = CACHE_VERSION, PIL.__version__, preprocessing.pipeline_version
    stamp = _hash_values([versions, *map(_describe_file, origin.files)])
    name = _hash_values([str(origin.location.resolve()), shape[1:], preprocessing.resize])
    with _open_directory() as directory, _make_lock(entry := directory / name):
        if cached := _read_entry(entry, stamp, preprocessing):
            return cached
        print(f"Decoding {math.prod(shape) / 2**30:,.1f} GiB into {entry}.", file=sys.stderr)
        try:
            _write_entry(entry, stamp, decode, shape, preprocessing)
        except BaseException:
            shutil.rmtree(entry, ignore_errors=True)
            raise
        if not (cached := _read_entry(entry, stamp, preprocessing)):
            raise OSError(f"{entry} does not hold what was just written")
        return cached


def is_gray(images: np.ndarray) -> bool:
    return images.shape[-1] == 3 and all((image == image[..., :1]).all() for image in images)


@contextlib.contextmanager
def _open_directory() -> Iterator[Path]:
    directory = get_data_directory("decoded")
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)  # The images may be private.
        yield directory
    except OSError as error:
        raise UserError(
            f"Could not store the decoded images in {directory}: {error}. "
            "Set IBCAPS_DATA_DIR to a writable directory with enough space."
        ) from error


def _make_lock(entry: Path, timeout: float = -1) -> filelock.BaseFileLock:
    return filelock.FileLock(entry.with_suffix(".lock"), timeout)


def _hash_values(values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:24]


def _describe_file(path: str | Path) -> tuple[object, ...]:
    """Unlike mtime, ctime also changes when a file is replaced by `cp -p` or `rsync`."""
    status = Path(path).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, Path(path).name


def _read_entry(
    entry: Path, stamp: str, preprocessing: Preprocessing
) -> tuple[np.ndarray, Preprocessing] | None:
    """Returns None if the entry is absent, incomplete, damaged, stale or has other settings."""
    try:
        arrays = read_arrays(entry / INDEX_FILENAME)
        header = json.loads(arrays.pop("header").item())
        pixels = np.memmap(entry / PIXELS_FILENAME, np.uint8, "r", shape=tuple(header["shape"]))
    except (OSError, KeyError, ValueError):
        return None
    requested, resolved = (Preprocessing(**header[key]) for key in ("requested", "resolved"))
    is_resumed = preprocessing == dataclasses.replace(resolved, is_fitted=True)
    if header["stamp"] != stamp or not (is_resumed or preprocessing == requested):
        return None
    images = cast(np.ndarray, make_lazy(pixels, arrays))
    sample = np.linspace(0, len(images) - 1, VERIFIED_IMAGE_COUNT).astype(int)
    if not np.array_equal(compute_hashes(images)[sample], compute_hashes(images[sample])):
        return None
    os.utime(entry)
    return images, preprocessing if is_resumed else resolved


def _write_entry(
    entry: Path, stamp: str, decode: Decode, shape: tuple[int, ...], preprocessing: Preprocessing
) -> None:
    if entry.exists():  # A process that has mapped the old pixels keeps them.
        _remove_entry(entry)
    entry.mkdir()
    with (entry / PIXELS_FILENAME).open("xb+") as file:
        mapped = _map_new_file(file, shape, entry.parent)
        resolved = decode(images := np.asarray(mapped))
        if is_gray(images):  # Moves each image's first channel to the front of the file.
            gray = images.reshape(-1)[: images.size // 3].reshape(*shape[:3], 1)
            for rows in list_chunks(images):
                gray[rows] = images[rows, ..., :1]
            images = gray
        lazy_images = make_lazy(images)
        compute_digests(cast(np.ndarray, lazy_images), np.zeros(len(images), np.int32))
        mapped.flush()
        if sys.platform != "win32":  # Windows cannot truncate a mapped file.
            file.truncate(images.size)
        os.fsync(file.fileno())
    settings = {"requested": preprocessing, "resolved": resolved}
    header = {"stamp": stamp, "shape": images.shape, **settings}
    text = json.dumps(header, default=dataclasses.asdict)
    write_arrays(entry / INDEX_FILENAME, {"header": text, **lazy_images.row_values})


def _remove_entry(entry: Path) -> None:
    (entry / INDEX_FILENAME).unlink(missing_ok=True)
    shutil.rmtree(entry)


def _map_new_file(file: BinaryIO, shape: tuple[int, ...], directory: Path) -> np.memmap:
    _free_space(directory, byte_count := math.prod(shape))
    if hasattr(os, "posix_fallocate"):  # On a full disk, writing to a sparse file raises SIGBUS.
        os.posix_fallocate(file.fileno(), 0, byte_count)
    return np.memmap(file, np.uint8, "w+", shape=shape)


def _free_space(directory: Path, byte_count: int) -> None:
    """Evicts incomplete entries, and the oldest ones until `byte_count` more fit."""
    files = sorted(directory.glob(f"*/{PIXELS_FILENAME}"), key=lambda x: x.parent.stat().st_mtime)
    sizes = {file.parent: file.stat().st_size for file in files}
    used = sum(sizes.values())
    available = max(shutil.disk_usage(directory).free + used - MIN_FREE_BYTES, 0)
    if byte_count > available:
        raise UserError(
            f"The decoded images would take {byte_count / 2**30:,.1f} GiB in {directory}, which "
            f"has room for {available / 2**30:,.1f} GiB. Use a smaller data.image_size, or set "
            "IBCAPS_DATA_DIR to a directory on a larger disk."
        )
    for entry, size in sizes.items():
        is_full = used + byte_count > min(MAX_CACHE_BYTES, available)
        with contextlib.suppress(filelock.Timeout), _make_lock(entry, timeout=0):
            if is_full or not (entry / INDEX_FILENAME).exists():
                _remove_entry(entry)
                used -= size
