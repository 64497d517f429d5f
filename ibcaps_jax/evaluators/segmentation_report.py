"""The report's parts for the evaluator `segmentation`."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from ibcaps_jax.report import Group, Part
from ibcaps_jax.report.charts import COLORS, MARKERS

ARRAYS_NAME = "segmentation"


def make_parts(groups: list[Group]) -> Iterator[Part]:
    if figures := [plot_point_sets(group) for group in groups if group.has_arrays(ARRAYS_NAME)]:
        text = (
            "The first test sets with several patterns. A point's shape is its true pattern, and "
            "its colour is the capsule that claims it. The summary's One capsule gives every point "
            "to the same capsule."
        )
        yield Part("segmentation", "Points by object capsule", text, figures)


def plot_point_sets(group: Group) -> Figure:
    arrays = group.runs[0].arrays[ARRAYS_NAME]
    figure = Figure((7.2, 3.9), layout="constrained")
    figure.suptitle(group.label, fontsize=10)
    sets = arrays["points"], arrays["owners"], arrays["segments"]
    for ax, points, owners, segments in zip(figure.subplots(2, 4).flat, *sets, strict=False):
        for segment in np.unique(segments[segments >= 0]):
            colors = [COLORS[owner % len(COLORS)] for owner in owners[segments == segment]]
            marker = MARKERS[segment % len(MARKERS)]
            ax.scatter(*points[segments == segment].T, s=22, c=colors, marker=marker)
        ax.set(xticks=[], yticks=[])
        ax.set_aspect("equal", "datalim")
    return figure
