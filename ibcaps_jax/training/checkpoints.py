"""Checkpoints. Each holds the latest state and the best weights, so that any one is enough.

checkpoints/<step>/latest/        Orbax: weights, optimiser and step
checkpoints/<step>/best/          Orbax: the weights that did best on the validation split
checkpoints/<step>/progress.json  the format, checksums, times and the log so far
"""

import dataclasses
import functools
import itertools
import json
import logging
import re
import shutil
import sys
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import orbax.checkpoint as ocp

from ibcaps_jax.config import flatten
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import FORMAT, NewerFormatError, check_format, check_inside, write_json
from ibcaps_jax.models import Variables

EDIT_HINT = (
    "Undo any edit of config.json, of data.json or of your model's code, or train again with "
    "another --workdir."
)


@dataclasses.dataclass
class Progress:
    step: int = 0
    best_step: int = 0
    seconds: float = 0.0  # all of training
    step_seconds: float = 0.0  # only the compiled steps
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    is_stopped: bool = False  # whether training ends, or has ended, with the current epoch

    @property
    def best_row(self) -> dict[str, float]:
        """The log's row at `best_step`, which is empty before the first validation."""
        return next((row for row in reversed(self.history) if row["step"] == self.best_step), {})


class Checkpoint(NamedTuple):
    progress: Progress
    trees: dict[str, Any]  # "latest" and "best": nested dicts of NumPy arrays


def _make_checkpointer() -> ocp.Checkpointer:
    # Arrays are whole and on the host, so they suit any devices, and one process handles them.
    index = jax.process_index()
    options = ocp.options.MultiprocessingOptions(primary_host=index, active_processes={index})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def _get_directory(workdir: Path) -> Path:
    directory = workdir.absolute() / "checkpoints"  # Orbax needs an absolute path.
    check_inside(directory, workdir)
    return directory


def _list_checkpoints(directory: Path) -> list[Path]:
    """Newest first."""
    paths = [path for path in directory.glob("*") if path.name.isdecimal()]
    return sorted(paths, key=lambda path: -int(path.name))


def _list_files(directory: Path) -> dict[str, Path]:
    """The files below `directory`, by relative name. Raises ValueError for any link."""
    files = {}
    for path in itertools.chain([directory], directory.rglob("*")):
        if path.is_symlink():
            raise ValueError(f"{path.relative_to(directory.parent)} is a symbolic link")
        if path.is_file():
            files[path.relative_to(directory).as_posix()] = path
    return files


def restore_checkpoint(
    workdir: Path, items: tuple[str, ...] = ("latest", "best")
) -> Checkpoint | None:
    """The newest intact checkpoint, or None if the run has none yet."""
    directory, causes = _get_directory(workdir), {}
    for path in _list_checkpoints(directory):
        try:
            progress = _verify_checkpoint(path, items)
        except (NewerFormatError, PermissionError):
            raise  # There is nothing wrong with the checkpoint.
        except (OSError, AttributeError, KeyError, TypeError, ValueError) as error:
            causes[path] = _summarize_error(error)
            continue
        for damaged_path, cause in causes.items():
            print(f"Skipping the damaged checkpoint {damaged_path}: {cause}", file=sys.stderr)
        args = ocp.args.PyTreeRestore()
        trees = {item: _make_checkpointer().restore(path / item, args=args) for item in items}
        return Checkpoint(progress, trees)
    if causes:
        listed_causes = "; ".join(f"step {path.name}: {cause}" for path, cause in causes.items())
        raise UserError(
            f"Every checkpoint in {workdir} is damaged ({listed_causes}). "
            f"{describe_recovery(workdir)}"
        )
    return None


def check_shapes(
    saved: Variables, expected: Variables, workdir: Path, advice: str | None = None
) -> None:
    """Raises UserError, ending in `advice`, if the saved variables do not fit the model's."""
    saved_shapes, expected_shapes = (
        {path: array.shape for path, array in flatten(variables).items()}
        for variables in (saved, expected)
    )
    for path in sorted(saved_shapes.keys() | expected_shapes.keys()):
        if saved_shapes.get(path) != expected_shapes.get(path):
            raise UserError(
                f"The weights in {workdir} do not fit its model: {path} is "
                f"{saved_shapes.get(path, 'absent')} in the checkpoint and "
                f"{expected_shapes.get(path, 'absent')} in the model.\n{advice or EDIT_HINT}"
            )


