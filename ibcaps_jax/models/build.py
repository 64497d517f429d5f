"""Building the model that a config selects."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from ibcaps_jax.errors import UserError
from ibcaps_jax.models.interface import Model, Variables
from ibcaps_jax.models.stems import get_pretrained_stem
from ibcaps_jax.registry import MODELS

if TYPE_CHECKING:
    from ibcaps_jax.models.aggregator import Aggregator


class ModelFields(TypedDict):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: DTypeLike
    input: str


class ModelSpec(NamedTuple):
    """What a model's factory needs besides the config: facts of the data, and the compute type."""

    image_shape: tuple[int, ...]  # height, width, channels
    class_count: int
    labels_per_image: int
    dtype: DTypeLike
    fields: ModelFields  # to pass to the constructor of any `Model`


type ModelFactory = Callable[[ConfigDict, ModelSpec], Model]
type StemFactory = Callable[[ConfigDict, DTypeLike], nn.Module]
type AggregatorFactory = Callable[[ConfigDict, int, DTypeLike], "Aggregator"]


def build_model(
    config: ConfigDict,
    image_shape: tuple[int, ...],
    class_count: int,
    mean: tuple[float, ...] = (0.0,),
    std: tuple[float, ...] = (1.0,),
    dtype: DTypeLike = jnp.float32,
    labels_per_image: int = 1,
) -> Model:
    """Returns the model that a resolved `config` describes.

    Args:
        config: from `resolve`.
        image_shape: height, width and channels.
        class_count: the number of classes.
        mean: of each channel, for normalisation.
        std: of each channel, for normalisation.
        dtype: of the large matmuls.
        labels_per_image: how many classes each image has.
    """
    component = MODELS[config.model.name]
    if config.model.conv_capsules and "model.conv_capsules" not in component.options:
        raise UserError(
            f"{component.name} is not a capsule model, so model.conv_capsules must be empty."
        )
    if get_pretrained_stem(config):  # It applies the normalisation of its own pretraining.
        mean, std = (0.0,), (1.0,)
    fields = ModelFields(mean=mean, std=std, dtype=dtype, input=config.model.input)
    model = component.factory(
        config, ModelSpec(image_shape, class_count, labels_per_image, dtype, fields)
    )
    if not isinstance(model, Model):
        raise UserError(
            f"The factory of {component.name!r} must return a models.Model, not a "
            f"{type(model).__name__}."
        )
    return model


def init_variables(model: Model, key: Array, image_shape: tuple[int, ...]) -> Variables:
    return model.init(key, jnp.zeros((1, *image_shape)))


def infer_variable_shapes(model: Model, image_shape: tuple[int, ...]) -> Variables:
    """As `init_variables`, with `jax.ShapeDtypeStruct` leaves. It allocates nothing."""
    return jax.eval_shape(lambda: init_variables(model, jax.random.key(0), image_shape))


def count_parameters(variables: Variables) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
