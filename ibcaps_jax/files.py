"""Local paths, atomic writes, and reading the files of a run."""

import contextlib
import io
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from ibcaps_jax.errors import UserError

FORMAT = 2  # of checkpoints, data.json and results.json
CACHE_DIR = platformdirs.user_cache_path("ibcaps")


def parse_path(value: str | os.PathLike[str]) -> Path:
    """Converts a path that the user gave to a local Path, expanding `~`.

    Raises:
        UserError: if `value` is a URL, such as gs://bucket/run.
    """
    text = os.fspath(value)
    # Path("gs://bucket") has already lost a slash. A single letter is a Windows drive.
    if match := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/+", text):
        raise UserError(
            f"{match[1]}://{text[match.end() :]} is a URL, and only local paths are supported. "
            "Use a local copy, or mount the storage as a directory."
        )
    return Path(text).expanduser()


def get_data_directory(name: str) -> Path:
    return parse_path(os.environ.get("IBCAPS_DATA_DIR") or CACHE_DIR / "data") / name


def check_inside(path: Path, directory: Path) -> None:
    """Raises UserError if `path` leaves `directory`, through a symbolic link or otherwise."""
    target = Path(os.path.realpath(path))
    if not target.is_relative_to(os.path.realpath(directory)):
        raise UserError(
            f"{path} resolves to {target}, which is outside {directory}. "
            "Delete the link, or replace it with a copy of its target if you trust that."
        )


def write_atomically(path: Path, content: str | bytes) -> None:
    """Writes a temporary file and renames it to `path`. It replaces links, never follows them."""
    if path.is_dir():
        raise UserError(f"Could not write {path}: it is a directory. Give a file name.")
    partial = path.with_name(f".{path.name}.partial")
    data = content.encode() if isinstance(content, str) else content
    try:
        if has_content(path, data) and path.stat().st_nlink == 1:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise UserError(f"Could not write {path}: {error.strerror}.") from error


def has_content(path: Path, content: bytes) -> bool:
    """Whether `path` is a regular file, not a symbolic link, that holds exactly `content`."""
    return not path.is_symlink() and path.is_file() and path.read_bytes() == content


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    np.savez_compressed(archive := io.BytesIO(), allow_pickle=False, **arrays)
    write_atomically(path, archive.getvalue())


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    check_inside(path, path.parent)
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    except Exception as error:  # zipfile, zlib and NumPy each fail in their own way.
        raise UserError(f"Could not read {path}: {error}") from error


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Reads one of our files, refusing a format newer than this version knows."""
    check_inside(path, path.parent)
    try:
        content = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise UserError(f"Could not read {path}: {error}") from error
    check_format(content, path)
    return content


class NewerFormatError(UserError):
    """Unlike a damaged file, this one must never be passed over or replaced."""


def check_format(content: dict[str, Any], path: Path) -> None:
    if not isinstance(version := content.get("format", FORMAT), int):
        raise UserError(f"Could not read {path}: its format is {version!r}, not an integer.")
    if version > FORMAT:
        raise NewerFormatError(
            f"{path} has format {version}, from a newer version of ibcaps-jax. "
            f"This one reads format {FORMAT}: upgrade it."
        )
