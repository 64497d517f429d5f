"""The dataset `custom`: a user's directory, table, .npz file, TFDS dataset or Python object."""

from pathlib import Path

from ml_collections import ConfigDict

from ibcaps_jax.data.arrays import read_arrays, read_npz
from ibcaps_jax.data.dataset import Source
from ibcaps_jax.data.directory import read_directory
from ibcaps_jax.data.images import DEFAULT_SIZE
from ibcaps_jax.data.label_cells import SEPARATORS
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.data.random_access import find_sources, read_sources
from ibcaps_jax.data.resizing import RESIZE_MODES
from ibcaps_jax.data.spreadsheet import TABLE_SUFFIXES
from ibcaps_jax.data.table import read_table
from ibcaps_jax.data.tfds import read_tfds
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import parse_path
from ibcaps_jax.options import Option, Requirement
from ibcaps_jax.registry import DATASETS, register_dataset


def _require_declaration(key: str) -> Requirement:
    return Requirement(
        "--config=configs/custom.py. Standard datasets are read from $IBCAPS_DATA_DIR",
        lambda values: any(key in each.options for each in DATASETS.list_selected(values)),
    )


def _is_table(location: str) -> bool:
    return location.lower().endswith(TABLE_SUFFIXES)


NEEDS_TABLE = Requirement("a table as data.path", lambda values: _is_table(values["data.path"]))
NEEDS_COLUMNS = Requirement(
    "a table as data.path, or a source of dicts from Python",
    lambda values: (
        _is_table(values["data.path"])
        or (values["data.name"], values["data.path"]) == ("custom", "")
    ),
)
TABLE_OPTIONS = {
    "data.image_column": Option(
        "", str, "The column of file names or images, if not inferred.", requires=NEEDS_COLUMNS
    ),
    "data.label_column": Option(
        (),
        str,
        "The column or columns of labels, if not inferred, or `none`.",
        length=(0, 10_000),
        requires=NEEDS_COLUMNS,
    ),
    "data.split_column": Option(
        "", str, "The column of splits, if not inferred, or `none`.", requires=NEEDS_TABLE
    ),
    "data.group_column": Option(
        "",
        str,
        "The column of groups, which never cross splits, or `none`.",
        requires=NEEDS_COLUMNS,
    ),
    "data.label_separator": Option(
        "auto",
        str,
        "What is between several labels in one cell.",
        choices=("auto", "none", *SEPARATORS),
        requires=NEEDS_TABLE,
    ),
    "data.image_directory": Option(
        "", str, "Where a table's files are, relative to the table.", requires=NEEDS_TABLE
    ),
}
CUSTOM_OPTIONS = {
    "data.path": Option(
        "",
        str,
        "A directory, a CSV or TSV table, an `.npz` file or `tfds:NAME`.",
        requires=_require_declaration("data.path"),
    ),
    "data.image_size": Option(
        None,
        int,
        "One side, or height and width.",
        1,
        512,
        length=(1, 2),
        requires=_require_declaration("data.image_size"),
    ),
    "data.resize": Option(
        "stretch",
        str,
        "How an image of another aspect ratio is fitted.",
        choices=RESIZE_MODES,
        requires=_require_declaration("data.resize"),
    ),
    **TABLE_OPTIONS,
}


@register_dataset("custom", options=CUSTOM_OPTIONS)
def read_custom(config: ConfigDict, preprocessing: Preprocessing) -> Source:
    size, location = _get_size(config), config.data.path
    if not location:
        raise UserError(
            "Say where the images are: --config.data.path=DIRECTORY, FILE.csv, FILE.npz or "
            "tfds:NAME"
        )
    if location.startswith("tfds:"):
        return read_tfds(location.removeprefix("tfds:"), size, preprocessing)
    if not (path := Path(location)).exists():
        raise UserError(f"There is no directory or file {path}.")
    if path.is_dir():
        return read_directory(path, size or DEFAULT_SIZE, preprocessing)
    if _is_table(location):
        columns, directory = _get_column_keys(config), parse_path(config.data.image_directory)
        separator = config.data.label_separator
        return read_table(path, size or DEFAULT_SIZE, preprocessing, columns, separator, directory)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f'{path} is a workbook. Save its sheet as "CSV UTF-8", and give that.')
    return read_npz(path, size, preprocessing)


def read_custom_arrays(config: ConfigDict, preprocessing: Preprocessing, arrays: object) -> Source:
    if config.data.name != "custom" or config.data.path:
        raise UserError('Arrays go with get_config("custom"), and with no data.path.')
    if sources := find_sources(arrays):
        return read_sources(sources, _get_size(config), preprocessing, _get_column_keys(config))
    return read_arrays(arrays, _get_size(config), preprocessing)


def _get_column_keys(config: ConfigDict) -> dict[str, tuple[str, ...]]:
    names = {role: config.data[f"{role}_column"] for role in ("image", "split", "group")}
    keys = {role: (name,) if name else () for role, name in names.items()}
    return keys | {"label": tuple(config.data.label_column)}


def _get_size(config: ConfigDict) -> tuple[int, int] | None:
    sides = config.data.image_size
    return sides and (sides[0], sides[-1])