def describe_recovery(workdir: Path) -> str:
    """Advice for a run without a usable checkpoint. results.json would make `train` skip it."""
    paths = [workdir / "checkpoints", workdir / "results.json"]
    existing = " and ".join(str(path) for path in paths if path.exists())
    return (
        f"Restore {paths[0]} from a backup, or delete {existing} and repeat the training command, "
        "which then starts from step 0."
    )


def _verify_checkpoint(path: Path, items: tuple[str, ...]) -> Progress:
    """Checks that Orbax will read only intact files, and none outside `path`."""
    files = _list_files(path)

    def read_file(name: str) -> bytes:
        if name not in files:  # as is any name that is absolute or contains ".."
            raise ValueError(f"{name} is missing")
        return files[name].read_bytes()

    try:
        record = dict(json.loads(read_file("progress.json")))
    except json.JSONDecodeError as error:
        raise ValueError("progress.json is not valid JSON") from error
    check_format(record, path)
    for item in items:
        for name, checksum in record["checksums"][item].items():
            if zlib.crc32(read_file(f"{item}/{name}")) != checksum:  # Orbax verifies no array.
                raise ValueError(f"{item}/{name} has the wrong checksum")
        # In an OCDBT database an array's name is a key. In any other layout it is a path.
        read_file(f"{item}/manifest.ocdbt")
        if not json.loads(read_file(f"{item}/_METADATA")).get("use_ocdbt", True):
            raise ValueError(f"{item}/_METADATA does not describe an OCDBT database")
    record["progress"].pop("best_accuracy", None)  # of format 1; the history has it too
    return Progress(**record["progress"])


def save_checkpoint(workdir: Path, checkpoint: Checkpoint, previous: int) -> None:
    """Adds a checkpoint, and only then removes all others but the `previous` one."""
    directory, step = _get_directory(workdir), checkpoint.progress.step
    partial = directory / "partial"
    try:
        _remove_path(partial)
        record = {
            "format": FORMAT,
            "checksums": {
                name: _write_tree(partial / name, x) for name, x in checkpoint.trees.items()
            },
            "progress": dataclasses.asdict(checkpoint.progress),
        }
        write_json(partial / "progress.json", record)
        _remove_path(directory / str(step))  # a damaged one
        partial.rename(directory / str(step))
    except Exception as error:
        _remove_path(partial)
        raise UserError(
            f"Could not save a checkpoint in {directory}: {_summarize_error(error)}. "
            f"Make room, and the same command carries on from step {previous}."
        ) from error
    for path in _list_checkpoints(directory):
        if int(path.name) not in (step, previous):
            _remove_path(path)


def _remove_path(path: Path) -> None:
    """Removes a directory tree, a file or a link, but never a link's target."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    else:
        shutil.rmtree(path, ignore_errors=True)


def _write_tree(directory: Path, tree: object) -> dict[str, int]:
    """Saves a tree, and returns the checksum of each of its files."""
    _silence_tracebacks()
    _make_checkpointer().save(directory, args=ocp.args.PyTreeSave(tree))
    return {name: zlib.crc32(file.read_bytes()) for name, file in _list_files(directory).items()}


@functools.cache
def _silence_tracebacks() -> None:
    """A failed save raises, but first Orbax prints a traceback per array, burying the cause."""
    logging.getLogger("absl").addFilter(lambda r: "raised an exception" not in str(r.msg))
    report = sys.unraisablehook

    def report_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = report_unraisable


def _summarize_error(error: Exception) -> str:
    """TensorStore buries the cause in a page of detail."""
    cause = re.search("No space left on device|Disk quota exceeded|File too large", str(error))
    return cause[0] if cause else (str(error) or repr(error)).splitlines()[0][:200].rstrip(".")


class BackgroundSaver:
    """Saves while training goes on. Leaving the `with` block waits for the last save."""

    def __init__(self, workdir: Path, step: int) -> None:
        self.workdir, self.step = workdir, step
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        self._wait_for_save()
        self._pending = self._thread.submit(save_checkpoint, self.workdir, checkpoint, self.step)
        self.step = checkpoint.progress.step

    def _wait_for_save(self) -> None:
        if self._pending:
            self._pending.result()

    def __enter__(self) -> "BackgroundSaver":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self._wait_for_save()
