"""The training loop: compiled steps, with logging, validation and checkpoints between them."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from tqdm.auto import tqdm

from ibcaps_jax.data import Split
from ibcaps_jax.devices import max_over_hosts, replicate_arrays
from ibcaps_jax.errors import UserError
from ibcaps_jax.training import checkpoints, log, signals
from ibcaps_jax.training.feeder import InputFeeder
from ibcaps_jax.training.plan import Plan
from ibcaps_jax.training.recorder import Recorder, check_finite
from ibcaps_jax.training.step import State, Trainer

CALL_SECONDS = 4.0  # Long enough to hide a call's overhead, short enough to handle a signal.
SAVE_SECONDS = 10.0  # On an accelerator, a checkpoint can take longer than an epoch.
MIN_LOG_ROWS = 50  # in a run that has that many steps


def run_training(
    plan: Plan, recorders: Sequence[Recorder], validation: Split, start_time: float
) -> None:
    """Trains each run of `plan` to the end, from its last checkpoint if it has one.

    Every host takes the steps, and the first alone validates and writes.

    Args:
        plan: from `make_plan`.
        recorders: one for each run. Afterwards they hold the progress and the selected variables.
        validation: the split that selects the weights.
        start_time: `time.monotonic()` when this process began the runs.
    """
    trainer, is_chief = plan.runs.trainers[0], jax.process_index() == 0
    state = replicate_arrays(
        plan.runs.stack([each.restore_state() for each in recorders]), trainer.mesh
    )
    step, start_time = recorders[0].progress.step, start_time - recorders[0].progress.seconds
    if any(recorder.progress.step != step for recorder in recorders):
        raise UserError("The runs have stopped at different steps.")
    for recorder in recorders if is_chief else ():
        log.restart_log(recorder.workdir, recorder.progress.history)
    save_time = time.monotonic()

    with signals.defer_signals() as received, contextlib.ExitStack() as stack:
        runner = stack.enter_context(contextlib.closing(StepRunner(plan)))
        savers = [
            stack.enter_context(checkpoints.BackgroundSaver(r.workdir, step)) for r in recorders
        ]
        bar = stack.enter_context(_make_progress_bar(trainer, step, is_chief))

        def save_checkpoints() -> None:
            nonlocal save_time
            save_time = time.monotonic()
            for index, (recorder, saver) in enumerate(zip(recorders, savers, strict=True)):
                recorder.progress.seconds = save_time - start_time
                saver.save(recorder.make_checkpoint(plan.runs.select(state, index)))

        def has_stopped() -> bool:  # Runs that may stop early are never stacked.
            return recorders[0].progress.is_stopped and not step % trainer.loader.steps_per_epoch

        for log_step in _list_log_steps(trainer, step):
            if max_over_hosts(has_stopped())[0]:
                bar.write(f"Stopped early, at step {step} of {trainer.total_steps}.", sys.stderr)
                break
            while step < log_step:
                state, count, seconds = runner.run_steps(state, step, log_step - step)
                step += count
                bar.update(count * trainer.loader.batch_size)
                for recorder in recorders:
                    recorder.progress.step = step
                    recorder.progress.step_seconds += seconds
                check_finite(state.sums, "loss", step)
                if step == log_step:
                    state = _log_rows(plan, state, recorders, validation, is_chief)
                    _describe_progress(bar, trainer, recorders[0].progress.history[-1])
                    try:
                        for recorder in recorders if is_chief else ():
                            recorder.notify_callbacks()
                    except Exception:  # A callback's failure must not lose any training.
                        save_checkpoints()
                        raise

                (interrupt,) = max_over_hosts(received[0] if received else 0)
                is_due = _is_save_due(trainer, step, time.monotonic() - save_time)
                if is_chief and (interrupt or is_due or has_stopped()):
                    save_checkpoints()
                if interrupt:
                    bar.write(f"Stopping at step {step}. The same command resumes.", sys.stderr)
                    raise signals.make_exception(int(interrupt))
    if received:  # during the last save
        raise signals.make_exception(received[0])
    for recorder in recorders if is_chief else ():
        recorder.trainer.task.set_validation_row(recorder.progress.best_row)


class StepRunner:
    """Runs about `CALL_SECONDS` of steps at a time."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.feeder, self.steps_per_call = plan, InputFeeder(plan.runs), 1

    def close(self) -> None:
        self.feeder.close()

    def run_steps(self, state: State, step: int, max_count: int) -> tuple[State, int, float]:
        """Takes up to `max_count` steps from `step`. Returns the state, count and seconds."""
        start = time.perf_counter()  # Waiting for a window counts as training time.
        inputs, available_count = self.feeder.get_inputs(step)
        count = min(self.steps_per_call, max_count, available_count)
        state = self.plan.run_steps(state, inputs, count)
        (seconds,) = max_over_hosts(time.perf_counter() - start)
        self.steps_per_call = max(1, int(CALL_SECONDS / seconds * count))
        return state, count, seconds


