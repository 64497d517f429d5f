"""Tables of the runs that start from trained weights."""

from documents import Blocks
from documents.records import read_benchmark, read_study
from ibcaps_jax.report import Group, Table
from ibcaps_jax.report.summary import format_epochs_and_seeds
from ibcaps_jax.report.table import format_percent

HEADERS = ["Epochs", "Seeds", "Validation, %", "Test, %"]


def _format_cells(group: Group) -> list[str]:
    keys = ("validation_accuracy", "clean_accuracy")
    return [
        *format_epochs_and_seeds(group),
        *(format_percent(group.stack_results(k)) for k in keys),
    ]


def _list_groups(per_class: int) -> list[Group]:
    return [g for g in read_study("fine_tuning") if g.settings["data.per_class"] == per_class]


def make_pretrained_table() -> Table:
    rows = [
        [
            f"{group.model_title} on `{group.settings['model.stem']}`",
            f"{group.results['data']['test_examples']:,}",
            *_format_cells(group),
        ]
        for group in _list_groups(100)
    ]
    return Table(["CIFAR-10, 100 images a class", "Test images", *HEADERS], rows)


def make_transfer_table() -> Table:
    rows = [
        [
            group.dataset_title,
            "The other dataset" if group.settings["train.init_from"] else "Scratch",
            str(group.settings["train.muon_rate"]),
            *_format_cells(group),
        ]
        for group in _list_groups(10)
    ]
    return Table(["10 images a class", "From", "Muon rate", *HEADERS], sorted(rows), label_count=2)


def make_speed_table() -> Table:
    rows = [
        [
            f"`{row['stem']}`",
            str(row["resolution"]),
            *(f"{1000 * row[key]:.0f}" for key in ("jax_cpu_seconds", "pytorch_cpu_seconds")),
        ]
        for row in read_benchmark("pretrained_features")["rows"]
    ]
    return Table(["CPU time for an image", "Pixels", "This library, ms", "PyTorch, ms"], rows)


BLOCKS: Blocks = {
    "pretrained": make_pretrained_table,
    "transfer": make_transfer_table,
    "pretrained-speed": make_speed_table,
}
