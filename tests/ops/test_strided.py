import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import compute_relative_error

from ibcaps_jax import ops
from ibcaps_jax.ops import native


@pytest.mark.parametrize(("side", "size", "stride"), [(21, 3, 2), (6, 7, 2), (5, 1, 2), (4, 3, 1)])
def test_values_and_gradients_equal_those_of_xlas_convolution(side, size, stride):
    rng = np.random.default_rng(0)
    x, kernel = rng.random((2, side, side + 1, 3), "f4"), rng.random((size, size, 3, 4), "f4")

    def compute_all(conv):
        y, pull_back = jax.vjp(conv, x, kernel)
        return conv(x, kernel), y, *pull_back(jnp.arange(y.size, dtype="f4").reshape(y.shape))

    actual = jax.jit(lambda: compute_all(lambda x, k: ops.conv_strided(x, k, stride)))()
    expected = jax.jit(lambda: compute_all(lambda x, k: native.conv(x, k, size // 2, stride)))()
    assert max(map(compute_relative_error, actual, expected)) < 1e-5
