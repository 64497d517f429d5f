"""The summary: a row for each group, and a column for each entry of the runs' "metrics"."""

from ibcaps_jax.metrics import has_unequal_classes
from ibcaps_jax.report.groups import Group
from ibcaps_jax.report.parts import Part, load_extensions
from ibcaps_jax.report.table import MISSING, Number, Table, format_mean, format_percent

EPOCH_AND_SEED_HEADERS = ("Epochs", "Seeds")
METRIC_HEADERS = {  # These columns come first. Any other metric's header is made from its name.
    "clean_accuracy": "Clean, %",
    "balanced_accuracy": "Balanced, %",
    "mean_corrupted_accuracy": "Corrupted, %",
    "held_out_accuracy": "Held out, %",
}
METRIC_DESCRIPTIONS = {
    "mean_corrupted_accuracy": "Corrupted is the mean over the four standard corruptions and "
    "their levels, under the pixel protocol.",
    "held_out_accuracy": "Held out is the mean over eight corruptions that no model trains on.",
}
OMITTED_METRICS = ("kl_nats",)  # It has a chart of its own.
COST_HEADERS = {"train_seconds": "Training, s", "train_images_per_second": "Images/s"}


def make_summary_part(groups: list[Group]) -> Part:
    names = _list_metric_names(groups)
    sentences = [
        "Test results of the weights that did best on the validation split.",
        *["The best is chosen by validation, never by test."] * any(g.is_best for g in groups),
        *(text for name, text in METRIC_DESCRIPTIONS.items() if name in names),
        "With several seeds, ± and the shaded bands are one standard deviation.",
    ]
    return Part("summary", "Summary", " ".join(sentences), [make_summary_table(groups)])


def make_summary_table(groups: list[Group]) -> Table:
    """Returns a row for each of the labelled `groups`, without columns that are empty for all."""
    added_columns = [column for extension in load_extensions() for column in extension.columns]
    columns = [("Parameters", [_format_count(group, "parameters") for group in groups])]
    for name in dict.fromkeys([*METRIC_HEADERS, *_list_metric_names(groups)]):
        columns.append((_format_header(name), [_format_metric(group, name) for group in groups]))
        columns += [
            (column.header, list(map(column.format_cell, groups)))
            for column in added_columns
            if column.after_metric == name
        ]
    scored = [group for group in groups if group.has_result("selection")]
    for metric in dict.fromkeys(group.results["selection"]["metric"] for group in scored):
        header = f"Validation {_format_header(metric).lower()}".replace(" accuracy,", ",")
        columns.append((header, [_format_validation(group, metric) for group in groups]))
    if any(group.is_best for group in groups):
        columns.append(("Selected", ["best" if group.is_best else "" for group in groups]))
    for key, header in COST_HEADERS.items():
        columns.append((header, [_format_count(group, key) for group in groups]))
    rows = [
        [group.label, *format_epochs_and_seeds(group), *(cells[index] for _, cells in columns)]
        for index, group in enumerate(groups)
    ]
    headers = ["Model", *EPOCH_AND_SEED_HEADERS, *(header for header, _ in columns)]
    return Table(headers, rows).drop_empty_columns()


def format_epochs_and_seeds(*groups: Group) -> list[str]:
    """Returns the cells under `EPOCH_AND_SEED_HEADERS`, for one row made from `groups`."""
    seed_counts = sorted({len(group.runs) for group in groups})
    seeds = Number(" or ".join(map(str, seed_counts)), seed_counts[0])
    planned: int = groups[0].settings["train.epochs"]
    fewest = min(int(run.results.get("epochs", planned)) for group in groups for run in group.runs)
    epochs = str(planned) if fewest == planned else f"{planned}, stopped from {fewest}"
    return [epochs, seeds]


def _list_metric_names(groups: list[Group]) -> list[str]:
    names = (name for group in groups for run in group.runs for name in run.results["metrics"])
    return [name for name in dict.fromkeys(names) if name not in OMITTED_METRICS]


def _format_header(name: str) -> str:
    if name in METRIC_HEADERS:
        return METRIC_HEADERS[name]
    if name.endswith("accuracy"):
        return f"{name.removesuffix('_accuracy').replace('_', ' ').capitalize()}, %"
    return name


def _format_metric(group: Group, name: str) -> str:
    is_redundant = "per_class" in group.results and not has_unequal_classes(group.results)
    if name == "balanced_accuracy" and is_redundant:
        return MISSING
    values = group.stack_results("metrics", name)
    return format_percent(values) if name.endswith("accuracy") else format_mean(values)


def _format_validation(group: Group, metric: str) -> str:
    if group.results.get("selection", {}).get("metric") != metric:
        return MISSING
    scores = group.stack_results("selection", "score")
    return format_percent(scores) if metric.endswith("accuracy") else format_mean(scores)


def _format_count(group: Group, key: str) -> str:
    if not group.has_result(key):
        return MISSING
    mean = group.stack_results(key).mean()
    return Number(f"{mean:,.0f}", mean)
