"""Mapping a scalar function over a batch, with its gradients computed in the same pass."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax


def map_scalar_function[S, B](function: Callable[[S, B], Array], shared: S, batch: B) -> Array:
    """`jax.vmap(function, (None, 0))(shared, batch)`, for a `function` that returns a scalar.

    A CPU computes each example's value and gradients together, while its intermediate arrays are in
    the cache. `function` must not close over traced values, and the leaves must be floats.
    """

    @jax.custom_jvp
    def map_sequentially(shared: S, batch: B) -> Array:
        return lax.map(lambda example: function(shared, example), batch)

    @map_sequentially.defjvp
    def push_tangents(primals: tuple[S, B], tangents: tuple[S, B]) -> tuple[Array, Array]:
        differentiate = jax.value_and_grad(function, (0, 1))
        values, gradients = lax.map(lambda example: differentiate(primals[0], example), primals[1])
        products = jax.tree.map(
            lambda g, tangent: (g * jnp.broadcast_to(tangent, g.shape)).sum(range(1, g.ndim)),
            gradients,
            tangents,
        )
        return values, sum(jax.tree.leaves(products), jnp.zeros_like(values))

    return lax.platform_dependent(
        shared, batch, cpu=map_sequentially, default=jax.vmap(function, (None, 0))
    )
