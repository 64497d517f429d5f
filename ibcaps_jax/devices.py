"""The devices that a run uses: their mesh, their memory and their best precision."""

from collections.abc import Callable
from typing import Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Wrapped
from jax.typing import DTypeLike

from ibcaps_jax.memory import get_memory_limit


class CompiledMemoryStats(Protocol):
    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int
    temp_size_in_bytes: int


def make_mesh() -> Mesh:
    """One axis, "data", over every device of every host."""
    return Mesh(np.array(jax.devices()), ("data",))


def make_replicated_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def replicate_arrays[T](tree: T, mesh: Mesh) -> T:
    """Copies arrays, which every host holds alike, to each device."""
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(
            np.shape(x), make_replicated_sharding(mesh), lambda _: x
        ),
        tree,
    )


def shard_batch(x: Array, mesh: Mesh) -> Array:
    """Inside jit, shards the first axis of `x`. XLA then shards what is computed from it."""
    return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec("data")))


def max_over_hosts(*values: float) -> list[float]:
    """Lets hosts agree on whatever depends on a clock or a signal."""
    if jax.process_count() == 1:
        return list(values)
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(np.array(values, np.float32)).max(0).tolist()


def get_compute_dtype(precision: str) -> DTypeLike:
    """`auto` means bfloat16 only where the hardware multiplies it natively."""
    if precision == "auto":
        device = jax.local_devices()[0]
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        native = device.platform == "tpu" or (major.isdigit() and int(major) >= 8)
        return jnp.bfloat16 if native else jnp.float32
    return jnp.dtype(precision)


def get_memory_bytes() -> int:
    """Returns the capacity of one device."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit", get_memory_limit())


def get_peak_bytes(compiled: jax.stages.Compiled) -> int:
    """Returns what `compiled` needs on each device: its arguments, results and scratch space."""
    size = cast(CompiledMemoryStats, compiled.memory_analysis())
    held = size.argument_size_in_bytes + size.output_size_in_bytes - size.alias_size_in_bytes
    return held + size.temp_size_in_bytes


def jit_initializer(
    function: Callable[..., object], sharding: NamedSharding | None = None
) -> Wrapped:
    """`jax.jit` for drawing weights, which a CPU would spend far longer optimising than running."""
    options = {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else {}
    return jax.jit(function, out_shardings=sharding, compiler_options=options)
