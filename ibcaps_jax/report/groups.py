"""Grouping the runs that differ only in their seed."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

import numpy as np

from ibcaps_jax.config import flatten, resolve_saved
from ibcaps_jax.config.resolution import resolve_values
from ibcaps_jax.config.schema import INCIDENTAL_KEYS, get_options
from ibcaps_jax.data.dataset import OPTIONAL_FIELDS
from ibcaps_jax.metrics import is_user_data
from ibcaps_jax.options import Values
from ibcaps_jax.registry import DATASETS, MODELS, RECIPES
from ibcaps_jax.report.reading import Run
from ibcaps_jax.results import Results

QUALIFIER_NOTES = {
    "shortened": "Shortened: trained for fewer epochs than its recipe has.",
    "narrow": "Narrow: a stem with fewer channels or capsule types than its recipe has.",
    "subset": "Subset: trained with a limit on the number of images.",
}
IDENTITY_REGISTRIES = (DATASETS, RECIPES, MODELS)  # in the order by which groups are sorted
WIDTH_KEYS = ("model.channels", "model.capsule_types")
SCALE_KEYS = (
    *WIDTH_KEYS,
    *("train.epochs", "train.batch_size", "train.precision"),
    *("data.seed", "data.validation_fraction", "data.train_limit", "data.test_limit"),
)


def is_scale_key(key: str) -> bool:
    """Whether `key` sets an experiment's size or its evaluation, and not the method under test."""
    return key in SCALE_KEYS or key.startswith("eval.")


@dataclasses.dataclass
class Group:
    """Runs with the same settings, data, code and kind of device, one for each seed.

    Attributes:
        settings: the flat config, without the seed.
        runs: in the order of their seeds.
        label: its name in tables and legends.
        details: further words for its label, where settings and qualifiers are ambiguous.
        is_best: whether it has its dataset's best validation score, among several groups.
        style_index: selects its colour and marker, in every chart of its comparison.
    """

    settings: Values
    runs: list[Run]
    label: str = ""
    details: tuple[str, ...] = ()
    is_best: bool = False
    style_index: int = 0

    @property
    def results(self) -> Results:
        """Those of the first seed."""
        return self.runs[0].results

    def stack_results(self, *keys: str) -> np.ndarray:
        """Returns `results[keys[0]][keys[1]]...` as [seeds, ...], with None for a missing entry."""
        values = [run.results for run in self.runs]
        for key in keys:
            values = [None if value is None else value.get(key) for value in values]  # type: ignore[misc]
        return np.array(values)

    def has_result(self, key: str) -> bool:
        """Whether every run's results have a value for `key`."""
        return all(run.results.get(key) is not None for run in self.runs)

    def has_arrays(self, name: str) -> bool:
        """Whether the first seed, which figures show, has the arrays of the evaluator `name`."""
        return name in self.runs[0].arrays

    @property
    def model_title(self) -> str:
        return MODELS.get_title(self.settings["model.name"])

    @property
    def dataset_title(self) -> str:
        """Of the data that it was tested on."""
        data, path = self.results["data"], self.results["config"]["data"].get("path") or ""
        if data["name"] != "custom":
            return DATASETS.get_title(data["name"])
        return f"{Path(path).name or 'Your data'}, {'x'.join(map(str, data['image_shape']))}"

    @property
    def fingerprint(self) -> str:
        """Of the data that it was tested on."""
        return self.results["data"]["fingerprint"]

    @property
    def code_digest(self) -> str | None:
        """Of the user's own components."""
        return self.results.get("code")

    @property
    def seeds(self) -> list[int]:
        return [run.results["config"]["seed"] for run in self.runs]

    @property
    def is_transferred(self) -> bool:
        """Whether it was tested on another dataset than it was trained on."""
        return self.results["data"]["name"] != self.settings["data.name"]

    @property
    def scale(self) -> str:
        """Equal for groups that agree in every key for which `is_scale_key` holds."""
        return json.dumps(sorted(item for item in self.settings.items() if is_scale_key(item[0])))

    @functools.cached_property
    def defaults(self) -> Values:
        """The settings that its dataset, recipe and model give, as far as they are registered."""
        identity = {each.key: self.settings[each.key] for each in IDENTITY_REGISTRIES}
        declared = {key: option.default for key, option in get_options().items()}
        return declared | resolve_values(identity)

    @property
    def changes(self) -> Values:
        """The settings that differ from `defaults`, or that have no known default."""
        return {key: v for key, v in self.settings.items() if (key, v) not in self.defaults.items()}

    @property
    def method_changes(self) -> Values:
        return {key: value for key, value in self.changes.items() if not is_scale_key(key)}

    @property
    def qualifiers(self) -> list[str]:
        """The keys of `QUALIFIER_NOTES` that apply. Only published datasets have a full scale."""
        if is_user_data(self.settings["data.name"]):
            return []

        def is_reduced(key: str) -> bool:
            return self.settings["recipe"] in RECIPES and self.settings[key] < self.defaults[key]

        model = self.settings["model.name"]
        has_stem = model not in MODELS or "model.stem" in MODELS[model].options
        conditions = {
            "shortened": is_reduced("train.epochs"),
            "narrow": has_stem and any(map(is_reduced, WIDTH_KEYS)),
            "subset": self.settings["data.train_limit"],
        }
        return [qualifier for qualifier, applies in conditions.items() if applies]

    def qualify_label(self, label: str) -> str:
        """Returns `label`, followed by the qualifiers and details in parentheses."""
        words = ", ".join([*self.qualifiers, *self.details])
        return f"{label} ({words})" if words else label


