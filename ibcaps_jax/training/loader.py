"""The loader: deterministic batches from a training split.

A split is resident on the devices or, if it is too large, streamed: the devices then hold one
window of consecutive batches. Both give the same batches.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ibcaps_jax.data import Batch, BatchGenerator, Split
from ibcaps_jax.data.rows import fits_in_memory
from ibcaps_jax.devices import shard_batch

WINDOW_BYTES = 2**26


class Inputs(NamedTuple):
    """What the steps of one window read. Each device holds all of it."""

    seed: Array | np.uint32
    examples: Batch | dict[str, np.ndarray]
    order: Array | np.ndarray  # [steps, batch] indices into `examples`


@dataclasses.dataclass(frozen=True, eq=False)
class Loader:
    """A batch depends only on the seed and the step, so a run resumes without any loader state.

    Attributes:
        split: the training examples.
        max_batch_size: the batch size, unless `split` is smaller.
        is_balanced: whether each class is drawn equally often.
        generate: composes each batch's examples into new ones, inside the step.
    """

    split: Split
    max_batch_size: int
    is_balanced: bool = False
    generate: BatchGenerator | None = None

    @property
    def batch_size(self) -> int:
        return min(self.max_batch_size, self.split.size)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.split.size / self.batch_size)

    @property
    def split_bytes(self) -> int:
        return sum(array.nbytes for array in self.split.values())

    @functools.cached_property
    def is_streamed(self) -> bool:
        return not (self.generate or fits_in_memory(self.split_bytes))

    @property
    def steps_per_window(self) -> int:
        """A window never spans epochs, so an epoch's last one may be shorter."""
        if not self.is_streamed:
            return self.steps_per_epoch
        batch_bytes = self.split_bytes // self.split.size * self.batch_size
        return min(max(WINDOW_BYTES // batch_bytes, 1), self.steps_per_epoch)

    def make_order(self, seed: int, epoch: int) -> np.ndarray:
        """Returns the indices into `split` of each of an epoch's batches, [steps, batch]."""
        rng = np.random.default_rng([seed, epoch])
        indices = rng.permutation(self.split.size)
        if self.is_balanced:
            indices = rng.permutation(balance_classes(indices, self.split.strata))
        # The last batch is filled up from the first.
        return np.resize(indices, (self.steps_per_epoch, self.batch_size)).astype(np.int32)

    def make_inputs(self, seed: int, epoch: int = 0, window: int = 0) -> Inputs:
        """Returns the inputs of one window on the host. A resident split's is the whole epoch."""
        order = self.make_order(seed, epoch)
        if not self.is_streamed:
            examples = {name: np.asarray(array) for name, array in self.split.items()}
            return Inputs(np.uint32(seed), examples, order)
        length = self.steps_per_window
        indices = np.resize(order[window * length :][:length], length * self.batch_size)
        examples = {name: array[indices] for name, array in self.split.items()}
        positions = np.resize(np.arange(len(indices), dtype=np.int32), order.shape)
        return Inputs(np.uint32(seed), examples, positions)

    def load_batch(self, inputs: Inputs, step: Array, key: Array, mesh: Mesh) -> Batch:
        """Returns the batch of `step`, sharded over `mesh`. Call it inside jit."""
        _, examples, order = jax.tree.map(jax.numpy.asarray, inputs)
        indices = shard_batch(order[step % self.steps_per_epoch], mesh)
        batch = {name: array[indices] for name, array in examples.items()}
        return self.generate(key, batch, examples) if self.generate else batch


def balance_classes(indices: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Equally many `indices` of each class: a large class's first ones, a small one's repeated."""
    by_class = indices[np.argsort(labels[indices], kind="stable")]
    classes = np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1)
    count = math.ceil(len(indices) / len(classes))
    return np.concatenate([np.resize(members, count) for members in classes])
