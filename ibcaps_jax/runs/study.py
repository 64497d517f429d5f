"""`train`: one run, or each run of a study and then one report on them all."""

import itertools
import sys
from collections.abc import Sequence
from pathlib import Path

import jax
from ml_collections import ConfigDict

from ibcaps_jax.config import flatten, get_request, list_study_requests, resolve
from ibcaps_jax.config.effects import check_effects
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import parse_path
from ibcaps_jax.options import Values
from ibcaps_jax.report import compare, write_page
from ibcaps_jax.results import Results
from ibcaps_jax.runs.execution import train_runs
from ibcaps_jax.runs.workdir import check_symlinks, claim_study, list_run_files
from ibcaps_jax.training import signals
from ibcaps_jax.training.callbacks import Callback
from ibcaps_jax.training.stack import get_shared_values


def train(
    config: ConfigDict, workdir: str | Path, data: object = None, callbacks: Sequence[Callback] = ()
) -> Results:
    """Trains and evaluates, resuming whatever `workdir` holds of the same run.

    Args:
        config: from `get_config` or `make_config`.
        workdir: the directory for checkpoints, logs, results.json and report.html.
        data: with the "custom" config, arrays in place of `data.path`: (images, labels), or a dict
            such as {"train": (images, labels), "test": (images, labels)}. Images alone are
            unlabelled. A split can also be a TFDS, Grain, Hugging Face or PyTorch dataset.
        callbacks: functions that get a `LogEvent` for each new row of each run's log, on the first
            host. If one returns True, the current epoch is that run's last.

    Returns:
        The contents of results.json. For a study, those of each run, by its directory's name.
    """
    workdir = parse_path(workdir)
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UserError(f"callbacks must be a list of functions, not {callbacks!r}.")
    if jax.distributed.is_initialized():
        signals.restore_sigterm_handler()
    shared, requests = get_request(config), list_study_requests(config)
    if not list_run_files(workdir):
        check_effects(requests.values() or [shared])
    else:  # A saved run keeps its meaning, so only a study's new runs are checked.
        new_requests = (requests[name] for name in requests if not (workdir / name).exists())
        check_effects(requests.values(), set().union(*new_requests) - shared.keys())
    if not requests:
        return train_runs({workdir: shared}, data, callbacks)[0]

    check_symlinks(workdir, requests)
    if is_chief := jax.process_index() == 0:
        claim_study(workdir, shared)
    stacks = list(itertools.batched(requests, 1)) if callbacks else _group_runs(requests, workdir)
    results, failures = train_stacks(requests, stacks, workdir, data, callbacks)
    if is_chief and results:
        write_page(compare(workdir).sections, workdir / "report.html", failures)
    if failures:
        raise UserError(f"{len(failures)} of {len(requests)} runs failed: {', '.join(failures)}.")
    return {name: results[name] for name in requests}


def train_stacks(
    requests: dict[str, Values],
    stacks: list[tuple[str, ...]],
    workdir: Path,
    data: object = None,
    callbacks: Sequence[Callback] = (),
) -> tuple[dict[str, Results], dict[str, str]]:
    """Trains each stack of runs as one program or, if that fails, one run at a time.

    Returns:
        By the runs' names, the results of those that finished and the errors of the others.
    """
    results: dict[str, Results] = {}
    failures: dict[str, str] = {}
    stacks = list(stacks)
    while stacks:
        names = stacks.pop(0)
        print(
            f"Run {len(results) + len(failures) + 1} of {len(requests)}: {', '.join(names)}",
            file=sys.stderr,
        )
        try:
            finished = train_runs(
                {workdir / name: requests[name] for name in names}, data, callbacks
            )
            results |= dict(zip(names, finished, strict=True))
        except Exception as error:  # One failure must not stop the rest of a long study.
            if jax.process_count() > 1:  # The hosts would no longer run the same program.
                raise
            cause = str(error) if isinstance(error, UserError) else repr(error)
            if len(names) > 1:
                print(f"Training these runs one at a time: {cause}", file=sys.stderr)
                stacks[:0] = [(name,) for name in names]
            else:
                failures[names[0]] = cause
                print(f"{names[0]} failed: {cause}", file=sys.stderr)
    return results, failures


def _group_runs(requests: dict[str, Values], workdir: Path) -> list[tuple[str, ...]]:
    """Returns the names in stacks of up to `train.parallel_runs` that can train as one program."""
    groups: dict[tuple, list[str]] = {}
    for name, request in requests.items():
        values = flatten(resolve(request))
        is_unstacked = (
            values["train.parallel_runs"] == 1
            or values["train.early_stop_epochs"]
            or (workdir / name / "results.json").exists()
        )
        key = (
            (1, name)
            if is_unstacked
            else (values["train.parallel_runs"], *get_shared_values(values).items())
        )
        groups.setdefault(key, []).append(name)
    return [
        stack for (size, *_), names in groups.items() for stack in itertools.batched(names, size)
    ]
