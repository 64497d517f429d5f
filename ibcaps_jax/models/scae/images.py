"""The stacked capsule autoencoder of images (Kosiorek et al., 2019)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from ibcaps_jax.layers.set_transformer import SetTransformer
from ibcaps_jax.models.interface import Mode, Model, Output, Targets, sum_losses
from ibcaps_jax.models.scae.objects import (
    ObjectCapsules,
    Votes,
    compute_part_likelihood,
    compute_prior_presence,
)
from ibcaps_jax.models.scae.parts import PartEncoder, Parts
from ibcaps_jax.models.scae.regularizers import (
    compute_posterior_sparsity,
    compute_prior_sparsity,
    compute_view_contrast,
)
from ibcaps_jax.models.scae.templates import PartDecoder
from ibcaps_jax.models.scae.views import crop_canvas, distort_view, filter_edges, place_on_canvas


class Parse(NamedTuple):
    """An image's parts and their owners: `Output.details` of an `ImageSCAE`."""

    part_poses: Array  # [batch, parts, 2, 3], from template to canvas
    part_presences: Array  # [batch, parts]
    part_images: Array  # [batch, parts, height, width, channels]: terms of the reconstruction
    templates: Array  # [batch, parts, size, size, channels]: coloured, over black
    owners: Array  # [batch, parts, objects]: the posterior w_km
    posterior_mass: Array  # [batch, objects]: n_k


class ImageSCAE(Model):
    """Its scores and features are the objects' prior presences a_k.

    Attributes:
        loss_weights: (name, weight) of each loss term. See docs/part-whole.md.
        padding: pixels by which each side of the canvas exceeds the image's.
        is_sobel: whether the templates explain the image's edges instead of its pixels.
        class_count: C in the prior sparsity terms. It does not come from the labels.
        view_distortion: the strength of the second view's warp.
        view_temperature: of the contrast between the views.
    """

    stem: nn.Module
    part_encoder: PartEncoder
    part_decoder: PartDecoder
    context: SetTransformer
    objects: ObjectCapsules
    loss_weights: tuple[tuple[str, float], ...]
    padding: int = 0
    is_sobel: bool = False
    class_count: int = 10
    view_distortion: float = 0.3
    view_temperature: float = 0.5

    alternative_features = ("posterior_mass",)

    def encode_canvas(self, x: Array, mode: Mode) -> tuple[Parts, Votes]:
        """`x` is normalised. The object losses reach the stem only through the special features."""
        maps = self.stem(x, mode.train)
        parts = self.part_encoder(maps.reshape(*maps.shape[:3], -1), mode.train)
        pose, presence, templates = lax.stop_gradient(
            (jnp.stack(parts.pose, -1), parts.presence, self.part_decoder.color_templates(parts))
        )
        templates = templates.reshape(*presence.shape, -1)
        tokens = jnp.concatenate([pose, 1 - presence[..., None], parts.features, templates], -1)
        return parts, self.objects(self.context(tokens, presence), mode.train, mode.progress)

    def forward(self, x: Array, targets: Targets, mode: Mode) -> Output:
        offset_keys, view_keys = jax.vmap(jax.random.split, out_axes=1)(mode.keys)
        offsets = jax.vmap(lambda k: jax.random.randint(k, (2,), 0, self.padding + 1))(offset_keys)
        canvas = place_on_canvas(targets.images, offsets, self.padding)
        black = self.normalize_images(jnp.zeros((1, 1, 1, canvas.shape[-1])))
        black = jnp.tile(black, x.shape[-1] // black.shape[-1])  # for an inpainted copy too
        x = place_on_canvas(x - black, offsets, self.padding) + black if self.padding else x
        parts, votes = self.encode_canvas(x, mode)
        part_likelihood, posterior = compute_part_likelihood(
            votes, *lax.stop_gradient((parts.pose, parts.presence))
        )
        presence, mass = compute_prior_presence(votes), posterior.sum(-1).T
        mask = mode.example_weights
        target = filter_edges(canvas) if self.is_sobel else canvas
        terms = {
            "image_likelihood": -self.part_decoder.compute_log_likelihood(
                parts, target, mode.train
            ),
            "part_likelihood": -part_likelihood,
            "deformation": votes.deformation,
            **compute_prior_sparsity(presence, mask, self.class_count),
            **compute_posterior_sparsity(mass, mask),
        }
        if "view_contrast" in dict(self.loss_weights):
            views = jax.vmap(distort_view, (0, 0, None, None))(
                view_keys, canvas, self.view_distortion, self.is_sobel
            )
            other = compute_prior_presence(self.encode_canvas(self.prepare_inputs(views), mode)[1])
            terms["view_contrast"] = compute_view_contrast(
                presence, other, mask, self.view_temperature
            )

        layers = crop_canvas(self.part_decoder.render_parts(parts), offsets, self.padding)
        parse = Parse(
            jnp.stack(parts.pose, -1).reshape(*parts.presence.shape, 2, 3),
            parts.presence,
            layers[:, :-1],
            self.part_decoder.color_templates(parts) * self.part_decoder.compute_opacity()[None],
            posterior.transpose(1, 2, 0),
            mass,
        )
        losses, capsules = sum_losses(terms, self.loss_weights), votes.features.swapaxes(0, 1)
        return Output(presence, losses, capsules, layers.sum(1), features=presence, details=parse)
