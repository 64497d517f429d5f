"""Object capsules: their votes for the parts, and the parts' likelihood."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ibcaps_jax.layers.separate import SeparateDense
from ibcaps_jax.models.scae.parts import add_logit_noise
from ibcaps_jax.models.scae.poses import POSE_SIZE, Pose, compose_poses, make_pose

FEATURE_COUNT = 32
DUMMY_WEIGHT = DUMMY_DENSITY = 0.01  # of the component that explains what no vote does


class Votes(NamedTuple):
    """What the object capsules predict. Arrays are [objects, batch, votes] unless stated."""

    pose: Pose  # μ_km = OV_k · OP_km
    log_presence: Array  # log a_km
    std: Array  # σ_km
    object_logit: Array  # [objects, batch]
    features: Array  # [objects, batch, 32]
    deformation: Array  # [batch]: half the sum of the squared dynamic parts of OP


class ObjectCapsules(nn.Module):
    """Decodes each object's encoding [batch, objects, width] with its own two MLPs.

    Attributes:
        vote_count: votes of each object.
        hidden_width: of both MLPs.
        is_similarity: whether the poses are similarity transforms instead of affine ones.
        noise: as in `PartEncoder`.
        pose_gain: as in `PartEncoder`.
        min_std: the lower bound of each vote's σ.
        annealed_std: raises that bound at the start of training, and falls linearly to 0.
    """

    vote_count: int
    hidden_width: int = 128
    is_similarity: bool = False
    noise: float = 2.0
    pose_gain: float = 1.0
    min_std: float = 0.01
    annealed_std: float = 0.0

    @nn.compact
    def __call__(self, encodings: Array, train: bool = False, progress: ArrayLike = 1.0) -> Votes:
        (batch, count, _), vote_count = encodings.shape, self.vote_count
        hidden = nn.relu(SeparateDense(self.hidden_width)(encodings.swapaxes(0, 1)))
        features = SeparateDense(FEATURE_COUNT)(hidden)
        hidden = nn.relu(SeparateDense(self.hidden_width)(features))

        def predict_output(name: str, width: int) -> Array:
            return SeparateDense(width, use_bias=name != "deformation", name=name)(hidden)

        deformation = self.pose_gain * predict_output("deformation", POSE_SIZE * vote_count)
        static_shape = count, 1, POSE_SIZE * vote_count
        limit = math.sqrt(6 / (count * (vote_count + POSE_SIZE)))  # Glorot's for [K, M, 6]
        static = self.param(
            "static_bias", lambda key: jax.random.uniform(key, static_shape, "f4", -limit, limit)
        )
        relations = (deformation + static).reshape(count, batch, POSE_SIZE, vote_count)
        object_pose = make_pose(
            self.pose_gain * predict_output("pose", POSE_SIZE)[..., None], -2, self.is_similarity
        )
        logits = add_logit_noise(
            self, predict_output("presence", 1 + vote_count), self.noise, train
        )
        log_presences = nn.log_sigmoid(logits)
        min_std = self.min_std + self.annealed_std * (1 - jnp.asarray(progress))
        return Votes(
            compose_poses(object_pose, make_pose(relations, -2, self.is_similarity)),
            log_presences[..., :1] + log_presences[..., 1:],
            nn.softplus(predict_output("std", vote_count) + 0.5) + min_std,
            logits[..., 0],
            features,
            0.5 * (deformation**2).sum((0, 2)),
        )


def compute_log_density(observed: Sequence[Array], means: Sequence[Array], std: Array) -> Array:
    """log N(observed | means, σ² I), with one array for each coordinate."""
    error = sum((x - mean) ** 2 for x, mean in zip(observed, means, strict=True))
    return -0.5 * error / std**2 - len(means) * jnp.log(math.sqrt(2 * math.pi) * std)


def compute_mixture(log_terms: Array) -> tuple[Array, Array]:
    """Returns log(Σ exp(`log_terms`) + dummy) over axis 0, and each term's posterior."""
    dummy = math.log(DUMMY_WEIGHT * DUMMY_DENSITY)
    total = jnp.logaddexp(jax.nn.logsumexp(log_terms, 0), dummy)
    return total, jnp.exp(log_terms - total[None])


def compute_part_likelihood(votes: Votes, pose: Pose, presence: Array) -> tuple[Array, Array]:
    """Part m is explained by the m-th vote of each object, or by the dummy.

    Returns:
        Σ_m d_m · log(Σ_k a_km · N(x_m | μ_km, σ_km² I) + 1e-4), [batch], and the posterior w_km,
        [objects, batch, parts].
    """
    log_density = compute_log_density([entry[None] for entry in pose], votes.pose, votes.std)
    log_likelihood, posterior = compute_mixture(votes.log_presence + log_density)
    return (presence * log_likelihood).sum(-1), posterior


def compute_prior_presence(votes: Votes) -> Array:
    """a_k = max_m a_km: [batch, objects]."""
    return jnp.exp(votes.log_presence.max(-1)).T
