"""CapsNet's aggregator: routing by agreement (Sabour, Frosst and Hinton, 2017)."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from ibcaps_jax import ops
from ibcaps_jax.layers import length, squash
from ibcaps_jax.models.aggregator import Aggregator, ClassCapsules, register_aggregator
from ibcaps_jax.models.interface import Mode


def route(u: Array, w: Array, iterations: int) -> tuple[Array, Array]:
    """Routes each example on its own.

    The votes û_j|i = W_ij u_i are never formed: they would be the model's largest array. Both sums
    over them are linear, so each becomes one matmul per class with W_j.

    Args:
        u: primary capsules, [batch, in, capsules].
        w: vote matrices, [classes, out, in, capsules].
        iterations: at least 1.

    Returns:
        The class capsules v [classes, batch, out] and the couplings c [classes, batch, capsules].
    """
    (classes, dim, *_), (batch, input_dim, capsules) = w.shape, u.shape
    w = w.reshape(classes, dim, -1)

    def sum_votes(w_j: Array, c_j: Array) -> Array:  # s_j = Σ_i c_ij û_j|i
        weighted = (ops.broadcast_axis(c_j, 1, input_dim) * u).astype(u.dtype)
        return jnp.inner(weighted.reshape(batch, -1), w_j).astype(jnp.float32)

    def compute_agreement(w_j: Array, v_j: Array) -> Array:  # û_j|i · v_j
        products = (v_j.astype(u.dtype) @ w_j).reshape(u.shape) * u
        return ops.sum_axis(products.astype(jnp.float32), 1)

    def run_iteration(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        v_sum, v = state[:2]
        v_sum += v  # The logits b add up agreements, so they are the agreement with Σ v.
        c = ops.softmax(ops.map_leading_axis(compute_agreement, w, v_sum), 0)  # over classes
        return v_sum, squash(ops.map_leading_axis(sum_votes, w, c)), c

    # The first iteration's couplings are uniform, so it is a single matmul.
    s = jnp.inner(u.reshape(batch, -1), w.reshape(classes * dim, -1)).astype(jnp.float32) / classes
    v = squash(s.reshape(batch, classes, dim).swapaxes(0, 1))
    state = jnp.zeros_like(v), v, jnp.full((classes, batch, capsules), 1 / classes, jnp.float32)
    return lax.fori_loop(1, iterations, run_iteration, state, unroll=True)[1:]


@register_aggregator(
    "capsnet",
    is_routing_rule=True,
    title="CapsNet",
    recipe_defaults={"authors": {"train.learning_rate": 1e-2}},
    benchmark_variants=[{"model.routing_iterations": count} for count in (1, 3, 5)],
)
class DynamicRouting(Aggregator):
    """One matrix for each pair of primary capsule and class, and a class's length as its score.

    Attributes:
        class_dim: components of each class capsule.
        routing_iterations: `iterations` of `route`.
        dtype: of the matmuls. The couplings and class capsules are float32.
    """

    class_dim: int = 16
    routing_iterations: int = 3
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, primary: Array, mode: Mode) -> ClassCapsules:
        u = primary.reshape(primary.shape[0], -1, primary.shape[-1]).swapaxes(1, 2)
        shape = self.classes, self.class_dim, *u.shape[1:]
        # A window has few children, and each squash squares a short length, so stacked layers
        # would vanish. There the matrices are initialised to keep ‖s‖ near 1.
        window_stddev = 4 * self.classes / math.sqrt(u.shape[2] * self.class_dim)
        initializer = nn.initializers.normal(0.05 if mode.windows is None else window_stddev)
        w = self.param("votes", initializer, shape)
        v, c = route(u.astype(self.dtype), w.astype(self.dtype), self.routing_iterations)
        return ClassCapsules(v.swapaxes(0, 1), length(v).T, {}, couplings=c.transpose(1, 2, 0))
