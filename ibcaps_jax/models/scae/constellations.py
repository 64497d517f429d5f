"""The constellation autoencoder: object capsules that explain a set of 2-D points."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ibcaps_jax.layers.set_transformer import SetTransformer
from ibcaps_jax.models.interface import Mode, Model, Output, Targets, sum_losses
from ibcaps_jax.models.scae.objects import (
    DUMMY_WEIGHT,
    ObjectCapsules,
    compute_log_density,
    compute_mixture,
    compute_prior_presence,
)
from ibcaps_jax.models.scae.regularizers import compute_posterior_sparsity, compute_prior_sparsity


class Segmentation(NamedTuple):
    """`Output.details` of a `ConstellationSCAE`."""

    owners: Array  # [batch, points]: the object of each point's most probable vote
    votes: Array  # [batch, objects, votes, 2], in [0, 1] as the points are
    vote_presences: Array  # [batch, objects, votes]


class ConstellationSCAE(Model):
    """Its "images" are sets [points, 1, 3] of x, y and a presence of 0 or 1, all in [0, 1]."""

    context: SetTransformer
    objects: ObjectCapsules
    loss_weights: tuple[tuple[str, float], ...]
    class_count: int = 2

    def forward(self, x: Array, targets: Targets, mode: Mode) -> Output:
        points, is_present = 2 * targets.images[:, :, 0, :2] - 1, targets.images[:, :, 0, 2]
        votes = self.objects(self.context(points, is_present), mode.train, mode.progress)
        count, batch, vote_count = votes.std.shape

        def list_votes(array: Array) -> Array:  # [objects · votes, batch, 1]
            return array.swapaxes(1, 2).reshape(count * vote_count, batch, 1)

        # Any vote may explain any point, and the weights sum to 1 with the dummy's.
        means, log_weights = (votes.pose.x, votes.pose.y), list_votes(votes.log_presence)
        log_terms = log_weights + compute_log_density(
            jnp.unstack(points[None], axis=-1), [*map(list_votes, means)], list_votes(votes.std)
        )
        log_likelihood, posterior = compute_mixture(log_terms)
        log_likelihood -= jnp.logaddexp(jax.nn.logsumexp(log_weights, 0), math.log(DUMMY_WEIGHT))
        owners = log_terms.argmax(0) // vote_count
        mass = (posterior * is_present[None]).reshape(count, vote_count, batch, -1).sum((1, 3)).T

        presence = compute_prior_presence(votes)
        mask = mode.example_weights
        terms = {
            "part_likelihood": -(is_present * log_likelihood).sum(-1),
            "deformation": votes.deformation,
            "activity": compute_activity_loss(votes.object_logit.T, owners, is_present),
            **compute_prior_sparsity(presence, mask, self.class_count),
            **compute_posterior_sparsity(mass, mask),
        }
        details = Segmentation(
            owners,
            (jnp.stack(means, -1).swapaxes(0, 1) + 1) / 2,
            jnp.exp(votes.log_presence).swapaxes(0, 1),
        )
        losses, capsules = sum_losses(terms, self.loss_weights), votes.features.swapaxes(0, 1)
        return Output(presence, losses, capsules, features=presence, details=details)


def compute_activity_loss(logits: Array, owners: Array, is_present: Array) -> Array:
    """An object that wins two points or more should be present, and one that wins one, absent."""
    wins = (jax.nn.one_hot(owners, logits.shape[1]) * is_present[..., None]).sum(1)
    return (optax.sigmoid_binary_cross_entropy(logits, wins > 1) * (wins > 0)).sum(1)
