"""`evaluate`: measuring a saved model again, on other data or under other corruptions."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from ibcaps_jax import registry
from ibcaps_jax.config import flatten, resolve_saved
from ibcaps_jax.config.effects import check_effects
from ibcaps_jax.config.schema import get_options
from ibcaps_jax.config.values import ConfigLike, parse_values
from ibcaps_jax.data import DataInfo, Dataset, Source, Split, read_source, split_dataset
from ibcaps_jax.data.custom import TABLE_OPTIONS
from ibcaps_jax.data.dataset import format_names
from ibcaps_jax.data.generation import generate_split
from ibcaps_jax.data.images import convert_images
from ibcaps_jax.data.splitting import limit_examples
from ibcaps_jax.errors import UserError
from ibcaps_jax.evaluators import EvaluatorInputs
from ibcaps_jax.files import parse_path, read_json
from ibcaps_jax.models import count_parameters
from ibcaps_jax.options import Values
from ibcaps_jax.results import Results
from ibcaps_jax.runs.ancestors import adapt_dataset, exclude_ancestor_images, read_origin
from ibcaps_jax.runs.outputs import measure_run, write_outputs
from ibcaps_jax.runs.saved import TrainedModel, load
from ibcaps_jax.runs.seen import exclude_seen_images
from ibcaps_jax.runs.workdir import list_array_files, list_run_files

CHANGEABLE_KEYS = (
    "eval.",
    "data.name",
    "data.path",
    "data.bit_depth",
    "data.test_limit",
    *TABLE_OPTIONS,
    "model.samples",
)


def evaluate(
    workdir: str | Path,
    data: object = None,
    overrides: ConfigLike | None = None,
    output: str | Path | None = None,
) -> Results:
    """Returns results like a run's own, and leaves the run unchanged.

    Args:
        workdir: the run directory.
        data: a dataset's name, or anything that "custom" takes. Its test split is used, or all of
            it if it has no splits. The default is the run's own test split.
        overrides: values of `CHANGEABLE_KEYS`, and of the keys that evaluators and corruptions
            declare.
        output: a directory for results.json and report.html.
    """
    changes = parse_values(flatten(overrides or {}))
    _check_changeable(changes)
    workdir, output_directory = parse_path(workdir), parse_path(output) if output else None
    trained = load(workdir)

    name = changes.pop("data.name", None)
    data = changes.pop("data.path", None) or name if data is None else data
    values = flatten(trained.config) | changes
    if not registry.list_missing_keys(values):  # The undeclared keys' components are deselected.
        values = {key: value for key, value in values.items() if key in get_options()}
    config = resolve_saved(values)
    check_effects([flatten(config) | changes], changes.keys() - TABLE_OPTIONS.keys())
    stale_files = _list_replaceable_files(output_directory, config) if output_directory else []
    model = TrainedModel(config, trained.info, trained.variables)
    model.validation_row = trained.validation_row
    test, own, info = _read_test_data(workdir, model, data)
    model.task.check_data(test)
    training = {"code": trained.code_digest, "parameters": count_parameters(model.variables)}
    validation, train = (own.validation, own.fixed_train) if own else (None, None)
    inputs = EvaluatorInputs(model.predictor, test, validation, info, model.task, config, train)
    run = measure_run(inputs, training)
    if output_directory:
        for path in stale_files:
            path.unlink(missing_ok=True)
        write_outputs(run, output_directory)
    return run.results


def _check_changeable(changes: Values) -> None:
    owners = [*registry.EVALUATORS.list_components(), *registry.CORRUPTIONS.list_components()]
    declared = {key for component in owners for key in component.options}
    for key in changes.keys() - declared:
        if not key.startswith(CHANGEABLE_KEYS):
            raise UserError(
                f"{key} was fixed by training. Only {', '.join(CHANGEABLE_KEYS)} can change."
            )


def _list_replaceable_files(directory: Path, config: ConfigDict) -> list[Path]:
    """Returns an earlier evaluation's arrays. Refuses a `directory` with any other results."""
    names = {*list_run_files(directory), *list_array_files(directory, config)}
    arrays: list[Path] = []
    if names >= {"results.json", "report.html"}:
        earlier = read_json(directory / "results.json")
        if {"metrics", "confusion"} & earlier.keys() and "history" not in earlier:
            stems = earlier.get("arrays", ["reconstructions"])
            arrays = [path for path in directory.glob("*.npz") if path.stem in stems]
            names -= {"results.json", "report.html", *(path.name for path in arrays)}
    if names:
        raise UserError(
            f"{directory} holds results or a run, which would be lost: {', '.join(sorted(names))}. "
            "Choose a new directory."
        )
    return arrays


