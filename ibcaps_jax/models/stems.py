"""Stems, from normalised images to primary capsules [batch, rows, columns, types, dim]."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Mapping
from typing import NamedTuple

import flax.linen as nn
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from ibcaps_jax.errors import UserError
from ibcaps_jax.layers import DeepCapsules, PrimaryCapsules
from ibcaps_jax.layers.strided import StridedCapsules
from ibcaps_jax.options import Option, Requirement
from ibcaps_jax.registry import MODELS, STEMS, register_stem


class PretrainedStem(NamedTuple):
    """A published network, and the defaults that go with it."""

    repository: str  # on the Hugging Face Hub
    backbone: str  # "module:class" in `layers.pretrained`, which is imported when it is built
    fields: Mapping[str, object]
    resolution: int
    rate_factor: float


BACKBONE_NAME = "backbone"  # of the pretrained network, in the paths of a model's variables
PRETRAINED_STEMS = {
    "resnet18": PretrainedStem("timm/resnet18.a1_in1k", "resnet:ResNet", {}, 224, 0.1),
    "resnet50": PretrainedStem(
        "timm/resnet50.a1_in1k",
        "resnet:ResNet",
        {"depths": (3, 4, 6, 3), "is_bottleneck": True},
        224,
        0.1,
    ),
    "dinov2_small": PretrainedStem("facebook/dinov2-small", "dinov2:DinoV2", {}, 168, 0.01),
}
PRETRAINED_OPTIONS = {
    "model.stem_weights": Option(
        "", str, "A directory with `model.safetensors`, in place of the Hugging Face Hub."
    ),
    "model.stem_resolution": Option(
        224, int, "The side to which the stem resizes images.", 28, 518, deferred=True
    ),
    "model.stem_grid": Option(1, int, "Its feature map is pooled to this side.", 1, 37),
    "train.stem_rate_factor": Option(
        1.0,
        float,
        "Multiplies the learning rate of its weights.",
        1e-12,
        deferred=True,
        requires=Requirement(
            "a stem that is not in train.frozen",
            lambda values: "stem" not in values["train.frozen"],
        ),
    ),
}
NOT_PRETRAINED = Requirement(
    "a stem that is not pretrained", lambda values: values["model.stem"] not in PRETRAINED_STEMS
)
STEM_OPTIONS = {  # of every model that has a stem
    "model.stem": Option(
        "paper",
        str,
        "Two 9x9 convolutions, stages of 3x3 ones, SCAE's four, or a pretrained network.",
        choices=STEMS,
        aliases={stem.repository: (name,) for name, stem in PRETRAINED_STEMS.items()},
        deferred=True,
    ),
    "model.channels": Option(
        256, int, "The stem's channels, at its widest.", 1, 4096, requires=NOT_PRETRAINED
    ),
    "model.capsule_types": Option(
        32, int, "Primary capsules at each position.", 1, 1024, requires=NOT_PRETRAINED
    ),
    "model.capsule_dim": Option(8, int, "Dimensions of a primary capsule.", 2, 256),
}
POOLING_OPTIONS = {
    "model.pooling": Option(
        "components",
        str,
        "What the context averages the primary capsules over.",
        choices=("components", "positions"),
        deferred=True,
    ),
}


def build_stem(config: ConfigDict, dtype: DTypeLike, **fields: object) -> nn.Module:
    """Returns the stem that `config` selects, with those of `fields` that it has."""
    stem = STEMS[config.model.stem].factory(config, dtype)
    if not isinstance(stem, nn.Module) or not _accepts_arguments(stem, "images", "train"):
        raise UserError(
            f"The factory of the stem {config.model.stem!r} must return an instance of a Flax "
            "module whose method is __call__(self, images, train)."
        )
    names = {field.name for field in dataclasses.fields(stem)}
    return stem.clone(**{name: value for name, value in fields.items() if name in names})  # type: ignore[arg-type]


def _accepts_arguments(module: nn.Module, *arguments: object) -> bool:
    try:
        inspect.signature(module).bind(*arguments)
    except TypeError:
        return False
    return True


@register_stem("paper")
def build_paper_stem(config: ConfigDict, dtype: DTypeLike) -> nn.Module:
    options = config.model
    return PrimaryCapsules(options.channels, options.capsule_types, options.capsule_dim, dtype)


@register_stem(
    "deep",
    options={
        "model.stem_depth": Option(1, int, "Residual convolutions in each stage.", 1, 8),
        "model.stem_stride": Option(2, int, "The stride of the first layer.", 1, 2),
    },
)
def build_deep_stem(config: ConfigDict, dtype: DTypeLike) -> nn.Module:
    options = config.model
    sizes = options.channels, options.capsule_types, options.capsule_dim
    return DeepCapsules(*sizes, dtype, depth=options.stem_depth, stride=options.stem_stride)


@register_stem("strided")
def build_strided_stem(config: ConfigDict, dtype: DTypeLike) -> nn.Module:
    options = config.model
    return StridedCapsules(options.channels, options.capsule_types, options.capsule_dim, dtype)


def get_pretrained_stem(config: ConfigDict) -> PretrainedStem | None:
    """Returns the entry of `PRETRAINED_STEMS` that the model of `config` uses, if any."""
    has_stem = "model.stem" in MODELS[config.model.name].options
    return PRETRAINED_STEMS.get(config.model.stem) if has_stem else None


def build_pretrained_stem(config: ConfigDict, dtype: DTypeLike) -> nn.Module:
    """Returns the module alone. A new run reads its weights, and a saved run has its own."""
    from ibcaps_jax.layers.pretrained.backbone import PretrainedCapsules

    options, stem = config.model, PRETRAINED_STEMS[config.model.stem]
    backbone = pkgutil.resolve_name(f"ibcaps_jax.layers.pretrained.{stem.backbone}")(
        resolution=options.stem_resolution, grid=options.stem_grid, dtype=dtype, **stem.fields
    )
    return PretrainedCapsules(backbone, options.capsule_dim)


for _name, _stem in PRETRAINED_STEMS.items():
    register_stem(
        _name,
        options=PRETRAINED_OPTIONS,
        defaults={
            "model.stem_resolution": _stem.resolution,
            "model.pooling": "positions",
            "train.stem_rate_factor": _stem.rate_factor,
        },
    )(build_pretrained_stem)
