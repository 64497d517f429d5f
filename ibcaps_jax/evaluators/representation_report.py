"""The report's parts for the evaluator `representation`."""

from collections.abc import Iterator

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ibcaps_jax.report import Group, Part, Table
from ibcaps_jax.report.table import format_percent
from ibcaps_jax.text import escape_controls

ARRAYS_NAME = "representation"
HEADERS = {
    "cluster_accuracy": "k-means, %",
    "held_out_cluster_accuracy": "k-means from training, %",
    "linear_accuracy": "Linear, %",
}
ROW_TITLES = {"features": "Trained model", "untrained": "Untrained model"}
MAX_LEGEND_CLASSES = 20


def make_parts(groups: list[Group]) -> Iterator[Part]:
    if measured := [group for group in groups if group.has_result("representation")]:
        text = (
            "k-means has a cluster for each class, matched one to one. The first column fits both "
            "on the test images; the others fit on training images. Labels never reach the model."
        )
        table = make_representation_table(measured)
        yield Part("representation", "Classes in the features", text, [table])
    if figures := [plot_clusters(group) for group in groups if group.has_arrays(ARRAYS_NAME)]:
        text = "The first two principal components of test images' features, of the first seed."
        yield Part("clusters", "Clusters", text, figures)


def make_representation_table(groups: list[Group]) -> Table:
    rows = [
        [
            group.label,
            ROW_TITLES.get(name, name.replace("_", " ").capitalize()),
            *(format_percent(group.stack_results("representation", name, key)) for key in HEADERS),
        ]
        for group in groups
        for name in group.results["representation"]
    ]
    return Table(["Model", "Features", *HEADERS.values()], rows, 2).drop_empty_columns()


def plot_clusters(group: Group) -> Figure:
    arrays, names = group.runs[0].arrays[ARRAYS_NAME], group.results["data"]["class_names"]
    points = arrays["projection"]
    labels = arrays.get("labels", np.zeros(len(points), int))
    colormap = matplotlib.colormaps["tab10" if len(names) <= 10 else "tab20"]
    figure = Figure((5.6, 4.2), layout="constrained")
    ax = figure.subplots()
    ax.scatter(
        points[:, 0],
        points[:, 1],
        s=6,
        c=colormap(labels % colormap.N),
        linewidths=0,
        rasterized=True,
    )
    ax.set(xticks=[], yticks=[])
    ax.set_title(group.label, fontsize=10)
    if "labels" in arrays and len(names) <= MAX_LEGEND_CLASSES:
        handles = [ax.scatter([], [], color=colormap(index)) for index in range(len(names))]
        texts = [escape_controls(name)[:24] for name in names]
        figure.legend(handles, texts, loc="outside right center", frameon=False, fontsize=8)
    return figure
