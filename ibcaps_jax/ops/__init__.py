"""Array operations whose implementation is chosen for each platform when lowering.

The choice is not made when tracing, so one trace can be exported for several platforms. Every
operation is pure, and supports forward mode, reverse mode and `vmap`.
"""

from ibcaps_jax.ops.convolution import conv, conv_pair, conv_strided, transform_pair_kernel
from ibcaps_jax.ops.layout import NHWC, Layout, call_with_layout
from ibcaps_jax.ops.mapping import map_leading_axis
from ibcaps_jax.ops.pooling import average_pool
from ibcaps_jax.ops.reductions import broadcast_axis, softmax, sum_axis
from ibcaps_jax.ops.scalar_map import map_scalar_function

__all__ = [
    "NHWC",
    "Layout",
    "average_pool",
    "broadcast_axis",
    "call_with_layout",
    "conv",
    "conv_pair",
    "conv_strided",
    "map_leading_axis",
    "map_scalar_function",
    "softmax",
    "sum_axis",
    "transform_pair_kernel",
]
