"""The examples of docs/extending.md, used as that page says, and the registries' errors."""

import copy
import json
import re
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from helpers import TINY_MODEL, start_command, wait_for_exit

import ibcaps_jax
from ibcaps_jax import Option, UserError, get_config, make_config, registry
from ibcaps_jax.cli import main
from ibcaps_jax.config import resolve, resolve_study
from ibcaps_jax.config.files import run_file
from ibcaps_jax.data import Source, Split, load_dataset
from ibcaps_jax.runs.digest import hash_components

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text("utf-8")
EXAMPLES = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.S))
SETTINGS = {key: TINY_MODEL[key] for key in TINY_MODEL if key != "model.capsule_types"} | {
    "data.name": "bars",
    "data.count": 200,
    "model.stem": "patches",
    "model.patch_size": 5,
    "model.pooling": "components",
    "train.optimizer": "sgd",
    "train.schedule": "halving",
    "train.batch_size": 16,
    "train.corruptions": "dimming",
    "eval.evaluators": "robustness,margins,lengths",
    "eval.corruptions": "dimming",
    "eval.min_margin": 0.1,
    "eval.grey": 0.25,
}


@pytest.fixture(scope="module", autouse=True)
def examples(tmp_path_factory):
    """Their directory. They are registered until this module's tests end."""
    assert len(EXAMPLES) == PAGE.count("```python")
    registry.load_builtins()
    directory = tmp_path_factory.mktemp("examples")
    with pytest.MonkeyPatch.context() as patch:
        for each in registry.REGISTRIES:
            patch.setattr(each, "_components", dict(each._components))
        for name, source in EXAMPLES.items():
            (directory / name).write_text(source)
            run_file(directory / name)
        yield directory
    registry.Registry.version += 1


def make_arguments(workdir, *files):
    flags = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
    imports = [f"--import={file}" for file in files]
    return ["train", "--config=configs/mnist.py:small", f"--workdir={workdir}", *imports, *flags]


@pytest.fixture(scope="module")
def workdir(examples):
    main(make_arguments(examples / "run", *examples.glob("*.py")))
    return examples / "run"


def test_a_run_of_own_components_learns_and_saves_only_their_keys(workdir):
    results = json.loads((workdir / "results.json").read_text())
    assert results["clean_accuracy"] > 0.8
    model, train = results["config"]["model"], results["config"]["train"]
    assert (model["patch_size"], model["capsule_types"], train["epochs"]) == (5, 4, 6)
    assert (train["momentum"], train["learning_rate"]) == (0.9, 0.1)
    assert "code_width" not in model
    assert ibcaps_jax.load(workdir).variables["params"]["stem"]["Conv_0"]["kernel"].shape[0] == 5


def test_evaluators_and_the_corruption_equal_a_recomputation(workdir):
    results, model = json.loads((workdir / "results.json").read_text()), ibcaps_jax.load(workdir)
    test = load_dataset(model.config).test
    assert test["position"].shape == test.labels.shape
    scores = model.scores(test.images)
    assert results["metrics"]["mean_margin"] == pytest.approx(np.ptp(scores, axis=1).mean(), 1e-4)
    assert results["length_quartiles"][1] == pytest.approx(np.median(scores.max(1)), 1e-4)
    dimmed = model.predict(0.1 * test.images / 255 + 0.9 * 0.25)
    curve = results["robustness"]["pixel"]["dimming"]
    assert curve["accuracy"][2] == pytest.approx(np.mean(dimmed == test.labels))
    page = (workdir / "report.html").read_text()
    assert "Top scores" in page and "mean_margin" in page

    again = ibcaps_jax.evaluate(
        workdir, overrides={"eval.evaluators": "margins", "eval.min_margin": 9}
    )
    assert again["metrics"]["clear_accuracy"] == 0 < results["metrics"]["clear_accuracy"]


def test_without_their_files_a_run_is_reported_and_loading_names_the_missing_stem(
    workdir, tmp_path
):
    prelude = f"import ibcaps_jax; ibcaps_jax.compare({str(workdir)!r}).save({str(tmp_path)!r})"
    errors = wait_for_exit(start_command(["export", workdir, tmp_path / "model"], prelude), 1)
    assert re.search("Unknown model.stem 'patches'.*--import=FILE", errors)
    assert "mean_margin" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("patches.py", "return squash(x", "return squash(2 * x", "has changed since"),
        ("sgd.py", "0.5, staircase", "0.1, staircase", "has changed since"),
        ("sgd.py", "Option(0.9,", "Option(0.8,", r"train\.momentum is 0\.9 there and 0\.8 here"),
        ("small.py", 'epochs": 6', 'epochs": 7', r"train\.epochs is 6 there and 7 here"),
    ],
)
def test_an_edit_is_refused_and_a_comment_is_not(
    examples, workdir, tmp_path, name, old, new, message
):
    (tmp_path / "edited.py").write_text(EXAMPLES[name].replace(old, new))
    (tmp_path / "commented.py").write_text(EXAMPLES[name].replace(":\n", ":  # a comment\n"))
    with pytest.raises(SystemExit, match=message):
        main(make_arguments(workdir, tmp_path / "edited.py"))
    main(make_arguments(workdir, tmp_path / "commented.py"))


