"""A stack of dense layers, such as one for each capsule or each level."""

import flax.linen as nn
from jax import Array


class SeparateDense(nn.Module):
    """[count, n, in] → [count, n, width], with its own weights for each index of axis 0."""

    width: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        initialize = nn.initializers.lecun_normal(batch_axis=0)
        y = x @ self.param("kernel", initialize, (len(x), x.shape[-1], self.width))
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (len(x), 1, self.width))
        return y
