"""Per-class classification metrics, derived from a sparse confusion matrix."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from ibcaps_jax.registry import DATASETS
from ibcaps_jax.text import escape_controls

if TYPE_CHECKING:
    from ibcaps_jax.results import Results

MAX_PRINTED_CLASSES = 5


class PerClassMetrics(TypedDict):
    count: int  # test images of the class
    recall: float | None  # None if the class has no test image
    precision: float | None  # None if the class is never predicted


class ClassMetrics(TypedDict):
    balanced_accuracy: float
    per_class: dict[str, PerClassMetrics]


def compute_class_metrics(
    confusion: Mapping[str, Sequence[int]], class_names: Sequence[str]
) -> ClassMetrics:
    """Computes the `balanced_accuracy` and `per_class` entries of results.json.

    Args:
        confusion: the nonzero cells, as equally long lists "label", "predicted" and "count".
        class_names: the name of each class index.

    Returns:
        Fractions. Balanced accuracy is the mean recall of the classes that have test images.
    """
    labels, predicted, counts = (np.array(confusion[k]) for k in ("label", "predicted", "count"))
    totals = zip(
        np.bincount(labels, counts * (labels == predicted), len(class_names)).tolist(),
        np.bincount(labels, counts, len(class_names)).tolist(),
        np.bincount(predicted, counts, len(class_names)).tolist(),
        strict=True,
    )
    per_class = {
        name: PerClassMetrics(
            count=int(label_count),
            recall=correct_count / label_count if label_count else None,
            precision=correct_count / predicted_count if predicted_count else None,
        )
        for name, (correct_count, label_count, predicted_count) in zip(
            class_names, totals, strict=True
        )
    }
    recalls = [row["recall"] for row in per_class.values() if row["recall"] is not None]
    return {"balanced_accuracy": float(np.mean(recalls)), "per_class": per_class}


def is_user_data(name: str) -> bool:
    """Whether `data.name` selects anything but one of the built-in, published datasets."""
    return name == "custom" or name not in DATASETS or not DATASETS[name].is_builtin


def has_unequal_classes(results: "Results") -> bool:
    """Whether a run was tested on a user's data whose classes differ in their image counts."""
    counts = {row["count"] for row in results.get("per_class", {}).values()}
    return len(counts) > 1 and is_user_data(results["data"]["name"])


def describe_classes(results: "Results") -> list[str]:
    """Returns terminal lines on balanced accuracy and recall, if `has_unequal_classes`."""
    if not has_unequal_classes(results):
        return []
    rows = results["per_class"]
    recalls = {name: row["recall"] for name, row in rows.items() if row["recall"] is not None}
    lowest = [
        f"{escape_controls(name)} {recalls[name]:.2%} of {rows[name]['count']:,}"
        for name in sorted(recalls, key=recalls.__getitem__)[:MAX_PRINTED_CLASSES]
    ]
    if len(recalls) > len(lowest):
        lowest.append(f"and {len(recalls) - len(lowest):,} more in the report")
    return [
        f"Balanced accuracy: {results['balanced_accuracy']:.2%}",
        f"Recall, lowest first: {'; '.join(lowest)}",
    ]
