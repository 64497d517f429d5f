import json

import jax
import numpy as np
import pytest
from helpers import CLASSES, make_bars, make_tiny_config
from PIL import Image

import ibcaps_jax
from ibcaps_jax import UserError
from ibcaps_jax.corruptions import corrupt
from ibcaps_jax.data import Split
from ibcaps_jax.evaluators import robustness


def test_evaluating_again_gives_the_same_results(finished_run, bars_file):
    saved = json.loads((finished_run / "results.json").read_text())
    for again in (ibcaps_jax.evaluate(finished_run), ibcaps_jax.evaluate(finished_run, bars_file)):
        for key in ("clean_accuracy", "robustness", "confusion", "parameters"):
            assert again[key] == saved[key]


def test_other_corruptions_and_protocols(finished_run, tmp_path):
    every = {"eval.corruptions": "additive,multiplicative,salt_pepper,blur"}
    overrides = every | {"eval.protocols": "pixel,authors", "eval.sweep_limit": 50}
    results = ibcaps_jax.evaluate(finished_run, overrides=overrides, output=tmp_path)
    pixel, authors = results["robustness"]["pixel"], results["robustness"]["authors"]
    assert [len(curve["accuracy"]) for curve in authors.values()] == [9, 9, 9, 6, 1]
    means = [np.mean(curve["accuracy"]) for curve in pixel.values()]
    assert results["mean_corrupted_accuracy"] == pytest.approx(np.mean(means))
    assert "Corruptions use the first 50 test images" in (tmp_path / "report.html").read_text()


def test_the_sweep_equals_a_recomputation_with_noise_that_depends_on_the_index_alone(finished_run):
    model, (images, _) = ibcaps_jax.load(finished_run), make_bars(131, seed=4)
    labels = np.arange(131) % 3
    split, points = Split(image=images, label=labels), robustness.list_sweep_points(model.config)
    accuracies = robustness.sweep_accuracy(model.predictor, model.task, split, points)
    keys = [jax.random.fold_in(jax.random.key(robustness.NOISE_SEED), i) for i in range(131)]
    noisy = [corrupt(key, x / 255, "additive", 0.7) for key, x in zip(keys, images, strict=True)]
    recount = np.mean(model.predict(np.array(noisy)) == labels)
    assert accuracies[6] == recount < 1


def test_other_data_is_matched_by_class_name(finished_run):
    images, names = make_bars(60, seed=5)
    last = names == CLASSES[2]
    results = ibcaps_jax.evaluate(finished_run, (images[last].repeat(2, 1), names[last]))
    assert set(results["confusion"]["label"]) == {2}
    assert results["data"]["test_examples"] == 20
    with pytest.raises(UserError, match="Class 'owl' was absent from training"):
        ibcaps_jax.evaluate(finished_run, (images, ["owl"] * 60))


def test_training_images_among_other_data_are_left_out(finished_run):
    images, names = (
        np.concatenate(x) for x in zip(make_bars(100), make_bars(7, seed=6), strict=True)
    )
    images[:100] = make_bars(180)[0][:100]
    data = ibcaps_jax.evaluate(finished_run, (images, names))["data"]
    assert data["test_examples"] == 7
    assert "Left out 100 images that the run trained or validated on." in data["notes"]


def test_jpeg_copies_of_training_images_are_left_out(finished_run, tmp_path):
    (seen_images, seen_names), (new_images, new_names) = make_bars(180), make_bars(6, seed=6)
    images, names = [*seen_images[:30], *new_images], [*seen_names[:30], *new_names]
    for index, (image, name) in enumerate(zip(images, names, strict=True)):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.fromarray(image[..., 0]).save(tmp_path / name / f"{index}.jpg", quality=85)
    data = ibcaps_jax.evaluate(finished_run, tmp_path)["data"]
    assert data["test_examples"] == 6
    assert "Left out 30 images that the run trained or validated on." in data["notes"]


def test_training_images_alone_give_no_score(finished_run):
    with pytest.raises(UserError, match="All 180 images are copies"):
        ibcaps_jax.evaluate(finished_run, make_bars(180))


def test_a_second_model_replaces_every_file_of_the_first(finished_run, tmp_path, bars_file):
    config = make_tiny_config(bars_file, model__name="cnn", train__epochs=1, eval__corruptions="")
    ibcaps_jax.train(config, tmp_path / "cnn")
    output = tmp_path / "output"
    ibcaps_jax.evaluate(finished_run, output=output)
    assert (output / "reconstructions.npz").exists()
    ibcaps_jax.evaluate(tmp_path / "cnn", output=output)
    assert {path.name for path in output.iterdir()} == {
        "results.json",
        "report.html",
        "single_label.npz",
    }


def test_results_carry_the_digest_of_a_users_aggregator(finished_run, tmp_path, bars_file):
    class DigestedRouting(ibcaps_jax.models.DynamicRouting):
        pass

    config = make_tiny_config(
        bars_file, model__name=DigestedRouting, train__epochs=1, eval__corruptions=""
    )
    results = ibcaps_jax.train(config, tmp_path)
    digest = json.loads((tmp_path / "data.json").read_text())["code"]
    assert digest
    assert results["code"] == ibcaps_jax.evaluate(tmp_path)["code"] == digest
    assert json.loads((finished_run / "results.json").read_text())["code"] is None

    record = json.loads((tmp_path / "data.json").read_text())
    (tmp_path / "data.json").write_text(
        json.dumps(record | {"code": "0123456789abcdef"})
    )  # format 1
    assert ibcaps_jax.train(config, tmp_path) == json.loads((tmp_path / "results.json").read_text())
    assert json.loads((tmp_path / "data.json").read_text())["code"] == digest


def test_a_run_keeps_no_thumbnails_of_its_images(finished_run):
    with np.load(finished_run / "seen.npz") as arrays:
        assert max(array[0].size for array in arrays.values()) == 16


def test_it_cannot_change_the_model_or_overwrite_results(finished_run, tmp_path):
    with pytest.raises(UserError, match="fixed by training"):
        ibcaps_jax.evaluate(finished_run, overrides={"model.channels": 4})
    (tmp_path / "results.json").write_text("{}")
    for output in (finished_run, tmp_path):
        with pytest.raises(UserError, match="would be lost"):
            ibcaps_jax.evaluate(finished_run, output=output)
