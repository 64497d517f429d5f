"""One iteration of GLOM's columns. A state is [levels, batch, columns, dim], lowest level first."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibcaps_jax.layers.separate import SeparateDense

EPSILON = 1e-6
NEGATIVE_STRIDE = 5  # Every fifth column of a batch is a negative example.


class Evidence(NamedTuple):
    """What every iteration reads."""

    lowest: Array  # the bottom-up prediction of the lowest level: [batch, columns, dim]
    position: Array  # [columns, dim]
    is_visible: Array  # [batch, columns], False for a masked patch


def normalize_vectors(x: Array) -> Array:
    return x * lax.rsqrt((x**2).sum(-1, keepdims=True) + EPSILON)


def find_neighbours(grid_shape: tuple[int, ...], radii: tuple[float, ...]) -> np.ndarray:
    """[levels, columns, columns]: whether two columns are within each level's radius. 0 is all."""
    points = np.indices(grid_shape).reshape(2, -1)
    distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=0)
    return np.stack([distances <= (radius or np.inf) for radius in radii])


def attend_within_levels(state: Array, is_allowed: Array, scale: float) -> Array:
    """Σ_j α_ij · h_j, where α_ij = softmax_j(β · h_i · h_j / ‖h_j‖ / √D) and β is `scale`.

    A column's own logit is 0. `is_allowed` [levels, batch, columns, columns] limits the others.
    """
    logits = state @ (normalize_vectors(state) * (scale / math.sqrt(state.shape[-1]))).mT
    is_self = np.eye(state.shape[2], dtype=bool)[None, None]
    logits = jnp.where(is_self, 0, jnp.where(is_allowed, logits, -jnp.inf))
    weights = jnp.exp(logits - lax.stop_gradient(logits.max(-1, keepdims=True)))
    return weights @ state / weights.sum(-1, keepdims=True)


def compute_consensus_loss(predictions: Array, state: Array) -> Array:
    """1 − cos of each prediction with its own column's new vector, averaged to [batch]."""
    cosines = (normalize_vectors(predictions) * normalize_vectors(lax.stop_gradient(state))).sum(-1)
    return 1 - cosines.mean((0, 2))


def compute_neighbour_contrast(
    first: Array, second: Array, neighbours: np.ndarray, mask: Array, temperature: float
) -> Array:
    """InfoNCE between two views' vectors [batch, columns, dim] of one level: [batch].

    A column of `first` should agree with its `neighbours` [columns, columns] in `second`, and not
    with columns drawn from the whole batch. `mask` [batch] is 0 for padding.
    """
    first, second = normalize_vectors(first) / temperature, normalize_vectors(second)
    weights = neighbours / np.maximum(neighbours.sum(1, keepdims=True), 1)
    agreement = (first * jnp.einsum("ij,bjd->bid", np.float32(weights), second)).sum(-1)
    negatives = second.reshape(-1, second.shape[-1])[::NEGATIVE_STRIDE]
    is_real = mask.repeat(second.shape[1])[::NEGATIVE_STRIDE]
    # The logits are at most 1 / temperature, so they need no other shift.
    total = jnp.exp(first @ negatives.T - 1 / temperature) @ (is_real / is_real.sum())
    return (jnp.log(total) + 1 / temperature - agreement).mean(1)


class LevelNetworks(nn.Module):
    """An MLP for each level of [levels, batch, columns, dim], shared by all columns."""

    hidden_width: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        rows = normalize_vectors(x).reshape(len(x), -1, x.shape[-1]) * math.sqrt(x.shape[-1])
        hidden = nn.relu(SeparateDense(self.hidden_width)(rows))
        return SeparateDense(x.shape[-1])(hidden).reshape(x.shape)


class ColumnUpdate(nn.Module):
    """h_l ← w1 · h_l + w2 · up_l(h_l−1) + w3 · down_l(h_l+1 + position) + w4 · attention(h_l).

    Each level's weights w are learned. They start equal, and sum to 1.

    Attributes:
        hidden_width: of `up` and `down`.
        grid_shape: the rows and columns of patches.
        radii: of each level's attention, in patches. Without any, there is no attention.
        attention_scale: β.
    """

    hidden_width: int
    grid_shape: tuple[int, ...]
    radii: tuple[float, ...]
    attention_scale: float

    @nn.compact
    def __call__(self, state: Array, evidence: Evidence) -> tuple[Array, tuple[Array, Array]]:
        """Returns the new state and, for `scan` to stack, that state and its consensus loss."""
        up = LevelNetworks(self.hidden_width, name="up")(state[:-1])
        down = LevelNetworks(self.hidden_width, name="down")(
            state[1:] + evidence.position[None, None]
        )
        terms = [
            state,
            jnp.concatenate([evidence.lowest[None], up]),
            jnp.concatenate([down, jnp.zeros_like(down[:1])]),
        ]
        if self.radii:  # A masked column has no evidence to offer to the others.
            neighbours = find_neighbours(self.grid_shape, self.radii)[:, None]
            is_allowed = jnp.asarray(neighbours) & evidence.is_visible[None, :, None]
            terms.append(attend_within_levels(state, is_allowed, self.attention_scale))
        is_used = np.ones((len(terms), len(state), 1, 1, 1), bool)
        is_used[2, -1] = False  # The top level has no top-down term.
        logits = self.param("mixing_bias", nn.initializers.zeros, is_used.shape)
        weights = nn.softmax(logits, 0, is_used)
        state = sum((w * term for w, term in zip(weights, terms, strict=True)), jnp.zeros(()))
        consensus = compute_consensus_loss(up[-1:], state[-1:])
        consensus += compute_consensus_loss(down[-1:], state[-2:-1])
        return state, (state, consensus)
