"""Deciding which columns of a table hold the file names, the labels, the splits and the groups."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ibcaps_jax.data.dataset import format_names
from ibcaps_jax.data.naming import parse_split_name, split_words
from ibcaps_jax.data.spreadsheet import SAMPLE_ROW_COUNT, FileFinder, Table, fold_text
from ibcaps_jax.errors import UserError

ROLE_NAMES = {
    "image": {"file", "filename", "filepath", "path", "image", "img", "imagepath", "imagefile"},
    "label": {"label", "class", "classe", "category", "categorie", "target", "tag", "y"},
    "split": {"split", "set", "subset", "partition", "usage", "datasplit", "dataset"},
    "group": {
        *("group", "patient", "subject", "participant", "person", "individual", "case", "video"),
        *("clip", "session", "study", "slide", "specimen", "lesion", "donor"),
    },
}
NAME_SUFFIX = re.compile(r"(.+?)s?(id|uid|no|nr|num|number|name|code|key|idx|index)?s?")
FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", ""), False),
}


class Columns(NamedTuple):
    image: int
    labels: list[int]
    split: int | None
    group: int | None


def find_columns(table: Table, finder: FileFinder, keys: Mapping[str, tuple[str, ...]]) -> Columns:
    """Returns the columns that `keys` names for each role, and infers the others."""
    chosen = {role: _look_up_columns(table, role, names) for role, names in keys.items() if names}
    unused = [
        index
        for index in range(len(table.header))
        if not any(index in indices for indices in chosen.values()) and any(table.get_column(index))
    ]

    def filter_named(role: str, indices: list[int]) -> list[int]:
        return [index for index in indices if _has_role_name(table.header[index], role)]

    def choose_column(role: str, candidates: list[int]) -> int | None:
        if role not in chosen:
            if len(candidates) > 1:
                raise _make_ambiguity_error(table, role, candidates)
            chosen[role] = candidates
            unused[:] = [index for index in unused if index not in candidates]
        return next(iter(chosen[role]), None)

    counts = {index: _count_files(table, index, finder) for index in unused}
    with_files = [index for index, count in counts.items() if 2 * count > max(counts.values())]
    if (image := choose_column("image", filter_named("image", with_files) or with_files)) is None:
        raise _make_ambiguity_error(table, "image", unused)

    with_splits = [index for index in unused if _holds_splits(table.get_column(index))]
    # A column called "dataset" may give each image's origin instead.
    named = [
        i for i in filter_named("split", unused) if "dataset" not in fold_text(table.header[i])
    ]
    unnamed = [index for index in with_splits if not filter_named("label", [index])]
    split = choose_column("split", sorted({*named, *unnamed}))
    group = choose_column("group", filter_named("group", unused))

    if "label" not in chosen:
        candidates = [index for index in unused if not _is_row_number(table.get_column(index))]
        empty = [index for index in range(len(table.header)) if not any(table.get_column(index))]
        candidates = filter_named("label", unused) or filter_named("label", empty) or candidates
        if not candidates and group is not None and not keys["group"]:
            raise _make_ambiguity_error(table, "label", [group])
        if all(is_flag_column(table.get_column(index)) for index in candidates):
            chosen["label"] = candidates
        choose_column("label", candidates)
    return Columns(image, chosen["label"], split, group)


def is_flag_column(cells: list[str]) -> bool:
    return all(cell.lower() in FLAGS for cell in set(cells))


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", fold_text(name))


def _has_role_name(name: str, role: str) -> bool:
    """Each of "Patient ID", "patients" and "patient_no" names a group, and "age group" does not."""
    text = _normalize_name(name)
    match = NAME_SUFFIX.fullmatch(text)
    stems = {text, *((match[1], f"{match[1]}s") if match else ())}
    return not stems.isdisjoint(ROLE_NAMES[role])


def _look_up_columns(table: Table, role: str, names: tuple[str, ...]) -> list[int]:
    if names == ("none",):
        return []
    indices = []
    for name in names:
        matches = [i for i, each in enumerate(table.header) if each == name] or [
            i
            for i, each in enumerate(table.header)
            if _normalize_name(each) == _normalize_name(name)
        ]
        if len(matches) != 1:
            raise UserError(
                f"data.{role}_column is {name!r}, and {table.path} has {len(matches)} columns of "
                f"that name. Its columns are {', '.join(map(repr, table.header[:50]))}."
            )
        indices += matches
    return indices


def _count_files(table: Table, index: int, finder: FileFinder) -> int:
    """Counts distinct names, since a label can equal a file's name without its extension."""
    cells = {row.cells[index] for row in table.rows[:SAMPLE_ROW_COUNT]}
    return sum(bool(finder.find_files(cell)) for cell in cells)


def _holds_splits(cells: list[str]) -> bool:
    values = set(cells) - {""}
    return all(parse_split_name(value) and len(split_words(value)) <= 2 for value in values) and (
        len(values) <= 9
    )


def _is_row_number(cells: list[str]) -> bool:
    """Returns whether it is an index column, as pandas and R write one."""
    return len(set(cells)) == len(cells) > 2 and all(map(str.isdigit, cells))


def _make_ambiguity_error(table: Table, role: str, indices: list[int]) -> UserError:
    names = format_names([table.header[index] for index in indices] or table.header)
    alternative = "" if role == "image" else ", or to none"
    return UserError(
        f"It is unclear which column of {table.path} holds the {role}s: {names}. "
        f"Set data.{role}_column to its name{alternative}."
    )
