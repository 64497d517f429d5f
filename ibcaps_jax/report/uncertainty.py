"""The report's part on confidence intervals, and on which differences are within noise."""

from collections.abc import Iterator

import numpy as np

from ibcaps_jax import significance
from ibcaps_jax.metrics import has_unequal_classes
from ibcaps_jax.report.groups import Group
from ibcaps_jax.report.parts import Part
from ibcaps_jax.report.selection import find_best_group
from ibcaps_jax.report.table import MISSING, Table, format_number, format_percent
from ibcaps_jax.significance import Outcomes

UNPAIRED = "Not tested: needs both runs' predictions on the same images"


def get_predictions(group: Group) -> list[dict[str, np.ndarray]] | None:
    """Returns each seed's saved test predictions, if all have them for the same examples."""
    predictions = [run.arrays.get(run.results["task"], {}) for run in group.runs]
    is_complete = all(
        "accuracy" in each and _is_paired(each, predictions[0]) for each in predictions
    )
    return predictions if is_complete else None


def _is_paired(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> bool:
    return all(np.array_equal(first.get(k, ()), second.get(k, ())) for k in ("image_hash", "label"))


def read_outcomes(group: Group) -> Outcomes | None:
    """From the saved predictions or else, in an arbitrary order, from the counts of each class."""
    if predictions := get_predictions(group):
        accuracy = np.stack([each["accuracy"] for each in predictions])
        labels, groups = predictions[0]["label"], predictions[0].get("group")
    elif group.has_result("per_class"):
        counts = [row["count"] for row in group.results["per_class"].values()]
        labels, groups = np.repeat(np.arange(len(counts)), counts), None
        accuracy = np.array(
            [
                np.concatenate(
                    [
                        np.arange(row["count"]) < round(row["count"] * (row["recall"] or 0))
                        for row in run.results["per_class"].values()
                    ]
                )
                for run in group.runs
            ]
        )
    else:
        return None
    is_balanced = has_unequal_classes(group.results)
    return significance.make_outcomes(accuracy, labels if is_balanced else None, groups)


def make_uncertainty_parts(groups: list[Group]) -> Iterator[Part]:
    measured = [(group, x) for group in groups if (x := read_outcomes(group)) is not None]
    if not measured:
        return
    groups, outcomes = map(list, zip(*measured, strict=True))
    metric = "Balanced" if has_unequal_classes(groups[0].results) else "Clean"
    header = ["Model", f"{metric}, %", "95% interval from", "to"]
    rows = [
        [group.label, format_percent(x.seed_means)]
        + [format_number(100 * bound, ".2f") for bound in significance.estimate_interval(x)]
        for group, x in measured
    ]
    text = "An interval covers the choice of test images and, with several seeds, of the seeds."
    if len(groups) > 1:
        best = find_best_group(groups) or groups[0]
        index = next(index for index, group in enumerate(groups) if group is best)
        header += ["Difference", "p", "Verdict"]
        rows = [a + b for a, b in zip(rows, _compare_with(index, groups, outcomes), strict=True)]
        text += (
            f" Each model is compared with {best.label}, image by image, and p is corrected for "
            "the number of comparisons."
        )
        if any(len(group.runs) == 1 for group in groups):
            text += " With one seed, a verdict is about these weights: another seed may differ."
    yield Part("uncertainty", "How certain this is", text, [Table(header, rows)])


def _compare_with(reference: int, groups: list[Group], outcomes: list[Outcomes]) -> list[list[str]]:
    """Returns each group's difference from the `reference`, its p-value and its verdict."""
    base, predictions = outcomes[reference], list(map(get_predictions, groups))
    expected = predictions[reference]
    raw = {
        index: significance.compute_paired_p_value(outcomes[index], base)
        for index, actual in enumerate(predictions)
        if index != reference and actual and expected and _is_paired(actual[0], expected[0])
    }
    p_values = dict(zip(raw, significance.adjust_p_values(np.array([*raw.values()])), strict=True))
    rows = []
    for index, each in enumerate(outcomes):
        difference = each.seed_means.mean() - base.seed_means.mean()
        if (p := p_values.get(index)) is None:
            verdict = "The reference" if index == reference else UNPAIRED
        elif p >= significance.LEVEL:
            verdict = "Within noise"
        else:
            verdict = "Better" if difference > 0 else "Worse"
        cell = MISSING if index == reference else format_number(100 * difference, "+.2f")
        rows.append([cell, format_number(p, ".2g"), verdict])
    return rows
