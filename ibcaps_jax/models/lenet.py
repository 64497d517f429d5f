"""LeNet-5, the paper's plain convolutional baseline."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from ibcaps_jax import ops
from ibcaps_jax.layers import pad_to_stem
from ibcaps_jax.models.build import ModelSpec
from ibcaps_jax.models.cnn import make_logit_output
from ibcaps_jax.models.interface import Mode, Model, Output, Targets
from ibcaps_jax.registry import register_model


class LeNet(Model):
    """Its scores are class probabilities, and it is trained with cross-entropy."""

    classes: int
    multi_label: bool = False

    @nn.compact
    def forward(self, x: Array, targets: Targets, mode: Mode) -> Output:
        x = pad_to_stem(x)
        for features, padding in ((6, 2), (16, 0)):
            conv = nn.Conv(
                features,
                (5, 5),
                padding=padding,
                dtype=self.dtype,
                conv_general_dilated=_apply_conv,
            )
            x = ops.average_pool(nn.relu(conv(x)))
        x = x.reshape(x.shape[0], -1)
        for width in (120, 84):
            x = nn.relu(nn.Dense(width, dtype=self.dtype)(x))
        logits = nn.Dense(self.classes, dtype=jnp.float32)(x)
        return make_logit_output(logits, targets.labels, self.multi_label)._replace(features=x)


def _apply_conv(
    x: Array, kernel: Array, strides: object, padding: Sequence[tuple[int, int]], **options: object
) -> Array:
    """`ops.conv` with the signature that `nn.Conv` calls, for stride 1 and uniform `padding`."""
    return ops.conv(x, kernel, padding[0][0])


@register_model("lenet", title="LeNet", recipe_defaults={"authors": {"train.learning_rate": 1e-2}})
def build_lenet(config: ConfigDict, spec: ModelSpec) -> Model:
    return LeNet(spec.class_count, spec.labels_per_image > 1, **spec.fields)
