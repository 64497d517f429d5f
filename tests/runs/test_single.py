import json
import re

import jax
import numpy as np
import pytest
from helpers import (
    CLASSES,
    make_bars,
    make_tiny_config,
    make_train_arguments,
    read_log_rows,
    start_command,
    wait_for_exit,
)

import ibcaps_jax
from ibcaps_jax import UserError, devices, files


def read_tree(directory):
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in directory.rglob("*")}


def test_results_equal_a_recomputation_of_every_test_image(finished_run):
    results = json.loads((finished_run / "results.json").read_text())
    images, names = make_bars(131, seed=1)
    predicted = np.array(CLASSES)[ibcaps_jax.load(finished_run).predict(images)]
    assert results["clean_accuracy"] == np.mean(predicted == names) > 0.9
    assert results["data"]["test_examples"] == sum(results["confusion"]["count"]) == 131
    assert results["mean_corrupted_accuracy"] is None  # Three of the four were not measured.


def test_the_kl_and_the_reconstruction_error_equal_a_recomputation(finished_run):
    results, model = (
        json.loads((finished_run / "results.json").read_text()),
        ibcaps_jax.load(finished_run),
    )
    images = make_bars(131, seed=1)[0] / 255
    output = jax.device_get(jax.jit(model.module.apply)(model.variables, images))
    mean, log_variance = output.posterior
    kl = (mean**2 + np.exp(log_variance) - 1 - log_variance) / 2
    assert results["kl_nats"] == pytest.approx(kl.sum(-1).mean(), 1e-3)
    error = np.mean((output.reconstruction - images) ** 2)
    assert results["reconstruction_error"]["error"][0] == pytest.approx(error, 1e-3)


def test_the_best_validation_accuracy_chooses_the_weights(finished_run):
    results = json.loads((finished_run / "results.json").read_text())
    epochs = [row for row in read_log_rows(finished_run) if "validation_accuracy" in row]
    assert [row["epoch"] for row in epochs] == [1, 2, 3, 4, 5, 6]
    assert results["best_step"] == max((r["validation_accuracy"], r["step"]) for r in epochs)[1]


def test_the_weights_of_the_best_epoch_are_tested_and_loaded(tmp_path):
    """Every validation label is wrong, so validation accuracy falls as the model learns.

    An epoch is one step, so that the model is still untrained when it is first validated.
    """
    images, names = make_bars(60, seed=7)
    validation = images, np.append(np.roll(names[:30], 1), np.roll(names[30:], 2))
    data = {"train": make_bars(15), "validation": validation, "test": make_bars(131, seed=1)}
    results = ibcaps_jax.train(
        make_tiny_config(train__epochs=30, eval__corruptions=""), tmp_path, data
    )
    epochs = [row for row in read_log_rows(tmp_path) if "validation_accuracy" in row]
    best_accuracy, best_step = max((row["validation_accuracy"], row["step"]) for row in epochs)
    assert best_accuracy > epochs[-1]["validation_accuracy"]
    assert results["best_step"] == best_step

    model = ibcaps_jax.load(tmp_path)

    def compute_accuracy(images, names):
        return np.mean(np.array(CLASSES)[model.predict(images)] == names)

    assert compute_accuracy(*validation) == pytest.approx(best_accuracy)
    assert compute_accuracy(*data["test"]) == results["clean_accuracy"] < 0.9


def test_the_report_is_self_contained_and_text_stays_text(finished_run):
    page = (finished_run / "report.html").read_text()
    assert len(re.findall('<img alt="[^"]+" src="data:', page)) == page.count("<img") == 8
    assert not re.search("https?:|<script|<b>", page)


def test_running_a_finished_run_again_changes_nothing(run_copy, bars_file):
    before = read_tree(run_copy)
    results = ibcaps_jax.train(make_tiny_config(bars_file), run_copy)
    assert read_tree(run_copy) == before
    assert results == json.loads((run_copy / "results.json").read_text())


def test_another_config_or_other_data_is_refused(run_copy, bars_file):
    before = read_tree(run_copy)
    with pytest.raises(UserError, match=r"train\.epochs is 6 there and 7 here"):
        ibcaps_jax.train(make_tiny_config(bars_file, train__epochs=7), run_copy)
    with pytest.raises(UserError, match="different data: test_examples is 131 there and 9 here"):
        ibcaps_jax.train(make_tiny_config(), run_copy, (make_bars(180), make_bars(9, seed=1)))
    with pytest.raises(UserError, match="some pixels or labels have changed"):
        ibcaps_jax.train(make_tiny_config(), run_copy, (make_bars(180), make_bars(131, seed=2)))
    assert read_tree(run_copy) == before


@pytest.mark.parametrize("name", ["config.json", "data.json", "results.json", "checkpoints"])
def test_unrelated_files_are_never_overwritten(tmp_path, bars_file, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(UserError):
        ibcaps_jax.train(make_tiny_config(bars_file), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train", "data.json"),
        ("train", "results.json"),
        ("train", "checkpoints/66/progress.json"),
        ("load", "data.json"),
        ("load", "checkpoints/66/progress.json"),
    ],
)
def test_a_newer_format_is_refused(run_copy, bars_file, command, name):
    path = run_copy / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    if command == "train" and name.startswith("checkpoints"):
        (run_copy / "results.json").unlink()  # A finished run does not read its checkpoints.
    arguments = (make_tiny_config(bars_file), run_copy) if command == "train" else (run_copy,)
    with pytest.raises(UserError, match="format 99, from a newer version"):
        getattr(ibcaps_jax, command)(*arguments)


def test_a_workdir_inside_the_data_is_refused(tmp_path):
    with pytest.raises(UserError, match="inside the data directory"):
        ibcaps_jax.train(make_tiny_config(tmp_path), tmp_path / "runs/mine")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    files.write_json(tmp_path / "results.json", {"old": 1})
    monkeypatch.setattr(files.os, "fsync", raise_disk_full)
    with pytest.raises(UserError, match="No space left"):
        files.write_json(tmp_path / "results.json", {"new": 2})
    assert [json.loads(path.read_text()) for path in tmp_path.iterdir()] == [{"old": 1}]


def test_too_large_a_model_is_refused_before_it_is_allocated(tmp_path, bars_file, monkeypatch):
    config = ibcaps_jax.get_config(
        "custom", overrides={"data.image_size": 512, "model.stem": "paper"}
    )
    with pytest.raises(UserError, match=r"parameters, and the limit is 500,000,000\. Lower"):
        ibcaps_jax.train(config, tmp_path / "run", make_bars(9))
    monkeypatch.setattr(devices, "get_memory_bytes", lambda: 100_000)
    with pytest.raises(UserError, match="Training would need"):
        ibcaps_jax.train(make_tiny_config(bars_file), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_training_imports_neither_tensorflow_nor_torch(tmp_path, bars_file):
    for name in ("tensorflow", "tensorflow_datasets", "torch"):  # as if installed, as on Colab
        (tmp_path / f"{name}.py").write_text("import os; os._exit(9)")
    prelude = f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
    wait_for_exit(start_command(make_train_arguments(bars_file, tmp_path / "run"), prelude))
    assert (tmp_path / "run/results.json").exists()


def test_bfloat16_learns_and_saves_float32(tmp_path):
    results = ibcaps_jax.train(
        make_tiny_config(train__precision="bfloat16"), tmp_path, make_bars(240)
    )
    assert results["train_precision"] == "bfloat16"
    assert results["clean_accuracy"] > 0.9
    assert ibcaps_jax.load(tmp_path).scores(make_bars(1)[0]).dtype == np.float32
