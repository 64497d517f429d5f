"""The evaluator `segmentation`: whether object capsules find the patterns in a set of points."""

import numpy as np

from ibcaps_jax.clustering import match_clusters
from ibcaps_jax.evaluators.interface import EvaluatorInputs, register_evaluator
from ibcaps_jax.models.scae.constellations import ConstellationSCAE
from ibcaps_jax.tasks import Evaluation

SHOWN_COUNT = 8


@register_evaluator("segmentation", report="ibcaps_jax.evaluators.segmentation_report:make_parts")
def evaluate_segmentation(inputs: EvaluatorInputs) -> Evaluation:
    """Measures nothing but a constellation model, on data with "segments"."""
    if not isinstance(inputs.predictor.model, ConstellationSCAE) or "segments" not in inputs.test:
        return Evaluation()
    test, segments = inputs.test, inputs.test["segments"]
    owners = inputs.predictor("details.owners", test.images)
    metrics = {
        "segmentation_accuracy": compute_segmentation_accuracy(owners, segments),
        "one_capsule_accuracy": compute_segmentation_accuracy(np.zeros_like(owners), segments),
    }
    shown = np.argsort((segments >= 0).sum(1) < 7, stable=True)[:SHOWN_COUNT]  # several patterns
    arrays = {"points": test.images[shown, :, 0, :2], "owners": owners[shown]}
    return Evaluation(metrics, arrays=arrays | {"segments": segments[shown]})


def compute_segmentation_accuracy(owners: np.ndarray, segments: np.ndarray) -> float:
    """The fraction of present points that are right, after matching owners to each set's segments.

    Both arguments are [sets, points], and a segment of −1 marks an absent point.
    """
    count, correct_count = int(max(owners.max(), segments.max())) + 1, 0
    for found, expected in zip(owners, segments, strict=True):
        found, expected = found[expected >= 0], expected[expected >= 0]
        correct_count += np.sum(match_clusters(found, expected, count)[found] == expected)
    return float(correct_count / np.sum(segments >= 0))
