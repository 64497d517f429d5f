"""Self-routing (Hahn, Pyeon and Kim, 2019): couplings from a linear map of each child."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from ibcaps_jax.layers import length
from ibcaps_jax.losses import encode_labels
from ibcaps_jax.models.aggregator import Aggregator, ClassCapsules, register_aggregator
from ibcaps_jax.models.interface import Mode

EPSILON = 1e-8  # keeps a blank image's 0 / 0 and log 0 finite
# Adam's step is about its learning rate, so unscaled couplings would stay uniform for epochs.
ROUTING_WEIGHT_SCALE = 32.0


def self_route(
    u: Array, a: Array, w_route: Array, b: Array, w_pose: Array
) -> tuple[Array, Array, Array]:
    """Routes children to parents in one pass, without iteration.

    Args:
        u: the children's poses, [batch, children, in].
        a: their activations, [batch, children].
        w_route: weights of the coupling logits, [children, parents, in].
        b: their biases, [children, parents].
        w_pose: vote matrices, [parents, children, in, out].

    Returns:
        Poses [batch, parents, out], activations [batch, parents] and the children's couplings.
    """
    c = nn.softmax(jnp.einsum("bid,ijd->bij", u, w_route) + b[None])
    weights = c * (a[..., None] + EPSILON)
    total = weights.sum(1)
    # The weighted sum of the votes W u is linear, so the votes are never formed.
    poses = jnp.einsum("jbid,jido->bjo", weights.transpose(2, 0, 1)[..., None] * u[None], w_pose)
    return poses / (total[..., None] + EPSILON), total / total.sum(1, keepdims=True), c


@register_aggregator("self_routing", is_routing_rule=True, title="Self-routing")
class SelfRouting(Aggregator):
    """A child's pose is its vector, and its activation that vector's length.

    Attributes:
        class_dim: components of each parent's pose.
    """

    class_dim: int = 16

    @nn.compact
    def __call__(self, primary: Array, mode: Mode) -> ClassCapsules:
        u = primary.reshape(primary.shape[0], -1, primary.shape[-1])
        (_, children, dim), a = u.shape, length(u)
        w_route = self.param("route", nn.initializers.zeros, (children, self.classes, dim))
        b = self.param("route_bias", nn.initializers.zeros, (children, self.classes))
        shape = self.classes, children, dim, self.class_dim
        w_pose = self.param("votes", nn.initializers.normal(1.0), shape)
        poses, activations, c = self_route(u, a, ROUTING_WEIGHT_SCALE * w_route, b, w_pose)
        return ClassCapsules(poses, activations, {}, couplings=c)

    def loss(self, output: ClassCapsules, labels: Array, mode: Mode) -> Array:
        """−log of the activation of each class in `labels`, summed, [batch]."""
        return -jnp.sum(encode_labels(labels, self.classes) * jnp.log(output.scores + EPSILON), -1)
