"""`train.init_from`."""

import dataclasses
import shutil

import chex
import jax
import numpy as np
import pytest
from helpers import CLASSES, TINY_MODEL, make_bars

import ibcaps_jax
from ibcaps_jax import UserError
from ibcaps_jax.config import flatten, get_request, resolve
from ibcaps_jax.data import Split, load_dataset
from ibcaps_jax.data.images import convert_images
from ibcaps_jax.files import read_arrays
from ibcaps_jax.models import infer_variable_shapes
from ibcaps_jax.runs.ancestors import Ancestor, exclude_ancestor_images
from ibcaps_jax.runs.seen import write_seen_images
from ibcaps_jax.runs.transfer import convert_input_channels, transfer_variables
from ibcaps_jax.runs.workdir import resolve_request
from ibcaps_jax.training.step import build_model_for


@pytest.fixture(scope="module")
def parent(finished_run):
    return ibcaps_jax.load(finished_run)


def test_a_run_with_other_classes_needs_no_old_directory(run_copy, parent, tmp_path, capsys):
    def rename_classes(images, names):
        return images, np.where(names == CLASSES[0], "other", names)

    old_names, (images, names) = make_bars(9)[1], make_bars(12, seed=3)
    test = np.concatenate([make_bars(180)[0][:9], images]), np.concatenate([old_names, names])
    data = {"train": rename_classes(*make_bars(30, seed=2)), "test": rename_classes(*test)}
    overrides = {"train.init_from": run_copy, "train.frozen": "stem", "train.epochs": 2}
    overrides |= {"train.weight_decay": 0.5, "train.shift": 0, "eval.evaluators": ()}
    config, workdir = ibcaps_jax.get_config("custom", overrides=overrides), tmp_path / "new"
    results = ibcaps_jax.train(config, workdir, data)

    assert results["config"]["model"] == parent.config.model.to_dict() | {
        key: list(x) for key, x in parent.config.model.items() if isinstance(x, tuple)
    }
    assert results["data"]["test_examples"] == len(images)
    assert results["data"]["mean"] == list(parent.info.mean)
    summary, printed = results["initialization"], capsys.readouterr().err
    encoder_size = sum(
        x.size for x in jax.tree.leaves(parent.variables["params"]["aggregator"]["encoders"])
    )
    assert sum(summary["new"].values()) == encoder_size // 3 + 4 * 8  # and the decoder's rows
    assert sum(summary["loaded"].values()) + sum(summary["new"].values()) == results["parameters"]
    assert summary["frozen"] == {"stem": summary["loaded"]["stem"]}
    assert "Loaded from" in printed and "New: " in printed and "Left out 9 test images" in printed

    shutil.rmtree(run_copy)
    trained = ibcaps_jax.load(workdir).variables
    chex.assert_trees_all_equal(trained["params"]["stem"], parent.variables["params"]["stem"])
    shutil.rmtree(workdir / "checkpoints/2")
    (workdir / "results.json").unlink()
    resumed = ibcaps_jax.train(config, workdir, data)
    assert "Resuming from step 1" in capsys.readouterr().err
    assert resumed["history"][-1]["loss"] == results["history"][-1]["loss"]
    assert (resumed["initialization"], resumed["data"]) == (summary, results["data"])
    for other in (data, data["test"]):
        assert ibcaps_jax.evaluate(workdir, other)["data"]["test_examples"] == len(images)


@pytest.mark.parametrize("shape", [(28, 28, 3), (48, 48, 1)])
def test_the_old_runs_images_are_found_at_another_shape(tmp_path, shape):
    dataset = load_dataset(resolve({"data.name": "fashion_mnist_sample", "data.train_limit": 200}))
    write_seen_images(tmp_path, dataset)
    ancestors = [Ancestor(dataset.info, read_arrays(tmp_path / "seen.npz"))]
    images = np.concatenate([dataset.train.images[:20], dataset.test.images[:20]])
    images = convert_images(images, shape, dataset.info.preprocessing)
    test = Split(image=images, index=np.arange(40))
    info = dataclasses.replace(dataset.info, image_shape=shape, class_names=("a", "b"))
    kept, notes = exclude_ancestor_images(ancestors, test, info)
    assert kept["index"].tolist() == [*range(20, 40)]
    assert ("another size" in notes[-1]) == (shape[0] != 28)
    with pytest.raises(UserError, match="All 20 test images"):
        exclude_ancestor_images(ancestors, test.take(slice(20)), info)


@pytest.mark.parametrize(
    ("name", "path", "axis"),
    [
        ("cnn", ("Dense_0", "kernel"), 1),
        ("self_routing", ("aggregator", "route"), 1),
        ("capsnet", ("decoder", "Dense_0", "kernel"), 0),
    ],
)
def test_per_class_weights_follow_the_class_names(parent, name, path, axis):
    config = resolve(TINY_MODEL | {"model.name": name})
    source = dataclasses.replace(parent.info, class_names=("a", "b", "c"))
    target = dataclasses.replace(source, class_names=("c", "x", "a"))
    shapes = infer_variable_shapes(build_model_for(config, source), source.image_shape)
    variables = jax.tree.map(lambda x: np.random.default_rng(0).random(x.shape), shapes)
    loaded = transfer_variables(variables, source, config, target)
    a, _, c = np.split(flatten(variables["params"])[".".join(path)], 3, axis)
    np.testing.assert_array_equal(loaded["params", *path], np.concatenate([c, a * np.nan, a], axis))


def test_another_image_shape_keeps_the_stem_and_renews_what_depends_on_the_size(parent):
    target = dataclasses.replace(parent.info, image_shape=(24, 24, 3), mean=(0,) * 3, std=(1,) * 3)
    loaded = transfer_variables(parent.variables, parent.info, parent.config, target)
    new = flatten(parent.variables).keys() - map(".".join, loaded)
    assert new == {
        "params.aggregator.context.Dense_0.kernel",
        *("params.decoder.Dense_1.kernel", "params.decoder.Dense_1.bias"),
    }
    kernel = loaded["params", "stem", "conv_kernel"].sum(2, keepdims=True)
    chex.assert_trees_all_close(kernel, parent.variables["params"]["stem"]["conv_kernel"])


@pytest.mark.parametrize(("source_count", "target_count"), [(1, 3), (3, 1)])
def test_a_converted_kernel_gives_grey_patches_the_same_output(source_count, target_count):
    rng = np.random.default_rng(0)
    patch, kernel = rng.random(16), rng.random((16 * source_count, 5))
    converted = convert_input_channels(kernel, source_count, target_count)
    expected = patch.repeat(source_count) @ kernel
    np.testing.assert_allclose(patch.repeat(target_count) @ converted, expected)


def test_the_users_keys_override_the_old_runs(finished_run, tmp_path):
    def resolve_new(values):
        return resolve_request(tmp_path, get_request({"train.init_from": finished_run} | values))

    config = resolve_new({"model.name": "capsnet", "model.class_dim": 6, "recipe": "tuned"})
    assert (config.model.stem, config.model.channels, config.model.class_dim) == ("paper", 8, 6)
    assert resolve_new({"model.stem": "timm/resnet18.a1_in1k"}).model.pooling == "positions"
    with pytest.raises(UserError, match=r"train\.init_from: .* is not a run directory"):
        resolve_new({"train.init_from": tmp_path / "missing"})
    with pytest.raises(UserError, match="the run's own directory"):
        resolve_request(finished_run, {"train.init_from": str(finished_run)})
