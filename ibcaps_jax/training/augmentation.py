"""Augmentation inside the compiled step."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from ibcaps_jax.corruptions import FAMILIES, Corruption, get_corruption
from ibcaps_jax.corruptions.geometry import resample_image
from ibcaps_jax.data import Batch
from ibcaps_jax.registry import TRAINING_CORRUPTIONS


def augment_batch(keys: Sequence[Array], batch: Batch, config: ConfigDict) -> Batch:
    """Augments a batch of uint8 images, and scales them to [0, 1].

    Args:
        keys: five PRNG keys.
        batch: "image" and, if there is one, "object_image", which gets the same geometry.
        config: the resolved config.

    Returns:
        `batch` with "clean_image", which has the geometric changes, and "image", which has the
        corruptions and the erasing too.
    """
    shift_key, flip_key, corruption_key, distortion_key, erasing_key = keys
    options, maximum = config.train, jnp.float32(255 if batch["image"].dtype == jnp.uint8 else 1)

    def transform_geometry(images: Array) -> Array:
        images = random_flip(flip_key, random_shift(shift_key, images, options.shift), options.flip)
        return random_distortion(distortion_key, images / maximum, options.distortion)

    clean = transform_geometry(batch["image"])
    corrupted = corrupt_batch(corruption_key, clean, config)
    images = {
        "clean_image": clean,
        "image": random_erasing(erasing_key, corrupted, options.erasing),
    }
    if "object_image" in batch:
        images["object_image"] = jax.vmap(transform_geometry, 1, 1)(batch["object_image"])
    return batch | images


def random_shift(key: Array, images: Array, fraction: float) -> Array:
    """Moves each image by up to `fraction` of its side each way, repeating the edge pixels."""

    def shift_image(key: Array, image: Array) -> Array:
        for axis, axis_key in enumerate(jax.random.split(key)):
            side = image.shape[axis]
            max_offset = round(fraction * side)
            offset = jax.random.randint(axis_key, (), -max_offset, max_offset + 1)
            image = jnp.take(image, jnp.arange(side) + offset, axis, mode="clip")
        return image

    return jax.vmap(shift_image)(jax.random.split(key, len(images)), images) if fraction else images


def random_flip(key: Array, images: Array, probability: float) -> Array:
    """Mirrors each image left to right, with `probability`."""
    flipped = jax.random.bernoulli(key, probability, (len(images), 1, 1, 1))
    return jnp.where(flipped, images[:, :, ::-1], images) if probability else images


def random_distortion(key: Array, images: Array, strength: float) -> Array:
    """Stretches, shears and rotates each image about its centre, by a matrix near the identity."""
    sides = np.array(images.shape[1:3])[:, None, None]
    rows, columns = (np.indices(images.shape[1:3]) - (sides - 1) / 2)[:, None, None]
    m = strength * jax.random.uniform(key, (2, len(images), 2, 1, 1), minval=-1)
    return jax.vmap(resample_image)(images, m[0] * rows + m[1] * columns) if strength else images


def random_erasing(key: Array, images: Array, fraction: float) -> Array:
    """Fills a random box, of `fraction` of each side, with the image's mean (DeVries, 2017)."""
    if not fraction:
        return images
    centres = jax.random.uniform(key, (2, len(images), 1))
    rows, columns = (
        jnp.abs((jnp.arange(side)[None] + 0.5) / side - centre) < fraction / 2
        for side, centre in zip(images.shape[1:3], centres, strict=True)
    )
    box = rows[:, :, None, None] & columns[:, None, :, None]
    return jnp.where(box, images.mean((1, 2), keepdims=True), images)


def corrupt_batch(key: Array, images: Array, config: ConfigDict) -> Array:
    """Applies `train.corruptions` to part of a shuffled batch, at random levels.

    Each family corrupts its own random `train.corrupted_share`, so some images get several. The
    exclusive corruptions then divide `train.noise_share`, since two at once can hide the object.
    """
    size, options = len(images), config.train
    ordered = [name for name in TRAINING_CORRUPTIONS if name in options.corruptions]
    exclusive = [name for name in ordered if TRAINING_CORRUPTIONS[name].factory.is_exclusive]
    families = [name for name in ordered if name in FAMILIES]
    families += sorted(set(ordered).difference(exclusive, families))
    for index, name in enumerate(families):
        stream = FAMILIES.index(name) if name in FAMILIES else 1000 + index
        order_key, family_key = jax.random.split(jax.random.fold_in(key, stream))
        order, corruption = (
            jax.random.permutation(order_key, size),
            get_corruption(name, config=config),
        )
        images = _apply_to_fraction(family_key, images, order, options.corrupted_share, corruption)
    for index, name in enumerate(exclusive):
        noise_key, fraction = (
            jax.random.fold_in(key, len(FAMILIES) + index),
            options.noise_share / len(exclusive),
        )
        order = jnp.roll(jnp.arange(size), -(index * size // len(exclusive)))
        images = _apply_to_fraction(
            noise_key, images, order, fraction, get_corruption(name, config=config)
        )
    return images


def _apply_to_fraction(
    key: Array, images: Array, order: Array, fraction: float, corruption: Corruption
) -> Array:
    """Corrupts the first `fraction` of `images` in `order`, and computes nothing for the others."""
    if not (count := math.ceil(fraction * len(images))):
        return images
    level_key, keep_key, image_key = jax.random.split(key, 3)
    indices = order[:count]
    levels = jax.random.uniform(level_key, (count,), maxval=corruption.train_level)
    # The count was rounded up, which in a small batch would leave no image clean.
    levels *= jax.random.bernoulli(keep_key, fraction * len(images) / count, (count,))
    corrupted = jax.vmap(corruption.apply)(
        jax.random.split(image_key, count), images[indices], levels
    )
    return images.at[indices].set(corrupted, unique_indices=True)
