"""The report's parts for the evaluator `islands`."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from ibcaps_jax.evaluators.representation import project_features
from ibcaps_jax.report import Group, Part, Table
from ibcaps_jax.report.charts import draw_image_grid
from ibcaps_jax.report.table import format_mean

ARRAYS_NAME = "islands"
SEGMENT_KINDS = ("objects", "parts")


def make_parts(groups: list[Group]) -> Iterator[Part]:
    if measured := [group for group in groups if group.has_result("islands")]:
        text = (
            "The adjusted Rand index of k-means on each image's foreground columns after the last "
            "iteration, against the true segments: 1 is exact, and 0 is chance."
        )
        yield Part("island_scores", "Islands of agreement", text, [make_island_table(measured)])
    if figures := [plot_islands(group) for group in groups if group.has_arrays(ARRAYS_NAME)]:
        text = (
            "Each column's vector, coloured by its level's first three principal components in "
            "that image. An island is a region of one colour. Of the first seed."
        )
        yield Part("islands", "Islands across the iterations", text, figures)


def make_island_table(groups: list[Group]) -> Table:
    rows = []
    for group in groups:
        last = [group.stack_results("islands", kind, "model")[:, -1] for kind in SEGMENT_KINDS]
        scores = {f"Level {n + 1}": [x[:, n] for x in last] for n in range(last[0].shape[1])[::-1]}
        for name in group.results["islands"]["objects"]["baselines"]:
            scores[name.capitalize()] = [
                group.stack_results("islands", kind, "baselines", name) for kind in SEGMENT_KINDS
            ]
        rows += [[group.label, name, *map(format_mean, x)] for name, x in scores.items()]
    return Table(["Model", "Vectors", "Objects", "Parts"], rows, label_count=2)


def plot_islands(group: Group) -> Figure:
    arrays = group.runs[0].arrays[ARRAYS_NAME]
    image_count, iteration_count, level_count, *grid_shape, _ = arrays["states"].shape
    inches = min(0.9, 7 / (iteration_count + level_count))
    size = inches * (iteration_count + level_count) + 1, image_count * (inches * level_count + 0.35)
    figure = Figure(size, layout="constrained")
    figure.suptitle(group.label, fontsize=10)
    ratios = level_count, iteration_count
    axes = figure.subplots(image_count, 2, squeeze=False, width_ratios=ratios)
    for (left, right), image, states in zip(axes, arrays["images"], arrays["states"], strict=True):
        draw_image_grid(left, image[None, None], "", [""])
        left.set_axis_off()
        colors = np.stack([_color_vectors(level) for level in states.swapaxes(0, 1)[::-1]], 1)
        draw_image_grid(right, colors, "", [str(n + 1) for n in range(iteration_count)])
        names = [f"Level {n}" for n in range(level_count, 0, -1)]
        right.set_yticks(grid_shape[0] * (np.arange(level_count) + 0.5) - 0.5, names)
        right.set_xticks(grid_shape[1] * np.arange(iteration_count) - 0.5, minor=True)
        right.set_yticks(grid_shape[0] * np.arange(level_count) - 0.5, minor=True)
        right.grid(which="minor", color="white", lw=1.5)
        right.tick_params(which="both", length=0, labelsize=8)
    axes[-1, 1].set_xlabel("Iteration")
    return figure


def _color_vectors(vectors: np.ndarray) -> np.ndarray:
    """[iterations, rows, columns, dim] → uint8 RGB, about each iteration's own mean."""
    centred = vectors - vectors.mean((1, 2), np.float32, keepdims=True)
    components = project_features(centred.reshape(-1, vectors.shape[-1]), 3)
    components /= np.maximum(np.abs(components).max(0), 1e-12)
    return (127.5 * (components + 1)).astype(np.uint8).reshape(*vectors.shape[:3], 3)
