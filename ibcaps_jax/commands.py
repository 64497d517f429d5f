"""What each subcommand of `ibcaps` does. Each imports what it needs, so that --help is instant."""

import csv
import itertools
import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import ibcaps_jax
from ibcaps_jax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from ibcaps_jax.results import Results

SHORT_METRIC_NAMES = {"clean_accuracy": "clean", "mean_corrupted_accuracy": "corrupted"}
UNPRINTED_METRICS = ("balanced_accuracy", "kl_nats")  # The first has its own line, if it matters.


def run_train(arguments: Namespace) -> None:
    """Train, evaluate and report a run or a study. The same command resumes it."""
    name, colon, recipe = arguments.config.rpartition(":")
    if not colon or recipe.endswith(".py") or "/" in recipe:  # as in C:\ or a URL
        name, recipe = arguments.config, None
    config = ibcaps_jax.get_config(name, recipe, arguments.overrides)
    workdir = arguments.workdir or ibcaps_jax.default_workdir(config, Path(name).stem)
    if arguments.dry_run:
        return _print_estimates(config, workdir)
    hosts = arguments.coordinator, arguments.num_processes, arguments.process_id
    if arguments.distributed or hosts != (None, None, None):
        from ibcaps_jax.training.distributed import join_hosts

        join_hosts(*hosts)
    results = ibcaps_jax.train(config, workdir)
    _print_results(results if "runs" in config else {config.model.name: results})
    print(f"Report: {workdir / 'report.html'}")


def _print_results(results_by_run: "dict[str, Results]") -> None:
    from ibcaps_jax.metrics import describe_classes
    from ibcaps_jax.report import Run
    from ibcaps_jax.report.comparisons import list_comparisons
    from ibcaps_jax.report.groups import group_runs

    for name, results in results_by_run.items():
        metrics = (item for item in results["metrics"].items() if item[0] not in UNPRINTED_METRICS)
        line = f"{name}: {', '.join(_format_metric(*item) for item in metrics)}"
        if selection := results.get("selection"):
            line += f" (validation: {_format_metric(selection['metric'], selection['score'])})"
        print(line, *describe_classes(results), sep="\n  ")
    names = {Run(results): name for name, results in results_by_run.items()}
    for group in (g for _, groups in list_comparisons(group_runs(names)) for g in groups):
        if group.is_best:
            print(f"Best on validation: {', '.join(names[run] for run in group.runs)}")


def _format_metric(name: str, value: float | None) -> str:
    if value is not None and name.endswith("accuracy"):
        short_name = SHORT_METRIC_NAMES.get(name, name.removesuffix("_accuracy"))
        return f"{value:.2%} {short_name.replace('_', ' ')}"
    return f"{name} {'n/a' if value is None else format(value, '.4g')}"


def _print_estimates(config: "ConfigDict", workdir: Path) -> None:
    from ibcaps_jax.benchmark.estimate import estimate_runs

    total_seconds = 0.0
    for name, seconds in estimate_runs(config, workdir):
        total_seconds += seconds or 0
        duration = "finished" if seconds is None else f"{seconds / 60:.1f} min"
        print(f"{duration:>10}  {name}", flush=True)
    print(f"About {total_seconds / 60:,.0f} minutes in all on this device, in {workdir}")


def run_evaluate(arguments: Namespace) -> None:
    """Measure a run again, on other data or under other corruptions, and print JSON."""
    results = ibcaps_jax.evaluate(
        arguments.run, arguments.data, arguments.overrides, arguments.output
    )
    print(json.dumps(results, indent=1))


def run_predict(arguments: Namespace) -> None:
    """Classify images, and print CSV: path,label,score, with one row for each label."""
    from ibcaps_jax.data.directory import find_images
    from ibcaps_jax.text import escape_formula

    files = []
    for path in arguments.images:
        if not (found := find_images(path) if path.is_dir() else [str(path)] * path.exists()):
            raise UserError(f"There is no image at {path}.")
        files += found
    model = ibcaps_jax.load(arguments.run, arguments.overrides)
    if not (model.class_names and model.task.predicts_labels):
        raise UserError(
            f"{arguments.run} was trained without labels, so it predicts none. In Python, "
            "ibcaps_jax.load(RUN).extract_features(images) gives its representation."
        )
    chunks = model.iterate_outputs("scores", files)
    chunks = itertools.chain([next(chunks)], chunks)  # An early error leaves the output empty.
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")  # type: ignore[union-attr]
    writer = csv.writer(sys.stdout)
    writer.writerow(["path", "label", "score"])
    rows = (
        row for scores in chunks for row in zip(scores, model.task.predict(scores), strict=True)
    )
    for file, (scores, predicted) in zip(files, rows, strict=True):
        indices = predicted.reshape(-1)
        if predicted.dtype == bool:
            indices = [index for index in (-scores).argsort() if predicted[index]]
        for index in indices:
            texts = map(escape_formula, (file, model.class_names[index]))
            writer.writerow([*texts, f"{scores[index]:.6f}"])
        if not len(indices):
            writer.writerow([escape_formula(file), "", ""])


def run_export(arguments: Namespace) -> None:
    """Write a run's model as a jax.export artifact, which needs only JAX."""
    model = ibcaps_jax.load(arguments.run)
    model.export(arguments.file)
    print(f"Wrote {arguments.file}: float32 {['batch', *model.image_shape]} in [0, 1] to scores.")
    if model.task.predicts_labels:
        print(f"Classes: {json.dumps(model.class_names)}")


def run_report(arguments: Namespace) -> None:
    """Compare any runs or studies: one page, and its tables and figures as files."""
    ibcaps_jax.compare(*arguments.runs).save(arguments.output)
    print(f"Report: {arguments.output / 'report.html'}")


def run_bench(arguments: Namespace) -> None:
    """Measure each model's speed and size on this device."""
    from ibcaps_jax import runtime
    from ibcaps_jax.benchmark.table import make_benchmark_table
    from ibcaps_jax.files import FORMAT, write_json

    given = {key: getattr(arguments, key) for key in ("models", "shapes", "classes", "rounds")}
    given = {key: value for key, value in given.items() if value is not None}
    rows = ibcaps_jax.bench(**given, overrides=arguments.overrides)
    print(make_benchmark_table(rows).markdown(literal=True))
    if arguments.json:
        record = {"format": FORMAT, "environment": runtime.describe_environment(), "rows": rows}
        write_json(arguments.json, record)
