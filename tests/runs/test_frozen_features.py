"""The recipe `pretrained`, with a one-layer DINOv2 from a local directory."""

import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util
from helpers import make_bars

import ibcaps_jax
from ibcaps_jax import UserError
from ibcaps_jax.layers.pretrained.dinov2 import DinoV2
from ibcaps_jax.layers.pretrained.weights import TORCH_LEAF_NAMES
from ibcaps_jax.models.stems import PRETRAINED_STEMS
from ibcaps_jax.training.cached_features import CachedPredictor
from ibcaps_jax.training.feature_cache import FeatureCache

FIELDS = {"width": 8, "depth": 1, "head_count": 2}
BACKBONE = DinoV2(resolution=28, **FIELDS)
IMAGE_SHAPE = (19, 19, 1)


def make_variables(seed):
    shapes = jax.eval_shape(BACKBONE.init, jax.random.key(0), np.zeros((1, *IMAGE_SHAPE), "f4"))
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype("f4"), shapes)


@pytest.fixture
def computed_counts(monkeypatch):
    """The size of each batch that a `FeatureCache` computes."""
    counts, compute = [], FeatureCache._compute_features
    monkeypatch.setattr(
        FeatureCache, "_compute_features", lambda *x: counts.append(len(x[1])) or compute(*x)
    )
    return counts


def test_a_run_computes_features_once_and_keeps_its_weights(tmp_path, monkeypatch, computed_counts):
    stem = PRETRAINED_STEMS["dinov2_small"]._replace(fields=FIELDS)
    monkeypatch.setitem(PRETRAINED_STEMS, "dinov2_small", stem)
    tensors = {}
    for (_, *modules, leaf), x in traverse_util.flatten_dict(make_variables(0)).items():
        name = BACKBONE.get_torch_name(".".join([*modules, TORCH_LEAF_NAMES.get(leaf, leaf)]))
        tensors[name] = np.ascontiguousarray(x.T) if leaf == "kernel" else x
    (weights := tmp_path / "weights").mkdir()
    safetensors.numpy.save_file(tensors, weights / "model.safetensors")
    overrides = {"model.name": "cnn", "model.stem_weights": weights, "model.stem_resolution": 28}
    overrides |= {"train.epochs": 3, "train.learning_rate": 0.1}
    config, workdir = ibcaps_jax.get_config("custom", "pretrained", overrides), tmp_path / "run"
    data = {"train": make_bars(30), "validation": make_bars(9, 1), "test": make_bars(21, 2)}
    results = ibcaps_jax.train(config, workdir, data)
    assert sum(computed_counts) == 60
    assert results["initialization"]["new"] == {"Dense_0": 16 * 3 + 3}

    shutil.rmtree(weights)
    shutil.rmtree(workdir / "checkpoints/3")
    (workdir / "results.json").unlink()
    resumed = ibcaps_jax.train(config, workdir, data)
    assert resumed["history"][-1]["loss"] == results["history"][-1]["loss"]
    assert sum(computed_counts) == 60

    model, (images, names) = ibcaps_jax.load(workdir), data["test"]
    model.export(tmp_path / "model.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    scores = exported.call(images / np.float32(255))
    predicted = np.array(model.class_names)[scores.argmax(1)]
    assert np.mean(predicted == names) == results["clean_accuracy"]
    cache = FeatureCache(BACKBONE, make_variables(0), IMAGE_SHAPE)
    cached = CachedPredictor(model.module, model.variables, IMAGE_SHAPE, cache)
    np.testing.assert_allclose(cached("scores", images, cached.batch_size), scores, atol=1e-5)
    assert sum(computed_counts) == 60


def test_the_cache_follows_the_pixels_and_the_weights(computed_counts):
    images, _ = make_bars(12, seed=5)
    for variables in map(make_variables, (1, 2)):
        cache = FeatureCache(BACKBONE, variables, IMAGE_SHAPE)
        cache.get_features(images[:5])
        expected = jax.jit(BACKBONE.apply)(variables, images[::-1] / np.float32(255))
        np.testing.assert_allclose(cache.get_features(images[::-1]), expected, atol=1e-5)
    assert computed_counts == [5, 7, 5, 7]
    cache.path.write_bytes(b"damaged" * 100)
    with pytest.raises(UserError, match="Delete that file"):
        cache.get_features(images)
