"""Matrix capsules with EM routing (Hinton, Sabour and Frosst, 2018)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibcaps_jax import ops
from ibcaps_jax.layers import length
from ibcaps_jax.losses import spread_loss
from ibcaps_jax.models.aggregator import Aggregator, ClassCapsules, register_aggregator
from ibcaps_jax.models.interface import Mode
from ibcaps_jax.options import Option

VARIANCE_FLOOR = 1e-4
EPSILON = 1e-8
# A parent's mass is scaled to average this, as in IBM/matrix-capsules-with-em-routing.
# Unscaled, a layer with many children saturates.
MEAN_PARENT_MASS = 100


def softmax_over_parents(logits: Array, windows: np.ndarray) -> Array:
    """A softmax over all of a child's parents, in every window that contains the child.

    Args:
        logits: [windows, parents, positions · types].
        windows: [windows, positions], the flat grid index of each position of each window.

    Returns:
        Assignments with the shape of `logits`.
    """
    if len(windows) == 1:
        return nn.softmax(logits, 1)
    x = logits.reshape(*logits.shape[:2], windows.shape[1], -1)
    grid = jnp.zeros((windows.max() + 1, x.shape[-1]))
    maximum = (grid - jnp.inf).at[windows].max(lax.stop_gradient(x).max(1))
    e = jnp.exp(x - maximum[windows][:, None])
    total = grid.at[windows].add(e.sum(1))
    return (e / total[windows][:, None]).reshape(logits.shape)


def em_route(
    votes: Array,
    a: Array,
    beta_u: Array,
    beta_a: Array,
    iterations: int,
    horizon: int,
    windows: np.ndarray,
) -> tuple[Array, Array, Array]:
    """Fits a Gaussian to each parent's votes by expectation-maximisation, for one image.

    Args:
        votes: [windows, parents, 16, children].
        a: the children's activations, [windows, children].
        beta_u: the cost of describing a vote, [parents].
        beta_a: the bias of the activation, [parents].
        iterations: at least 1.
        horizon: more `iterations` than this take smaller steps, in the assignments and in the
            inverse temperature. Further full steps would collapse the variances.
        windows: as for `softmax_over_parents`. The class layer has one window.

    Returns:
        The parents' poses [windows, parents, 16] and activations [windows, parents], and the
        assignments [windows, parents, children].
    """
    window_count, parents, _, children = votes.shape
    total_child_count = len(np.unique(windows)) * children / windows.shape[1]
    scale = MEAN_PARENT_MASS * window_count * parents / total_child_count
    horizon = min(horizon, iterations)

    def run_m_step(t: Array | int, assignments: Array) -> tuple[Array, Array, Array, Array]:
        r = assignments * a[:, None] + EPSILON
        mass = r.sum(-1)
        weights = r / mass[..., None]
        mean = jnp.einsum("wjhi,wji->wjh", votes, weights)
        squares = (votes - mean[..., None]) ** 2
        variance = jnp.einsum("wjhi,wji->wjh", squares, weights) + VARIANCE_FLOOR
        cost = (beta_u[None, :, None] + 0.5 * jnp.log(variance)).sum(-1) * mass * scale
        inverse_temperature = 0.01 * (1 - 0.95 ** ((t + 1) * (horizon / iterations)))
        return mean, squares, variance, inverse_temperature * (beta_a[None] - cost)

    def run_em_iteration(t: Array, assignments: Array) -> Array:
        _, squares, variance, logit = run_m_step(t, assignments)
        distance = jnp.einsum("wjhi,wjh->wji", squares, 1 / variance)
        log_density = -0.5 * (distance + jnp.log(variance).sum(-1, keepdims=True))
        log_joint = jax.nn.log_sigmoid(logit)[..., None] + log_density
        updated = softmax_over_parents(log_joint, windows)  # the E-step
        if horizon == iterations:
            return updated
        return assignments + (horizon - 1) / (iterations - 1) * (updated - assignments)

    uniform = softmax_over_parents(jnp.zeros((window_count, parents, children)), windows)
    assignments = lax.fori_loop(0, iterations - 1, run_em_iteration, uniform, unroll=True)
    mean, _, _, logit = run_m_step(iterations - 1, assignments)
    return mean, nn.sigmoid(logit), assignments


EM_OPTIONS = {
    "model.em_horizon": Option(
        3,
        int,
        "More EM iterations than this take proportionally smaller steps.",
        2,
        20,
        deferred=True,
    )
}


@register_aggregator("em_routing", is_routing_rule=True, title="EM routing", options=EM_OPTIONS)
class EMRouting(Aggregator):
    """A child's activation is its length, and its 4x4 pose is a projection of it.

    As the class layer it shares its matrices across positions, and adds coordinates to the votes.

    Attributes:
        routing_iterations: `iterations` of `em_route`.
        em_horizon: `horizon` of `em_route`.
    """

    routing_iterations: int = 3
    em_horizon: int = 3

    @nn.compact
    def __call__(self, primary: Array, mode: Mode) -> ClassCapsules:
        _, rows, columns, types, dim = primary.shape
        positions, is_class_layer = rows * columns, mode.windows is None
        windows = np.arange(positions)[None] if mode.windows is None else mode.windows
        projection = self.param("pose", nn.initializers.normal(1.0), (types, dim, 4, 4))
        shape = 1 if is_class_layer else positions, types, self.classes, 4, 4
        w = self.param("votes", nn.initializers.normal(0.5), shape)
        beta_u = self.param("beta_u", nn.initializers.zeros, (self.classes,))
        beta_a = self.param("beta_a", nn.initializers.zeros, (self.classes,))
        # V = M W, with M linear in u, so the two maps compose to one matrix.
        vote_matrices = jnp.einsum("tdxy,ptjyz->ptdjxz", projection, w)
        vote_matrices = jnp.broadcast_to(vote_matrices, (positions, *vote_matrices.shape[1:]))
        vote_matrices = vote_matrices.reshape(positions * types, dim, -1)
        u = primary.reshape(-1, len(windows), positions * types, dim)
        votes = jnp.einsum("bwid,idk->bwki", u, vote_matrices)
        votes = votes.reshape(*u.shape[:2], self.classes, 16, -1)
        if is_class_layer:
            votes += make_coordinate_offsets(rows, columns).repeat(types, 1)[None, None, None]

        def route_image(votes: Array, a: Array) -> tuple[Array, Array, Array]:
            schedule = self.routing_iterations, self.em_horizon
            return em_route(votes, a, beta_u, beta_a, *schedule, windows)

        poses, activations, assignments = ops.map_leading_axis(route_image, votes, length(u))
        return ClassCapsules(
            poses.reshape(-1, self.classes, 16),
            activations.reshape(-1, self.classes),
            {},
            couplings=assignments.reshape(-1, *assignments.shape[2:]).mT,
        )

    def loss(self, output: ClassCapsules, labels: Array, mode: Mode) -> Array:
        return spread_loss(output.scores, labels, margin=0.2 + 0.7 * mode.progress)


def make_coordinate_offsets(rows: int, columns: int) -> np.ndarray:
    """[16, positions]: each position's scaled row and column, in the pose's last column."""
    offsets = np.zeros((4, 4, rows, columns), np.float32)
    offsets[:2, 3] = (np.indices((rows, columns)) + 0.5) / np.array([rows, columns])[:, None, None]
    return offsets.reshape(16, -1)
