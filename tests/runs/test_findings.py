"""What a run tells a researcher: its predictions, comparisons, capsules and callbacks."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import make_bars, make_tiny_config, read_log_rows
from PIL import Image

import ibcaps_jax
from ibcaps_jax import UserError, models
from ibcaps_jax.report import Run, build_sections, read_runs
from ibcaps_jax.report.page import render_page
from ibcaps_jax.training.callbacks import count_stale_epochs


def get_rows(runs, name):
    (section,) = build_sections(runs)
    (part,) = (part for part in section.parts if part.name == name)
    return [dict(zip(part.items[-1].header, row, strict=True)) for row in part.items[-1].rows]


def make_variant(run, beta, validation, wrong_count):
    """`run` with another β and validation score, with its first `wrong_count` images wrong."""
    config = run.results["config"] | {"loss": run.results["config"]["loss"] | {"beta": beta}}
    results = run.results | {"config": config}
    results["selection"] = results["selection"] | {"score": validation}
    arrays = run.arrays["single_label"]
    accuracy = np.float32(np.arange(len(arrays["label"])) >= wrong_count)
    return Run(results, {"single_label": arrays | {"accuracy": accuracy}})


def test_the_saved_predictions_are_those_of_the_results(finished_run):
    (run,) = read_runs([finished_run])
    arrays = run.arrays["single_label"]
    assert np.mean(arrays["predicted"] == arrays["label"]) == run.results["clean_accuracy"]
    np.testing.assert_array_equal(arrays["accuracy"], arrays["predicted"] == arrays["label"])
    assert run.results["selection"]["score"] == run.results["validation_balanced_accuracy"]


def test_the_best_is_chosen_on_validation_and_noise_is_called_noise(finished_run):
    (run,) = read_runs([finished_run])
    settings = [(0.1, 0.8, 0), (0.2, 0.9, 3), (0.3, 0.7, 30)]
    runs = [make_variant(run, *each) for each in settings]
    assert [row["Selected"] for row in get_rows(runs, "summary")] == ["", "best", ""]
    verdicts = [row["Verdict"] for row in get_rows(runs, "uncertainty")]
    assert verdicts == ["Within noise", "The reference", "Worse"]
    runs[0] = dataclasses.replace(runs[0], arrays={})
    assert get_rows(runs, "uncertainty")[0]["Verdict"].startswith("Not tested")


def test_the_page_has_contents_opens_with_results_and_has_no_replication_labels(finished_run):
    page = render_page(build_sections(read_runs([finished_run])))
    assert page.index("<nav>") < page.index("<table") < page.index("<img")
    assert "class=note" not in page[: page.index("<table")].partition("</style>\n<div")[2]
    assert not any(word in page.partition("<h1>")[2] for word in ("shortened", "narrow"))
    assert page.count("<a href=#custom-") == page.count("<h3 id=custom-") > 5


def test_mistakes_are_listed_by_file_name(finished_run, tmp_path):
    model, (images, _) = ibcaps_jax.load(finished_run), make_bars(4, seed=9)
    expected = model.predict(images)
    labels = np.where([False, True, False, True], (expected + 1) % 3, expected)
    lines = ["file,label"]
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image[..., 0]).save(tmp_path / f"scan {index}.png")
        lines.append(f'scan {index}.png,"{model.class_names[label]}"')
    (tmp_path / "labels.csv").write_text("\n".join(lines), "utf-8")
    ibcaps_jax.evaluate(
        finished_run, tmp_path / "labels.csv", {"eval.evaluators": ()}, tmp_path / "out"
    )
    order = sorted((1, 3), key=lambda index: -model.scores(images)[index].max())
    rows = get_rows(read_runs([tmp_path / "out"]), "mistakes")
    assert [row["Image"] for row in rows] == [f"scan {index}.png" for index in order]
    assert [row["Predicted"] for row in rows] == [model.class_names[expected[i]] for i in order]


def test_capsules_are_features_and_can_be_edited(finished_run):
    model, (images, _) = ibcaps_jax.load(finished_run), make_bars(3)
    capsules, classes = model.capsules(images), model.predict(images)
    np.testing.assert_allclose(model.extract_features(images), capsules.reshape(3, -1), atol=1e-6)
    expected = model.reconstruct(images)
    np.testing.assert_allclose(model.decode_capsules(capsules, classes), expected, atol=1e-5)
    assert not np.allclose(model.decode_capsules(capsules + 0.5, classes), expected, atol=1e-3)
    for arguments, message in (((capsules[0], 0), "n, 3, 4"), ((capsules, 3), "from 0 to 2")):
        with pytest.raises(UserError, match=message):
            model.decode_capsules(*arguments)
    with pytest.raises(UserError, match="ibcapsnet has no couplings"):
        model.compute_couplings(images)


@pytest.mark.parametrize("rule", [models.DynamicRouting, models.EMRouting, models.SelfRouting])
def test_each_childs_couplings_sum_to_one(rule):
    primary = np.random.default_rng(0).normal(0, 0.3, (2, 2, 2, 3, 4)).astype(np.float32)
    key = jax.random.key(0)
    output, _ = jax.jit(lambda x: rule(5).init_with_output(key, x, models.Mode(False, None)))(
        primary
    )
    assert output.couplings.shape == (2, 12, 5)
    np.testing.assert_allclose(output.couplings.sum(-1), 1, 1e-5)


def test_the_information_plane_is_the_log(finished_run):
    (path,), rows = ibcaps_jax.read_information_plane(finished_run), read_log_rows(finished_run)
    assert path.rates.tolist() == [row["kl"] for row in rows]
    assert path.accuracies.tolist() == [row["accuracy"] for row in rows]
    assert path.beta == 1e-3 and path.test_rate > 0


def test_a_callback_sees_every_row_may_fail_and_may_stop_the_run(finished_run, bars_file, tmp_path):
    config, events = make_tiny_config(bars_file), []

    def fail_once(event):
        events.append(event)
        if len(events) == 3:
            raise ConnectionError("The tracker is down.")
        return event.metrics["epoch"] > 1.2 or "any other value is ignored"

    with pytest.raises(ConnectionError):
        ibcaps_jax.train(config, tmp_path, callbacks=[fail_once])
    results = ibcaps_jax.train(config, tmp_path, callbacks=[fail_once])
    rows = read_log_rows(tmp_path)
    assert [{"step": event.step, **event.metrics} for event in events] == rows
    assert rows == [row for row in read_log_rows(finished_run) if row["epoch"] <= 2]
    (tmp_path / "results.json").unlink()  # as after a kill during the evaluation
    assert ibcaps_jax.train(config, tmp_path)["epochs"] == results["epochs"] == 2


def test_early_stopping_counts_from_the_first_best_score(finished_run, bars_file, tmp_path):
    history = [{"validation_x": score} for score in (1, 3, 2, 3)] + [{}]
    assert [count_stale_epochs(history, "x", lower) for lower in (False, True)] == [2, 3]
    scores = [row.get("validation_balanced_accuracy") for row in read_log_rows(finished_run)]
    scores = [score for score in scores if score is not None]
    expected = next(n for n in range(2, 6) if scores[n - 1] <= max(scores[: n - 1]))
    config = make_tiny_config(bars_file, train__early_stop_epochs=1)
    assert ibcaps_jax.train(config, tmp_path)["epochs"] == expected
