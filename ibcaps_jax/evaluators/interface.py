"""Registering evaluators, and running those that a config lists."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Unpack

import jax
import numpy as np
from ml_collections import ConfigDict

from ibcaps_jax.data import DataInfo, Split
from ibcaps_jax.errors import UserError
from ibcaps_jax.predictor import Predictor
from ibcaps_jax.registry import EVALUATORS, Component, Declarations
from ibcaps_jax.tasks import Evaluation, Task

if TYPE_CHECKING:
    from ibcaps_jax.report import Group, Part


class EvaluatorInputs(NamedTuple):
    """What an evaluator is given.

    Attributes:
        predictor: `predictor("scores", images)` gives that field of the model's `Output`, for any
            number of images. `predictor.model` and `predictor.variables` are the Flax module and
            its weights.
        test: the test split: a dict of arrays, with uint8 "image" and whatever else the data has.
        validation: to fit anything on. It is None when a run is evaluated on other data.
        info: the class names, the image shape and the normalisation.
        task: the run's task.
        config: the resolved config.
        train: the training split. It is None on other data, or if its batches are generated.
    """

    predictor: Predictor
    test: Split
    validation: Split | None
    info: DataInfo
    task: Task
    config: ConfigDict
    train: Split | None = None


type EvaluatorFunction = Callable[[EvaluatorInputs], Evaluation | Mapping[str, float]]
type PartsFunction = Callable[[list["Group"]], Iterable["Part"]]


class Evaluator(NamedTuple):
    evaluate: EvaluatorFunction
    report: PartsFunction | str | None


def register_evaluator(
    name: str, report: PartsFunction | str | None = None, **declarations: Unpack[Declarations]
) -> Callable[[EvaluatorFunction], EvaluatorFunction]:
    """Returns a decorator for a function from `EvaluatorInputs` to metrics or an `Evaluation`.

    Args:
        name: its item in `eval.evaluators`.
        report: a function from the compared groups of runs that used this evaluator to its parts
            of the report. As "module:function", it is imported only when a report is made.
        declarations: see `registry.Component`.
    """

    def decorate(function: EvaluatorFunction) -> EvaluatorFunction:
        EVALUATORS.add(Component(name, Evaluator(function, report), function, **declarations))
        return function

    return decorate


class Measurements(NamedTuple):
    results: dict[str, object]  # entries of results.json, "metrics" among them
    arrays: dict[str, dict[str, np.ndarray]]  # by evaluator


def run_evaluators(inputs: EvaluatorInputs, reserved_keys: Iterable[str] = ()) -> Measurements:
    """Runs the task's evaluation, and then each of `eval.evaluators`.

    Raises:
        UserError: if one returns something else than numbers as metrics, or a name that another
            one returns, or a result in `reserved_keys`.
    """
    evaluations = [(inputs.config.task.name, inputs.task.evaluate(inputs.predictor, inputs.test))]
    for name in inputs.config.eval.evaluators:
        returned = EVALUATORS[name].factory.evaluate(inputs)
        if not isinstance(returned, Evaluation | Mapping):
            raise UserError(
                f"The evaluator {name!r} must return a dict of numbers or an Evaluation, not "
                f"{returned!r}."
            )
        evaluations.append(
            (name, returned if isinstance(returned, Evaluation) else Evaluation(returned))
        )

    metrics: dict[str, object] = {}
    results: dict[str, object] = {"metrics": metrics}
    for name, evaluation in evaluations:
        taken = metrics.keys() & evaluation.metrics.keys()
        if taken := taken | {*results, *reserved_keys} & evaluation.results.keys():
            raise UserError(
                f"{name!r} returns {min(taken)!r}, which results.json already has. Rename it."
            )
        for key, value in evaluation.metrics.items():
            if value is not None:
                if np.ndim(value) or np.asarray(value).dtype.kind not in "buif":
                    actual = f"of shape {np.shape(value)}" if np.ndim(value) else repr(value)
                    raise UserError(
                        f"The metric {key!r} of {name!r} must be one number, not {actual}."
                    )
                metrics[key] = _convert_to_json(float(np.asarray(value)))
        results |= {key: _convert_to_json(value) for key, value in evaluation.results.items()}
    arrays = {name: jax.tree.map(np.asarray, dict(e.arrays)) for name, e in evaluations if e.arrays}
    return Measurements(results, arrays)


def _convert_to_json(value: object) -> object:
    """Converts arrays and tuples to lists, and NaN and infinity to None."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
