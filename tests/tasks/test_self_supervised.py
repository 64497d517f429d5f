"""SCAE and GLOM through the trainer, the run directory, the evaluators and the report."""

import functools

import chex
import jax
import numpy as np
import pytest
from helpers import make_bars
from PIL import Image

import ibcaps_jax
from ibcaps_jax import UserError
from ibcaps_jax.cli import main
from ibcaps_jax.config import resolve
from ibcaps_jax.data import constellations, scenes
from ibcaps_jax.models import build_model, infer_variable_shapes
from ibcaps_jax.predictor import infer

SHORT = {"train.epochs": 2, "train.batch_size": 16}
OBJECTS = {"model.set_width": 4, "model.set_depth": 1, "model.object_width": 4}
OBJECTS |= {"model.object_hidden": 4, "train.muon_rate": 0}
SCAE = SHORT | OBJECTS | {"model.parts": 3, "model.objects": 4, "model.template_size": 3}
SCAE |= {"model.stem": "strided", "model.channels": 4, "model.capsule_types": 1}
SCAE |= {"data.name": "custom", "model.canvas_padding": 2}
GLOM = SHORT | {"model.level_dim": 4, "model.level_hidden": 4, "model.iterations": 2}
IMAGES, LABELS = make_bars(80)


def train_scae(data, workdir, overrides=None):
    config = ibcaps_jax.get_config("scae_mnist", overrides=SCAE | (overrides or {}))
    return ibcaps_jax.train(config, workdir, data=data), ibcaps_jax.load(workdir)


@pytest.fixture(scope="module")
def scae_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("scae") / "run"
    return workdir, *train_scae((IMAGES, LABELS), workdir)


def test_scae_is_scored_beside_its_baselines_and_drawn(scae_run):
    workdir, results, _ = scae_run
    rows = results["representation"]
    assert list(rows) == ["features", "posterior_mass", "untrained", "pixels"]
    assert rows["pixels"]["linear_accuracy"] == 1
    assert results["metrics"] == {"loss": results["metrics"]["loss"], **rows["features"]}
    losses = [row["validation_loss"] for row in results["history"] if "validation_loss" in row]
    assert results["validation_loss"] == min(losses)
    page = (workdir / "report.html").read_text("utf-8")
    assert all(text in page for text in ("Learned templates", "Images taken apart", "Clusters"))


@pytest.mark.parametrize("has_labels", [True, False])
def test_shuffling_or_removing_the_labels_changes_no_weight(scae_run, tmp_path, has_labels):
    _, expected_results, expected = scae_run
    data = (IMAGES, np.random.default_rng(0).permutation(LABELS)) if has_labels else IMAGES
    results, model = train_scae(data, tmp_path, {"eval.evaluators": ()} if has_labels else None)
    chex.assert_trees_all_equal(model.variables, expected.variables)
    assert results["metrics"] == {"loss": expected_results["metrics"]["loss"]}


def test_it_extracts_and_exports_features_but_predicts_no_label(scae_run, tmp_path):
    workdir, _, model = scae_run
    features = model.extract_features(IMAGES[:5])
    assert features.shape == (5, 4)
    model.export(tmp_path / "model.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    np.testing.assert_allclose(exported.call(IMAGES[:3] / np.float32(255)), features[:3], 1e-4)
    with pytest.raises(UserError, match="extract_features"):
        model.predict(IMAGES[:5])
    Image.fromarray(IMAGES[0, ..., 0]).save(tmp_path / "bar.png")
    with pytest.raises(SystemExit, match="without labels"):
        main(["predict", str(workdir), str(tmp_path / "bar.png")])


@pytest.mark.parametrize(
    ("name", "shape"), [("glom", (9, 7, 3)), ("scae_constellation", (11, 1, 3))]
)
def test_the_others_export_at_any_batch_size(name, shape):
    model = build_model(resolve(ibcaps_jax.get_config(name)), shape, 0)
    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), "f4")
    function = jax.jit(functools.partial(infer, model, "scores"))
    exported = jax.export.export(function)(infer_variable_shapes(model, shape), images)
    assert str(exported.out_avals[0].shape[0]) == "batch"


def test_constellations_are_segmented(tmp_path, monkeypatch):
    monkeypatch.setattr(constellations, "SPLIT_SIZES", {"train": 32, "validation": 16, "test": 16})
    config = ibcaps_jax.get_config("scae_constellation", "paper", SHORT | OBJECTS)
    metrics = ibcaps_jax.train(config, tmp_path)["metrics"]
    assert 1 / 3 < metrics["segmentation_accuracy"] <= 1
    assert 1 / 3 < metrics["one_capsule_accuracy"] < 1
    assert "Points by object capsule" in (tmp_path / "report.html").read_text("utf-8")


def test_gloms_islands_are_scored_at_every_level_and_iteration(tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "SPLIT_SIZES", {"train": 32, "validation": 16, "test": 16})
    results = ibcaps_jax.train(ibcaps_jax.get_config("glom", overrides=GLOM), tmp_path)
    objects, parts = results["islands"]["objects"], results["islands"]["parts"]
    assert np.shape(objects["model"]) == (2, results["config"]["model"]["levels"])
    assert results["metrics"]["island_ari"] == objects["model"][-1][-1]
    assert results["metrics"]["island_ari_baseline"] == objects["baselines"]["coordinates"]
    assert parts["baselines"]["colour"] > objects["baselines"]["colour"] + 0.2
    assert "Islands across the iterations" in (tmp_path / "report.html").read_text("utf-8")
