"""What SCAE makes of an image: its canvas, its edges and a second view."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibcaps_jax.corruptions.geometry import resample_image

WARP_GRID_SIDE = 4
MAX_LOG_GAIN = 0.3


def place_on_canvas(images: Array, offsets: Array, padding: int) -> Array:
    """Adds `padding` black rows and columns, of which `offsets` [batch, 2] precede the image."""
    padded = jnp.pad(images, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    return crop_canvas(padded, padding - offsets, padding)


def crop_canvas(canvas: Array, offsets: Array, padding: int) -> Array:
    """Removes `padding` rows and columns of `canvas` [batch, ..., height, width, channels]."""

    def crop_image(image: Array, offset: Array) -> Array:
        for axis, start in zip((-3, -2), offset, strict=True):
            image = lax.dynamic_slice_in_dim(image, start, image.shape[axis] - padding, axis)
        return image

    return jax.vmap(crop_image)(canvas, offsets) if padding else canvas


def filter_edges(images: Array) -> Array:
    """The magnitude of each channel's Sobel gradient, with each image's maximum scaled to 1."""
    x = jnp.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    rows, columns = x[:, 2:] - x[:, :-2], x[:, :, 2:] - x[:, :, :-2]
    vertical = rows[:, :, 2:] + 2 * rows[:, :, 1:-1] + rows[:, :, :-2]
    horizontal = columns[:, 2:] + 2 * columns[:, 1:-1] + columns[:, :-2]
    magnitude = jnp.hypot(vertical, horizontal)
    return magnitude / jnp.maximum(magnitude.max((1, 2, 3), keepdims=True), 1 / 255)


def distort_view(key: Array, image: Array, strength: float, may_invert: bool) -> Array:
    """Another view of one `image`, which keeps its shape's identity and little else.

    It has a random affine map and a smooth warp of `strength`, thicker or thinner strokes, another
    gain for each channel, less saturation and, if `may_invert`, either polarity.
    """
    affine_key, warp_key, gain_key, tone_key = jax.random.split(key, 4)
    sides = np.array(image.shape[:2])
    unit, centred = (
        float(sides.min() / 3),
        np.indices(image.shape[:2]) - (sides[:, None, None] - 1) / 2,
    )
    basis = np.concatenate([centred, np.full_like(centred[:1], unit)])
    offsets = jnp.tensordot(jax.random.uniform(affine_key, (2, 3), minval=-1), basis, 1)
    field = jax.random.uniform(warp_key, (2, WARP_GRID_SIDE, WARP_GRID_SIDE), minval=-1)
    offsets += jax.image.resize(unit * field, (2, *sides), "cubic")
    view = resample_image(image, strength * offsets)

    thickness, saturation, polarity = jax.random.uniform(tone_key, (3,), minval=-1)
    padded = jnp.pad(view, [(0, 1), (0, 1), (0, 0)], "edge")
    window = jnp.stack([view, padded[1:, :-1], padded[:-1, 1:], padded[1:, 1:]])
    view += jnp.abs(thickness) * (jnp.where(thickness > 0, window.max(0), window.min(0)) - view)
    view += jnp.abs(saturation) * (view.mean(-1, keepdims=True) - view)
    view = jnp.where(may_invert & (polarity < 0), 1 - view, view)
    return view * jnp.exp(
        MAX_LOG_GAIN * jax.random.uniform(gain_key, view[:1, :1].shape, minval=-1)
    )
