"""Poses: 2-D affine transforms, as the six entries of their matrices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

POSE_SIZE = 6
MIN_SCALE = 0.01


class Pose(NamedTuple):
    """The matrix [xx, xy, x; yx, yy, y; 0, 0, 1]. The entries are arrays of one shape.

    Separate arrays keep all pose arithmetic elementwise, so that XLA fuses it.
    """

    xx: Array
    xy: Array
    x: Array
    yx: Array
    yy: Array
    y: Array


def make_pose(raw: Array, axis: int = -1, is_similarity: bool = False) -> Pose:
    """Maps six unconstrained values along `axis` to two scales, an angle, a shear and a shift.

    With `is_similarity`, the second scale and the shear are ignored.
    """
    values = jnp.unstack(raw, axis=axis)
    scale_x, scale_y = (jax.nn.sigmoid(value) + MIN_SCALE for value in values[:2])
    cos, sin = jnp.cos(2 * jnp.pi * values[2]), jnp.sin(2 * jnp.pi * values[2])
    shear, x, y = (jnp.tanh(5 * value) for value in values[3:])
    if is_similarity:
        return Pose(scale_x * cos, -scale_x * sin, x, scale_x * sin, scale_x * cos, y)
    yx, yy = scale_y * sin, scale_y * cos
    return Pose(scale_x * cos + shear * yx, -scale_x * sin + shear * yy, x, yx, yy, y)


def transform_points(pose: Pose, x: Array, y: Array) -> tuple[Array, Array]:
    return pose.xx * x + pose.xy * y + pose.x, pose.yx * x + pose.yy * y + pose.y


def compose_poses(outer: Pose, inner: Pose) -> Pose:
    """The matrix product `outer` · `inner`."""
    x, y = transform_points(outer, inner.x, inner.y)
    xx, xy = outer.xx * inner.xx + outer.xy * inner.yx, outer.xx * inner.xy + outer.xy * inner.yy
    yx, yy = outer.yx * inner.xx + outer.yy * inner.yx, outer.yx * inner.xy + outer.yy * inner.yy
    return Pose(xx, xy, x, yx, yy, y)


def invert_pose(pose: Pose) -> Pose:
    determinant = pose.xx * pose.yy - pose.xy * pose.yx
    xx, xy, yx, yy = (entry / determinant for entry in (pose.yy, -pose.xy, -pose.yx, pose.xx))
    return Pose(xx, xy, -xx * pose.x - xy * pose.y, yx, yy, -yx * pose.x - yy * pose.y)
