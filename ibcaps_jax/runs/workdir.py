"""Reading a run directory, and ensuring that it belongs to this run and this process."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import filelock
from ml_collections import ConfigDict

from ibcaps_jax.config import flatten, list_differences, resolve, resolve_saved
from ibcaps_jax.config.inheritance import select_inherited_values
from ibcaps_jax.config.migrations import hash_request, resolve_resumed
from ibcaps_jax.config.values import drop_initial_values, parse_values
from ibcaps_jax.data.dataset import DataInfo, Dataset
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import FORMAT, NewerFormatError, parse_path, read_json, write_json
from ibcaps_jax.options import Values
from ibcaps_jax.runs import ancestors
from ibcaps_jax.runs.digest import DIGEST_PREFIX
from ibcaps_jax.runs.seen import write_seen_images

RUN_FILENAMES = (
    *("data.json", "config.json", "seen.npz", "checkpoints", "metrics.jsonl"),
    *("reconstructions.npz", "results.json", "report.html", "study.json"),
    *(ancestors.RECORD_FILENAME, ancestors.SEEN_FILENAME),
)
LOCK_FILENAME = ".lock"
WORKDIR_HINT = "Choose another --workdir, or leave it out."


def check_symlinks(directory: Path, names: Iterable[str] = (*RUN_FILENAMES, LOCK_FILENAME)) -> None:
    """Refuses a directory in which one of `names` is a symbolic link, which could lead outside."""
    for name in names:
        if (path := directory / name).is_symlink():
            raise UserError(
                f"{path} is a symbolic link, to {path.readlink()}, and a run's files must be "
                "inside its directory. Delete the link, or replace it with a copy of its target."
            )


def list_run_files(directory: Path) -> list[str]:
    """Returns the names in `RUN_FILENAMES` that exist in `directory`."""
    check_symlinks(directory)
    return [name for name in RUN_FILENAMES if (directory / name).exists()]


def list_array_files(directory: Path, config: ConfigDict) -> list[str]:
    """Returns the existing files in `directory` to which the task or an evaluator may write."""
    names = (f"{name}.npz" for name in (config.task.name, *config.eval.evaluators))
    return [name for name in names if (directory / name).exists()]


def read_run(workdir: Path) -> tuple[ConfigDict, DataInfo]:
    """Returns a run's config and the description of its data."""
    if "config.json" not in list_run_files(workdir):
        runs = sorted(path.parent for path in workdir.glob("*/config.json"))
        hint = f" Give one of the runs in it, such as {runs[0]}." if runs else ""
        raise UserError(f"{workdir} is not a run directory: it has no config.json.{hint}")
    with _explain_invalid_file(workdir, "data"):  # First, because it carries the format.
        info = DataInfo.from_json(read_json(workdir / "data.json"))
    with _explain_invalid_file(workdir, "config"):
        return resolve_saved(read_json(workdir / "config.json")), info


def read_code_digest(workdir: Path) -> str | None:
    """Returns the digest of the user's own components, or None if the run has none."""
    return read_json(workdir / "data.json").get("code")


def matches_results(workdir: Path, info: DataInfo) -> bool:
    """Whether the run is finished, and its results.json describes the same data as `info`."""
    try:
        return DataInfo.from_json(read_json(workdir / "results.json").get("data", {})) == info
    except (OSError, ValueError):
        return False


def describe_config_edits(workdir: Path, config: ConfigDict) -> str | None:
    """Says how to undo the differences between `config` and the one that the run recorded."""
    for name in ("data.json", "results.json"):  # Version 0.1.0 recorded it only in the second.
        if (workdir / name).exists() and (values := read_json(workdir / name).get("config")):
            with _explain_invalid_file(workdir, name.removesuffix(".json")):
                changes = list_differences(resolve_saved(values), config)
            if not changes:
                return None
            return (
                f'{workdir / "config.json"} was edited, and differs from the "config" in {name}: '
                f"{'; '.join(changes)}. Restore those values. To train with others, pass them as "
                "--config.KEY=VALUE with another --workdir."
            )
    return None


@contextlib.contextmanager
def _explain_invalid_file(workdir: Path, stem: str) -> Iterator[None]:
    """Converts an error from parsing `stem`.json to one that says how to repair the file."""
    try:
        yield
    except NewerFormatError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, json.JSONDecodeError) else error
        has_copy = stem != "results" and (workdir / "results.json").exists()
        copy = f' (the original values are under "{stem}" in results.json)' if has_copy else ""
        raise UserError(
            f"{workdir / stem}.json is invalid: {cause}\n"
            f"Correct the file{copy}, or train again with another --workdir."
        ) from error


def resolve_request(workdir: Path, request: Values) -> ConfigDict:
    """Resolves `request`. If it began the run in `workdir`, unset keys keep their saved values."""
    if "config.json" not in list_run_files(workdir):
        return resolve(_inherit_values(request) | request)
    saved_config, _ = read_run(workdir)
    inherited = {}
    if location := request.get("train.init_from"):
        if (
            location != saved_config.train.init_from
            and parse_path(location).resolve() == workdir.resolve()
        ):
            raise UserError(
                f"train.init_from={location} is the run's own directory. {WORKDIR_HINT}"
            )
        inherited = select_inherited_values(request, flatten(saved_config))
    saved_hash = read_json(workdir / "data.json").get("request")
    return resolve_resumed(request, saved_config, saved_hash, inherited)


