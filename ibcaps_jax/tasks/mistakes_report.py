"""The report's part on the test images that a model gets wrong with the highest scores."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from ibcaps_jax.data.dataset import FILE_KEY
from ibcaps_jax.report import Group, Part, Table
from ibcaps_jax.report.charts import draw_image_grid
from ibcaps_jax.report.table import format_number


def make_mistake_parts(groups: list[Group]) -> Iterator[Part]:
    items: list[Table | Figure] = []
    for group in groups:
        arrays = group.runs[0].arrays.get(group.results["task"], {})
        if len(arrays.get("mistake_index", ())):
            names = group.results["data"]["class_names"]
            items += [plot_mistakes(group.label, arrays), make_mistake_table(arrays, names)]
    if items:
        text = "Of the first seed, highest score first. Some may be wrong labels."
        yield Part("mistakes", "The most confident mistakes", text, items)


def make_mistake_table(arrays: Mapping[str, np.ndarray], class_names: Sequence[str]) -> Table:
    rows = [
        [
            str(rank),
            str(arrays[FILE_KEY][index]) if FILE_KEY in arrays else f"test image {index}",
            *(class_names[arrays[key][index]] for key in ("label", "predicted")),
            format_number(float(arrays["score"][index]), ".3f"),
        ]
        for rank, index in enumerate(arrays["mistake_index"], 1)
    ]
    return Table(["Rank", "Image", "Label", "Predicted", "Score"], rows, label_count=4)


def plot_mistakes(label: str, arrays: Mapping[str, np.ndarray]) -> Figure:
    images = np.pad(arrays["mistake_image"], [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=255)
    count, height, width, _ = images.shape
    size = max(0.75 * count, 4.5), 0.9 + 0.75 * min(height / width, 3)
    figure = Figure(size, layout="constrained")
    ranks = [str(rank + 1) for rank in range(count)]
    draw_image_grid(figure.subplots(), images[:, None], textwrap.fill(label, 60), ranks)
    return figure
