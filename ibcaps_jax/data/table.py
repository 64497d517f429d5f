"""A table of file names, with labels and optional splits and groups."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ibcaps_jax.data.columns import Columns, find_columns
from ibcaps_jax.data.dataset import Source, format_names
from ibcaps_jax.data.images import read_dataset_files
from ibcaps_jax.data.label_cells import clean_cell, read_labels
from ibcaps_jax.data.naming import Labels, Part, divide_images, make_source, parse_split_name
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.data.spreadsheet import FileFinder, Table, fold_text, parse_table


def read_table(
    path: Path,
    size: tuple[int, ...],
    preprocessing: Preprocessing,
    column_keys: Mapping[str, tuple[str, ...]],
    label_separator: str = "auto",
    image_directory: Path = Path(),
) -> Source:
    """Reads the images that a CSV or TSV file lists. Every row is checked before any is decoded.

    Args:
        path: of the table.
        size: (height, width).
        preprocessing: the settings, of which the unknown ones are inferred.
        column_keys: the names that the user has given for "image", "label", "split" and "group".
        label_separator: the value of `data.label_separator`.
        image_directory: to which file names are relative. It is itself relative to the table.
    """
    finder = FileFinder(path.parent / image_directory)
    table = parse_table(path, finder)
    columns = find_columns(table, finder, column_keys)
    print(_describe_columns(table, columns), file=sys.stderr)
    files, splits = _read_files(table, columns.image, finder), _read_splits(table, columns.split)
    _check_consistent(table, "file", files, "split", splits)
    groups = None
    if columns.group is not None:
        names = _read_groups(table, columns.group)
        _check_consistent(table, "file", files, "group", names)
        _check_consistent(table, "group", names, "split", splits)
        groups = np.unique(names, return_inverse=True)[1].astype(np.int32)

    first_rows = {file: index for index, file in reversed(list(enumerate(files)))}
    rows_by_split: dict[str, list[int]] = {}
    for file in sorted(first_rows):
        rows_by_split.setdefault(splits[first_rows[file]], []).append(first_rows[file])
    labels, notes = None, list[str]()
    if columns.labels:
        labels, notes = _read_file_labels(table, columns, label_separator, files, rows_by_split)

    paths = [files[index] for rows in rows_by_split.values() for index in rows]
    images, preprocessing = read_dataset_files(path, paths, size, preprocessing)
    divided = divide_images(images, list(map(len, rows_by_split.values())))
    parts = {
        split: Part(
            x,
            labels[split] if labels else None,
            None if groups is None else groups[rows],
            [files[index].removeprefix(f"{path.parent}{os.sep}") for index in rows],
        )
        for (split, rows), x in zip(rows_by_split.items(), divided, strict=True)
    }
    return make_source(parts, preprocessing)._replace(notes=tuple(notes))


def _describe_columns(table: Table, columns: Columns) -> str:
    roles: dict[str, Sequence[int | None]] = {
        "files": [columns.image],
        "labels": columns.labels,
        "splits": [columns.split],
        "groups": [columns.group],
    }
    used = {index for indices in roles.values() for index in indices}
    roles["unused"] = [index for index in range(len(table.header)) if index not in used]
    names = {role: [table.header[i] for i in x if i is not None] for role, x in roles.items()}
    listed = (f"{role}: {format_names(x) or 'none'}" for role, x in names.items())
    return f"Columns of {table.path.name}: {'; '.join(listed)}."


def _read_files(table: Table, column: int, finder: FileFinder) -> list[str]:
    names = table.get_column(column)
    matches = [finder.find_files(name) for name in names]
    if missing := [index for index, paths in enumerate(matches) if not paths]:
        raise table.make_error(
            missing[0],
            f"there is no file {names[missing[0]]!r} in {finder.directory}. Correct or delete the "
            f"rows without a file, which are {len(missing):,} of {len(names):,}.",
        )
    for index, paths in enumerate(matches):
        if len(paths) > 1:
            raise table.make_error(
                index, f"{names[index]!r} could be any of {format_names(paths)}. Name it exactly."
            )
    return [paths[0] for paths in matches]


def _read_splits(table: Table, column: int | None) -> list[str]:
    if column is None:
        return ["train"] * len(table.rows)
    cells = table.get_column(column)
    splits = {cell: parse_split_name(cell.lower()) or parse_split_name(cell) for cell in set(cells)}
    if "train" not in splits.values():  # Only the held-out rows are marked.
        splits[""] = "train"
    for index, cell in enumerate(cells):
        if not splits[cell]:
            raise table.make_error(
                index,
                f"the column {table.header[column]!r} must be train, validation or test, not "
                f"{cell!r}. If it does not hold the splits, set data.split_column=none.",
            )
    return [str(splits[cell]) for cell in cells]


def _read_groups(table: Table, column: int) -> list[str]:
    """A spreadsheet drops leading zeros, so "007" and "7" are one group."""
    names = [fold_text(clean_cell(cell)) for cell in table.get_column(column)]
    if "" in names:
        raise table.make_error(
            names.index(""),
            f"the group column {table.header[column]!r} is empty. Fill it in, or set "
            "data.group_column=none.",
        )
    return [name.lstrip("0") or "0" if name.isdigit() else name for name in names]


def _check_consistent(
    table: Table, key_name: str, keys: list[str], value_name: str, values: list[str]
) -> None:
    """Refuses rows with equal `keys` and different `values`."""
    first_rows: dict[str, int] = {}
    for index, key in enumerate(keys):
        if values[first := first_rows.setdefault(key, index)] != values[index]:
            hint = ", or set data.group_column=none" * ("group" in (key_name, value_name))
            raise table.make_error(
                index,
                f"the {key_name} {key!r} is in the {value_name} {values[index]!r}, and in "
                f"{values[first]!r} on line {table.rows[first].line_number}. Keep each {key_name} "
                f"in one {value_name}{hint}.",
            )


def _read_file_labels(
    table: Table,
    columns: Columns,
    separator: str,
    files: list[str],
    rows_by_split: Mapping[str, list[int]],
) -> tuple[dict[str, Labels], list[str]]:
    """Returns the labels by split, and notes. A file in several rows has the labels of them all."""
    row_labels, notes = read_labels(table, columns.labels, separator)
    by_file: dict[str, set[str]] = {}
    for file, names in zip(files, row_labels, strict=True):
        by_file.setdefault(file, set()).update(names)
    counts = [len(by_file[file]) for file in files]
    if max(counts) > 1:
        index = counts.index(max(counts))
        print(
            f"Images have several labels, such as {format_names(sorted(by_file[files[index]]))} "
            f"for the file on line {table.rows[index].line_number}.",
            file=sys.stderr,
        )
        if empty_count := sum(not names for names in by_file.values()):
            notes.append(f"{empty_count:,} images have no label, so every class counts as absent.")
        return {
            split: [tuple(by_file[files[index]]) for index in rows]
            for split, rows in rows_by_split.items()
        }, notes
    if 0 in counts:
        raise table.make_error(
            counts.index(0),
            f"the label is missing. Label or delete the rows without one, which are "
            f"{counts.count(0):,} of {len(counts):,}.",
        )
    return {
        split: [min(by_file[files[index]]) for index in rows]
        for split, rows in rows_by_split.items()
    }, notes
