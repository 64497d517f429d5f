"""The model `glom`: its config keys, its recipes and its factory."""

import math

from ml_collections import ConfigDict

from ibcaps_jax.errors import UserError
from ibcaps_jax.models.build import ModelSpec
from ibcaps_jax.models.glom.network import GLOM
from ibcaps_jax.models.interface import Model
from ibcaps_jax.options import Option
from ibcaps_jax.registry import register_model

GLOM_OPTIONS = {
    "model.grid_size": Option(
        8, int, "GLOM's columns along an image's longer side, at most.", 2, 32
    ),
    "model.levels": Option(3, int, "Level vectors in each column.", 2, 8, deferred=True),
    "model.level_dim": Option(64, int, "Components of a level vector.", 2, 1024, deferred=True),
    "model.level_hidden": Option(
        128, int, "Hidden units of the bottom-up and top-down networks.", 1, 4096, deferred=True
    ),
    "model.iterations": Option(6, int, "Updates of the columns.", 2, 64, deferred=True),
    "model.attention": Option(True, bool, "Whether columns attend to each other."),
    "model.attention_scale": Option(1.0, float, "β of that attention.", 0, deferred=True),
    "model.attention_radius": Option(
        (0.0,),
        float,
        "Its radius in patches, for all levels or for each; 0 is the whole image.",
        0,
        length=(1, 8),
        deferred=True,
    ),
    "model.mask_fraction": Option(0.5, float, "Of the patches.", 0.01, 0.99, deferred=True),
    "model.mask_size": Option(
        1, int, "The side of a masked block, in patches.", 1, 32, deferred=True
    ),
    "model.decoded_level": Option(
        "lowest", str, "The level that reconstructs.", choices=("lowest", "top"), deferred=True
    ),
    "loss.consensus": Option(0.1, float, "Weight of the consensus term.", 0, deferred=True),
    "loss.neighbour_contrast": Option(
        0.0, float, "Weight of the contrast between two views' top levels.", 0, deferred=True
    ),
    "loss.neighbour_radius": Option(3.0, float, "Within which they should agree, in patches.", 1),
    "loss.neighbour_temperature": Option(0.4, float, "The temperature of that contrast.", 0.05),
}


@register_model(
    "glom",
    title="GLOM",
    options=GLOM_OPTIONS,
    defaults={
        "task.name": "self_supervised",
        "eval.evaluators": ("representation", "islands"),
        "train.batch_size": 64,
        "train.learning_rate": 1e-3,
        "train.weight_decay": 0.05,
    },
    recipe_defaults={
        "tuned": {
            "model.level_dim": 32,
            "model.level_hidden": 64,
            "model.iterations": 3,
            "model.levels": 2,
            "model.attention_scale": 3.0,
            "model.attention_radius": (1.5, 2.3),
            "model.mask_size": 2,
            "loss.neighbour_contrast": 1.0,
            "train.batch_size": 16,
            "train.learning_rate": 1e-2,
            "train.muon_rate": 0.0,
            "train.shift": 0.0,
            "train.distortion": 0.0,
            "train.epochs": 2,
        }
    },
)
def build_glom(config: ConfigDict, spec: ModelSpec) -> Model:
    options = config.model
    if len(radii := options.attention_radius) not in (1, options.levels):
        raise UserError(
            f"model.attention_radius has {len(radii)} values. Give one, or one for each of "
            f"model.levels={options.levels}."
        )
    weights = {"reconstruction": 1.0} | {
        k: config.loss[k] for k in ("consensus", "neighbour_contrast")
    }
    return GLOM(
        spec.image_shape,
        patch_size=math.ceil(max(spec.image_shape[:2]) / options.grid_size),
        level_count=options.levels,
        dim=options.level_dim,
        hidden_width=options.level_hidden,
        iteration_count=options.iterations,
        radii=radii * (options.levels // len(radii)) if options.attention else (),
        attention_scale=options.attention_scale,
        mask_fraction=options.mask_fraction,
        mask_size=options.mask_size,
        decoded_level=-1 if options.decoded_level == "top" else 0,
        loss_weights=tuple((name, weight) for name, weight in weights.items() if weight),
        contrast_radius=config.loss.neighbour_radius,
        contrast_temperature=config.loss.neighbour_temperature,
        **spec.fields,
    )
