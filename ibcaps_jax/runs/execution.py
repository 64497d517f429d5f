"""Runs, from their configs to their results.json and report.html."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from ibcaps_jax import runtime
from ibcaps_jax.config import flatten
from ibcaps_jax.data import DataInfo, Dataset, read_source, split_dataset
from ibcaps_jax.data.dataset import format_names
from ibcaps_jax.errors import UserError
from ibcaps_jax.evaluators import EvaluatorInputs
from ibcaps_jax.options import Values
from ibcaps_jax.results import Results, read_results
from ibcaps_jax.runs.ancestors import Origin, adapt_dataset, read_origin, write_origin
from ibcaps_jax.runs.digest import hash_components
from ibcaps_jax.runs.features import attach_features
from ibcaps_jax.runs.initialization import (
    describe_initialization,
    list_ancestors,
    load_initial_variables,
)
from ibcaps_jax.runs.outputs import measure_run, write_outputs
from ibcaps_jax.runs.preflight import check_batch_size, check_data_effects
from ibcaps_jax.runs.saved import load
from ibcaps_jax.runs.workdir import (
    check_code,
    check_data,
    check_workdir,
    claim_run,
    is_trained,
    resolve_request,
)
from ibcaps_jax.training.callbacks import Callback
from ibcaps_jax.training.checkpoints import Progress
from ibcaps_jax.training.loop import run_training
from ibcaps_jax.training.plan import Plan, make_plan
from ibcaps_jax.training.recorder import Recorder
from ibcaps_jax.training.stack import get_shared_values
from ibcaps_jax.training.step import Trainer, make_trainer


class PendingRun(NamedTuple):
    request: Values
    workdir: Path
    trainer: Trainer
    dataset: Dataset
    code: str | None
    origin: Origin


def train_runs(
    requests: Mapping[Path, Values], arrays: object = None, callbacks: Sequence[Callback] = ()
) -> list[Results]:
    """Trains, evaluates and reports runs, doing only what their directories do not yet hold.

    Args:
        requests: the config values that the user has set, by run directory. Several runs train as
            one program, so they must be able to form a `RunStack`.
        arrays: images and labels, in place of `data.path`.
        callbacks: see `train`. With any, `requests` must have one run.
    """
    runtime.enable_compilation_cache()
    prepared = (_prepare_run(request, workdir, arrays) for workdir, request in requests.items())
    if runs := [run for run in prepared if run]:
        _train_pending(runs, callbacks)
        if jax.process_count() > 1:
            multihost_utils.sync_global_devices("results")
    return [read_results(workdir / "results.json") for workdir in requests]


def _prepare_run(request: Values, workdir: Path, arrays: object) -> PendingRun | None:
    """Reads the data and checks it, the config and the code. Returns None for a finished run."""
    config = resolve_request(workdir, request)
    saved_info = check_workdir(workdir, config)
    source = read_source(config, arrays, saved_info)
    dataset = split_dataset(source, config.data)
    check_data(workdir, saved_info, dataset.info)
    # Once a run has a checkpoint, it reads neither train.init_from nor a stem's published weights.
    is_new = not is_trained(workdir)
    parent = load(config.train.init_from) if is_new and config.train.init_from else None
    origin = (
        Origin(list_ancestors(config, parent) if parent else ()) if is_new else read_origin(workdir)
    )
    dataset = adapt_dataset(dataset, source, origin.ancestors)
    check_code(workdir, code := hash_components(config, dataset), load)
    if (workdir / "results.json").exists():
        return None
    trainer = make_trainer(config, dataset)
    if saved_info is None:
        check_data_effects(request, config, source.splits.keys(), dataset.info)
        check_batch_size(trainer)
    if is_new:
        loaded, initialization = load_initial_variables(config, dataset.info, parent)
        trainer = dataclasses.replace(trainer, loaded=loaded)
        origin = origin._replace(initialization=initialization)
    lines = [_describe_run(config, dataset.info, workdir), *dataset.info.notes]
    lines += describe_initialization(origin.initialization) if origin.initialization else ()
    print(*lines, sep="\n", file=sys.stderr)
    return PendingRun(request, workdir, trainer, dataset, code, origin)


def _train_pending(runs: list[PendingRun], callbacks: Sequence[Callback]) -> None:
    start_time, dataset = time.monotonic(), runs[0].dataset
    first, *others = (
        get_shared_values(flatten(run.trainer.config)) | {"data": run.dataset.info} for run in runs
    )
    if keys := sorted({key for values in others for key, _ in values.items() ^ first.items()}):
        raise UserError(f"The runs were saved with different values of {', '.join(keys)}.")
    runs = [
        run._replace(trainer=attach_features(run.trainer, dataset, run.workdir)) for run in runs
    ]
    plan = make_plan(*(run.trainer for run in runs))
    recorders = [Recorder(run.trainer, run.workdir, callbacks) for run in runs]
    written = runs if jax.process_index() == 0 else []
    with contextlib.ExitStack() as stack:
        for run in written:
            stack.enter_context(
                claim_run(run.workdir, run.trainer.config, dataset, run.code, run.request)
            )
            write_origin(run.workdir, run.origin)
        run_training(plan, recorders, dataset.validation, start_time)
        for run, recorder in zip(written, recorders, strict=False):
            if cache := run.trainer.features:
                cache.get_features(dataset.test.images, "Features of the test images")
            predictor = run.trainer.make_predictor(plan.evaluation_model, recorder.best)
            inputs = EvaluatorInputs(
                predictor,
                dataset.test,
                dataset.validation,
                dataset.info,
                run.trainer.task,
                run.trainer.config,
                dataset.fixed_train,
            )
            training = {"code": run.code, **_describe_training(plan, recorder.progress)}
            if run.origin.initialization:
                training["initialization"] = run.origin.initialization
            write_outputs(measure_run(inputs, training), run.workdir)


def _describe_training(plan: Plan, progress: Progress) -> Results:
    trainer = plan.runs.trainers[0]
    task, image_count = trainer.task, progress.step * trainer.loader.batch_size
    return {
        "parameters": plan.parameter_count,
        "train_seconds": progress.seconds,
        "train_images_per_second": image_count / progress.step_seconds,
        "train_precision": np.dtype(trainer.model.dtype).name,
        "parallel_runs": len(plan.runs.trainers),
        "best_step": progress.best_step,
        **{k: v for k, v in progress.best_row.items() if k.startswith("validation_")},
        "selection": {
            "metric": task.selection_metric,
            "lower_is_better": task.lower_is_better,
            "score": progress.best_row[f"validation_{task.selection_metric}"],
        },
        "epochs": progress.step // trainer.loader.steps_per_epoch,
        "history": progress.history,
    }


def _describe_run(config: ConfigDict, info: DataInfo, workdir: Path) -> str:
    names = info.class_names
    classes = f"{len(names)} classes ({format_names(names)})" if names else "no labels"
    return (
        f"Training {config.model.name} in {workdir} on {jax.device_count()} {jax.default_backend()}"
        f" device(s).\n{info.name}: {classes}, "
        f"{'x'.join(map(str, info.image_shape))}; {info.train_examples:,} training, "
        f"{info.validation_examples:,} validation and {info.test_examples:,} test images."
    )
