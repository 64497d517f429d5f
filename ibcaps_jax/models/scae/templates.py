"""The part decoder: templates, their inverse warp, and the image's mixture density."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibcaps_jax import ops
from ibcaps_jax.models.scae.parts import Parts
from ibcaps_jax.models.scae.poses import Pose, invert_pose, transform_points

COLOR_WIDTH = 32
MAX_ALPHA_LOGIT = 40.0  # so that the mixture's weights cannot overflow


class Placement(NamedTuple):
    """What the decoder needs of one image's parts."""

    inverse: Pose  # canvas to template; each entry [parts]
    presence: Array  # [parts]
    colors: Array  # [parts, channels]


def tabulate_cells(templates: Array) -> Array:
    """Returns the bilinear polynomial of each cell between four template pixels, or zero padding.

    Args:
        templates: [parts, size, size, channels].

    Returns:
        [parts, size + 2, size + 2, 4 · channels]: the coefficients of 1, x, y and x · y.
    """
    padded = jnp.pad(templates, [(0, 0), (1, 2), (1, 2), (0, 0)])
    corner, below = padded[:, :-1, :-1], padded[:, 1:, :-1]
    slope, slope_below = padded[:, :-1, 1:] - corner, padded[:, 1:, 1:] - below
    return jnp.concatenate([corner, slope, below - corner, slope_below - slope], -1)


def make_grid(height: int, width: int) -> np.ndarray:
    """x and y of each pixel centre, from −1 at the first to 1 at the last: [2, height · width]."""
    axes = (np.linspace(-1, 1, side, dtype=np.float32) for side in (width, height))
    return np.reshape(np.meshgrid(*axes), (2, -1))