def _read_test_data(
    workdir: Path, model: TrainedModel, data: object
) -> tuple[Split, Dataset | None, DataInfo]:
    """Returns the test split, the whole dataset if it is the run's own, and the DataInfo."""
    config = model.config if data is None else _make_reading_config(data, model)
    arrays = None if isinstance(data, str | Path) else data
    if arrays is None and config.data.name == "custom" and not config.data.path:
        raise UserError(f"{workdir} was trained on arrays. Give them, or other data, again.")
    source = read_source(config, arrays, model.info)
    ancestors = read_origin(workdir).ancestors
    if (fingerprint := source.compute_fingerprint()) == model.info.fingerprint:
        dataset = adapt_dataset(split_dataset(source, model.config.data), source, ancestors)
        return dataset.test, dataset, dataset.info
    if data is None:
        raise UserError("The data has changed since training. To test on it, name it with --data.")

    name = next(name for name in ("test", "validation", "train") if name in source.splits)
    test, exclusion_notes = exclude_seen_images(workdir, _convert_split(source, name, model))
    test, ancestor_notes = exclude_ancestor_images(ancestors, test, model.info)
    test, limit_notes = limit_examples(test, config.data.test_limit)
    part = "all" if len(source.splits) == 1 else f"the {name} split"
    data_name = Path(config.data.path).name or config.data.name
    origin = f"Tested on {part} of {data_name}, not on the run's own test split."
    notes = (origin, *source.notes, *exclusion_notes, *ancestor_notes, *limit_notes)
    print(*notes, sep="\n", file=sys.stderr)
    info = dataclasses.replace(
        model.info,
        name=config.data.name,
        test_examples=test.size,
        fingerprint=fingerprint,
        notes=notes,
    )
    return test, None, info


def _make_reading_config(data: object, model: TrainedModel) -> ConfigDict:
    """Returns the model's config, changed to read `data` at the model's image size."""
    is_text = isinstance(data, str | Path)
    if is_text and data in registry.DATASETS and not Path(str(data)).exists():
        changes = {"data.name": data, "data.path": "", "data.image_size": None}
    else:
        changes = {
            "data.name": "custom",
            "data.path": data if is_text else "",
            "data.image_size": model.image_shape[:2],
        }
    values = flatten(model.config)
    declared = {key for c in registry.DATASETS.list_selected(values) for key in c.options}
    declared -= TABLE_OPTIONS.keys()
    return resolve_saved({k: v for k, v in values.items() if k not in declared} | changes)


def _convert_split(source: Source, name: str, model: TrainedModel) -> Split:
    """Returns other data's split `name`, with the model's image shape and class indices."""
    split = source.splits[name]
    if source.generate:
        split = generate_split(source.generate, split, model.config.data.seed)
    converted = Split(
        split, image=convert_images(split.images, model.image_shape, model.info.preprocessing)
    )
    if "label" not in split or not model.class_names:
        return converted
    indices = (
        np.unique(split.labels) if split.labels.ndim == 1 else split.labels.any(0).nonzero()[0]
    )
    present = [source.class_names[index] for index in indices]
    if absent := [name for name in present if name not in model.class_names]:
        raise UserError(
            f"Class {format_names(absent)} was absent from training. "
            f"The model knows {format_names(model.class_names)}."
        )
    index_by_name = {name: index for index, name in enumerate(model.class_names)}
    mapping = np.array([index_by_name.get(name, -1) for name in source.class_names], np.int32)
    identity = np.eye(len(model.class_names), dtype=np.int32)
    is_count_fixed = model.info.min_labels_per_image is None
    if split.labels.ndim == 1:
        indices = mapping[split.labels]
        return Split(converted, label=indices if is_count_fixed else identity[indices])
    if is_count_fixed and (counts := set(split.labels.sum(1)) - {model.info.labels_per_image}):
        raise UserError(
            f"Some of these images have {min(counts)} labels, and each of the model's had "
            f"{model.info.labels_per_image}."
        )
    return Split(converted, label=split.labels @ identity[mapping])