def _log_rows(
    plan: Plan, state: State, recorders: Sequence[Recorder], validation: Split, is_chief: bool
) -> State:
    """Adds a row to each log, with validation after an epoch. Returns `state` with zero sums."""
    trainer, sums = plan.runs.trainers[0], jax.device_get(state.sums)
    for index, recorder in enumerate(recorders):
        row = recorder.make_row(plan.runs.select(sums, index))
        if is_chief and row["step"] % trainer.loader.steps_per_epoch == 0:
            local = jax.tree.map(lambda x: x.addressable_data(0), state.variables)
            row |= recorder.validate_variables(
                plan.evaluation_model, plan.runs.select(local, index), validation
            )
        recorder.progress.history.append(row)
        if is_chief:
            log.append_row(recorder.workdir, row)
    return state._replace(sums=replicate_arrays(jax.tree.map(np.zeros_like, sums), trainer.mesh))


def _list_log_steps(trainer: Trainer, after: int) -> Iterator[int]:
    """Yields the steps at which to log: evenly through each epoch, and at its end."""
    epoch_length, epoch_count = trainer.loader.steps_per_epoch, trainer.config.train.epochs
    row_count = min(math.ceil(MIN_LOG_ROWS / epoch_count), epoch_length)
    steps = (row * epoch_length // row_count for row in range(1, epoch_count * row_count + 1))
    return (step for step in steps if step > after)


def _is_save_due(trainer: Trainer, step: int, seconds_since_save: float) -> bool:
    """The first epoch is saved to find a full disk early, and the last two to have a fallback."""
    (epoch, remainder), options = divmod(step, trainer.loader.steps_per_epoch), trainer.config.train
    is_epoch_due = seconds_since_save >= SAVE_SECONDS or epoch == 1 or epoch >= options.epochs - 1
    return (is_epoch_due and not remainder) or seconds_since_save >= options.checkpoint_seconds


def _describe_progress(bar: tqdm, trainer: Trainer, row: log.Row) -> None:
    bar.set_description(f"Epoch {row['epoch']:.1f}/{trainer.config.train.epochs}", refresh=False)
    if (key := f"validation_{trainer.task.selection_metric}") in row:
        bar.set_postfix_str(f"{key.replace('_', ' ')} {row[key]:.4g}", refresh=False)


def _make_progress_bar(trainer: Trainer, step: int, is_visible: bool) -> tqdm:
    return tqdm(
        desc="Training",
        total=trainer.total_steps * trainer.loader.batch_size,
        initial=step * trainer.loader.batch_size,
        unit=" images",
        unit_scale=True,
        bar_format="{l_bar}{bar}| {rate_noinv_fmt}, {remaining} left{postfix}",
        mininterval=0.5 if sys.stderr.isatty() else 5,
        disable=not is_visible,
    )
