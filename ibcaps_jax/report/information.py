"""The information plane: the bottleneck's rate against accuracy, over training and over β."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ibcaps_jax.errors import UserError
from ibcaps_jax.report.charts import COLORS, add_legend, make_panels, plot_mean
from ibcaps_jax.report.groups import Group
from ibcaps_jax.report.parts import Part
from ibcaps_jax.report.reading import Run, read_runs


class Trajectory(NamedTuple):
    """One run's path. The rate is a class capsule's KL from its prior, in nats."""

    workdir: Path | None
    beta: float
    seed: int
    epochs: np.ndarray  # of each row of the log
    rates: np.ndarray  # on the training batches since the previous row
    accuracies: np.ndarray  # on the same batches
    test_rate: float | None  # of the selected weights, from the evaluator `reconstructions`
    test_accuracy: float


def read_information_plane(*paths: str | Path) -> list[Trajectory]:
    """Returns the trajectory of each run with a bottleneck in or below `paths`, by β and seed."""
    if not (runs := [run for run in read_runs(paths) if _has_rate(run)]):
        raise UserError(f"No run in {', '.join(map(str, paths))} has logged a KL term.")
    return sorted(map(_make_trajectory, runs), key=lambda each: (each.beta, each.seed))


def _has_rate(run: Run) -> bool:
    history = run.results.get("history") or [{}]
    return {"kl", "accuracy"} <= history[0].keys() and "clean_accuracy" in run.results["metrics"]


def _make_trajectory(run: Run) -> Trajectory:
    history, config, metrics = (run.results[key] for key in ("history", "config", "metrics"))
    epochs, rates, accuracies = np.array([[r["epoch"], r["kl"], r["accuracy"]] for r in history]).T
    return Trajectory(
        run.path and run.path.parent,
        *(config["loss"]["beta"], config["seed"], epochs, rates, accuracies),
        *(metrics.get("kl_nats"), metrics["clean_accuracy"]),
    )


def make_information_parts(groups: list[Group]) -> Iterator[Part]:
    if variational := [group for group in groups if _has_rate(group.runs[0])]:
        text = "Each line is the first seed's training, and its star the selected weights' test."
        figure = plot_information_plane(variational)
        yield Part("information_plane", "The information plane", text, [figure])


def plot_information_plane(groups: list[Group]) -> Figure:
    figure, (ax,) = make_panels(1, len(groups), 8)
    for group in groups:
        path = _make_trajectory(group.runs[0])
        plot_mean(ax, group, path.rates, 100 * path.accuracies[None])
        if path.test_rate is not None:
            color = COLORS[group.style_index]
            ax.plot(path.test_rate, 100 * path.test_accuracy, "*", color=color, ms=14, mec="white")
    ax.set(xlabel="Rate: KL of a class capsule, nats", ylabel="Accuracy, %")
    return add_legend(figure)
