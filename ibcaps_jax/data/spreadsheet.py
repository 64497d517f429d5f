"""Parsing a CSV or TSV file whose rows name image files, as spreadsheets save it."""

import csv
import functools
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ibcaps_jax.data.dataset import format_names
from ibcaps_jax.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
DELIMITERS = ",;\t|"
MAX_TABLE_BYTES = 2**30
SAMPLE_ROW_COUNT = 100  # from which the delimiter, the header and the image column are found
IMAGE_NAME = re.compile(
    r".+\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|p[bgnp]m|jp2|tga|ico|hei[cf])", re.IGNORECASE
)


def fold_text(text: str) -> str:
    """Returns a key that ignores letter case and Unicode normalization."""
    return unicodedata.normalize("NFC", text).casefold()


class Row(NamedTuple):
    line_number: int
    cells: list[str]


class Table(NamedTuple):
    path: Path
    header: list[str]  # "column 1" and so on, where the file has no name
    rows: list[Row]  # each as long as `header`

    def get_column(self, index: int) -> list[str]:
        return [row.cells[index] for row in self.rows]

    def make_error(self, row_index: int, message: str) -> UserError:
        return UserError(f"{self.path}, line {self.rows[row_index].line_number}: {message}")


class FileFinder:
    """Resolves names relative to `directory`, in any case, with either slash and any extension."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._index_directory = functools.cache(self._list_entries)

    def find_files(self, name: str) -> list[str]:
        """Returns the file with exactly this name, or else all that it could mean."""
        path = os.path.join(self.directory, name.replace("\\", "/"))  # noqa: PTH118 (it is faster)
        if os.path.isfile(path):  # noqa: PTH113
            return [os.path.normpath(path)]
        return (
            [str(each) for each in self._match_path(Path(path)) if each.is_file()] if name else []
        )

    def _match_path(self, path: Path) -> list[Path]:
        if len(path.parts) > 64:
            return []
        is_known = os.path.isdir(path.parent)  # noqa: PTH112 (it ignores invalid names)
        parents = [path.parent] if is_known else self._match_path(path.parent)
        key = fold_text(path.name)
        return [match for each in parents for match in self._index_directory(each).get(key, ())]

    def _list_entries(self, directory: Path) -> dict[str, list[Path]]:
        entries: dict[str, list[Path]] = {}
        for path in sorted(directory.iterdir()) if directory.is_dir() else ():
            for name in (path.name, *[path.stem] * bool(IMAGE_NAME.fullmatch(path.name))):
                entries.setdefault(fold_text(name), []).append(path)
        return entries


def parse_table(path: Path, finder: FileFinder) -> Table:
    """Finds the delimiter and the header by where the names of existing files are."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is larger than the limit for a table, which is 1 GiB.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(
            f'{path} is not UTF-8 text ({error.reason} at byte {error.start:,}). Save it as "CSV '
            'UTF-8".'
        ) from error

    def has_file(row: Row) -> bool:
        return any(map(finder.find_files, row.cells))

    samples = {
        delimiter: list(itertools.islice(_iterate_rows(path, text, delimiter), SAMPLE_ROW_COUNT))
        for delimiter in DELIMITERS
    }
    delimiter = max(samples, key=lambda delimiter: sum(map(has_file, samples[delimiter])))
    if not any(map(has_file, samples[delimiter])):
        cells = [cell for row in max(samples.values(), key=_count_cells) for cell in row.cells]
        examples = format_names([cell for cell in cells if IMAGE_NAME.fullmatch(cell)][:3])
        raise UserError(
            f"{path} names no file that exists{examples and f' (it has {examples})'}. File names "
            f"are relative to {finder.directory}. Correct them, or set data.image_directory."
        )
    rows = list(_iterate_rows(path, text, delimiter, strict=True))
    start = next(index for index, row in enumerate(rows) if has_file(row))
    header, start = _find_header(rows, start, finder)
    width = max(len(row.cells) for row in rows[start:])
    folded_header = list(map(fold_text, header))
    rows = [row for row in rows[start:] if list(map(fold_text, row.cells)) != folded_header]
    if header and (long_rows := [row for row in rows if len(row.cells) > len(header)]):
        raise UserError(
            f"{path}, line {long_rows[0].line_number} has {len(long_rows[0].cells)} cells, and the "
            f"header ({format_names(header)}) has {len(header)}. Name every column, and quote a "
            f"cell that contains {delimiter!r}."
        )
    names = [name or f"column {index + 1}" for index, name in enumerate(header or [""] * width)]
    padded = [row._replace(cells=row.cells + [""] * (len(names) - len(row.cells))) for row in rows]
    return Table(path, names, padded)


def _count_cells(rows: list[Row]) -> int:
    return sum(len(row.cells) for row in rows)


def _iterate_rows(path: Path, text: str, delimiter: str, strict: bool = False) -> Iterator[Row]:
    """Yields the rows that are not empty, without stray spaces or trailing empty cells."""
    # A strict reader refuses spaces after a closing quote.
    text = re.sub(f'" +(?=[{delimiter}\n]|$)', '"', text) if strict else text
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line_number = 1
    try:
        for cells in reader:
            cells = [cell.strip().strip("\0\u200b\ufeff") for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise UserError(f"{path}, line {line_number}: {error}. Check its quotes.") from error


def _find_header(rows: list[Row], start: int, finder: FileFinder) -> tuple[list[str], int]:
    """Returns the header, which may be empty, and the index of the first data row.

    `start` is the first row with a file that exists. Rows above it that name a missing file are
    data too, and must not be dropped as a title.
    """
    cells = rows[start].cells
    column = next(index for index, cell in enumerate(cells) if finder.find_files(cell))
    is_numbered = any(character.isdigit() for character in cells[column])
    has_extension = bool(IMAGE_NAME.fullmatch(cells[column]))

    def is_data(row: Row) -> bool:
        if has_extension:
            return any(map(IMAGE_NAME.fullmatch, row.cells)) or not "".join(row.cells[column:][:1])
        return is_numbered and any(map(str.isdigit, "".join(row.cells[column:][:1])))

    def is_title(row: Row) -> bool:
        return sum(map(bool, row.cells)) == 1 < len(cells) and not is_data(row)

    while start and len(rows[start - 1].cells) > column and is_data(rows[start - 1]):
        start -= 1
    headers = [index for index in range(start) if not is_title(rows[index])]
    return (rows[headers[-1]].cells, headers[-1] + 1) if headers else ([], start)