def _inherit_values(request: Values) -> Values:
    if not (location := request.get("train.init_from")):
        return {}
    try:
        config, _ = read_run(parse_path(location))
    except UserError as error:
        raise UserError(f"train.init_from: {error}") from error
    return select_inherited_values(request, flatten(config))


def check_workdir(workdir: Path, config: ConfigDict) -> DataInfo | None:
    """Refuses a directory that holds another config, or files that training would overwrite.

    Returns:
        The saved `DataInfo` if the directory holds this run, and otherwise None.
    """
    if config.data.path and workdir.resolve().is_relative_to(Path(config.data.path).resolve()):
        raise UserError(f"{workdir} is inside the data directory. Choose a --workdir outside it.")
    names = list_run_files(workdir)
    if "config.json" not in names:
        names += list_array_files(workdir, config)
        # data.json is written first, so a kill can leave it alone in the directory.
        if names == ["data.json"] and "fingerprint" in read_json(workdir / "data.json"):
            return None
        if names:
            raise UserError(
                f"{workdir} is not a run directory but holds {names[0]}. {WORKDIR_HINT}"
            )
        return None
    saved_config, saved_info = read_run(workdir)
    if is_trained(workdir) and (edits := describe_config_edits(workdir, saved_config)):
        raise UserError(edits)
    _check_config(workdir, saved_config, config)
    return saved_info


def check_data(workdir: Path, saved_info: DataInfo | None, info: DataInfo) -> None:
    """Refuses data other than that on which the run in `workdir` began."""
    if saved_info is None or info.fingerprint == saved_info.fingerprint:
        return
    keys = ("class_names", "image_shape", "train_examples", "validation_examples", "test_examples")
    changes = [
        f"{key} is {getattr(saved_info, key)} there and {getattr(info, key)} here"[:300]
        for key in keys
        if getattr(saved_info, key) != getattr(info, key)
    ]
    raise UserError(
        f"{workdir} was trained on different data: "
        f"{'; '.join(changes) or 'some pixels or labels have changed'}. "
        "Choose another --workdir, or delete that one."
    )


def check_code(workdir: Path, code: str | None, check_shapes: Callable[[Path], object]) -> None:
    """Refuses an edited component, which has the same config but must not inherit the results.

    A digest of format 1 cannot be computed again. It is replaced once `check_shapes` has passed.
    """
    if not is_trained(workdir) or (saved_code := read_code_digest(workdir)) == code:
        return
    if not (code and saved_code) or saved_code.startswith(DIGEST_PREFIX):
        raise UserError(
            "The code of your own components, or the software under it, has changed since "
            f"{workdir} was trained. "
            "Choose another --workdir, or delete that one."
        )
    check_shapes(workdir)
    write_json(workdir / "data.json", read_json(workdir / "data.json") | {"code": code})


def is_trained(workdir: Path) -> bool:
    """Whether the run has a checkpoint or its results."""
    return any(workdir.glob("checkpoints/[0-9]*")) or (workdir / "results.json").exists()


def _check_config(workdir: Path, saved: ConfigDict, requested: ConfigDict) -> None:
    if changes := list_differences(saved, requested):
        raise UserError(f"{workdir} holds a different config: {'; '.join(changes)}. {WORKDIR_HINT}")


def claim_study(workdir: Path, shared: Values) -> None:
    """A study may gain runs, but what they share cannot change."""
    names, marker = list_run_files(workdir), workdir / "study.json"
    if marker.name in names:
        with _explain_invalid_file(workdir, marker.stem):
            values = flatten(read_json(marker).get("config", {}))
            saved = resolve(drop_initial_values(parse_values(values)))
        _check_config(workdir, saved, resolve(drop_initial_values(shared)))
    elif names:
        raise UserError(f"{workdir} already holds something that is not a study. {WORKDIR_HINT}")
    else:
        write_json(marker, {"format": FORMAT, "config": shared})


@contextlib.contextmanager
def claim_run(
    workdir: Path, config: ConfigDict, dataset: Dataset, code: str | None, request: Values
) -> Iterator[None]:
    """Locks the directory and describes the run in it. The system unlocks it after a kill."""
    workdir.mkdir(parents=True, exist_ok=True)
    check_symlinks(workdir)
    try:
        lock = filelock.FileLock(workdir / LOCK_FILENAME).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"{workdir} is in use by another process. Wait for it, or choose another --workdir."
        ) from None
    with lock:
        check_data(workdir, check_workdir(workdir, config), dataset.info)
        record = {"format": FORMAT, **dataclasses.asdict(dataset.info), "code": code}
        write_json(
            workdir / "data.json",
            record | {"config": config.to_dict(), "request": hash_request(request)},
        )
        write_json(workdir / "config.json", config.to_dict())
        write_seen_images(workdir, dataset)
        yield
