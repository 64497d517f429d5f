"""Tables from the benchmarks."""

from documents import Blocks
from documents.records import read_benchmark
from ibcaps_jax.benchmark import BenchmarkRow
from ibcaps_jax.benchmark.table import make_benchmark_table
from ibcaps_jax.registry import MODELS
from ibcaps_jax.report import Table
from ibcaps_jax.report.table import MISSING

WORKLOADS = {"train": "Training step", "infer": "Predicting a batch", "latency": "Predicting one"}
PEER_STYLES = ("plain", "tuned", "compiled")


def _format_shape(row: BenchmarkRow) -> str:
    return "x".join(map(str, row["image_shape"]))


def format_ratio(row: BenchmarkRow, workload: str) -> str:
    low, high = row[f"{workload}_ratio_range"]
    return f"{row[f'{workload}_ratio']:.2f}x ({low:.1f} to {high:.1f})"


def _find_fastest_peer(row: BenchmarkRow, workload: str) -> BenchmarkRow:
    return min((row[style] for style in PEER_STYLES), key=lambda peer: peer[f"{workload}_ratio"])


def describe_headline_speed() -> str:
    rows = read_benchmark("pytorch")["rows"]
    plain, fastest = (
        "{:.2f}x to {:.2f}x".format(
            *(bound(p["train_ratio"] for p in peers) for bound in (min, max))
        )
        for peers in (
            [row["plain"] for row in rows],
            [_find_fastest_peer(r, "train") for r in rows],
        )
    )
    return (
        f"**On two CPU cores, IBCapsNet and CapsNet train {plain} as fast as in plain PyTorch**, "
        f"and {fastest} as fast as in tuned PyTorch ([method](docs/performance.md))."
    )


def make_pytorch_table() -> Table:
    rows = [
        [f"{MODELS.get_title(row['model'])}, {_format_shape(row)}: {label.lower()}"]
        + [f"{row[style][f'{workload}_ms']:,.1f}" for style in ("ours", *PEER_STYLES)]
        + [format_ratio(p, workload) for p in (row["plain"], _find_fastest_peer(row, workload))]
        for row in read_benchmark("pytorch")["rows"]
        for workload, label in WORKLOADS.items()
    ]
    header = ["Task", "Ours, ms", "Plain, ms", "Tuned, ms", "Compiled, ms"]
    return Table([*header, "Against plain", "Against the best"], rows)


def make_other_size_table() -> Table:
    rows = [
        [MODELS.get_title(row["model"]), _format_shape(row), row["classes"], row["batch_size"]]
        + [format_ratio(row["plain"], workload) for workload in WORKLOADS]
        for row in read_benchmark("pytorch_other_sizes")["rows"]
    ]
    return Table(["Model", "Image", "Classes", "Batch", *WORKLOADS.values()], rows)


def make_speedup_table() -> Table:
    """Returns the paper's Table II."""
    measured = read_benchmark("bench")["rows"]
    rows = [["Published, 28x28x1", "2.54x", "3.64x", MISSING, MISSING, "4.66%"]]
    for ours in (row for row in measured if row["model"] == "ibcapsnet"):
        for baseline in measured:
            if (baseline["model"], baseline["image_shape"]) != ("capsnet", ours["image_shape"]):
                continue
            rates = ("train_images_per_second", "infer_images_per_second")
            speedups = [ours[key] / baseline[key] for key in rates]
            speedups += [
                baseline[k] / ours[k] for k in ("aggregator_train_ms", "aggregator_infer_ms")
            ]
            reduction = 1 - ours["parameters"] / baseline["parameters"]
            iterations = f"{baseline['routing_iterations']} routing iteration(s)"
            label = f"Ours, {_format_shape(ours)}, {iterations}"
            rows.append([label, *(f"{speedup:.2f}x" for speedup in speedups), f"{reduction:.2%}"])
    header = ["IBCapsNet against CapsNet", "Training", "Inference", "Aggregator, training"]
    return Table([*header, "Aggregator, inference", "Fewer parameters"], rows)


def make_recipe_benchmark_table() -> Table:
    tables = {n: make_benchmark_table(read_benchmark(n)["rows"]) for n in ("tuned", "robust")}
    rows = [[f"`{name}`", *row[1:]] for name, table in tables.items() for row in table.rows]
    return Table(["Recipe", *tables["tuned"].header[1:]], rows)


def make_overhead_table() -> Table:
    record = read_benchmark("overheads")
    peers = (row for row in read_benchmark("pytorch")["rows"] if row["model"] == "ibcapsnet")
    peak_bytes = {_format_shape(row): row["ours"]["peak_resident_bytes"] for row in peers}
    columns = [
        [
            _format_shape(row),
            f"{row['step_flops'] / 1e9:.0f}",
            f"{row['step_flops_per_second'] / 1e9:.0f}",
            f"{row['matmul_flops_per_second'] / 1e9:.0f}",
            f"{row['share_of_limit']:.0%}",
            f"{record['epoch_share']:.0%}" if row["image_shape"] == [28, 28, 1] else MISSING,
            f"{row['sweep_share']:.0%}",
            f"{peak_bytes[_format_shape(row)] / 1e9:.2f}",
        ]
        for row in record["rows"]
    ]
    labels = [
        "IBCapsNet",
        "GFLOP in a training step",
        "The step, GFLOP/s",
        "A large matmul, GFLOP/s",
        "The step's rate, over the matmul's",
        "A real epoch's rate, over the bare step's",
        "The corruption sweep's rate, over `predict`'s",
        "The training process's peak memory, GB",
    ]
    header, *rows = zip(labels, *columns, strict=True)
    return Table(header, rows)


def make_command_table() -> Table:
    record = read_benchmark("commands")
    rows = [
        [f"{MODELS.get_title(row['model'])}, `{row['recipe']}`"]
        + [f"{seconds:.1f}" for seconds in row["seconds"].values()]
        for row in record["rows"]
    ]
    return Table(["Seconds", *(f"`{name}`" for name in record["rows"][0]["seconds"])], rows)


def describe_help_time() -> str:
    return f"`ibcaps --help` takes {read_benchmark('commands')['help_seconds']:.2f} s."


def make_loading_table() -> Table:
    rows = [
        [row["images"], f"{row['seconds']:.1f}", f"{row['added_bytes'] / 1e6:.0f}"]
        for row in read_benchmark("loading")["rows"]
    ]
    return Table(["PNGs of 32x32", "Seconds", "Peak memory, MB"], rows)


def describe_machine() -> str:
    record = read_benchmark("pytorch")
    environment, peer = record["environment"], record["rows"][0]["tuned"]
    return (
        f"Measured on {environment['cpu_cores']} cores of an {environment['device']}, "
        f"with jax {environment['versions']['jax']}. The comparison with PyTorch {peer['torch']} "
        f"ran on one {'with' if peer['bfloat16'] else 'without'} bfloat16 instructions."
    )


BLOCKS: Blocks = {
    "headline-speed": describe_headline_speed,
    "machine": describe_machine,
    "pytorch": make_pytorch_table,
    "other-sizes": make_other_size_table,
    "table-two": make_speedup_table,
    "bench": lambda: make_benchmark_table(read_benchmark("bench")["rows"]),
    "bench-recipes": make_recipe_benchmark_table,
    "overheads": make_overhead_table,
    "commands": make_command_table,
    "help-time": describe_help_time,
    "loading": make_loading_table,
}
