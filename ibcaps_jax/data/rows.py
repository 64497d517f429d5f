"""Selecting rows of an array that is too large to copy, such as a memory-mapped one."""

import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from ibcaps_jax.memory import get_memory_limit

MAX_RESIDENT_BYTES = 2**29
CHUNK_BYTES = 2**22


def fits_in_memory(byte_count: int) -> bool:
    """Returns whether an array of this size is held in memory, where it has several copies."""
    return byte_count <= min(MAX_RESIDENT_BYTES, get_memory_limit() // 16)


class LazyRows(np.lib.mixins.NDArrayOperatorsMixin):
    """`base[indices]`, read-only and not copied.

    Indexing the first axis or iterating reads only those rows. Any other use of it as a NumPy
    array reads them all.

    Attributes:
        row_values: the results of `map_rows` for all of `base`, which its selections share.
    """

    def __init__(
        self, base: np.ndarray, indices: np.ndarray, row_values: dict[str, np.ndarray]
    ) -> None:
        self.base, self.indices, self.row_values = np.asarray(base), indices, row_values
        self.shape, self.dtype, self.ndim = (len(indices), *base.shape[1:]), base.dtype, base.ndim
        self.size = math.prod(self.shape)
        self.nbytes = self.size * base.itemsize

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.base[index] for index in self.indices)

    def __getitem__(self, key: Any) -> np.ndarray:
        if not isinstance(key, tuple):
            return self.base[self.indices[key]]
        if isinstance(key[0], slice):
            return self[key[0]][:, *key[1:]]
        if isinstance(key[0], int | np.integer):
            return self[key[0]][key[1:]]
        return np.asarray(self)[key]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, LazyRows) for x in kwargs.get("out", ())):
            return NotImplemented
        arrays = (np.asarray(x) if isinstance(x, LazyRows) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


def make_lazy(array: np.ndarray, row_values: dict[str, np.ndarray] | None = None) -> LazyRows:
    if isinstance(array, LazyRows):
        return array
    return LazyRows(array, np.arange(len(array)), row_values or {})


def take_rows(array: np.ndarray, index: np.ndarray | slice) -> np.ndarray:
    """Returns `array[index]`, as `LazyRows` unless it fits in memory."""
    if not isinstance(array, LazyRows) and fits_in_memory(array.nbytes):
        return array[index]
    rows = make_lazy(array)
    taken = LazyRows(rows.base, rows.indices[index], rows.row_values)
    return np.asarray(taken) if fits_in_memory(taken.nbytes) else cast(np.ndarray, taken)


def take_channels(images: np.ndarray, count: int) -> np.ndarray:
    """Returns a view of the first `count` channels."""
    if isinstance(images, LazyRows):
        return cast(np.ndarray, LazyRows(images.base[..., :count], images.indices, {}))
    return images[..., :count]


def list_chunks(array: np.ndarray) -> list[slice]:
    """Returns slices of the first axis that each hold about `CHUNK_BYTES` values."""
    row_count = max(CHUNK_BYTES // max(math.prod(array.shape[1:]), 1), 1)
    return [slice(start, start + row_count) for start in range(0, len(array), row_count)]


def map_rows(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """Applies a row-wise `function` in chunks. For `LazyRows`, it is memoized by its name."""
    if not isinstance(array, LazyRows):
        return np.concatenate([function(array[rows]) for rows in list_chunks(array) or [slice(0)]])
    if function.__name__ not in array.row_values:
        array.row_values[function.__name__] = map_rows(function, array.base)
    return array.row_values[function.__name__][array.indices]
