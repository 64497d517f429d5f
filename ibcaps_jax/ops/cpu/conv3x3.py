"""A padded 3x3 convolution by Toom-Cook, with as few as a fifth of the multiplications.

It covers the gradient at every shape, because XLA's gradient of its own convolution is about 20
times slower inside a loop. Maps are [rows, columns, batch, channels].
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ibcaps_jax.ops import native
from ibcaps_jax.ops.cpu import toom_cook

TAP_COUNT = 3
MAX_UNSPLIT_SIDE = 32  # A transform is a dense matrix, so its cost per pixel grows with the side.
MAX_NATIVE_POSITIONS = 256  # One map this small does not amortise the transform of the kernel.


def conv(x: Array, kernel: Array, padding: int = 1) -> Array:
    """Correlates `x` with `kernel` [3, 3, in, out], after `padding` zeros, 0 or 1, on each side."""
    rows, columns, batch, _ = x.shape
    if padding and isinstance(batch, int) and batch == 1 and rows * columns <= MAX_NATIVE_POSITIONS:
        return _conv_single_image(x, kernel)
    return conv_toom_cook(x, kernel, padding)


@jax.custom_jvp
def _conv_single_image(x: Array, kernel: Array) -> Array:
    """XLA's convolution, replaced by `conv_toom_cook` wherever it is differentiated."""
    return jnp.moveaxis(native.conv(jnp.moveaxis(x, 2, 0), kernel, padding=1), 0, 2)


_conv_single_image.defjvp(lambda primals, tangents: jax.jvp(conv_toom_cook, primals, tangents))


def conv_toom_cook(x: Array, kernel: Array, padding: int = 1) -> Array:
    """`conv` with the tile shape of lowest estimated cost, computed in float32."""
    map_shape, batch = tuple(side + 2 * padding - 2 for side in x.shape[:2]), x.shape[2]

    def estimate_cost(tile_shape: tuple[int, ...]) -> int:
        point_count = math.prod(size + TAP_COUNT - 1 for size in tile_shape)
        tile_count = toom_cook.count_tiles(map_shape, tile_shape)
        return toom_cook.estimate_cost(point_count, tile_count, batch)

    tile_shape = min(toom_cook.TILE_SHAPES, key=estimate_cost)

    def correlate(maps: Array, output_shape: tuple[int, ...], padding: int) -> Array:
        axes = [
            toom_cook.make_transforms(side, TAP_COUNT, tile_size, padding)
            for side, tile_size in zip(output_shape, tile_shape, strict=True)
        ]
        transformed_kernel = toom_cook.transform_kernel(kernel, *axes)
        y = toom_cook.correlate(maps.astype(jnp.float32), transformed_kernel, *axes)
        return y.astype(x.dtype)

    if max(map_shape) <= MAX_UNSPLIT_SIDE:
        return correlate(x, map_shape, padding)
    tiles = _split_tiles(x, tile_shape[0], tile_shape[1], padding)
    return _join_tiles(correlate(tiles, tile_shape, padding=0), *map_shape)


def _split_tiles(x: Array, height: int, width: int, padding: int) -> Array:
    """The zero-padded input of each output tile: [height + 2, width + 2, tiles · batch, channels].

    With the tiles in the batch axis, the transforms' cost per pixel is independent of the map size.
    """
    (rows, columns), channels = (side + 2 * padding - 2 for side in x.shape[:2]), x.shape[3]
    margins = [(padding, padding + -rows % height), (padding, padding + -columns % width)]
    padded = jnp.pad(x, [*margins, (0, 0), (0, 0)])
    row, column, top, left = np.ix_(
        range(height + 2), range(width + 2), range(0, rows, height), range(0, columns, width)
    )
    indices = (top + row) * padded.shape[1] + left + column
    positions = padded.reshape(padded.shape[0] * padded.shape[1], -1)
    tiles = jnp.take(positions, indices.ravel(), axis=0, mode="clip")
    return tiles.reshape(height + 2, width + 2, -1, channels)


def _join_tiles(tiles: Array, rows: int, columns: int) -> Array:
    """`tiles` [height, width, tiles · batch, channels] → [rows, columns, batch, channels]."""
    height, width, _, channels = tiles.shape
    row_tiles, column_tiles = math.ceil(rows / height), math.ceil(columns / width)
    y = tiles.reshape(height, width, row_tiles, column_tiles, -1, channels)
    y = y.transpose(2, 0, 3, 1, 4, 5).reshape(
        row_tiles * height, column_tiles * width, -1, channels
    )
    return y[:rows, :columns]
