"""A model with fixed weights, applied to any number of images at four compiled batch sizes."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import VariableDict
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ibcaps_jax.errors import make_unknown_name_error
from ibcaps_jax.models import Model, Output
from ibcaps_jax.ops.cpu.scratch import allocate_scratch, maps_large_blocks, overwrite_scratch

SMALL_BATCH_SIZES = (1, 8, 32)
DEPENDENT_BATCH_SIZE = 128  # the authors' batch size, for a model that is `batch_dependent`
MAX_BATCH_PIXELS = 2**20  # on each device, which bounds the memory for large images
# Exactly NumPy's x / 255, which a GPU's division is not.
UNIT_VALUES = np.arange(256, dtype=np.float32) / np.float32(255)

type Fields = str | tuple[str, ...]
type FieldValues = Any  # a pytree of arrays, whose structure depends on the `Fields`


class PaddedBatch(NamedTuple):
    images: Array  # float32 [batch, height, width, channels] in [0, 1]
    mask: Array  # [batch], False for padding


def infer(
    model: Model,
    field: Fields,
    variables: VariableDict,
    images: Array,
    mask: Array | None = None,
) -> FieldValues:
    """Applies `model` in test mode, with float32 matmuls on every platform.

    Args:
        model: the module to apply.
        field: the name of a field of its `Output`, or a tuple of names.
        variables: its weights and other collections.
        images: [batch, height, width, channels] in [0, 1].
        mask: [batch], False for padding.

    Returns:
        That field, or a tuple if `field` has several names.
    """
    with jax.default_matmul_precision("highest"):
        output = cast(Output, model.apply(variables, images, mask=mask))
    if output.features is None:
        vectors = output.scores if output.capsules is None else output.capsules
        output = output._replace(features=jax.tree.map(jax.vmap(jnp.ravel), vectors))
    names = [field] if isinstance(field, str) else field
    for name in names:
        if name.partition(".")[0] not in Output._fields:
            raise make_unknown_name_error("output field", name, Output._fields)
    return operator.attrgetter(*names)(output)


_jitted_infer = jax.jit(infer, static_argnums=(0, 1))  # XLA drops what `field` does not need.


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnames="scratch", keep_unused=True)
def _infer(
    model: Model, field: Fields, variables: VariableDict, batch: PaddedBatch, scratch: list[Array]
) -> tuple[FieldValues, list[Array]]:
    values = _jitted_infer(model, field, variables, *batch)
    return values, overwrite_scratch(scratch, values)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _allocate_scratch(
    model: Model, field: Fields, variables: VariableDict, batch: PaddedBatch
) -> list[Array]:
    """The `scratch` for `_infer`. It is jitted so that each signature is lowered only once."""
    return allocate_scratch(_jitted_infer.lower(model, field, variables, *batch))


@functools.partial(jax.jit, static_argnums=0)
def _compute_cache(model: Model, variables: VariableDict, images: Array) -> VariableDict:
    """The "cache" collection of `model`, for batches with the shape of `images`."""
    return model.apply(variables, images, mutable="cache")[1]


@jax.jit
def _scale_bytes(images: Array) -> Array:
    return jnp.asarray(UNIT_VALUES)[images]


class Predictor:
    """Pads images to one of four batch sizes, and shards them over this host's devices.

    Args:
        model: the module to apply.
        variables: its weights and other collections, which must not change.
        image_shape: (height, width, channels), which limits `batch_size`.
    """

    def __init__(self, model: Model, variables: VariableDict, image_shape: tuple[int, ...]) -> None:
        self.model, self.mesh = model, Mesh(np.array(jax.local_devices()), ("data",))
        self.on_cpu = jax.default_backend() == "cpu"
        self._replicated_sharding = NamedSharding(self.mesh, PartitionSpec())
        self.variables = jax.device_put(variables, self._replicated_sharding)
        self._variables_by_size: dict[int, VariableDict] = {}
        self._uses_scratch = self.on_cpu and self.mesh.size == 1 and maps_large_blocks()
        self._scratch: dict[tuple[Fields, int], list[Array]] = {}
        max_batch_size = 2 ** int(math.log2(MAX_BATCH_PIXELS / math.prod(image_shape[:2])))
        self.batch_size = min(128 if self.on_cpu else 1024, max_batch_size) * self.mesh.size
        if model.batch_dependent:
            self.batch_size = DEPENDENT_BATCH_SIZE

    def make_batches(self, images: np.ndarray, size: int | None = None) -> Iterator[PaddedBatch]:
        """Yields `images` as float32 batches on the devices, the last padded with zeros.

        Args:
            images: [n, height, width, channels] of uint8, or of floats in [0, 1].
            size: of every batch. By default, the largest compiled size that is over half full.
        """
        sizes = [n for n in (*SMALL_BATCH_SIZES, self.batch_size) if n <= self.batch_size]
        start, is_bytes = 0, images.dtype == np.uint8
        while (remaining := len(images) - start) > 0:
            count = size or max(n for n in sizes if n < 2 * remaining)
            padded = np.zeros((count, *images.shape[1:]), np.uint8 if is_bytes else np.float32)
            padded[:remaining] = images[start : start + count]
            axes = PartitionSpec() if count % self.mesh.size else PartitionSpec("data")
            sharding = NamedSharding(self.mesh, axes)
            batch, mask = jax.device_put((padded, np.arange(count) < remaining), sharding)
            yield PaddedBatch(_scale_bytes(batch) if is_bytes else batch, mask)
            start += count

    def apply(self, field: Fields, batch: PaddedBatch) -> FieldValues:
        """`infer` for one `batch`, as arrays on the devices that include its padding."""
        if (size := len(batch.images)) not in self._variables_by_size:
            # Only the CPU's convolution reads the cache.
            cache = _compute_cache(self.model, self.variables, batch.images) if self.on_cpu else {}
            self._variables_by_size[size] = self.variables | cache
        arguments = self.model, field, self._variables_by_size[size], batch
        # Removed while it is donated, so that a concurrent call allocates its own.
        if (scratch := self._scratch.pop((field, size), None)) is None:
            needs_scratch = self._uses_scratch and size > 1
            scratch = _allocate_scratch(*arguments) if needs_scratch else []
            scratch = jax.device_put(scratch, self._replicated_sharding)
        values, self._scratch[field, size] = _infer(*arguments, scratch)
        return values

    def __call__(self, field: Fields, images: np.ndarray, size: int | None = None) -> FieldValues:
        """`infer` for any number of `images`, as NumPy arrays with one row for each image.

        `images` and `size` are as for `make_batches`.
        """
        nonempty = images if len(images) else np.zeros((1, *images.shape[1:]))
        parts = jax.device_get([self.apply(field, b) for b in self.make_batches(nonempty, size)])
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(images)], *parts)
