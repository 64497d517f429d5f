"""Converting the label cells of a table to class names."""

import collections
import re
import unicodedata

from ibcaps_jax.data.columns import FLAGS, is_flag_column
from ibcaps_jax.data.dataset import format_names
from ibcaps_jax.data.spreadsheet import Table, fold_text
from ibcaps_jax.errors import UserError

SEPARATORS = {"semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
# What spreadsheets, R and pandas write for a missing value. "None" is too often a class.
MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "#ref!", "#value!", "#name?"}


def clean_cell(cell: str) -> str:
    """Normalizes Unicode, spaces and whole numbers such as "1.0". A missing value becomes ""."""
    text = " ".join(unicodedata.normalize("NFC", cell).split())
    is_missing = text.lower() in MISSING_VALUES and text not in ("na", "Na")  # Sodium is a class.
    return "" if is_missing else re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def read_labels(
    table: Table, columns: list[int], separator: str
) -> tuple[list[set[str]], list[str]]:
    """Returns each row's class names, and notes for the report.

    Args:
        table: the parsed file.
        columns: of class names, or several of 0 and 1 that are named after their classes.
        separator: the value of `data.label_separator`.
    """
    cells = [table.get_column(index) for index in columns]
    if len(columns) > 1 and all(map(is_flag_column, cells)):
        names = [clean_cell(table.header[index]) for index in columns]
        return [
            {name for name, cell in zip(names, row, strict=True) if FLAGS[cell.lower()]}
            for row in zip(*cells, strict=True)
        ], []
    for index, column in zip(columns, cells, strict=True):
        if len(columns) > 1 and all(re.fullmatch(r"-?[01]?([.,]0)?", cell) for cell in column):
            raise UserError(
                f"The label columns of {table.path} must all hold class names, or all hold only 0 "
                f"and 1, and {table.header[index]!r} holds {format_names(sorted(set(column)))}."
            )
    values = {cell: clean_cell(cell) for column in cells for cell in column}
    if separator == "auto":
        separator = _detect_separator({fold_text(value) for value in values.values()})
    parts = {cell: _split_cell(value, separator) for cell, value in values.items()}
    counts = collections.Counter(name for column in cells for x in column for name in parts[x])
    spellings, notes = _merge_spellings(table, counts)
    rows = zip(*cells, strict=True)
    return [{spellings[name] for cell in row for name in parts[cell]} for row in rows], notes


def _split_cell(cell: str, separator: str) -> list[str]:
    parts = [cell]
    if separator != "none":
        if cell.startswith("[") and cell.endswith("]"):  # a Python list, as pandas saves it
            cell = re.sub(r"['\"]", "", cell[1:-1])
        parts = [clean_cell(part) for part in cell.split(SEPARATORS[separator])]
    return [part for part in parts if part]


def _detect_separator(values: set[str]) -> str:
    """Returns the separator whose parts recur. A class may have one in its name: "tea, iced"."""
    for separator in SEPARATORS:
        lists = {frozenset(_split_cell(value, separator)) for value in values}
        if separator == "space":  # Words recur in class names, so each must also occur alone.
            is_list = any(len(names) > 1 and names <= values for names in lists)
        else:
            counts = collections.Counter(name for names in lists for name in names)
            is_list = any(counts[name] > 1 for names in lists if len(names) > 1 for name in names)
        if is_list:
            return separator
    return "none"


def _merge_spellings(
    table: Table, counts: collections.Counter[str]
) -> tuple[dict[str, str], list[str]]:
    """Maps names that differ only in case to the most frequent. Single letters stay distinct."""
    variants: dict[str, list[str]] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        variants.setdefault(fold_text(name) if len(name) > 1 else name, []).append(name)
    merged = [names for names in variants.values() if len(names) > 1]
    for names in merged:
        if len(names[0]) == 2 and fold_text(names[0]) not in ("no", "ok"):  # as the genotype Aa
            raise UserError(
                f"The labels {format_names(names)} in {table.path} differ only in case. Spell "
                "them alike if they are one class, or else rename them."
            )
    listed = format_names([names[0] for names in merged])
    notes = [f"Labels that differ only in letter case are one class: {listed}."] * bool(merged)
    return {name: names[0] for names in variants.values() for name in names}, notes
