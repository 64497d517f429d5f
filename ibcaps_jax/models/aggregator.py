"""Aggregators, from primary capsules to class capsules, and their registration as models."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Unpack

import flax.linen as nn
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from ml_collections import ConfigDict

from ibcaps_jax.config import flatten
from ibcaps_jax.errors import UserError
from ibcaps_jax.losses import margin_loss
from ibcaps_jax.models.build import ModelSpec
from ibcaps_jax.models.interface import Mode, Model, Posterior
from ibcaps_jax.models.stems import STEM_OPTIONS, build_stem
from ibcaps_jax.options import Option, Requirement
from ibcaps_jax.registry import MODELS, ROUTING_RULES, Component, Declarations, get_arguments

NEEDS_LAYER = Requirement(
    "at least one layer in model.conv_capsules", lambda values: values["model.conv_capsules"]
)
# A field of one of these names is set from the config in any aggregator.
SHARED_OPTIONS = {
    "model.class_dim": Option(16, int, "Dimensions of a class capsule.", 1, 1024),
    "model.routing_iterations": Option(3, int, "Of dynamic and EM routing.", 1, 20),
}
NETWORK_OPTIONS = STEM_OPTIONS | {
    "model.conv_capsules": Option(
        (), int, "Capsule types of each convolutional capsule layer.", 1, 1024, length=(0, 8)
    ),
    "model.conv_routing": Option(
        "capsnet",
        str,
        "Their rule: the model's, or else CapsNet's.",
        choices=ROUTING_RULES,
        deferred=True,
        requires=NEEDS_LAYER,
    ),
    "model.conv_stride": Option(
        1, int, "Their stride. Their windows are 3x3.", 1, 3, requires=NEEDS_LAYER
    ),
    "model.decoder_widths": Option(
        (512, 1024), int, "The decoder MLP.", 1, 65536, length=(0, 8), deferred=True
    ),
    "model.decode": Option(
        "label",
        str,
        "The capsule decoded in training.",
        choices=("predicted", "label"),
        deferred=True,
    ),
    "loss.alpha": Option(0.0005, float, "Weight of the reconstruction error.", 0, traceable=True),
    "loss.reconstruction": Option(
        "sum",
        str,
        "Squared error summed over [0, 1] pixels, or its mean against the normalised image.",
        choices=("sum", "normalized_mean"),
        deferred=True,
    ),
}


class ClassCapsules(NamedTuple):
    """An aggregator's outputs."""

    capsules: Array  # [batch, classes, dim]
    scores: Array  # [batch, classes]
    penalties: dict[str, tuple[ArrayLike, Array]]  # name → (weight in the loss, value [batch])
    posterior: Posterior | None = None
    couplings: Array | None = None  # [batch, children, classes], if it routes


class Aggregator(nn.Module):
    """Turns primary capsules [batch, rows, columns, types, dim] into class capsules.

    Defining a subclass registers a capsule network with it, under the class's name.
    """

    batch_dependent: ClassVar[bool] = False
    field_options: ClassVar[Mapping[str, Option]] = {}  # the config keys that set its fields
    classes: int

    def __init_subclass__(cls, **kwargs: bool) -> None:
        super().__init_subclass__(**kwargs)
        # A subclass keeps the defaults that it has changed.
        parent = next(base for base in cls.__mro__[1:] if issubclass(base, Aggregator))
        old, new = _get_field_defaults(parent), _get_field_defaults(cls)
        changed = {name for name, default in old.items() if new[name] != default}
        inherited = parent.field_options.items()
        cls.field_options = {k: v for k, v in inherited if k.rpartition(".")[2] not in changed}
        _add_model(cls.__name__, cls, is_listed=not cls.__module__.startswith(__package__))

    def __call__(self, primary: Array, mode: Mode) -> ClassCapsules:
        raise NotImplementedError

    def loss(self, output: ClassCapsules, labels: Array, mode: Mode) -> Array:
        """Returns the classification loss, [batch]. `labels` are as in `losses`."""
        return margin_loss(output.scores, labels)


def register_aggregator[A: type[Aggregator]](
    name: str,
    is_routing_rule: bool = False,
    stem_fields: Mapping[str, object] | None = None,
    **declarations: Unpack[Declarations],
) -> Callable[[A], A]:
    """Returns a class decorator that registers a capsule network with that aggregator.

    Args:
        name: the value of `model.name`.
        is_routing_rule: whether `model.conv_routing` can select it for convolutional layers. Unless
            it has other `defaults`, that is then the rule of its own network's layers.
        stem_fields: values for those fields of the stem's module that it has.
        declarations: see `registry.Component`. Each of its `options` sets the field that is named
            as the key without its section.
    """

    def decorate(cls: A) -> A:
        options = declarations.pop("options", {})
        if (
            unknown := get_arguments(options, dict(options)).keys()
            - _get_field_defaults(cls).keys()
        ):
            raise UserError(f"{cls.__name__} has no field {min(unknown)!r} for its option to set.")
        cls.field_options = {**cls.field_options, **options}
        _add_model(cls.__name__, cls, is_listed=False)
        if is_routing_rule:
            factory = functools.partial(build_aggregator, cls)
            ROUTING_RULES.add(Component(name, factory, cls, options=_get_options(cls)))
            declarations.setdefault("defaults", {"model.conv_routing": name})
        _add_model(name, cls, is_listed=True, stem_fields=stem_fields, **declarations)
        return cls

    return decorate


def build_aggregator(
    cls: type[Aggregator], config: ConfigDict, class_count: int, dtype: DTypeLike
) -> Aggregator:
    arguments = get_arguments(_get_options(cls), flatten(config))
    if "dtype" in _get_field_defaults(cls):
        arguments["dtype"] = dtype
    return cls(class_count, **arguments)


def _get_field_defaults(cls: type[Aggregator]) -> dict[str, object]:
    return {field.name: field.default for field in dataclasses.fields(cls)}


def _get_options(cls: type[Aggregator]) -> dict[str, Option]:
    """Returns the options that set the fields of `cls`."""
    fields = _get_field_defaults(cls)
    shared = {k: v for k, v in SHARED_OPTIONS.items() if k.rpartition(".")[2] in fields}
    return {**shared, **cls.field_options}


def _add_model(
    name: str,
    cls: type[Aggregator],
    is_listed: bool,
    stem_fields: Mapping[str, object] | None = None,
    **declarations: Unpack[Declarations],
) -> None:
    def build_network(config: ConfigDict, spec: ModelSpec) -> Model:
        from ibcaps_jax.models.network import build_capsule_network  # It imports this module.

        aggregator = build_aggregator(cls, config, spec.class_count, spec.dtype)
        return build_capsule_network(
            build_stem(config, spec.dtype, **stem_fields or {}), aggregator, config, spec
        )

    declarations["options"] = NETWORK_OPTIONS | _get_options(cls)
    MODELS.add(Component(name, build_network, cls, is_listed=is_listed, **declarations))
