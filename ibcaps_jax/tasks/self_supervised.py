"""Learning without labels: they reach neither the weights nor their selection."""

import numpy as np

from ibcaps_jax.data import Split
from ibcaps_jax.errors import UserError
from ibcaps_jax.predictor import Predictor
from ibcaps_jax.registry import register_task
from ibcaps_jax.tasks.interface import Task


@register_task(
    "self_supervised", defaults={"data.stratify": False, "eval.evaluators": ("representation",)}
)
class SelfSupervised(Task):
    """The weights with the lowest validation loss are selected."""

    selection_metric = "loss"
    lower_is_better = True
    predicts_labels = False

    def compute_metrics(self, predictor: Predictor, split: Split) -> dict[str, float]:
        # Terms between examples depend on the batch, so it must not be sorted by class.
        order = np.random.default_rng(0).permutation(split.size)
        size = min(self.config.train.batch_size, predictor.batch_size, split.size)
        return {"loss": float(predictor("losses", split.images[order], size)["loss"].mean())}

    def predict(self, scores: np.ndarray) -> np.ndarray:
        raise UserError(
            f"{self.config.model.name} was trained without labels, so it predicts none. "
            "In Python, extract_features(images) gives its representation."
        )
