import json
import sys
import zipfile

import accelerator
from job.items import list_items
from job.scheduler import Item, run_items


def make_item(directory, name, program="", exclusive=False):
    """An item that runs `program`, and then writes the names of the files that it finds."""
    finish = f"open({name!r}, 'w').write(' '.join(sorted(os.listdir())))"
    command = [sys.executable, "-c", f"import os, sys, time\n{program}\n{finish}"]
    return Item(name, command, [directory / name], exclusive)


def test_a_failure_costs_one_item_and_an_exclusive_item_has_the_device_alone(tmp_path):
    items = [
        make_item(tmp_path, "failing", "sys.exit(1)"),
        make_item(tmp_path, "earlier", "while not os.path.exists('compiled'): time.sleep(0.01)"),
        make_item(tmp_path, "timing", "os.mkdir('compiled'); sys.stdin.read()", exclusive=True),
        make_item(tmp_path, "later"),
    ]
    outcomes = [(o.item.name, o.status) for o in run_items(items, 4, 120, tmp_path)]
    assert sorted(outcomes[:2]) == [("earlier", "finished"), ("failing", "failed")]
    assert outcomes[2:] == [("timing", "finished"), ("later", "finished")]
    assert (tmp_path / "timing").read_text() == "compiled earlier logs timing"


def test_the_deadline_interrupts_one_item_and_starts_no_other(tmp_path):
    items = [make_item(tmp_path, "slow", "time.sleep(600)"), make_item(tmp_path, "next")]
    assert [(o.item.name, o.status) for o in run_items(items, 1, 0.3, tmp_path)] == [
        ("slow", "interrupted")
    ]


def test_checks_and_the_benchmark_precede_the_main_grid_our_recipes_and_other_seeds(tmp_path):
    names = [item.name for item in list_items(tmp_path, "gpu", 6, rehearsal=False)]
    assert len(names) == len(set(names)) == 5 + 41 + 9 + 41
    assert names[0] == "accelerator/tests" and names[3] == "accelerator/pytorch"
    assert all(name.endswith("capsnet-paper-seed=0") for name in names[5:13])
    assert all(name.startswith("recipes_accelerator/") for name in names[13:21])
    assert names[21].startswith("scae_accelerator/")
    assert all("seed=0" in name for name in names[22:55])
    assert names[55] == "paper/mnist-ibcapsnet-paper-seed=others"


def test_a_rehearsal_packs_its_results_and_a_second_call_finds_nothing_to_do(tmp_path, capsys):
    pattern = "tests|/mnist-lenet-seed=0$"
    arguments = ["--minutes=5", "--rehearse", f"--workdir={tmp_path}", f"--only={pattern}"]
    accelerator.main(arguments)
    with zipfile.ZipFile(tmp_path / "rehearsal/results.zip") as archive:
        tests, run = (json.loads(archive.read(name)) for name in archive.namelist())
    assert (tests["failed"], run["config"]["model"]["name"]) == ({}, "lenet")
    assert tests["passed"] > 0
    assert capsys.readouterr().out.count("finished") == 2
    accelerator.main([*arguments, "--list"])
    assert not capsys.readouterr().out.strip()
