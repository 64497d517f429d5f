"""The tables and figures of docs/part-whole.md."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from documents import Blocks
from documents.records import label_groups, read_benchmark, read_study
from documents.speed import format_ratio
from ibcaps_jax.evaluators import parts_report, representation_report
from ibcaps_jax.evaluators.islands_report import SEGMENT_KINDS, plot_islands
from ibcaps_jax.evaluators.segmentation_report import plot_point_sets
from ibcaps_jax.report import Group, Table
from ibcaps_jax.report.comparisons import describe_settings
from ibcaps_jax.report.table import format_mean, format_percent

ABLATION_TITLES = {  # by a key that the run changes
    "loss.view_contrast": "Without the view contrast: SCAE's own losses",
    "loss.image_likelihood": "The view contrast alone",
    "model.part_attention": "The code's interleaved attention maps",
    "model.presence_mask": "The code's hard presence mask",
}


def find_group(study: str, **settings: object) -> Group:
    """Returns the one group with these `settings`, which have "__" for the dot."""
    (group,) = (
        group
        for group in read_study(study)
        if all(group.settings[key.replace("__", ".")] == value for key, value in settings.items())
    )
    return label_groups([group])[0]


def _find_final(model: str, dataset: str, **settings: object) -> Group:
    return find_group("part_whole", model__name=model, data__name=dataset, **settings)


def _format_minutes(group: Group) -> str:
    return f"{group.stack_results('train_seconds').mean() / 60:.0f}"


def _format_steps(group: Group) -> str:
    return f"{group.results['history'][-1]['step']:,}"


def make_representation_table(*datasets: str, model: str) -> Table:
    rows = []
    for group in (_find_final(model, dataset) for dataset in datasets):
        table = representation_report.make_representation_table([group])
        epochs = group.settings["train.epochs"]
        length = f"{epochs} epoch{'s' * (epochs > 1)}, {_format_minutes(group)} minutes"
        title = f"{group.dataset_title}, {length}"
        rows += [[title * (index == 0), *row[1:]] for index, row in enumerate(table.rows)]
    return Table(["Run", *table.header[1:]], rows, label_count=2)


def make_glom_variant_table() -> Table:
    rows = []
    for dim in (64, 128):
        group = find_group(
            "part_whole_ablations", data__name="mnist", model__name="glom", model__level_dim=dim
        )
        changes = (word for word in describe_settings(group, set(group.changes)) if "=" in word)
        scores = (
            format_percent(group.stack_results("representation", name, "linear_accuracy"))
            for name in ("features", "untrained")
        )
        rows.append([", ".join(changes), _format_minutes(group), *scores])
    return Table(["Changes to `tuned`", "Minutes", "Linear, %", "Untrained, %"], rows)


def make_ablation_table() -> Table:
    rows = []
    for group in read_study("part_whole_ablations/scae"):
        titles = [title for key, title in ABLATION_TITLES.items() if key in group.changes]
        scores = (
            format_percent(group.stack_results("metrics", key))
            for key in ("cluster_accuracy", "linear_accuracy")
        )
        rows.append(
            [
                titles[0] if titles else f"`{group.settings['recipe']}`",
                _format_steps(group),
                *scores,
            ]
        )
    rows.sort(key=lambda row: row[0] != "`tuned`")
    return Table(["Variant", "Steps", "k-means, %", "Linear, %"], rows)


def make_constellation_table() -> Table:
    tuned = _find_final("scae", "constellation")
    paper = find_group("part_whole_ablations", data__name="constellation")
    rows = [
        [
            f"`{group.settings['recipe']}`",
            _format_steps(group),
            _format_minutes(group),
            format_percent(group.stack_results("metrics", "segmentation_accuracy")),
        ]
        for group in (tuned, paper)
    ]
    one_capsule = format_percent(tuned.stack_results("metrics", "one_capsule_accuracy"))
    rows.append(["Every point to one capsule", "", "", one_capsule])
    return Table(["Recipe", "Steps", "Minutes", "Points right, %"], rows)


def make_island_table() -> Table:
    def format_level(group: Group, level: int) -> list[str]:
        scores = (group.stack_results("islands", kind, "model") for kind in SEGMENT_KINDS)
        return [str(len(group.runs)), *(format_mean(x[:, -1, level], 3) for x in scores)]

    tuned, control = (_find_final("glom", "scenes", model__attention=x) for x in (True, False))
    plain = find_group("part_whole_ablations", data__name="scenes")
    rows = [
        ["**`tuned`, top level**", *format_level(tuned, -1)],
        ["`tuned`, lowest level", *format_level(tuned, 0)],
        ["Trained without attention, top level", *format_level(control, -1)],
        ["Trained without the neighbour contrast, top level", *format_level(plain, -1)],
    ]
    for name in tuned.results["islands"]["objects"]["baselines"]:
        scores = [tuned.stack_results("islands", kind, "baselines", name) for kind in SEGMENT_KINDS]
        is_seeded = np.ptp(scores[0]) > 0
        cells = (format_mean(x if is_seeded else x[:1], 3) for x in scores)
        rows.append([name.capitalize(), str(len(tuned.runs)) * int(is_seeded), *cells])
    return Table(["Vectors", "Seeds", "ARI, objects", "ARI, parts"], rows)


def make_speed_table() -> Table:
    rows = [
        [f"`{row['recipe']}`, batch {row['batch_size']}"]
        + [f"{row[style]['train_ms']:,.0f}" for style in ("ours", "plain")]
        + [format_ratio(row["plain"], workload) for workload in ("train", "infer")]
        for row in read_benchmark("pytorch_scae")["rows"]
    ]
    return Table(["Recipe", "Our step, ms", "PyTorch's, ms", "Training", "Features"], rows)


def _plot_parts(plot: Callable[..., Figure]) -> Figure:
    return plot("", _find_final("scae", "mnist").runs[0].arrays[parts_report.ARRAYS_NAME])


BLOCKS: Blocks = {
    "scae-images": lambda: make_representation_table("mnist", "svhn", model="scae"),
    "scae-ablations": make_ablation_table,
    "scae-constellations": make_constellation_table,
    "scae-speed": make_speed_table,
    "glom-islands": make_island_table,
    "glom-variants": make_glom_variant_table,
    "glom-mnist": lambda: make_representation_table("mnist", model="glom"),
}
FIGURES: dict[str, Callable[[], Figure]] = {
    "scae_templates": lambda: _plot_parts(parts_report.plot_templates),
    "scae_parts": lambda: _plot_parts(parts_report.plot_parses),
    "scae_clusters": lambda: representation_report.plot_clusters(_find_final("scae", "mnist")),
    "scae_constellations": lambda: plot_point_sets(_find_final("scae", "constellation")),
    "glom_islands": lambda: plot_islands(_find_final("glom", "scenes", model__attention=True)),
}
