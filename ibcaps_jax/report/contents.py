"""What a report shows, in order. The page and the separate files both follow it."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator

from ibcaps_jax.errors import UserError
from ibcaps_jax.registry import EVALUATORS, TASKS
from ibcaps_jax.report.comparisons import list_comparisons, list_notes
from ibcaps_jax.report.groups import Group, group_runs
from ibcaps_jax.report.information import make_information_parts
from ibcaps_jax.report.learning_curves import plot_learning_curves
from ibcaps_jax.report.parts import Part, Section, load_extensions
from ibcaps_jax.report.reading import Run
from ibcaps_jax.report.summary import make_summary_part
from ibcaps_jax.report.uncertainty import make_uncertainty_parts


def build_sections(runs: Iterable[Run]) -> list[Section]:
    """Returns the extensions' sections, followed by one for each comparison of `runs`."""
    groups = group_runs(runs)
    sections = [s for extension in load_extensions() for s in extension.make_sections(groups)]
    comparisons = list(list_comparisons(groups))
    names = [compared[0].settings["data.name"] for _, compared in comparisons]
    for index, (name, (heading, compared)) in enumerate(zip(names, comparisons, strict=True)):
        suffix = f"_{names[: index + 1].count(name)}" if names.count(name) > 1 else ""
        parts = list(_make_parts(compared))
        notes = [*list_notes(compared), *(note for part in parts for note in part.notes)]
        sections.append(
            Section(name + suffix, heading, list(dict.fromkeys(notes)), parts, compared)
        )
    return sections


def _make_parts(groups: list[Group]) -> Iterator[Part]:
    yield make_summary_part(groups)
    yield from make_uncertainty_parts(groups)
    if trained := [group for group in groups if all(r.results.get("history") for r in group.runs)]:
        yield Part("learning", "Learning curves", "", [plot_learning_curves(trained)])
    yield from make_information_parts(groups)

    # Components may share a function, as a task does with its subclass. It is called once.
    groups_by_function: dict[Callable[[list[Group]], Iterable[Part]] | str, list[Group]] = {}
    for registry in (TASKS, EVALUATORS):
        for group in groups:
            components = registry.list_selected(group.settings)
            # A user's function need not handle a results.json that was copied without its arrays.
            usable = (c for c in components if c.is_builtin or not _lacks_arrays(group, c.name))
            reports = (component.factory.report for component in usable)
            for report in dict.fromkeys(filter(None, reports)):
                groups_by_function.setdefault(report, []).append(group)
    for report, selected in groups_by_function.items():
        yield from _call_report_function(report, selected)


def _lacks_arrays(group: Group, name: str) -> bool:
    return any(name in r.results.get("arrays", ()) and name not in r.arrays for r in group.runs)


def _call_report_function(
    report: Callable[[list[Group]], Iterable[Part]] | str, groups: list[Group]
) -> list[Part]:
    function = pkgutil.resolve_name(report) if isinstance(report, str) else report
    returned = function(groups)
    for part in (parts := list(returned) if isinstance(returned, Iterable) else [returned]):
        if not isinstance(part, Part):
            name = getattr(function, "__name__", report)
            raise UserError(f"The report function {name} must yield Parts, not {part!r}.")
    return parts
