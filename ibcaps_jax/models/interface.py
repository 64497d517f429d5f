"""The base class of every model, and the types of its inputs and outputs."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import VariableDict
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from ibcaps_jax.layers import inpaint

type Posterior = tuple[Array, Array]  # q(z)'s mean and log-variance, each [batch, classes, dim]
type Variables = VariableDict  # Flax's collections: "params", "batch_stats"


class Output(NamedTuple):
    """A model's outputs for a batch of images."""

    scores: Array  # [batch, classes]; the largest is the prediction
    losses: dict[str, Array]  # each [batch]: "loss", which training minimises, and its terms
    capsules: Array | None = None  # [batch, classes, dim]
    reconstruction: Array | None = None  # [batch, height, width, channels], in [0, 1]
    posterior: Posterior | None = None
    features: Array | None = None  # [batch, features]; by default the capsules, or else the scores
    couplings: Array | None = None  # [batch, children, classes]: the routing coefficients
    details: tuple[Array, ...] | None = None  # a NamedTuple of whatever else the model infers


class Mode(NamedTuple):
    """Per-call inputs of a forward pass: train flag, PRNG keys, padding mask and progress."""

    train: bool
    keys: Array  # [batch] PRNG keys, one for each image
    mask: Array | None = None  # [batch], False for padding
    progress: ArrayLike = 1.0  # the fraction of training that is done
    # In a convolutional layer an example is one window. These are its indices in the grid.
    windows: np.ndarray | None = None  # [windows of an image, rows · columns]

    @property
    def example_weights(self) -> Array:
        """[batch]: 1, or 0 for padding."""
        return jnp.ones(self.keys.shape) if self.mask is None else self.mask.astype(jnp.float32)


class Objects(NamedTuple):
    """The separate objects of which each image is composed."""

    labels: Array  # [batch, objects]
    images: Array  # [batch, objects, height, width, channels], in [0, 1]


class Targets(NamedTuple):
    """What a model's losses compare its outputs with."""

    labels: Array | None  # as in `losses`; None unless the task gives them
    images: Array  # what to reconstruct, in [0, 1]
    objects: Objects | None = None


class Model(nn.Module, kw_only=True):
    """A model of images. A subclass defines `forward`."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    dtype: DTypeLike = jnp.float32  # of the large matmuls; weights and losses stay float32
    input: str = "image"  # or "inpainted", which adds an inpainted copy as further channels

    alternative_features: ClassVar[tuple[str, ...]] = ()  # fields of `Output.details` to score too

    @property
    def batch_dependent(self) -> bool:
        """Whether an image's scores depend on the others in its batch."""
        return False

    def __call__(
        self,
        images: Array,
        labels: Array | None = None,
        train: bool = False,
        mask: Array | None = None,
        clean: Array | None = None,
        progress: ArrayLike = 1.0,
        objects: Objects | None = None,
    ) -> Output:
        """Normalises `images`, so that no caller can do it differently, and calls `forward`.

        Args:
            images: [batch, height, width, channels] in [0, 1].
            labels: class indices [batch], or 0 or 1 [batch, classes]. Without them, a classifier
                returns no `losses`.
            train: needs `rngs=make_rngs(key)`, and `mutable="batch_stats"` with the deep stem.
            mask: [batch], False for padding.
            clean: what to reconstruct, if `images` have been corrupted.
            progress: the fraction of training that is done.
            objects: what to reconstruct separately, if each image is composed of several.
        """
        if train:
            keys = jax.random.split(self.make_rng("noise"), images.shape[0])
        else:
            keys = make_content_keys(images)
        targets = Targets(labels, images if clean is None else clean, objects)
        return self.forward(self.prepare_inputs(images), targets, Mode(train, keys, mask, progress))

    def forward(self, x: Array, targets: Targets, mode: Mode) -> Output:
        """Computes the outputs and the losses for the normalised images `x`."""
        raise NotImplementedError

    def prepare_inputs(self, images: Array) -> Array:
        views = (images, inpaint(images)) if self.input == "inpainted" else (images,)
        return jnp.concatenate([self.normalize_images(view) for view in views], -1)

    def normalize_images(self, images: Array) -> Array:
        shape = (1,) * (images.ndim - 1) + (-1,)
        mean, std = (jnp.array(x).reshape(shape) for x in (self.mean, self.std))
        return (images - mean) / std


def sum_losses(terms: dict[str, Array], weights: Iterable[tuple[str, float]]) -> dict[str, Array]:
    """Returns the `terms` that have a weight, and their weighted sum as "loss"."""
    weighted = {name: weight * terms[name] for name, weight in weights}
    return {name: terms[name] for name in weighted} | {
        "loss": jnp.stack([*weighted.values()]).sum(0)
    }


def make_init_key(seed: ArrayLike) -> Array:
    """The key from which a run with `seed` draws its first weights."""
    return jax.random.fold_in(jax.random.key(seed), 0)


def make_rngs(key: Array) -> dict[str, Array]:
    """The `rngs` of a training call. Flax gives "params" to any other stream, such as "dropout"."""
    return {"noise": key, "params": jax.random.fold_in(key, 1)}


def make_content_keys(images: Array) -> Array:
    """Returns a PRNG key for each image, from a hash of its pixels.

    A model that samples at test time then gives an image the same output in any batch, while
    different images still get independent noise.
    """
    pixels = jnp.round(images * 255).astype(jnp.int32).reshape(images.shape[0], -1)
    key = jax.random.key(0)
    weights = jax.random.bits(key, (1, pixels.shape[1]), jnp.uint32)
    hashes = (pixels.astype(jnp.uint32) * weights).sum(1, dtype=jnp.uint32)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, hashes)
