"""What one run keeps between compiled steps: its log, its selected weights and its checkpoints."""

import copy
import functools
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization

from ibcaps_jax.data import Split
from ibcaps_jax.errors import UserError
from ibcaps_jax.models import Model, Variables
from ibcaps_jax.training import checkpoints, log
from ibcaps_jax.training.callbacks import Callback, LogEvent, count_stale_epochs
from ibcaps_jax.training.checkpoints import Checkpoint, Progress
from ibcaps_jax.training.step import State, Trainer

_copy_arrays = jax.jit(functools.partial(jax.tree.map, jnp.copy))


class Recorder:
    """Records the run of `trainer` in `workdir`.

    Attributes:
        progress: the step, the times and the log.
        best: the selected variables, which are empty before the first validation.
    """

    def __init__(self, trainer: Trainer, workdir: Path, callbacks: Sequence[Callback] = ()) -> None:
        self.trainer, self.workdir, self.callbacks = trainer, workdir, callbacks
        self.progress = Progress()
        self.best: Variables = {}

    def restore_state(self) -> State:
        """Returns the last checkpoint's state, or else the initial state, on the host."""
        trainer = self.trainer
        if (checkpoint := checkpoints.restore_checkpoint(self.workdir)) is None:
            return jax.tree.map(np.array, trainer.make_initial_state())
        print(f"Resuming from step {checkpoint.progress.step}.", file=sys.stderr)
        latest, shapes = checkpoint.trees["latest"], trainer.state_shapes
        checkpoints.check_shapes(latest["variables"], shapes.variables, self.workdir)
        self.progress = checkpoint.progress
        self.best = checkpoint.trees["best"] if self.progress.best_step else {}
        return serialization.from_state_dict(shapes, latest)

    def make_row(self, sums: dict[str, np.ndarray]) -> log.Row:
        """Returns the log's next row, from each metric's `sums` over the steps since the last."""
        step, history = self.progress.step, self.progress.history
        step_count = step - (history[-1]["step"] if history else 0)
        row = {
            "step": step,
            "epoch": step / self.trainer.loader.steps_per_epoch,
            "time": time.time(),
        }
        return row | {name: float(total) / step_count for name, total in sums.items()}

    def validate_variables(self, model: Model, variables: Variables, split: Split) -> log.Row:
        """Scores `variables` on `split`, and selects them unless earlier ones were better."""
        task, step = self.trainer.task, self.progress.step
        variables = _copy_arrays(variables)  # The next step overwrites the state's buffers.
        try:
            metrics = task.compute_metrics(self.trainer.make_predictor(model, variables), split)
        except FloatingPointError as error:
            raise _make_not_finite_error("validation score", step) from error
        if task.selection_metric not in metrics:
            raise UserError(
                f"{type(task).__name__}.compute_metrics must return its selection_metric, "
                f"{task.selection_metric!r}."
            )
        check_finite(metrics, "validation score", step)
        score = float(metrics[task.selection_metric])
        best_score = self.progress.best_row.get(f"validation_{task.selection_metric}", score)
        if score <= best_score if task.lower_is_better else score >= best_score:
            self.best, self.progress.best_step = variables, step
        return {f"validation_{name}": float(value) for name, value in metrics.items()}

    def notify_callbacks(self) -> None:
        """Passes the log's last row to each callback, and records any decision to stop."""
        task, config, progress = self.trainer.task, self.trainer.config, self.progress
        row, limit = progress.history[-1], config.train.early_stop_epochs
        if limit and f"validation_{task.selection_metric}" in row:
            count = count_stale_epochs(
                progress.history, task.selection_metric, task.lower_is_better
            )
            progress.is_stopped |= count >= limit
        metrics = {key: value for key, value in row.items() if key not in ("step", "time")}
        for callback in self.callbacks:
            returned = callback(LogEvent(self.workdir, config, progress.step, dict(metrics)))
            progress.is_stopped |= returned is True or returned is np.True_

    def make_checkpoint(self, state: State) -> Checkpoint:
        """Copies `state` to the host, since the next step overwrites its buffers."""
        latest = jax.tree.map(np.array, serialization.to_state_dict(state))
        check_finite(latest, "model", self.progress.step)
        trees = {"latest": latest, "best": jax.device_get(self.best) or latest["variables"]}
        return Checkpoint(copy.deepcopy(self.progress), trees)


def check_finite(tree: object, name: str, step: int) -> None:
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(tree)):
        raise _make_not_finite_error(name, step)


def _make_not_finite_error(name: str, step: int) -> UserError:
    return UserError(
        f"The {name} was not finite (NaN or infinite) by step {step}, so training stopped. "
        "Earlier checkpoints are unchanged. Try a lower train.learning_rate, in a new workdir."
    )
