"""Classification with several labels for each image, as 0 or 1 for each class."""

from collections.abc import Mapping

import numpy as np
from jax import Array

from ibcaps_jax.data import Split
from ibcaps_jax.errors import UserError
from ibcaps_jax.predictor import Predictor
from ibcaps_jax.registry import register_task
from ibcaps_jax.tasks.interface import Classification, Evaluation

THRESHOLD_COUNT = 101  # candidates, evenly spaced over the range of the validation scores


@register_task("multi_label", defaults={"eval.evaluators": ("robustness",)})
class MultiLabel(Classification):
    """If all images have equally many labels, that many top scores are predicted.

    Otherwise, the classes whose scores exceed `threshold` are, and at least
    `info.min_labels_per_image`. It is the threshold with the best accuracy on the validation split,
    so it suits any model's range of scores. The training log uses the initial one.
    """

    threshold = 0.5

    def check_data(self, split: Split) -> None:
        super().check_data(split)
        if split.labels.ndim != 2:
            raise UserError(
                f"task.name=multi_label needs labels [n, classes] of 0 or 1, which "
                f"{self.info.name} does not have. Choose another task.name or, if a table has "
                "several labels in a cell, set data.label_separator."
            )

    def set_validation_row(self, row: Mapping[str, float]) -> None:
        self.threshold = row.get("validation_threshold", self.threshold)

    def predict[A: (Array, np.ndarray)](self, scores: A) -> A:
        """Returns class indices [n, labels_per_image], highest score first.

        If the number of labels varies, returns a mask [n, classes].
        """
        if self.info.min_labels_per_image is None:
            return (-scores).argsort(axis=-1)[:, : self.info.labels_per_image]
        return (scores > self.threshold) | self._mask_required(scores)

    def compute_accuracy[A: (Array, np.ndarray)](self, scores: A, labels: A) -> A:
        """Returns the fraction of each image's labels that are predicted.

        If the number of labels varies, returns their Jaccard index with the predicted ones.
        """
        if self.info.min_labels_per_image is None:
            return labels[np.arange(len(labels))[:, None], self.predict(scores)].mean(-1)
        return compute_jaccard_index(self.predict(scores), labels > 0)

    def compute_metrics(self, predictor: Predictor, split: Split) -> dict[str, float]:
        scores = self.compute_scores(predictor, split)
        if self.info.min_labels_per_image is None:
            return _summarize_accuracy(self.compute_accuracy(scores, split.labels))
        is_required, is_present = self._mask_required(scores), split.labels > 0
        thresholds = np.linspace(scores.min(), scores.max(), THRESHOLD_COUNT)
        accuracies = np.array(
            [compute_jaccard_index((scores > x) | is_required, is_present) for x in thresholds]
        )
        means = accuracies.mean(1)
        ties = np.flatnonzero(means == means.max())
        best = ties[len(ties) // 2]  # The middle one has the widest margin.
        return _summarize_accuracy(accuracies[best]) | {"threshold": float(thresholds[best])}

    def evaluate(self, predictor: Predictor, split: Split) -> Evaluation:
        scores = self.compute_scores(predictor, split)
        metrics = _summarize_accuracy(self.compute_accuracy(scores, split.labels))
        clean = {"clean_accuracy": metrics.pop("accuracy")}
        return Evaluation(clean | metrics, clean, self.collect_predictions(scores, split))

    def _mask_required[A: (Array, np.ndarray)](self, scores: A) -> A:
        """Returns a mask of each image's `info.min_labels_per_image` top scores."""
        ranks = (-scores).argsort(axis=-1).argsort(axis=-1)
        return ranks < (self.info.min_labels_per_image or 0)


def compute_jaccard_index[A: (Array, np.ndarray)](first: A, second: A) -> A:
    """Returns the intersection over the union of masks [n, classes], or 1 if both are empty."""
    union = (first | second).sum(-1)
    return ((first & second).sum(-1) + (union == 0)) / union.clip(1)


def _summarize_accuracy(accuracy: np.ndarray) -> dict[str, float]:
    return {
        "accuracy": float(accuracy.mean()),
        "exact_match_accuracy": float(np.mean(accuracy == 1)),
    }
