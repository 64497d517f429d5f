"""Recipes: named sets of values for the keys that the user leaves unset.

A model or a dataset that needs other values under a recipe declares its own `recipe_defaults`.
"""

from collections.abc import Callable
from typing import NamedTuple, Unpack

from ibcaps_jax.corruptions import FAMILIES, HELD_OUT, PAPER_CORRUPTIONS
from ibcaps_jax.errors import UserError
from ibcaps_jax.options import Values
from ibcaps_jax.registry import RECIPES, Component, Declarations

type RecipeFunction = Callable[[Values], Values]


class Recipe(NamedTuple):
    make_values: RecipeFunction
    base: str | None  # the recipe whose values it overrides


def register_recipe(
    name: str, base: str | None = None, **declarations: Unpack[Declarations]
) -> Callable[[RecipeFunction], RecipeFunction]:
    """Returns a decorator for a function from the flat config to the values that it sets.

    Args:
        name: the value of the key `recipe`.
        base: a recipe to start from.
        declarations: see `registry.Component`.
    """

    def decorate(function: RecipeFunction) -> RecipeFunction:
        component = Component(name, Recipe(function, base), function, **declarations)
        if base and not component.is_builtin and RECIPES[base].name == name:
            raise UserError(f"The recipe {name!r} cannot be its own base.")
        RECIPES.add(component)
        return function

    return decorate


@register_recipe("paper")
def make_paper_values(values: Values) -> Values:
    """The options' own defaults are the paper's."""
    return {}


@register_recipe("authors")
def make_authors_values(values: Values) -> Values:
    """What the authors' code does, where it departs from their paper."""
    return {
        "model.score": "squashed_norm",
        "model.samples": 1,
        "model.initial_log_variance": 0.0,
        "model.decode": "predicted",
        "loss.beta": 1e-3,
        "loss.reconstruction": "normalized_mean",
        "data.normalization": "authors",
        "train.learning_rate": 1e-3,
        "train.schedule": "constant",
    }


@register_recipe("tuned")
def make_tuned_values(values: Values) -> Values:
    return {
        "model.stem": "deep",
        "model.pooling": "positions",
        "model.context_widths": (256,),
        "model.decoder_widths": (128, 256),
        "loss.beta": 1e-3,
        "train.schedule": "linear",
        "train.muon_rate": 0.06,
        "train.weight_decay": 0.1 if values["train.muon_rate"] else 0.0,
        "train.shift": 0.07,
    }


@register_recipe("robust", base="tuned")
def make_robust_values(values: Values) -> Values:
    return {
        "model.input": "inpainted",
        "train.corruptions": (*PAPER_CORRUPTIONS, *FAMILIES),
        "train.corrupted_share": 0.3,
        "train.noise_share": 0.65,
        "eval.corruptions": (*PAPER_CORRUPTIONS, *HELD_OUT),
    }


@register_recipe("pretrained")
def make_pretrained_values(values: Values) -> Values:
    """A small head on the cached features of a frozen DINOv2."""
    is_image_files = values["data.path"] and not values["data.path"].lower().endswith(".npz")
    return {
        "model.stem": "dinov2_small",
        "model.context_widths": (256,),
        "model.score": "squashed_norm",
        "model.decoder_widths": (64,),
        "loss.beta": 1e-3,
        "loss.reconstruction": "normalized_mean",  # Its scale is the same at every image size.
        "loss.alpha": 0.4,
        "data.image_size": values["model.stem_resolution"] if is_image_files else None,
        "train.frozen": ("stem",),
        "train.epochs": 30 if values["data.name"] == "custom" else 10,  # which may have few images
        "train.batch_size": 32,
        "eval.evaluators": (),  # Each corrupted copy would take a pass through the stem.
    }
