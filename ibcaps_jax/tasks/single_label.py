"""Classification with one label for each image."""

import numpy as np
from jax import Array
from ml_collections import ConfigDict

from ibcaps_jax.data import DataInfo, Split
from ibcaps_jax.errors import UserError
from ibcaps_jax.metrics import compute_class_metrics
from ibcaps_jax.predictor import Predictor
from ibcaps_jax.registry import register_task
from ibcaps_jax.tasks.interface import Classification, Evaluation

MAX_SHOWN_MISTAKES = 12


@register_task(
    "single_label",
    defaults={"train.sampling": "balanced", "eval.evaluators": ("robustness", "reconstructions")},
)
class SingleLabel(Classification):
    """The prediction is the class with the highest score."""

    report = "ibcaps_jax.tasks.single_label_report:make_parts"

    def __init__(self, config: ConfigDict, info: DataInfo) -> None:
        super().__init__(config, info)
        if config.train.sampling == "balanced":
            self.selection_metric = "balanced_accuracy"

    def check_data(self, split: Split) -> None:
        super().check_data(split)
        if split.labels.ndim != 1:
            raise UserError(
                f"task.name=single_label needs one label for each image, which {self.info.name} "
                "does not have. If images have several labels, set task.name=multi_label. If a "
                "table's label was wrongly divided, set data.label_separator=none."
            )

    def compute_accuracy[A: (Array, np.ndarray)](self, scores: A, labels: A) -> A:
        return scores.argmax(-1) == labels

    def compute_metrics(self, predictor: Predictor, split: Split) -> dict[str, float]:
        is_correct = self.compute_accuracy(self.compute_scores(predictor, split), split.labels)
        metrics = {"accuracy": float(is_correct.mean())}
        if self.selection_metric == "balanced_accuracy":
            weights = 1 / np.bincount(split.labels)[split.labels]
            metrics["balanced_accuracy"] = float(np.average(is_correct, weights=weights))
        return metrics

    def evaluate(self, predictor: Predictor, split: Split) -> Evaluation:
        arrays = self.collect_predictions(self.compute_scores(predictor, split), split)
        predicted, class_count = arrays["predicted"], len(self.info.class_names)
        cells, counts = np.unique(split.labels * class_count + predicted, return_counts=True)
        confusion = {  # Only the nonzero cells, since there may be many classes.
            "label": (cells // class_count).tolist(),
            "predicted": (cells % class_count).tolist(),
            "count": counts.tolist(),
        }
        by_class = compute_class_metrics(confusion, self.info.class_names)
        metrics = {
            "clean_accuracy": float(np.mean(predicted == split.labels)),
            "balanced_accuracy": by_class["balanced_accuracy"],
        }
        (mistakes,) = np.nonzero(predicted != split.labels)
        shown = mistakes[np.argsort(-arrays["score"][mistakes], stable=True)[:MAX_SHOWN_MISTAKES]]
        arrays |= {"mistake_index": shown, "mistake_image": np.asarray(split.images[shown])}
        return Evaluation(metrics, {**metrics, **by_class, "confusion": confusion}, arrays)
