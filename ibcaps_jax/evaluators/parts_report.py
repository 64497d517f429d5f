"""The report's parts for the evaluator `parts`."""

import math
from collections.abc import Iterator, Mapping

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ibcaps_jax.report import Group, Part
from ibcaps_jax.report.charts import draw_image_grid

ARRAYS_NAME = "parts"
TEMPLATES_PER_ROW = 8
SHOWN_PARTS = 10


def make_parts(groups: list[Group]) -> Iterator[Part]:
    arrays = [(g.label, g.runs[0].arrays[ARRAYS_NAME]) for g in groups if g.has_arrays(ARRAYS_NAME)]
    if not arrays:
        return
    text = "Each part's template, in its mean colour and at full contrast. Of the first seed."
    yield Part("templates", "Learned templates", text, [plot_templates(*a) for a in arrays])
    text = (
        "Each row is a test image, its reconstruction, its parts in the colour of the object "
        "capsule that claims them, and the warped parts that contribute most."
    )
    yield Part("parts", "Images taken apart", text, [plot_parses(*a) for a in arrays])


def plot_templates(label: str, arrays: Mapping[str, np.ndarray]) -> Figure:
    templates = arrays["templates"]
    row_count = math.ceil(len(templates) / TEMPLATES_PER_ROW)
    figure = Figure((6.4, 0.4 + 0.8 * row_count), layout="constrained")
    figure.suptitle(label, fontsize=10)
    for index, template in enumerate(templates, 1):
        ax = figure.add_subplot(row_count, TEMPLATES_PER_ROW, index)
        pixels = template if template.shape[-1] == 3 else template[..., 0]
        ax.imshow(pixels / max(pixels.max(), 1), cmap="gray", vmin=0, vmax=1, interpolation="none")
        ax.set_axis_off()
    return figure


def plot_parses(label: str, arrays: Mapping[str, np.ndarray]) -> Figure:
    parts = _convert_to_rgb(arrays["part_images"])
    colors = matplotlib.colormaps["tab20"](arrays["owners"] * 2 % 20 + arrays["owners"] // 10 % 2)
    tinted = np.einsum("nphw,npc->nhwc", parts.mean(-1), colors[..., :3])
    order = np.argsort(-parts.sum((2, 3, 4), dtype=int))[:, :SHOWN_PARTS]
    largest = np.take_along_axis(parts, order[..., None, None, None], 1)
    largest = largest * (255 / np.maximum(largest.max((1, 2, 3, 4), keepdims=True), 1))
    whole = [*(_convert_to_rgb(arrays[key]) for key in ("images", "reconstructions")), tinted]
    columns = np.uint8(np.clip([*whole, *largest.swapaxes(0, 1)], 0, 255))
    columns = np.pad(columns, [(0, 0), (0, 0), (0, 1), (0, 1), (0, 0)], constant_values=90)
    aspect = columns.shape[1] * columns.shape[2] / (len(columns) * columns.shape[3])
    figure = Figure((8, 0.7 + 8 * min(aspect, 1)), layout="constrained")
    names = ["Image", "Model", "Objects", *(f"Part {n + 1}" for n in range(order.shape[1]))]
    draw_image_grid(ax := figure.subplots(), columns, label, names)
    ax.tick_params(labelsize=8)
    return figure


def _convert_to_rgb(images: np.ndarray) -> np.ndarray:
    return images if images.shape[-1] == 3 else images[..., :1].repeat(3, -1)
