"""Every capsule classifier: stem → aggregator → class capsules → decoder."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ibcaps_jax.errors import UserError
from ibcaps_jax.layers import Decoder
from ibcaps_jax.losses import encode_labels, squared_error
from ibcaps_jax.models.aggregator import Aggregator
from ibcaps_jax.models.build import ModelSpec
from ibcaps_jax.models.conv_capsules import ConvCapsules
from ibcaps_jax.models.interface import Mode, Model, Output, Targets, Variables
from ibcaps_jax.registry import ROUTING_RULES


class CapsuleNetwork(Model):
    """Its loss is classification + α · reconstruction + the aggregator's penalties."""

    stem: nn.Module
    aggregator: Aggregator
    decoder: Decoder
    layers: tuple[ConvCapsules, ...] = ()  # between the stem and the aggregator
    alpha: float = 0.0005
    reconstruction: str = "sum"  # over [0, 1] pixels, or "normalized_mean" as the authors' code
    decode: str = "predicted"  # the capsules decoded in training, or "label"
    decoded_count: int = 1  # capsules, each decoded on its own and then added

    @property
    def batch_dependent(self) -> bool:
        return self.aggregator.batch_dependent

    def compute_children(self, x: Array, mode: Mode) -> Array:
        """Returns the grid of capsules that the aggregator receives."""
        grid = self.stem(x, mode.train)
        if grid.ndim != 5:
            raise UserError(
                f"The stem {type(self.stem).__name__} must return capsules "
                f"[batch, rows, columns, types, dim], not an array of shape {grid.shape}."
            )
        for layer in self.layers:
            grid = layer(grid, mode)
        return grid

    def forward(self, x: Array, targets: Targets, mode: Mode) -> Output:
        output = self.aggregator(self.compute_children(x, mode), mode)
        capsules, scores, penalties, posterior, couplings = output
        decoded = [self.decoder(capsules, c) for c in self._select_classes(scores, targets, mode).T]
        image = decoded[0] if len(decoded) == 1 else jnp.minimum(sum(decoded[1:], decoded[0]), 1)
        if targets.labels is None:
            return Output(scores, {}, capsules, image, posterior, couplings=couplings)

        if targets.objects:
            error = self._compute_error(jnp.stack(decoded, 1), targets.objects.images)
        else:
            error = self._compute_error(image, targets.images)
        terms = {
            "classification": (1.0, self.aggregator.loss(output, targets.labels, mode)),
            "reconstruction": (self.alpha, error),
            **penalties,
        }
        losses = {name: value for name, (_, value) in terms.items()}
        losses["loss"] = jnp.stack([weight * value for weight, value in terms.values()]).sum(0)
        return Output(scores, losses, capsules, image, posterior, couplings=couplings)

    def _select_classes(self, scores: Array, targets: Targets, mode: Mode) -> Array:
        """Returns the classes to decode, [batch, decoded]. An object is decoded by its label."""
        if targets.objects:
            return targets.objects.labels
        if targets.labels is not None and mode.train and self.decode == "label":
            scores = encode_labels(targets.labels, scores.shape[-1])
        if self.decoded_count == 1:
            return scores.argmax(-1, keepdims=True)
        return lax.top_k(scores, self.decoded_count)[1]

    def _compute_error(self, decoded: Array, images: Array) -> Array:
        if self.reconstruction == "sum":
            return squared_error(decoded, images)
        return squared_error(decoded, self.normalize_images(images)) / math.prod(images.shape[1:])


_apply_decoder = jax.jit(Decoder.apply, static_argnums=0)


def decode_capsules(
    network: CapsuleNetwork,
    variables: Variables,
    class_count: int,
    capsules: ArrayLike,
    classes: ArrayLike,
) -> np.ndarray:
    """Checks a user's `capsules` and `classes`, and applies the decoder of `network` to them."""
    params, vectors, indices = (
        variables["params"]["decoder"],
        np.asarray(capsules, np.float32),
        np.asarray(classes),
    )
    expected = class_count, len(params["Dense_0"]["kernel"]) // class_count
    if vectors.shape[1:] != expected:
        raise UserError(
            f"capsules must be [n, {expected[0]}, {expected[1]}], not {list(vectors.shape)}."
        )
    is_valid = indices.dtype.kind in "iu" and np.isin(indices, range(class_count)).all()
    if not is_valid or indices.shape not in ((), vectors.shape[:1]):
        raise UserError(
            f"classes must be one index from 0 to {class_count - 1}, or one for each of the "
            f"{len(vectors)} rows of capsules, not {classes!r}."
        )
    indices = np.broadcast_to(indices, len(vectors))
    with jax.default_matmul_precision("highest"):
        return np.asarray(_apply_decoder(network.decoder, {"params": params}, vectors, indices))


def build_capsule_network(
    stem: nn.Module, aggregator: Aggregator, config: ConfigDict, spec: ModelSpec
) -> Model:
    options = config.model
    rules = (
        ROUTING_RULES[options.conv_routing].factory(config, n, spec.dtype)
        for n in options.conv_capsules
    )
    return CapsuleNetwork(
        stem,
        aggregator,
        Decoder(spec.image_shape, options.decoder_widths, spec.dtype),
        tuple(ConvCapsules(rule, stride=options.conv_stride) for rule in rules),
        alpha=config.loss.alpha,
        reconstruction=config.loss.reconstruction,
        decode=options.decode,
        decoded_count=spec.labels_per_image,
        **spec.fields,
    )