def test_a_model_and_a_task_without_labels(tmp_path):
    @ibcaps_jax.register_dataset("unlabelled")
    def read_unlabelled(config, preprocessing):
        levels = np.random.default_rng(0).random((100, 1, 1, 1))
        return Source({"train": {"image": levels * np.linspace(0, 1, 36).reshape(1, 6, 6, 1)}})

    values = {"data.name": "unlabelled", "model.name": "autoencoder", "model.code_width": 3}
    config = make_config(
        values | {"train.epochs": 8, "train.batch_size": 8, "train.learning_rate": 0.05}
    )
    results = ibcaps_jax.train(config, tmp_path)
    errors = [row[key] for row in results["history"] if (key := "validation_squared_error") in row]
    assert results["validation_squared_error"] == min(errors) < errors[0] / 2
    model = ibcaps_jax.load(tmp_path)
    images = load_dataset(model.config).test.images
    error = np.sum((model.reconstruct(images) - images / 255) ** 2, (1, 2, 3)).mean()
    assert results["metrics"] == {"squared_error": pytest.approx(error, 1e-4)}
    assert model.scores(images).shape == (len(images), 3)
    with pytest.raises(UserError, match=r"no labels, which .*single_label needs"):
        ibcaps_jax.train(make_config({"data.name": "unlabelled"}), tmp_path / "classifier")


def test_own_keys_work_in_a_study():
    config = make_config({"model.stem": "patches"})
    config.runs = [{"model.patch_size": size} for size in (2, 7)]
    runs = resolve_study(config)
    assert {name: run.model.patch_size for name, run in runs.items()} == {
        "model.patch_size=2": 2,
        "model.patch_size=7": 7,
    }


def test_a_key_that_is_set_to_its_default_still_overrides_the_recipe():
    config = get_config("mnist", "small")
    assert resolve(config).model.channels == resolve(copy.deepcopy(config)).model.channels == 64
    config.model.channels = 256
    assert resolve(config).model.channels == resolve(copy.deepcopy(config)).model.channels == 256
    assert resolve(get_config("mnist", "small", {"model.channels": 256})).model.channels == 256


def test_an_aggregator_declares_the_keys_of_its_fields():
    @ibcaps_jax.register_aggregator("gated", options={"model.gated": Option(False, bool)})
    class Gated(ibcaps_jax.models.DynamicRouting):
        gated: bool = False

    config = resolve({"model.name": Gated, "model.gated": "true", "model.class_dim": 5})
    aggregator = ibcaps_jax.models.build_model(config, (20, 20, 1), 2).aggregator
    assert (config.model.name, aggregator.gated, aggregator.class_dim) == ("gated", True, 5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("deep", {}, "'deep' is a built-in stem"),
        ("../mine", {}, "must be an identifier"),
        ("mine", {"width": Option(1, int)}, "must map keys such as"),
        ("mine", {"train.epochs": Option(1, int)}, "which is the trainer's"),
        ("mine", {"model.patch_size": Option(1, int)}, "which 'patches' declares differently"),
        ("mine", {"model.width": Option(0, int, low=1)}, "must be at least 1"),
    ],
)
def test_a_conflicting_registration_is_refused(name, options, message):
    with pytest.raises(UserError, match=message):
        ibcaps_jax.register_stem(name, options=options)(lambda config, dtype: None)
    assert "mine" not in registry.STEMS


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"images": np.zeros((4, 5, 5, 1))}, "a dict with an 'image' array"),
        ({"image": np.zeros((4, 5, 5, 1)), "label": [0, 1]}, "has 4 images, so 'label' must"),
        ({"image": np.zeros((2, 5, 5, 1)), "label": [1, 2]}, "that index its 2 class_names"),
    ],
)
def test_an_invalid_dataset_is_refused(split, message):
    ibcaps_jax.register_dataset("invalid")(lambda *_: Source({"train": split}, ("a", "b")))
    with pytest.raises(UserError, match=message):
        load_dataset(resolve({"data.name": "invalid"}))


def test_loading_says_that_a_stem_was_edited_and_evaluate_records_it(
    examples, workdir, tmp_path, capsys
):
    saved = json.loads((workdir / "results.json").read_text())["code"]
    overrides = {"eval.evaluators": ""}
    run_file(examples / "patches.py")
    assert ibcaps_jax.evaluate(workdir, overrides=overrides)["code"] == saved
    assert "has changed" not in capsys.readouterr().err
    (tmp_path / "edited.py").write_text(EXAMPLES["patches.py"].replace("squash(x", "squash(-x"))
    run_file(tmp_path / "edited.py")
    edited = ibcaps_jax.evaluate(workdir, overrides=overrides)["code"]
    run_file(examples / "patches.py")
    assert edited != saved and "has changed" in capsys.readouterr().err


