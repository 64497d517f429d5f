"""The report's parts for the evaluator `reconstructions`."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibcaps_jax.report import Group, Part
from ibcaps_jax.report.charts import add_legend, make_panels, plot_mean

ARRAYS_NAME = "reconstructions"
MAX_IMAGE_PANEL_COLUMNS = 3
MAX_EMBEDDED_SIDE = 64  # Larger images are resampled to the figure's resolution, to bound its size.
ACCURACY_TITLES = {"clean_accuracy": "Clean", "mean_corrupted_accuracy": "Corrupted"}


def make_parts(groups: list[Group]) -> Iterator[Part]:
    decoded = [group for group in groups if group.has_result("reconstruction_error")]
    with_images = [group for group in decoded if ARRAYS_NAME in group.runs[0].arrays]
    if decoded:
        figures = [plot_reconstructions(with_images)] if with_images else []
        figures.append(plot_reconstruction_error(decoded))
        text = "Each is decoded from the predicted class's capsule. Images are of the first seed."
        yield Part("reconstructions", "Reconstructions under rising noise", text, figures)
    if variational := [group for group in groups if group.has_result("kl_by_dimension")]:
        text = "The KL is summed over a capsule's dimensions and averaged over classes and images."
        yield Part("kl", "What the bottleneck keeps", text, [plot_kl(variational)])
    if with_images:
        text = "The first test image's winning capsule, with one dimension moved in each column."
        yield Part("traversals", "Latent traversals", text, list(map(plot_traversals, with_images)))


def plot_reconstructions(groups: list[Group]) -> Figure:
    """Plots the first group's noisy inputs, and the outputs of each group with the same inputs."""
    arrays = [(group.label, group.runs[0].arrays[ARRAYS_NAME]) for group in groups]
    inputs, levels = arrays[0][1]["inputs"], arrays[0][1]["levels"]
    panels = [("Input", inputs)]
    panels += [(label, a["outputs"]) for label, a in arrays if np.array_equal(a["inputs"], inputs)]
    _, image_count, height, width, _ = inputs.shape
    column_count = min(len(panels), MAX_IMAGE_PANEL_COLUMNS)
    row_count = math.ceil(len(panels) / column_count)
    row_inches = np.clip(3.2 * image_count * height / (len(levels) * width), 1, 6) + 1.2
    figure = Figure((3.3 * column_count, row_inches * row_count), layout="constrained")
    for index, (label, images) in enumerate(panels, 1):
        ax = figure.add_subplot(row_count, column_count, index)
        _draw_image_grid(ax, images, label.replace(" (", "\n("), [f"{x:g}" for x in levels])
        ax.set_xlabel("Additive noise level")
    return figure


def plot_traversals(group: Group) -> Figure:
    arrays = group.runs[0].arrays[ARRAYS_NAME]
    images, offsets = arrays["traversals"].swapaxes(0, 1), arrays["offsets"]
    figure = Figure((4.9, 2.9), layout="constrained")
    ax = figure.subplots()
    _draw_image_grid(ax, images, group.label, [str(n + 1) for n in range(len(images))])
    ax.set_yticks(
        images.shape[2] * (np.arange(len(offsets))[::3] + 0.5), [f"{x:+.2f}" for x in offsets[::3]]
    )
    ax.set(xlabel="Dimension", ylabel="Offset")
    ax.tick_params(labelsize=8)
    return figure


def plot_reconstruction_error(groups: list[Group]) -> Figure:
    figure, (ax,) = make_panels(1, len(groups), 8)
    for group in groups:
        levels = group.results["reconstruction_error"]["levels"]
        plot_mean(ax, group, levels, group.stack_results("reconstruction_error", "error"))
    ax.set(title="Mean squared error against the clean image", xlabel="Additive noise level")
    return add_legend(figure)


def plot_kl(groups: list[Group]) -> Figure:
    """Plots the KL of each dimension and, for several `groups`, accuracy against the total KL."""
    keys = [key for key in ACCURACY_TITLES if sum(g.has_result(key) for g in groups) > 1]
    figure, (kl_ax, *accuracy_axes) = make_panels(1 + len(keys), len(groups), 3.4 if keys else 8)
    for group in groups:
        # Dimensions have no order of their own, so each class's are ranked before averaging.
        ranked = -np.sort(-group.stack_results("kl_by_dimension")).mean(1)
        plot_mean(kl_ax, group, 1 + np.arange(ranked.shape[1]), ranked)
        total = group.stack_results("kl_nats").mean()
        for ax, key in zip(accuracy_axes, keys, strict=True):
            if group.has_result(key):
                plot_mean(ax, group, [total], 100 * group.stack_results(key)[:, None])
            ax.set(title=f"{ACCURACY_TITLES[key]} accuracy, %", xlabel="KL, nats")
    kl_ax.set(title="KL of each dimension, nats", xlabel="Dimension, by rank")
    kl_ax.set_ylim(0, 1.1 * kl_ax.get_ylim()[1])
    kl_ax.locator_params("x", integer=True)
    return add_legend(figure)


def _draw_image_grid(ax: Axes, images: np.ndarray, title: str, column_labels: list[str]) -> None:
    """Draws uint8 `images` [columns, rows, height, width, channels]."""
    _, row_count, height, width, channel_count = images.shape
    grid = images.transpose(1, 2, 0, 3, 4).reshape(row_count * height, -1, channel_count)
    pixels = grid if channel_count == 3 else grid[..., 0]
    interpolation = "none" if max(height, width) <= MAX_EMBEDDED_SIDE else "auto"
    ax.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation=interpolation)
    ax.set_xticks(width * (np.arange(len(column_labels)) + 0.5), column_labels)
    ax.set_yticks([])
    ax.set_title(title, fontsize=10)
