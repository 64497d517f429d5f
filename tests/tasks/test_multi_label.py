"""Multi-label classification, on MultiMNIST generated from the bundled sample."""

import csv
import io
import shutil

import chex
import jax
import numpy as np
import pytest
from helpers import TINY
from PIL import Image

import ibcaps_jax
from ibcaps_jax.cli import main
from ibcaps_jax.config import resolve
from ibcaps_jax.data import load_dataset
from ibcaps_jax.data.multimnist import overlay_pairs
from ibcaps_jax.registry import MODELS
from ibcaps_jax.training import checkpoints
from ibcaps_jax.training.step import make_trainer

SETTINGS = TINY | {
    "data.digits": "fashion_mnist_sample",
    "data.train_limit": 1600,
    "data.test_limit": 100,
    "model.capsule_types": 4,
    "model.context_widths": "64,32",
    "train.epochs": 3,
    "train.batch_size": 32,
    "train.learning_rate": 0.003,
}


@pytest.fixture(scope="module")
def config():
    return ibcaps_jax.get_config("multimnist", "paper", SETTINGS)


@pytest.fixture(scope="module")
def dataset(config):
    return load_dataset(resolve(config))


def test_an_image_is_the_clipped_sum_of_two_shifted_images_of_different_classes():
    labels = np.arange(900, dtype=np.int32) % 3
    images = np.zeros((900, 5, 7, 1), np.uint8)
    images[:, 2, 3, 0] = 150 + labels
    examples = {"image": images, "label": labels}
    batch = jax.device_get(
        jax.jit(overlay_pairs, static_argnums=0)(3, jax.random.key(0), examples, examples)
    )
    objects, pairs = batch["object_image"], batch["object_label"]
    assert batch["image"].shape == (900, 13, 15, 1)
    np.testing.assert_array_equal(batch["image"], objects.sum(1).clip(0, 255))
    assert batch["image"].max() == 255
    np.testing.assert_array_equal(objects.max((2, 3, 4)), 150 + pairs)
    np.testing.assert_array_equal(pairs[:, 0], labels)
    np.testing.assert_array_equal(batch["label"], np.eye(3)[pairs].sum(1))
    assert set(map(tuple, pairs)) == {(a, b) for a in range(3) for b in range(3) if a != b}
    _, _, rows, columns, _ = objects.nonzero()
    assert set(zip(rows - 6, columns - 7, strict=True)) == {
        (r - 4, c - 4) for r, c in np.ndindex(9, 9)
    }


def test_the_test_split_is_fixed_and_training_batches_are_new_at_each_step(config, dataset):
    chex.assert_trees_all_equal(dict(dataset.test), dict(load_dataset(resolve(config)).test))
    assert (dataset.info.image_shape, dataset.info.labels_per_image) == ((36, 36, 1), 2)
    trainer = make_trainer(resolve(config), dataset)
    inputs = trainer.loader.make_inputs(0)
    load_batch = jax.jit(lambda key: trainer.loader.load_batch(inputs, 0, key, trainer.mesh))
    first, second = (load_batch(jax.random.key(seed))["object_label"] for seed in (0, 1))
    assert (first[:, 0] == second[:, 0]).all() and (first[:, 1] != second[:, 1]).any()


@pytest.mark.parametrize(
    "name", [name for name in MODELS if MODELS[name].is_builtin and name not in ("scae", "glom")]
)
def test_every_model_has_a_loss_for_it(dataset, name):
    config = resolve(ibcaps_jax.get_config("multimnist", "paper", SETTINGS | {"model.name": name}))
    assert {"loss", "accuracy"} <= make_trainer(config, dataset).state_shapes.sums.keys()


