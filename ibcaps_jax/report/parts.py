"""The structure of a report, and what an extension may add to it."""

import dataclasses
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from ibcaps_jax.errors import UserError
from ibcaps_jax.registry import REPORT_EXTENSIONS
from ibcaps_jax.report.groups import Group
from ibcaps_jax.report.table import Table


@dataclasses.dataclass(frozen=True)
class Part:
    """A heading, with its tables and figures. Every string is plain text.

    Attributes:
        name: its key in `report[name]`, and the end of its files' names.
        heading: shown above it.
        text: a paragraph below the heading.
        items: tables and Matplotlib figures.
        notes: caveats, which are shown after its section's first part and below each saved table.
    """

    name: str
    heading: str
    text: str = ""
    items: Sequence[Table | Figure] = ()
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in ("name", "heading", "text"):
            if not isinstance(value := getattr(self, field), str):
                raise UserError(f"The {field} of a Part must be a string, not {value!r}.")
        if not isinstance(self.items, list | tuple) or not all(
            isinstance(item, Table | Figure) for item in self.items
        ):
            raise UserError(
                f"The items of the Part {self.name!r} must be a list of Tables and Matplotlib "
                f"Figures, not {self.items!r}."
            )


class Section(NamedTuple):
    name: str  # the start of its files' names
    heading: str
    notes: list[str]
    parts: list[Part]
    groups: list[Group]  # whose settings it lists


class Column(NamedTuple):
    """A column that an extension adds to the summary."""

    header: str
    format_cell: Callable[[Group], str]
    after_metric: str  # It follows that metric's column, which must have a built-in label.


class Extension(NamedTuple):
    """What an entry of `registry.REPORT_EXTENSIONS` adds to every report."""

    make_sections: Callable[[list[Group]], Iterable[Section]]  # They precede the comparisons.
    columns: Sequence[Column] = ()


def load_extensions() -> list[Extension]:
    return [pkgutil.resolve_name(name) for name in REPORT_EXTENSIONS]
