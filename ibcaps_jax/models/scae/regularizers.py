"""The loss terms on the object capsules' presences. Each function's terms are [batch].

`mask` [batch] is 0 for padding, which the terms between examples leave out.
"""

import jax
import jax.numpy as jnp
from jax import Array

EPSILON = 1e-8


def compute_prior_sparsity(presence: Array, mask: Array, class_count: int) -> dict[str, Array]:
    """An example should use K / C objects, and an object B / C examples. `presence` is [B, K]."""
    within = (presence.sum(1) - presence.shape[1] / class_count) ** 2
    between = jnp.mean(((presence * mask[:, None]).sum(0) - mask.sum() / class_count) ** 2)
    return {"prior_within": within, "prior_between": jnp.full_like(within, between)}


def compute_posterior_sparsity(mass: Array, mask: Array) -> dict[str, Array]:
    """The entropy of each example's posterior `mass` [B, K], and minus that of the batch's."""
    within, between = _compute_entropy(mass), _compute_entropy((mass * mask[:, None]).sum(0))
    return {"posterior_within": within, "posterior_between": jnp.full_like(within, -between)}


def _compute_entropy(mass: Array) -> Array:
    p = mass / (mass.sum(-1, keepdims=True) + EPSILON)
    return -(p * jnp.log(p + EPSILON)).sum(-1)


def compute_view_contrast(first: Array, second: Array, mask: Array, temperature: float) -> Array:
    """The NT-Xent loss (Chen et al., 2020) between the presences [B, K] of two views.

    The objects that are present should identify an image's other view among the whole batch.
    """
    views, mask = jnp.concatenate([first, second]), jnp.tile(mask, 2)[None]
    views -= mask @ views / mask.sum()  # Presences are positive, so their cosines would all be too.
    views *= jax.lax.rsqrt((views**2).sum(1, keepdims=True) + EPSILON)
    is_candidate = (mask > 0) & ~jnp.eye(views.shape[0], dtype=bool)
    totals = jax.nn.logsumexp(views @ views.T / temperature, 1, where=is_candidate)
    first, second = jnp.split(views, 2)
    return totals.reshape(2, -1).mean(0) - (first * second).sum(1) / temperature
