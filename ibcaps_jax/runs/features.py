"""Deciding whether a run can use cached features, and giving them to its trainer."""

import dataclasses
import sys
from pathlib import Path

import jax.numpy as jnp
from flax import traverse_util

from ibcaps_jax.data import Dataset, Split
from ibcaps_jax.models import CNN, CapsuleNetwork, build_stem
from ibcaps_jax.models.heads import ContextHeads
from ibcaps_jax.models.stems import get_pretrained_stem
from ibcaps_jax.training.cached_features import BACKBONE_PATH, FEATURES_KEY
from ibcaps_jax.training.checkpoints import restore_checkpoint
from ibcaps_jax.training.feature_cache import FeatureCache
from ibcaps_jax.training.freezing import is_frozen
from ibcaps_jax.training.step import Trainer

# These pass their images to the stem unchanged. A user's model might not.
CACHEABLE_MODELS = (CapsuleNetwork, CNN, ContextHeads)
AUGMENTATION_KEYS = ("shift", "flip", "distortion", "erasing", "corruptions")  # of `train`


def attach_features(trainer: Trainer, dataset: Dataset, workdir: Path) -> Trainer:
    """Returns `trainer` with the features of its pretrained stem, if that is frozen."""
    config = trainer.config
    if not (
        get_pretrained_stem(config)
        and type(trainer.model) in CACHEABLE_MODELS
        and is_frozen(BACKBONE_PATH, config.train.frozen)
    ):
        return trainer
    checkpoint = None if trainer.loaded else restore_checkpoint(workdir, ("best",))
    variables = (
        checkpoint.trees["best"] if checkpoint else traverse_util.unflatten_dict(trainer.loaded)
    )
    stem, backbone = BACKBONE_PATH
    cache = FeatureCache(
        build_stem(config, jnp.float32).backbone,
        {name: tree[stem][backbone] for name, tree in variables.items() if stem in tree},
        dataset.info.image_shape,
    )
    loader = trainer.loader
    if keys := [f"train.{key}" for key in AUGMENTATION_KEYS if config.train[key]]:
        print(
            f"The frozen stem runs in every step, because of {' and '.join(keys)}. Without "
            "augmentation, its features would be computed once.",
            file=sys.stderr,
        )
    elif not dataset.generate:
        features = cache.get_features(loader.split.images, "Features of the training images")
        loader = dataclasses.replace(loader, split=Split(loader.split, **{FEATURES_KEY: features}))
    cache.get_features(dataset.validation.images, "Features of the validation images")
    return dataclasses.replace(trainer, loader=loader, features=cache)
