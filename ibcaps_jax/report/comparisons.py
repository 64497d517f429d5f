"""Which groups share a section, their labels in it, and its notes."""

import dataclasses
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path

from ibcaps_jax.config.schema import get_options
from ibcaps_jax.registry import DATASETS
from ibcaps_jax.report.groups import QUALIFIER_NOTES, Group, partition_groups
from ibcaps_jax.report.selection import find_best_group
from ibcaps_jax.text import escape_controls

MAX_COMPARED_GROUPS = 7  # one for each colour
SPLIT_KEYS: tuple[Callable[[Group], Hashable], ...] = (
    lambda group: group.scale,
    lambda group: group.settings["recipe"],
    lambda group: group.settings["model.name"],
)


def list_comparisons(groups: list[Group]) -> Iterator[tuple[str, list[Group]]]:
    """Yields a heading and at most `MAX_COMPARED_GROUPS` labelled groups of one dataset."""
    for dataset_groups in partition_groups(disambiguate_groups(groups), lambda g: g.fingerprint):
        best = find_best_group(dataset_groups)
        dataset_groups = [dataclasses.replace(g, is_best=g is best) for g in dataset_groups]
        for compared in _split_groups(dataset_groups, SPLIT_KEYS):
            shared_keys = find_varying_keys(dataset_groups) - find_varying_keys(compared)
            words = [compared[0].dataset_title, *describe_settings(compared[0], shared_keys)]
            yield ", ".join(words), _label_groups(compared)


def _split_groups(
    groups: list[Group], keys: Sequence[Callable[[Group], Hashable]]
) -> list[list[Group]]:
    if len(groups) <= MAX_COMPARED_GROUPS or not keys:
        starts = range(0, len(groups), MAX_COMPARED_GROUPS)
        return [groups[start : start + MAX_COMPARED_GROUPS] for start in starts]
    partitions = partition_groups(groups, keys[0])
    return [subset for partition in partitions for subset in _split_groups(partition, keys[1:])]


def find_varying_keys(groups: list[Group]) -> set[str]:
    """Returns the config keys whose value differs between the `groups` that have them."""
    values = {key: value for group in groups for key, value in group.settings.items()}
    return {key for group in groups for key, v in group.settings.items() if v != values[key]}


def describe_settings(group: Group, keys: set[str]) -> list[str]:
    """Returns words for the recipe and the changes of `group`, as far as they are among `keys`."""
    words = [f"{group.settings['recipe']} recipe"] if "recipe" in keys else []
    changes = (item for item in group.changes.items() if item[0] in keys)
    return words + [f"{key.rpartition('.')[2]}={_format_value(key, v)}" for key, v in changes]


def _format_value(key: str, value: object) -> str:
    if not isinstance(value, tuple):
        return str(value)
    text, option = "+".join(map(str, value)), get_options().get(key)
    for alias, items in option.aliases.items() if option else ():
        text = text.replace("+".join(items), alias)
    return text or "none"


def _label_groups(groups: list[Group]) -> list[Group]:
    """Labels each of `groups` by its model, and by the settings in which they differ."""
    varying_keys = find_varying_keys(groups)
    precisions = {group.results.get("train_precision") for group in groups}

    def make_label(group: Group) -> str:
        words = [group.model_title, *describe_settings(group, varying_keys)]
        if group.is_transferred:
            words.append(f"trained on {DATASETS.get_title(group.settings['data.name'])}")
        elif len(precisions) > 1 and "train.precision" not in group.changes:
            words.append(group.results.get("train_precision", "evaluated again"))
        return escape_controls(group.qualify_label(", ".join(words)))

    return [
        dataclasses.replace(group, label=make_label(group), style_index=index)
        for index, group in enumerate(groups)
    ]


def disambiguate_groups(groups: list[Group]) -> list[Group]:
    """Adds the run's directory to the details of those `groups` that settings do not identify."""
    sources: dict[int, str] = {}
    for similar in partition_groups(groups, lambda g: (g.fingerprint, g.settings["model.name"])):
        ambiguous = [
            group
            for group in similar
            if any(group.code_digest != other.code_digest for other in similar)
            or sum(not find_varying_keys([group, other]) for other in similar) > 1
        ]
        if ambiguous:
            sources |= dict(zip(map(id, ambiguous), _list_sources(ambiguous), strict=True))
    return [
        dataclasses.replace(g, details=(*g.details, sources[id(g)])) if id(g) in sources else g
        for g in groups
    ]


def _list_sources(groups: list[Group]) -> list[str]:
    """Returns the path of each group's first run, relative to their common parent."""
    paths = [path for group in groups if (path := group.runs[0].path)]
    if len(set(paths)) < len(groups):
        return [f"run {number}" for number in range(1, len(groups) + 1)]
    paths = [path.parent if path.name == "results.json" else path for path in paths]
    parent = Path(os.path.commonpath([path.parent for path in paths]))
    return [path.relative_to(parent).as_posix() for path in paths]


def list_notes(groups: list[Group]) -> list[str]:
    """Explains the qualifiers of the labelled `groups`, and repeats the notes on their data."""
    qualifiers = dict.fromkeys(qualifier for group in groups for qualifier in group.qualifiers)
    data_notes = merge_notes(groups, lambda group: group.results["data"]["notes"])
    return [QUALIFIER_NOTES[qualifier] for qualifier in qualifiers] + data_notes


def merge_notes(groups: list[Group], get_notes: Callable[[Group], Iterable[str]]) -> list[str]:
    """Returns each note once. One that applies to only some `groups` begins with their labels."""
    labels_by_note: dict[str, list[str]] = {}
    for group in groups:
        for note in dict.fromkeys(get_notes(group)):
            labels_by_note.setdefault(note, []).append(group.label)
    return [
        note if len(labels) == len(groups) else f"{'; '.join(dict.fromkeys(labels))}: {note}"
        for note, labels in labels_by_note.items()
    ]