def group_runs(runs: Iterable[Run]) -> list[Group]:
    """Groups the `runs` that differ only in their seed, in the registries' order.

    A copy of a run counts once. A different run with the same seed starts another group, since
    averaging the two would understate the spread over seeds.
    """
    groups: dict[str, list[Group]] = {}
    for run in sorted(runs, key=lambda run: run.results["config"]["seed"]):
        settings = flatten(resolve_saved(run.results["config"]))
        seed, model = settings["seed"], settings["model.name"]
        settings = {k: v for k, v in settings.items() if k not in ("seed", *INCIDENTAL_KEYS)}
        candidates = groups.setdefault(_make_group_key(run, settings), [])
        if any(_is_copy(run, other) for group in candidates for other in group.runs):
            continue
        is_identified = run.results.get("code") or (model in MODELS and MODELS[model].is_builtin)
        group = next((g for g in candidates if is_identified and seed not in g.seeds), None)
        if group:
            group.runs.append(run)
        else:
            candidates.append(Group(settings, [run]))
    return sorted(itertools.chain(*groups.values()), key=_make_sort_key)


def partition_groups(
    groups: Iterable[Group], get_key: Callable[[Group], Hashable]
) -> list[list[Group]]:
    """Returns a list of `groups` for each value of `get_key`, in the order of first occurrence."""
    partitions: dict[Hashable, list[Group]] = {}
    for group in groups:
        partitions.setdefault(get_key(group), []).append(group)
    return list(partitions.values())


def _make_group_key(run: Run, settings: Values) -> str:
    results, environment = run.results, run.results["environment"]
    # `auto` precision depends on the device, and a fresh evaluation has no train_precision.
    data = OPTIONAL_FIELDS | results["data"]
    key = [settings, data, results.get("code"), results.get("train_precision")]
    key += [environment["device"], environment["devices"], environment["versions"]["ibcaps-jax"]]
    return json.dumps(key, sort_keys=True)


def _is_copy(run: Run, other: Run) -> bool:
    """For runs with one group key. A copy without its data.json lacks the "code" entry."""
    return run.results | {"code": None} == other.results | {"code": None}


def _make_sort_key(group: Group) -> tuple[object, ...]:
    dataset, recipe, model = (  # A name that is not registered comes last.
        [*each, group.settings[each.key]].index(group.settings[each.key])
        for each in IDENTITY_REGISTRIES
    )
    changes = [
        (len(values), sorted((key, _make_comparable(value)) for key, value in values.items()))
        for values in (group.method_changes, group.changes)
    ]
    is_few_shot = bool(group.settings["data.per_class"])
    return dataset, is_few_shot, len(group.qualifiers), recipe, model, changes


def _make_comparable(value: object) -> tuple[int, object]:
    """An undeclared key may hold values of different types in different runs."""
    if isinstance(value, tuple):
        return 0, list(map(_make_comparable, value))
    return (1, value) if isinstance(value, int | float) else (2, str(value))
