"""The Set Transformer (Lee et al., 2019), as stacked capsule autoencoders use it."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

HARD_MASK_SCALE = 1e32
MIN_PRESENCE = 1e-16


def compute_attention(logits: Array, presence: Array, is_soft: bool) -> Array:
    """Normalises `logits` [batch, heads, queries, keys], given the keys' `presence` [batch, keys].

    The soft mask weights each key by its presence. The hard one, in the authors' code, leaves only
    the most present keys.
    """
    if is_soft:
        bias = jnp.log(jnp.maximum(presence, MIN_PRESENCE)) - HARD_MASK_SCALE * (presence == 0)
    else:
        bias = -HARD_MASK_SCALE * (1 - presence)
    return nn.softmax(logits + bias[:, None, None], -1)


class AttentionBlock(nn.Module):
    """y = LayerNorm(d · (attention(x) + x)), and then LayerNorm(y + MLP(y))."""

    heads: int
    is_soft: bool

    @nn.compact
    def __call__(self, x: Array, presence: Array) -> Array:
        batch, count, width = x.shape
        projected = nn.Dense(3 * width, name="projections")(x)
        query, key, value = jnp.unstack(projected.reshape(batch, count, 3, self.heads, -1), axis=2)
        logits = jnp.einsum("bqhd,bkhd->bhqk", query, key) / math.sqrt(width // self.heads)
        weights = compute_attention(logits, presence, self.is_soft)
        attended = jnp.einsum("bhqk,bkhd->bqhd", weights, value).reshape(x.shape)
        y = nn.LayerNorm()(presence[..., None] * (nn.Dense(width, name="output")(attended) + x))
        hidden = nn.relu(nn.Dense(2 * width, name="hidden")(y))
        return nn.LayerNorm()(y + nn.Dense(width, name="residual")(hidden))


class AttentionPooling(nn.Module):
    """A linear layer to `width`, and then `count` learned queries that attend to its outputs.

    Each query's weights sum to 1, so the linear maps of the keys and the values are composed first
    and applied to the queries and the pooled tokens. No token is ever widened.
    """

    count: int
    width: int
    heads: int
    is_soft: bool

    @nn.compact
    def __call__(self, x: Array, presence: Array) -> Array:
        def project_heads(x: Array, name: str, use_bias: bool = True) -> Array:
            return nn.Dense(self.width, use_bias, name=name)(x).reshape(len(x), self.heads, -1)

        # An affine map's values at the basis and the origin give its matrix and its offset.
        basis = nn.Dense(self.width, name="input")(jnp.eye(x.shape[-1] + 1, x.shape[-1]))
        seeds = self.param("queries", nn.initializers.lecun_normal(), (self.count, self.width))
        query, value = project_heads(seeds, "query"), project_heads(basis, "value")
        key = project_heads(
            basis[:-1] - basis[-1:], "key", use_bias=False
        )  # Softmax ignores an offset.
        directions = jnp.einsum("qhd,ihd->hqi", query, key) / math.sqrt(query.shape[-1])
        logits = jnp.einsum("hqi,bki->bhqk", directions, x)
        pooled = jnp.einsum("bhqk,bki->bqhi", compute_attention(logits, presence, self.is_soft), x)

        kernel = self.param("kernel", nn.initializers.lecun_normal(), (self.width, self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        matrix = jnp.einsum(
            "ihd,hdo->hio", value[:-1] - value[-1:], kernel.reshape(self.heads, -1, self.width)
        )
        offset = value[-1].ravel() @ kernel + bias
        return jnp.einsum("bqhi,hio->bqo", pooled, matrix) + offset[None, None]


class SetTransformer(nn.Module):
    """Tokens [batch, n, any] with presences [batch, n] → [batch, output_count, output_width]."""

    output_count: int
    output_width: int
    width: int
    depth: int
    heads: int
    is_soft: bool = False

    @nn.compact
    def __call__(self, tokens: Array, presence: Array) -> Array:
        x = nn.Dense(self.width, name="embedding")(tokens)
        for _ in range(self.depth):
            x = AttentionBlock(self.heads, self.is_soft)(x, presence)
        pooling = AttentionPooling(self.output_count, self.output_width, self.heads, self.is_soft)
        return pooling(x, presence)
