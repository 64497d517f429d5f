"""The optimisers and the learning-rate schedules."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import KeyPath
from ml_collections import ConfigDict
from optax.contrib import MuonDimensionNumbers

from ibcaps_jax.models.stems import BACKBONE_NAME, get_pretrained_stem
from ibcaps_jax.options import Option, Requirement, Values
from ibcaps_jax.registry import MODELS, OPTIMIZERS, SCHEDULES, register_optimizer, register_schedule

type ScheduleMaker = Callable[[float], optax.ScalarOrSchedule]  # from a peak rate
type ScheduleFactory = Callable[[ConfigDict, float, int], optax.ScalarOrSchedule]
type OptimizerFactory = Callable[[ConfigDict, ScheduleMaker], optax.GradientTransformation]

MUON_MODULES = frozenset({"stem", "context"})


def _has_muon_modules(values: Values) -> bool:
    models = MODELS.list_selected(values)
    return all("model.stem" in model.options or not model.is_builtin for model in models)


MUON_REQUIREMENT = Requirement(
    "train.muon_rate=0, or a model with a stem for Muon to train",
    lambda values: not values.get("train.muon_rate") or _has_muon_modules(values),
)


def make_optimizer(config: ConfigDict, step_count: int) -> optax.GradientTransformation:
    """Returns gradient clipping, and then the optimiser and the schedule that `config` selects."""

    def make_schedule(peak: float) -> optax.ScalarOrSchedule:
        return SCHEDULES[config.train.schedule].factory(config, peak, step_count)

    optimizer = OPTIMIZERS[config.train.optimizer].factory(config, make_schedule)
    if get_pretrained_stem(config):
        mask = functools.partial(jax.tree.map_with_path, _is_pretrained)
        factor = config.train.stem_rate_factor
        optimizer = optax.chain(optimizer, optax.masked(optax.scale(factor), mask))
    return optax.chain(clip_by_global_norm(config.train.clip_norm), optimizer)


@register_schedule("cosine")
def make_cosine_schedule(config: ConfigDict, peak: float, step_count: int) -> optax.Schedule:
    warmup = step_count // 10  # It starts above zero, so that the first step has an effect.
    schedule = optax.warmup_cosine_decay_schedule(1 / (warmup + 1), 1.0, warmup, step_count)
    return lambda step: peak * schedule(step)  # Optax's own peak cannot be traced.


@register_schedule("linear")
def make_linear_schedule(config: ConfigDict, peak: float, step_count: int) -> optax.Schedule:
    warmup = step_count // 10
    rise, fall = peak / (warmup + 1), peak / (step_count - warmup)
    return lambda step: jnp.minimum(rise * (step + 1), fall * (step_count - step))


@register_schedule("constant")
def make_constant_schedule(config: ConfigDict, peak: float, step_count: int) -> float:
    return peak


@register_optimizer(
    "adam",
    options={
        "train.muon_rate": Option(
            0.0,
            float,
            "Muon's peak rate, for the stem and the context; 0 leaves all to Adam.",
            0,
            deferred=True,
            requires=MUON_REQUIREMENT,
        ),
        "train.weight_decay": Option(
            0.0,
            float,
            "Of the kernels that Muon trains or, without it, of all.",
            0,
            deferred=True,
            requires=MUON_REQUIREMENT,
        ),
    },
    defaults=lambda values: {"train.weight_decay": 0.03} if values["train.muon_rate"] else {},
)
def make_adam(config: ConfigDict, make_schedule: ScheduleMaker) -> optax.GradientTransformation:
    """Adam or AdamW. With `train.muon_rate`, Muon for `MUON_MODULES` and NAdam for the rest."""
    options, rate = config.train, make_schedule(config.train.learning_rate)
    if options.muon_rate:
        return optax.contrib.muon(
            make_schedule(options.muon_rate),
            ns_steps=3,
            beta=0.9,
            nesterov=True,  # in its Adam branch too
            weight_decay=options.weight_decay,
            adam_learning_rate=rate,
            muon_weight_dimension_numbers=functools.partial(jax.tree.map_with_path, _get_muon_axes),
        )
    if options.weight_decay:
        mask = functools.partial(jax.tree.map_with_path, _is_kernel)
        return optax.adamw(rate, weight_decay=options.weight_decay, mask=mask)
    return optax.adam(rate)


@register_optimizer("rmsprop")
def make_rmsprop(config: ConfigDict, make_schedule: ScheduleMaker) -> optax.GradientTransformation:
    """TensorFlow's RMSProp with momentum, and the ε of the stacked capsule autoencoder's code."""
    rate, epsilon = make_schedule(config.train.learning_rate), 0.01 / config.train.batch_size**2
    return optax.rmsprop(rate, decay=0.9, eps=epsilon, initial_scale=1, momentum=0.9)


def _is_pretrained(path: KeyPath, weight: Array) -> bool:
    return any(entry.key == BACKBONE_NAME for entry in path)


def _is_kernel(path: KeyPath, weight: Array) -> bool:
    return weight.ndim >= 2 and not path[-1].key.endswith("bias")


def _get_muon_axes(path: KeyPath, weight: Array) -> MuonDimensionNumbers | None:
    """Muon treats a kernel as a matrix from its inputs to its channels. None selects Adam."""
    if not _is_kernel(path, weight) or MUON_MODULES.isdisjoint(entry.key for entry in path):
        return None
    return MuonDimensionNumbers(tuple(range(weight.ndim - 1)), weight.ndim - 1)


def clip_by_global_norm(max_norm: float) -> optax.GradientTransformation:
    """As Optax's, but with dot products and one factor, which saves two passes over the weights."""

    def clip_gradients(grads: optax.Updates, _: optax.Params | None) -> optax.Updates:
        norm = jnp.sqrt(sum(jnp.vdot(g, g, precision="highest") for g in jax.tree.leaves(grads)))
        return optax.tree.scale(max_norm / jnp.maximum(norm, max_norm), grads)

    return optax.stateless(clip_gradients)
