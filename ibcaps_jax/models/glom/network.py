"""GLOM: columns of level vectors, trained to fill in masked patches."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ibcaps_jax.models.glom.columns import (
    ColumnUpdate,
    Evidence,
    LevelNetworks,
    compute_neighbour_contrast,
    find_neighbours,
    normalize_vectors,
)
from ibcaps_jax.models.interface import Mode, Model, Output, Targets, sum_losses


class Trajectory(NamedTuple):
    """`Output.details` of a `GLOM`."""

    states: Array  # [batch, iterations, levels, rows, columns, dim], lowest level first


def split_patches(images: Array | np.ndarray, size: int) -> Array:
    """[batch, height, width, channels] → [batch, rows, columns, size² · channels], zero-padded."""
    batch, height, width, channels = images.shape
    padded = jnp.pad(images, [(0, 0), (0, -height % size), (0, -width % size), (0, 0)])
    blocks = padded.reshape(batch, -1, size, math.ceil(width / size), size * channels).swapaxes(
        2, 3
    )
    return blocks.reshape(*blocks.shape[:3], -1)


class GLOM(Model):
    """Its scores and features are the top level's vectors, after the last iteration.

    Attributes:
        image_shape: height, width and channels.
        patch_size: the side of each column's patch.
        level_count: level vectors in each column.
        dim: D, the components of each.
        hidden_width: of the bottom-up and top-down networks.
        iteration_count: updates of the columns.
        radii: see `ColumnUpdate`.
        attention_scale: see `ColumnUpdate`.
        mask_fraction: the probability that a patch is masked, for the loss.
        mask_size: the side of the blocks of patches that are masked together.
        decoded_level: the index of the level from which patches are reconstructed.
        loss_weights: (name, weight) of each loss term. See docs/part-whole.md.
        contrast_radius: within which two views' top levels should agree, in patches.
        contrast_temperature: of that contrast.
    """

    image_shape: tuple[int, ...]
    patch_size: int = 4
    level_count: int = 3
    dim: int = 64
    hidden_width: int = 128
    iteration_count: int = 6
    radii: tuple[float, ...] = (0.0, 0.0, 0.0)
    attention_scale: float = 1.0
    mask_fraction: float = 0.5
    mask_size: int = 1
    decoded_level: int = 0
    loss_weights: tuple[tuple[str, float], ...] = (("reconstruction", 1.0), ("consensus", 0.1))
    contrast_radius: float = 3.0
    contrast_temperature: float = 0.4

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return tuple(math.ceil(side / self.patch_size) for side in self.image_shape[:2])

    def setup(self) -> None:
        normal = nn.initializers.normal(1.0)
        self.embedding = nn.Dense(self.dim)
        self.mask_token = self.param("mask_token", normal, (self.dim,))
        self.position = self.param("position_bias", normal, (math.prod(self.grid_shape), self.dim))
        self.initial = self.param("initial_bias", normal, (self.level_count, 1, 1, self.dim))
        self.lowest, self.readout = (LevelNetworks(self.hidden_width) for _ in range(2))
        self.decoder = nn.Dense(self.patch_size**2 * self.image_shape[-1])
        self.update = nn.scan(
            ColumnUpdate,
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=nn.broadcast,
            length=self.iteration_count,
        )(self.hidden_width, self.grid_shape, self.radii, self.attention_scale)

    def run_columns(self, patches: Array, is_visible: Array) -> tuple[Array, Array, Array]:
        """Returns the last state, each iteration's state, and the mean consensus loss [batch]."""
        embedded = self.embedding(patches)
        embedded = jnp.where(is_visible[..., None], embedded, self.mask_token[None, None])
        evidence = Evidence(self.lowest(embedded[None])[0], self.position, is_visible)
        state = jnp.broadcast_to(self.initial, (self.level_count, *embedded.shape))
        state, (states, consensus) = self.update(state, evidence)
        return state, states, consensus.mean(0)

    def decode_patches(self, state: Array) -> Array:
        placed = state[self.decoded_level] + self.position[None]
        return self.decoder(self.readout(placed[None])[0])

    def draw_mask(self, key: Array) -> Array:
        """[columns]: square blocks of `mask_size` patches on a randomly shifted grid."""
        block_key, shift_key = jax.random.split(key)
        draws = jax.random.uniform(block_key, self.grid_shape)
        shifts = jax.random.randint(shift_key, (2, 1), 0, self.mask_size)
        rows, columns = (np.indices(self.grid_shape).reshape(2, -1) + shifts) // self.mask_size
        return draws[rows, columns] < self.mask_fraction

    def forward(self, x: Array, targets: Targets, mode: Mode) -> Output:
        batch, column_count = x.shape[0], math.prod(self.grid_shape)
        patches, expected = (
            split_patches(images, self.patch_size).reshape(batch, column_count, -1)
            for images in (x, self.normalize_images(targets.images))
        )
        is_masked = jax.vmap(self.draw_mask)(mode.keys)
        state, states, consensus = self.run_columns(patches, ~is_masked)
        errors = ((self.decode_patches(state) - expected) ** 2).mean(-1)
        terms = {
            "reconstruction": (errors * is_masked).sum(1) / jnp.maximum(is_masked.sum(1), 1),
            "consensus": consensus,
        }
        if "neighbour_contrast" in dict(self.loss_weights):
            complement = self.run_columns(patches, is_masked)[0]  # It sees only the masked patches.
            (is_near,) = find_neighbours(self.grid_shape, (self.contrast_radius,))
            terms["neighbour_contrast"] = compute_neighbour_contrast(
                state[-1],
                complement[-1],
                is_near & ~np.eye(column_count, dtype=bool),
                mode.example_weights,
                self.contrast_temperature,
            )
        losses = sum_losses(terms, self.loss_weights)
        losses["column_variance"] = normalize_vectors(state[-1]).var(1).sum(-1)  # 0 if collapsed
        if not mode.train:
            state, states, _ = self.run_columns(patches, jnp.ones_like(is_masked))
        features = state[-1].reshape(batch, -1)
        states = jnp.moveaxis(states, 2, 0)
        details = Trajectory(states.reshape(*states.shape[:3], *self.grid_shape, self.dim))
        return Output(features, losses, state[-1], features=features, details=details)