def test_it_learns_resumes_exactly_and_predicts_two_labels(config, dataset, tmp_path, capsys):
    results, model = ibcaps_jax.train(config, run := tmp_path / "run"), ibcaps_jax.load(run)
    predicted = model.predict(dataset.test.images)
    pairs = zip(predicted, dataset.test["object_label"], strict=True)
    overlaps = np.array([len(set(guess) & set(labels)) for guess, labels in pairs])
    assert results["task"] == "multi_label"
    assert results["metrics"]["clean_accuracy"] == overlaps.mean() / 2 > 0.35  # Chance is 0.2.
    assert results["metrics"]["exact_match_accuracy"] == np.mean(overlaps == 2)
    assert results["robustness"]["pixel"]["additive"]["accuracy"][0] == pytest.approx(
        overlaps.mean() / 2, abs=0.1
    )
    assert ibcaps_jax.evaluate(run)["metrics"] == results["metrics"]

    Image.fromarray(dataset.test.images[0, ..., 0]).save(tmp_path / "a.png")
    main(["predict", str(run), str(tmp_path / "a.png")])
    _, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert [label for _, label, _ in rows] == [model.class_names[index] for index in predicted[0]]

    expected = checkpoints.restore_checkpoint(run)
    (run / "results.json").unlink()
    shutil.rmtree(run / f"checkpoints/{expected.progress.step}")
    ibcaps_jax.train(config, run)
    chex.assert_trees_all_equal(checkpoints.restore_checkpoint(run).trees, expected.trees)


def test_each_capsule_is_decoded_against_its_own_object(config, dataset):
    trainer, batch = make_trainer(resolve(config), dataset), dataset.test.take(slice(3))
    variables, model = trainer.init_state(0).variables, trainer.model
    batch = batch | {key: batch[key] / 255 for key in ("image", "object_image")}
    inputs = trainer.task.get_model_inputs(batch | {"clean_image": batch["image"]})
    output = jax.jit(lambda: model.apply(variables, **inputs))()
    decoder = {"params": variables["params"]["decoder"]}
    decoded = [
        model.decoder.apply(decoder, output.capsules, labels) for labels in batch["object_label"].T
    ]
    expected = np.sum((np.stack(decoded, 1) - batch["object_image"]) ** 2, (1, 2, 3, 4))
    np.testing.assert_allclose(output.losses["reconstruction"], expected, 1e-4)


def test_a_table_with_any_number_of_labels_from_training_to_predictions(tmp_path, capsys):
    rng = np.random.default_rng(0)
    labels, lines = rng.random((200, 3)) < 0.4, ["file,tags"]
    for index, row in enumerate(labels):  # Each class is a color channel.
        image = rng.integers(0, 80, (10, 20, 3), np.uint8) + row * np.uint8(170)
        Image.fromarray(image).save(tmp_path / f"{index}.png")
        lines.append(f"{index}.png,{';'.join(np.array(['a', 'b', 'c'])[row])}")
    (table := tmp_path / "labels.csv").write_text("\n".join(lines))
    settings = {"data.path": table, "data.image_size": 17, "data.resize": "pad"}
    settings |= {"model.name": "lenet", "train.epochs": 5, "eval.evaluators": ()}
    with pytest.raises(ibcaps_jax.UserError, match=r"task\.name=multi_label"):
        ibcaps_jax.train(ibcaps_jax.get_config("custom", None, settings), run := tmp_path / "run")
    config = ibcaps_jax.get_config("custom", None, settings | {"task.name": "multi_label"})
    results, model = ibcaps_jax.train(config, run), ibcaps_jax.load(run)
    assert model.task.threshold == results["validation_threshold"] != 0.5

    test = load_dataset(resolve(config)).test
    predicted = model.scores(test.images) > model.task.threshold
    pairs = [
        (set(a.nonzero()[0]), set(b.nonzero()[0]))
        for a, b in zip(predicted, test.labels, strict=True)
    ]
    expected = np.mean([len(a & b) / len(a | b) if a | b else 1 for a, b in pairs])
    assert results["clean_accuracy"] == pytest.approx(expected) and expected > 0.8
    assert ibcaps_jax.evaluate(run, table)["metrics"] == results["metrics"]

    files = [tmp_path / f"{index}.png" for index in range(200)]
    pixels = model.preprocess(files)  # Padded, as in training.
    assert {x.tobytes() for x in test.images} <= {x.tobytes() for x in pixels}
    assert not pixels[:, :4].any()
    capsys.readouterr()
    main(["predict", str(run), *map(str, files)])
    _, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert {(path, label) for path, label, _ in rows} == {
        (str(file), label)
        for file, mask in zip(files, model.predict(files), strict=True)
        for label in np.array(model.class_names)[mask].tolist() or [""]
    }
