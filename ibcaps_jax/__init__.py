"""Capsule networks in JAX."""

import importlib
from typing import TYPE_CHECKING

from ibcaps_jax.errors import UserError

if TYPE_CHECKING:
    from ibcaps_jax.benchmark import bench
    from ibcaps_jax.config import default_workdir, get_config, make_config
    from ibcaps_jax.corruptions.registration import register_corruption
    from ibcaps_jax.evaluators.interface import register_evaluator
    from ibcaps_jax.models.aggregator import register_aggregator
    from ibcaps_jax.options import Option
    from ibcaps_jax.recipes import register_recipe
    from ibcaps_jax.registry import (
        register_dataset,
        register_model,
        register_optimizer,
        register_schedule,
        register_stem,
        register_task,
    )
    from ibcaps_jax.report import compare
    from ibcaps_jax.report.information import read_information_plane
    from ibcaps_jax.runs.reevaluate import evaluate
    from ibcaps_jax.runs.saved import TrainedModel, load
    from ibcaps_jax.runs.study import train

__version__ = "0.2.0"

__all__ = [
    "Option",
    "TrainedModel",
    "UserError",
    "bench",
    "compare",
    "default_workdir",
    "evaluate",
    "get_config",
    "load",
    "make_config",
    "read_information_plane",
    "register_aggregator",
    "register_corruption",
    "register_dataset",
    "register_evaluator",
    "register_model",
    "register_optimizer",
    "register_recipe",
    "register_schedule",
    "register_stem",
    "register_task",
    "train",
]

_LAZY_IMPORTS = {
    "benchmark": ("bench",),
    "config": ("default_workdir", "get_config", "make_config"),
    "corruptions.registration": ("register_corruption",),
    "evaluators.interface": ("register_evaluator",),
    "models.aggregator": ("register_aggregator",),
    "options": ("Option",),
    "recipes": ("register_recipe",),
    "registry": tuple(
        f"register_{kind}" for kind in ("dataset", "model", "optimizer", "schedule", "stem", "task")
    ),
    "report": ("compare",),
    "report.information": ("read_information_plane",),
    "runs.reevaluate": ("evaluate",),
    "runs.saved": ("TrainedModel", "load"),
    "runs.study": ("train",),
}
_SUBPACKAGES = (
    "corruptions",
    "data",
    "evaluators",
    "layers",
    "losses",
    "models",
    "tasks",
    "testing",
)


def __getattr__(name: str) -> object:
    """Imports on first use, so that `ibcaps --help` does not wait for JAX."""
    for module, names in _LAZY_IMPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
