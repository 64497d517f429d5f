"""What the accelerator job runs, most valuable first. Outputs are laid out as results/ is."""

import collections
import json
import re
import sys
from pathlib import Path

from ibcaps_jax.config import get_config, list_study_requests
from job.scheduler import Item

EXPERIMENTS = Path(__file__).absolute().parents[1]
NUMERICAL_TESTS = [
    *("tests/ops", "tests/layers", "tests/models", "tests/training/test_augmentation.py"),
    *("tests/test_corruptions.py", "tests/test_losses.py"),
]
OTHER_SEEDS = "seed=others"
FIGURE_ARRAYS = ("reconstructions.npz", "parts.npz", "representation.npz")  # if a run has them
REHEARSAL = {
    "model.channels": 8,
    "model.capsule_types": 2,
    "model.decoder_widths": (8,),
    "data.name": "fashion_mnist_sample",
    "data.train_limit": 64,
    "data.test_limit": 20,
    "train.batch_size": 16,
    "train.epochs": 2,
    "eval.corruptions": (),
}


def list_items(directory, platform, worker_count, rehearsal):
    overrides = REHEARSAL if rehearsal else {}
    return [
        *_list_checks(directory, worker_count, overrides),
        *_list_benchmarks(directory, platform, overrides),
        *_list_runs(directory, overrides),
    ]


def _make_script_item(directory, name, script, *arguments, exclusive=False):
    """`arguments` name the script's output file by `{}`."""
    output = f"accelerator/{name}.json"
    arguments = [output if argument == "{}" else argument for argument in arguments]
    command = [sys.executable, str(EXPERIMENTS / script), *arguments]
    return Item(f"accelerator/{name}", command, [directory / output], exclusive)


def _list_checks(directory, worker_count, overrides):
    tests = ["tests/test_losses.py"] if overrides else NUMERICAL_TESTS
    processes = [f"-n{worker_count}", "--dist=load"] if worker_count > 1 else ["-n0"]
    script = "benchmarks/device_checks.py"
    yield _make_script_item(directory, "tests", script, "tests", "{}", *processes, *tests)
    for recipe in ("paper", "tuned"):
        values = json.dumps(overrides | {"recipe": recipe})
        yield _make_script_item(directory, f"resume_{recipe}", script, "resume", "{}", values)


def _list_benchmarks(directory, platform, overrides):
    if platform == "tpu":  # It has no peer, and only one process can hold the chip.
        program = "from ibcaps_jax.cli import main; main()"
        command = [sys.executable, "-c", program, "bench", "--json=accelerator/bench.json"]
        yield Item("accelerator/bench", command, [directory / "accelerator/bench.json"])
        return
    for name, suite in (("pytorch", "cuda"), ("variants", "variants")):
        arguments = ["{}", f"--suite={suite}", "--wait", "--rounds=5", "--window=0.08"]
        if overrides:
            arguments += ["--first=1", f"--overrides={json.dumps(overrides)}"]
        script = "benchmarks/against_pytorch.py"
        yield _make_script_item(directory, name, script, *arguments, exclusive=True)


def _get_priority(name):
    """Seed 0 first: the main grid, our recipes, the authors' set-up, and then the rest."""
    stages = [
        re.search(r"-(ibcapsnet|capsnet)-paper-seed=[^-]+$", name),
        not name.startswith("paper/"),
        re.search(r"-(ibcapsnet|authors_capsnet)-authors-seed=[^-]+$", name),
        True,
    ]
    return OTHER_SEEDS in name, list(map(bool, stages)).index(True)


def _list_runs(directory, overrides):
    """Yields an item for each run of seed 0, and one for all its other seeds as one program."""
    stacks = collections.defaultdict(dict)
    for study in ("paper", "recipes_accelerator", "scae_accelerator"):
        for name, request in list_study_requests(get_config(study)).items():
            item_name = re.sub(r"seed=[1-9]\d*", OTHER_SEEDS, f"{study}/{name}")
            stacks[item_name][f"{study}/{name}"] = request | overrides
    for item_name in sorted(stacks, key=_get_priority):
        command = [sys.executable, str(EXPERIMENTS / "job/train.py"), json.dumps(stacks[item_name])]
        files = ["results.json", *(FIGURE_ARRAYS if OTHER_SEEDS not in item_name else ())]
        outputs = [
            directory / name / file for name in reversed(stacks[item_name]) for file in files
        ]
        yield Item(item_name, command, outputs)
