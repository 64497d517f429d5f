"""The part encoder's head: from a feature map to part capsules."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from ibcaps_jax.models.scae.poses import POSE_SIZE, Pose, make_pose


class Parts(NamedTuple):
    pose: Pose  # x_m: template to canvas; each entry [batch, parts]
    presence: Array  # d_m: [batch, parts]
    features: Array  # z_m: [batch, parts, special features]


def add_logit_noise(module: nn.Module, logits: Array, amplitude: float, train: bool) -> Array:
    """Adds uniform noise of ± `amplitude` in training, which drives presences towards 0 and 1."""
    if not train:
        return logits
    return logits + amplitude * jax.random.uniform(
        module.make_rng("noise"), logits.shape, minval=-1
    )


class PartEncoder(nn.Module):
    """Pools a map [batch, rows, columns, channels] with one attention map for each part.

    Attributes:
        count: M, the number of parts.
        feature_count: special features of each part.
        is_interleaved: whether value f of part m uses map (values · m + f) mod M, as in the
            authors' code, instead of map m, as in their paper.
        noise: see `add_logit_noise`.
        pose_gain: scales the raw poses. Below 1, they start unsaturated and move more slowly.
    """

    count: int = 40
    feature_count: int = 16
    is_interleaved: bool = True
    noise: float = 2.0
    pose_gain: float = 1.0

    @nn.compact
    def __call__(self, maps: Array, train: bool = False) -> Parts:
        batch, *_, channels = maps.shape
        value_count = POSE_SIZE + self.feature_count + 1
        maps += self.param("position_bias", nn.initializers.zeros, maps.shape[1:])[None]
        maps = maps.reshape(batch, -1, channels)
        weights = nn.softmax(nn.Dense(self.count, use_bias=False, name="attention")(maps), 1)
        # The weights sum to 1, so the 1x1 convolution of the values can follow the pooling.
        pooled = jnp.einsum("bpm,bpc->mbc", weights, maps)
        kernel_shape = self.count, channels, value_count
        kernel = self.param("kernel", nn.initializers.lecun_normal(batch_axis=0), kernel_shape)
        values = pooled @ kernel + self.param("bias", nn.initializers.zeros, kernel[:, :1].shape)
        values = values.transpose((1, 2, 0) if self.is_interleaved else (1, 0, 2))
        values = values.reshape(batch, self.count, value_count)
        presence = nn.sigmoid(add_logit_noise(self, values[..., -1], self.noise, train))
        pose = make_pose(self.pose_gain * values[..., :POSE_SIZE])
        return Parts(pose, presence, values[..., POSE_SIZE:-1])
