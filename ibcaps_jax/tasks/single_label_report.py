"""The report's parts for the task `single_label`: per-class metrics and confusion matrices."""

import itertools
import math
import textwrap
import unicodedata
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from ibcaps_jax.report import Group, Part, Table
from ibcaps_jax.report.table import format_percent
from ibcaps_jax.tasks.mistakes_report import make_mistake_parts
from ibcaps_jax.text import escape_controls

MAX_NAMED_CLASSES = 50  # With more, the axes show class indices.
MAX_ANNOTATED_CLASSES = 12
MAX_CELLS_PER_AXIS = 500  # With more classes, neighbours share a cell.
MIN_WRAP_COLUMNS = 24
COLUMN_INCHES, LINE_INCHES = 0.075, 0.17  # of a tick label at 9 points


def make_parts(groups: list[Group]) -> Iterator[Part]:
    yield from make_mistake_parts(groups)
    if listed := [group for group in groups if group.has_result("per_class")]:
        text = (
            "Balanced accuracy is the mean recall. Precision is averaged over the seeds that "
            "predict the class at all."
        )
        yield Part("per_class", "Recall and precision by class", text, [make_class_table(listed)])
    if measured := [group for group in groups if group.has_result("confusion")]:
        text = "Counts of test images, shaded by their share of the true class."
        if any(len(group.runs) > 1 for group in measured):
            text += " With several seeds, the counts are summed over the seeds."
        yield Part("confusion", "Confusion matrix", text, list(map(plot_confusion, measured)))


def make_class_table(groups: list[Group]) -> Table:
    """Returns a row for each group and class. The seeds of a group share their test split."""
    rows = []
    for group in groups:
        for name, metrics in group.results["per_class"].items():
            recall = format_percent(group.stack_results("per_class", name, "recall"))
            precisions = group.stack_results("per_class", name, "precision")
            defined = [precision for precision in precisions if precision is not None]
            precision = format_percent(np.array(defined or [None]))
            rows.append([group.label, name, metrics["count"], recall, precision])
    header = ["Model", "Class", "Test images", "Recall, %", "Precision, %"]
    return Table(header, rows, label_count=2)


def plot_confusion(group: Group) -> Figure:
    """Plots image counts, summed over seeds and shaded by their share of each true class."""
    names = group.results["data"]["class_names"]
    side = min(len(names), MAX_CELLS_PER_AXIS)
    counts = np.zeros((side, side), int)
    for cells in group.stack_results("confusion"):
        indices = tuple(np.array(cells[key]) * side // len(names) for key in ("label", "predicted"))
        np.add.at(counts, indices, cells["count"])
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)

    labels = [_wrap_name(name) for name in names] if len(names) <= MAX_NAMED_CLASSES else []
    label_columns = max((_count_columns(line) for lines in labels for line in lines), default=4)
    label_lines = max(map(len, labels), default=1)
    matrix_inches = max(3.2, len(labels) * LINE_INCHES * (label_lines + 0.2))
    inches = max(4.9, matrix_inches + label_columns * COLUMN_INCHES + 0.8)
    figure = Figure((inches, inches), layout="constrained")
    ax = figure.subplots()
    end = len(names) - 0.5
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, extent=(-0.5, end, end, -0.5))
    ax.set(xlabel="Predicted class", ylabel="True class")
    title_lines = textwrap.wrap(group.label, 44)
    if len(group.runs) > 1:
        title_lines.append(f"Counts summed over {len(group.runs)} seeds")
    ax.set_title("\n".join(title_lines), fontsize=10)
    if labels:
        ticks = ["\n".join(lines) for lines in labels]
        rotation = 90 if label_columns > 2 else 0
        ax.set_xticks(range(side), ticks, fontsize=9, rotation=rotation, multialignment="right")
        ax.set_yticks(range(side), ticks, fontsize=9)
    if len(names) <= MAX_ANNOTATED_CLASSES:
        for i, j in itertools.product(range(side), repeat=2):
            color = "white" if shares[i, j] > 0.5 else "black"
            ax.text(j, i, str(counts[i, j] or ""), ha="center", va="center", color=color, size=8)
    return figure


def _count_columns(text: str) -> int:
    """Returns the display width of `text`, in which a CJK character counts twice."""
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _wrap_name(name: str) -> list[str]:
    """Returns the whole `name`, on about three lines at most."""
    name = escape_controls(name)
    if (columns := _count_columns(name)) <= MIN_WRAP_COLUMNS:
        return [name]
    line_columns = max(MIN_WRAP_COLUMNS, columns / 2.5)
    breakable = name.replace("_", "_\t")  # A line may also break after an underscore.
    width = math.ceil(line_columns * len(breakable) / columns)
    lines = textwrap.wrap(breakable, width, expand_tabs=False, replace_whitespace=False)
    return [line.replace("\t", "") for line in lines] or [name]
