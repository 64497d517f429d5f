"""The control: a capsule model's stem under a plain linear head."""

import flax.linen as nn
import optax
from jax import Array
from ml_collections import ConfigDict

from ibcaps_jax.layers import pool
from ibcaps_jax.losses import encode_labels
from ibcaps_jax.models.build import ModelSpec
from ibcaps_jax.models.interface import Mode, Model, Output, Targets
from ibcaps_jax.models.stems import POOLING_OPTIONS, STEM_OPTIONS, build_stem
from ibcaps_jax.registry import register_model


class CNN(Model):
    """It has no class capsules, bottleneck or decoder."""

    stem: nn.Module
    classes: int
    pooling: str = "positions"
    smoothing: float = 0.1  # of the labels, as the margin loss also stops short of certainty
    multi_label: bool = False

    @nn.compact
    def forward(self, x: Array, targets: Targets, mode: Mode) -> Output:
        features = pool(self.stem(x, mode.train), self.pooling)
        logits = nn.Dense(self.classes)(features)
        output = make_logit_output(logits, targets.labels, self.multi_label, self.smoothing)
        return output._replace(features=features)


def make_logit_output(
    logits: Array, labels: Array | None, multi_label: bool = False, smoothing: float = 0.0
) -> Output:
    """Returns class probabilities as the scores, and cross-entropy as the loss.

    Args:
        logits: [batch, classes].
        labels: as in `losses`, or None for no loss.
        multi_label: whether each class has its own sigmoid, instead of one softmax.
        smoothing: the fraction of each target that is spread over all classes.
    """
    scores = nn.sigmoid(logits) if multi_label else nn.softmax(logits)
    if labels is None:
        return Output(scores, {})
    expected = optax.smooth_labels(encode_labels(labels, logits.shape[-1]), smoothing)
    if multi_label:
        loss = optax.sigmoid_binary_cross_entropy(logits, expected).sum(-1)
    else:
        loss = optax.softmax_cross_entropy(logits, expected)
    return Output(scores, {"loss": loss, "classification": loss})


@register_model("cnn", title="CNN", options=STEM_OPTIONS | POOLING_OPTIONS)
def build_cnn(config: ConfigDict, spec: ModelSpec) -> Model:
    stem, multi_label = build_stem(config, spec.dtype, squashed=False), spec.labels_per_image > 1
    return CNN(stem, spec.class_count, config.model.pooling, multi_label=multi_label, **spec.fields)
