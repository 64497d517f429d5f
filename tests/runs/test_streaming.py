"""Training and predicting on more images than are held in memory."""

import shutil

import chex
import jax
import numpy as np
import pytest
from helpers import make_bars, make_tiny_config, read_log_rows
from PIL import Image

import ibcaps_jax
from ibcaps_jax import UserError
from ibcaps_jax.config import resolve
from ibcaps_jax.data import images, load_dataset, rows
from ibcaps_jax.runs import saved
from ibcaps_jax.training import checkpoints, loader
from ibcaps_jax.training.feeder import InputFeeder
from ibcaps_jax.training.stack import RunStack
from ibcaps_jax.training.step import make_trainer


def lower_limits(monkeypatch):
    monkeypatch.setattr(rows, "MAX_RESIDENT_BYTES", 4000)
    monkeypatch.setattr(loader, "WINDOW_BYTES", 25_000)  # 4 of an epoch's 11 batches


def test_streamed_training_equals_resident_training_and_resumes(
    finished_run, bars_file, tmp_path, monkeypatch
):
    lower_limits(monkeypatch)
    config, expected = make_tiny_config(bars_file), checkpoints.restore_checkpoint(finished_run)
    results = ibcaps_jax.train(config, run := tmp_path / "run")
    chex.assert_trees_all_equal(checkpoints.restore_checkpoint(run).trees, expected.trees)
    assert read_log_rows(run) == read_log_rows(finished_run)
    assert results["metrics"] == ibcaps_jax.evaluate(finished_run)["metrics"]

    (run / "results.json").unlink()
    shutil.rmtree(run / f"checkpoints/{expected.progress.step}")
    ibcaps_jax.train(config, run)
    chex.assert_trees_all_equal(checkpoints.restore_checkpoint(run).trees, expected.trees)


def test_each_run_of_a_stack_gets_its_own_batches_from_any_step(bars_file, monkeypatch):
    lower_limits(monkeypatch)
    configs = [resolve(make_tiny_config(bars_file, seed=seed)) for seed in (0, 1)]
    dataset = load_dataset(configs[0])
    trainers = [make_trainer(config, dataset) for config in configs]
    feeder, length = InputFeeder(RunStack(trainers)), trainers[0].loader.steps_per_epoch
    for step in (6, 7, 8, 10, 11, 30, 0):
        inputs, count = jax.device_get(feeder.get_inputs(step))
        assert 0 < count <= 4 and len(inputs.examples["image"]) == 2 * 4 * 16
        epoch, offset = divmod(step, length)
        for seed, trainer in enumerate(trainers):
            indices = trainer.loader.make_order(seed, epoch)[offset : offset + count]
            actual = inputs.examples["image"][inputs.order[seed, offset : offset + count]]
            np.testing.assert_array_equal(actual, dataset.train.images[indices])
    feeder.close()


def test_predict_decodes_in_chunks_with_one_bit_depth(finished_run, tmp_path, monkeypatch):
    model, pixels = ibcaps_jax.load(finished_run), make_bars(130)[0]
    twelve_bit = np.rint(pixels * (4095 / 255)).astype(np.uint16)
    twelve_bit[:128] //= 2  # Only the second chunk shows the depth.
    paths = [tmp_path / f"{index}.png" for index in range(130)]
    for path, image in zip(paths, twelve_bit, strict=True):
        Image.fromarray(image[..., 0]).save(path)
    expected, _ = images.read_images(paths, (19, 19), model.info.preprocessing)
    monkeypatch.setattr(saved, "CHUNK_BYTES", 1)
    model.predictor.batch_size = 128
    chunks = list(model.iterate_outputs("scores", paths))
    assert list(map(len, chunks)) == [128, 2]
    np.testing.assert_array_equal(np.concatenate(chunks), model.scores(expected))


def test_large_images_need_a_chosen_stem(tmp_path):
    config = make_tiny_config(data__image_size=128)
    with pytest.raises(UserError, match=r"128x128.*custom\.py:tuned.*model\.stem=paper"):
        ibcaps_jax.train(config, tmp_path, make_bars(15))