def test_an_evaluators_arrays_overwrite_no_other_file(workdir, tmp_path):
    (tmp_path / "lengths.npz").write_text("the user's")
    with pytest.raises(SystemExit, match=r"holds lengths\.npz"):
        main(make_arguments(tmp_path))
    with pytest.raises(UserError, match=r"would be lost: lengths\.npz"):
        ibcaps_jax.evaluate(workdir, output=tmp_path)
    assert (tmp_path / "lengths.npz").read_text() == "the user's"
    with pytest.raises(UserError, match="'seen' is reserved"):
        ibcaps_jax.register_evaluator("seen")(lambda inputs: {})


def test_evaluate_can_deselect_an_evaluator_that_is_not_imported(run_copy):
    config = json.loads((run_copy / "config.json").read_text())
    config["eval"] |= {"evaluators": ["top_k"], "k": 3}
    (run_copy / "config.json").write_text(json.dumps(config))
    results = ibcaps_jax.evaluate(run_copy, overrides={"eval.evaluators": ""})
    assert "k" not in results["config"]["eval"]


def test_a_dry_run_refuses_a_directory_with_another_config(workdir):
    with pytest.raises(SystemExit, match=r"train\.epochs is 6 there and 99 here"):
        main([*make_arguments(workdir), "--config.train.epochs=99", "--dry-run"])


def test_the_digest_gives_a_model_its_tasks_inputs():
    class Overlap(ibcaps_jax.models.Model):
        @nn.compact
        def forward(self, x, targets, mode):
            logits = nn.Dense(10)(x.reshape(len(x), -1))
            if targets.labels is None:
                return ibcaps_jax.models.Output(logits, {})
            loss = (scale * logits * targets.labels).sum(1) + targets.objects.labels.sum(1)
            return ibcaps_jax.models.Output(logits, {"loss": loss})

    ibcaps_jax.register_model("overlap")(lambda config, spec: Overlap(**spec.fields))
    values = {"data.name": "multimnist", "data.digits": "fashion_mnist_sample"}
    config = resolve(values | {"model.name": "overlap", "data.train_limit": 64})
    dataset, digests = load_dataset(config), []
    for scale in (1, 2):  # noqa: B007
        digests.append(hash_components(config, dataset).split(":"))
    assert digests[0][1] == digests[1][1] and digests[0][2] != digests[1][2]


def test_a_generators_source_is_part_of_the_fingerprint():
    def generate(key, batch, examples):
        return batch

    source = Source({"train": Split(image=np.zeros((2, 4, 4, 1), np.uint8))}, generate=generate)

    def generate(key, batch, examples):
        return examples

    edited = Source(source.splits, generate=generate)
    assert edited.compute_fingerprint() != source.compute_fingerprint()


def test_the_default_workdir_follows_the_defaults_of_own_components(tmp_path, examples):
    def get_workdir(**overrides):
        return ibcaps_jax.default_workdir(get_config("svhn", "small", overrides), "svhn")

    assert get_workdir() != get_workdir(**{"model.channels": 256})
    original = get_workdir(**{"model.stem": "patches"})
    (tmp_path / "edited.py").write_text(EXAMPLES["patches.py"].replace("Option(4", "Option(2"))
    run_file(tmp_path / "edited.py")
    edited = get_workdir(**{"model.stem": "patches"})
    run_file(examples / "patches.py")
    assert edited != original == get_workdir(**{"model.stem": "patches"})


def test_a_key_of_an_unselected_model_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"it needs model\.name=autoencoder"):
        ibcaps_jax.train(make_config({"model.code_width": 8}), tmp_path)


@pytest.mark.parametrize("name", ["patches", "deep"])
def test_a_component_of_another_kind_cannot_redeclare_a_namesakes_key(name):
    key = next(iter(registry.STEMS[name].options))
    with pytest.raises(UserError, match="declares differently"):
        ibcaps_jax.register_evaluator(name, options={key: Option(5, int)})(lambda inputs: {})


@pytest.mark.parametrize("stem", [nn.Dense, nn.Dense(4)])
def test_a_stem_with_another_interface_is_refused(stem):
    ibcaps_jax.register_stem("invalid")(lambda config, dtype: stem)
    with pytest.raises(UserError, match=r"__call__\(self, images, train\)"):
        ibcaps_jax.models.build_model(resolve({"model.stem": "invalid"}), (20, 20, 1), 2)


def test_an_unknown_output_field_is_named(workdir):
    with pytest.raises(UserError, match="Did you mean 'scores'"):
        ibcaps_jax.load(workdir).predictor("score", np.zeros((1, 20, 20, 1)))
