"""Applying a model with cached features in place of its frozen backbone."""

import contextlib
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from ibcaps_jax.models import Model, Variables
from ibcaps_jax.models.stems import BACKBONE_NAME
from ibcaps_jax.predictor import UNIT_VALUES, Fields, FieldValues, PaddedBatch, Predictor, infer
from ibcaps_jax.training.feature_cache import FeatureCache

FEATURES_KEY = "backbone_features"  # in the training split and its batches
BACKBONE_PATH = ("stem", BACKBONE_NAME)


def substitute_features(features: Array | None) -> contextlib.AbstractContextManager[None]:
    """Makes the module at `BACKBONE_PATH` return `features`, if given, without running."""

    def intercept_call(
        call: Callable[..., object],
        args: tuple,
        kwargs: dict,
        context: nn.module.InterceptorContext,
    ) -> object:
        is_backbone = context.method_name == "__call__" and context.module.path == BACKBONE_PATH
        return features if is_backbone else call(*args, **kwargs)

    return contextlib.nullcontext() if features is None else nn.intercept_methods(intercept_call)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _infer_from_features(
    model: Model, field: Fields, variables: Variables, batch: PaddedBatch, features: Array
) -> FieldValues:
    with substitute_features(features):
        return infer(model, field, variables, *batch)


class CachedPredictor(Predictor):
    """A `Predictor` whose backbone has the weights of `cache`."""

    def __init__(
        self, model: Model, variables: Variables, image_shape: tuple[int, ...], cache: FeatureCache
    ) -> None:
        super().__init__(model, variables, image_shape)
        self.cache = cache

    def apply(self, field: Fields, batch: PaddedBatch) -> FieldValues:
        """Reads the cache if the batch holds 8-bit images, which a corrupted one does not."""
        images, mask = jax.device_get(batch)
        pixels = np.rint(np.nan_to_num(images).clip(0, 1) * 255).astype(np.uint8)
        if not np.array_equal(UNIT_VALUES[pixels], images):
            return super().apply(field, batch)
        features = np.zeros((len(images), *self.cache.feature_shape), np.float32)
        features[mask] = self.cache.get_features(pixels[mask])
        return _infer_from_features(self.model, field, self.variables, batch, features)