def warp_templates(cells: Array, inverse: Pose, grid: Array) -> list[Array]:
    """The inverse warp: canvas point p reads its template at u = A⁻¹(p − t), bilinearly.

    A sample gathers one row of `cells` instead of four pixels, and its gradient scatters one.

    Args:
        cells: from `tabulate_cells`.
        inverse: the inverted poses of one image's parts, with entries [parts].
        grid: points [2, pixels], from `make_grid`.

    Returns:
        For each channel, [parts, pixels].
    """
    count, side, _, width = cells.shape
    points = transform_points(Pose(*(entry[:, None] for entry in inverse)), grid[:1], grid[1:])
    x, y = (jnp.clip((u + 1) * ((side - 3) / 2) + 1, 0, side - 1) for u in points)
    column, row = jnp.floor(x), jnp.floor(y)
    indices = (row * side + column).astype(jnp.int32) + side**2 * np.arange(count)[:, None]
    rows = cells.reshape(-1, width).at[indices]
    terms = jnp.unstack(rows.get(mode="promise_in_bounds", wrap_negative_indices=False), axis=-1)
    dx, dy = x - column, y - row
    polynomials = (terms[channel :: width // 4] for channel in range(width // 4))
    return [a + b * dx + (c + d * dx) * dy for a, b, c, d in polynomials]


def render_components(cells: Array, grid: Array, placement: Placement) -> tuple[list[Array], Array]:
    """Returns the parts' means for each channel, and their weights: each [parts, pixels].

    The last channel of `cells` is alpha, and a weight is d_m · exp(alpha), not yet normalised.
    """
    *channels, alpha = warp_templates(cells, placement.inverse, grid)
    means = [channel * placement.colors[:, i, None] for i, channel in enumerate(channels)]
    return means, placement.presence[:, None] * jnp.exp(alpha)


def initialize_templates(key: Array, shape: tuple[int, ...]) -> Array:
    """Orthogonal rows from a QR decomposition, rescaled to [0, 1]."""
    side = max(shape[0], size := math.prod(shape[1:]))
    rows = jnp.linalg.qr(jax.random.uniform(key, (side, side)))[0][: shape[0], :size]
    return ((rows - rows.min()) / jnp.ptp(rows)).reshape(shape)


class PartDecoder(nn.Module):
    """Each pixel is a mixture of Gaussians: one for each warped template, and the background.

    Attributes:
        count: M, the number of templates.
        size: the side of a template, in pixels.
        canvas_shape: height, width and channels.
        std: σ of every component.
        pixel_fraction: of the pixels, drawn anew at each step, that estimate the training loss.
        gain: scales the logits of the templates and of alpha, and so how fast they learn.
    """

    count: int
    size: int
    canvas_shape: tuple[int, ...]
    std: float = 1.0
    pixel_fraction: float = 1.0
    gain: float = 1.0

    def setup(self) -> None:
        shape, zeros = (self.count, self.size, self.size), nn.initializers.zeros
        channels = self.canvas_shape[-1]
        logits = self.param("template_logits", initialize_templates, (*shape, channels))
        self.templates = nn.sigmoid(0.5 + self.gain * (logits - 0.5))
        alpha = self.gain * self.param("alpha_logits", zeros, (*shape, 1))
        self.alpha = jnp.minimum(alpha, MAX_ALPHA_LOGIT)
        self.background_mean = nn.sigmoid(self.param("background_mean", zeros, ()))
        self.background_weight = jnp.exp(nn.softplus(self.param("background_logit", zeros, ())))
        self.color_hidden, self.color_output = nn.Dense(COLOR_WIDTH), nn.Dense(channels)

    def compute_colors(self, parts: Parts) -> Array:
        return nn.sigmoid(self.color_output(nn.relu(self.color_hidden(parts.features))))

    def color_templates(self, parts: Parts) -> Array:
        """[batch, parts, size, size, channels]."""
        return self.templates[None] * self.compute_colors(parts)[:, :, None, None]

    def compute_opacity(self) -> Array:
        """Each template's share of a pixel against the background: [parts, size, size, 1]."""
        return nn.sigmoid(self.alpha - jnp.log(self.background_weight))

    def _prepare_rendering(self, parts: Parts) -> tuple[Array, Array, Placement]:
        cells = tabulate_cells(jnp.concatenate([self.templates, self.alpha], -1))
        placements = Placement(invert_pose(parts.pose), parts.presence, self.compute_colors(parts))
        return cells, jnp.asarray(make_grid(*self.canvas_shape[:2])), placements

    def compute_log_likelihood(self, parts: Parts, images: Array, train: bool = False) -> Array:
        """The image log-likelihood, summed over pixels: [batch]."""
        cells, grid, placements = self._prepare_rendering(parts)
        planes = jnp.moveaxis(images, -1, 1).reshape(images.shape[0], images.shape[-1], -1)
        pixel_count = planes.shape[-1]
        if train and self.pixel_fraction < 1:
            shape = (math.ceil(self.pixel_fraction * pixel_count),)
            sampled = jax.random.choice(self.make_rng("noise"), pixel_count, shape, replace=False)
            grid, planes = grid[:, sampled], planes[..., sampled]

        def compute_for_image(shared: tuple[Array, ...], example: tuple[Placement, Array]) -> Array:
            (cells, grid, mean, weight, factor), (placement, image) = shared, example
            means, weights = render_components(cells, lax.stop_gradient(grid), placement)
            image = lax.stop_gradient(image)
            errors = sum((pixels[None] - m) ** 2 for pixels, m in zip(image, means, strict=True))
            density = (weights * jnp.exp(lax.stop_gradient(factor) * errors)).sum(0)
            density += weight * jnp.exp(factor * ((image - mean) ** 2).sum(0))
            return jnp.log(density / (weights.sum(0) + weight)).mean()

        factor = jnp.float32(-0.5 / self.std**2)
        shared = cells, grid, self.background_mean, self.background_weight, factor
        means = ops.map_scalar_function(compute_for_image, shared, (placements, planes))
        return pixel_count * (means - images.shape[-1] * jnp.log(self.std * math.sqrt(2 * math.pi)))

    def render_parts(self, parts: Parts) -> Array:
        """Each part's term in the mixture's mean, and then the background's.

        Returns:
            [batch, parts + 1, height, width, channels], whose sum over axis 1 is the mean.
        """
        means, weights = jax.vmap(render_components, (None, None, 0))(
            *self._prepare_rendering(parts)
        )
        terms = jnp.stack(means, -1) * weights[..., None]
        background = jnp.full_like(terms[:, :1], self.background_mean * self.background_weight)
        total = weights.sum(1)[:, None, :, None] + self.background_weight
        terms = jnp.concatenate([terms, background], 1) / total
        return terms.reshape(*terms.shape[:2], *self.canvas_shape)
