"""Line charts and image grids. They use Matplotlib's objects and leave pyplot unchanged."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ibcaps_jax.report.groups import Group

# Okabe and Ito's colours, which stay distinct with colour blindness. Markers differ as well.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<>"
MAX_COLUMNS = 4
MAX_EMBEDDED_SIDE = 64  # Larger images are resampled to the figure's resolution, to bound its size.
MAX_MARKERS = 16  # A line with more points has a marker on only some.


def make_panels(
    panel_count: int,
    line_count: int,
    panel_inches: float,
    max_columns: int = MAX_COLUMNS,
    share_y: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Returns panels that are `panel_inches` wide, with space for `line_count` legend entries."""
    row_count, column_count = math.ceil(panel_count / max_columns), min(panel_count, max_columns)
    height = 0.4 + 2.5 * row_count + 0.25 * math.ceil(line_count / 2)
    figure = Figure((panel_inches * column_count, height), layout="constrained")
    axes = list(figure.subplots(row_count, column_count, squeeze=False, sharey=share_y).flat)
    for ax in axes[panel_count:]:
        ax.remove()
    for ax in axes[:panel_count]:
        ax.grid(alpha=0.25)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes[:panel_count]


def plot_mean(ax: Axes, group: Group, x: ArrayLike, y: np.ndarray) -> None:
    """Plots the mean of `y` [seeds, points] in the style of `group`, ± one standard deviation."""
    color, marker, mean = COLORS[group.style_index], MARKERS[group.style_index], y.mean(0)
    stride = 1 if len(mean) <= MAX_MARKERS else len(mean) // 8
    ax.plot(x, mean, color=color, marker=marker, ms=4, markevery=stride, label=group.label)
    if len(y) > 1:
        deviation = y.std(0, ddof=1)
        ax.fill_between(x, mean - deviation, mean + deviation, color=color, alpha=0.15, lw=0)


def add_legend(figure: Figure) -> Figure:
    """Adds one legend below the panels of `figure`, and returns `figure`."""
    lines = {str(line.get_label()): line for ax in figure.axes for line in ax.lines}
    if lines := {label: line for label, line in lines.items() if not label.startswith("_")}:
        column_count = int(np.clip(13 * figure.get_figwidth() // (8 + max(map(len, lines))), 1, 4))
        handles = list(lines.values())
        figure.legend(
            handles=handles, loc="outside lower center", ncols=column_count, frameon=False
        )
    return figure


def draw_image_grid(ax: Axes, images: np.ndarray, title: str, column_labels: list[str]) -> None:
    """Draws uint8 `images` [columns, rows, height, width, channels]."""
    _, row_count, height, width, channel_count = images.shape
    grid = images.transpose(1, 2, 0, 3, 4).reshape(row_count * height, -1, channel_count)
    pixels = grid if channel_count == 3 else grid[..., 0]
    interpolation = "none" if max(height, width) <= MAX_EMBEDDED_SIDE else "auto"
    ax.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation=interpolation)
    ax.set_xticks(width * (np.arange(len(column_labels)) + 0.5), column_labels)
    ax.set_yticks([])
    ax.set_title(title, fontsize=10)
