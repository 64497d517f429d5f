"""The base classes of tasks."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from ml_collections import ConfigDict

from ibcaps_jax.data import Batch, DataInfo, Split
from ibcaps_jax.data.dataset import FILE_KEY
from ibcaps_jax.data.duplicates import compute_hashes
from ibcaps_jax.errors import UserError
from ibcaps_jax.models import Objects, Output
from ibcaps_jax.predictor import Predictor
from ibcaps_jax.registry import TASKS


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What a task or an evaluator has measured.

    Attributes:
        metrics: headline figures, for "metrics" in results.json and the report's summary. A name
            that ends in "accuracy" is a fraction, and is shown as a percentage.
        results: further top-level entries of results.json.
        arrays: saved as `<the evaluator's name>.npz`.
    """

    metrics: Mapping[str, ArrayLike | None] = dataclasses.field(default_factory=dict)
    results: Mapping[str, object] = dataclasses.field(default_factory=dict)
    arrays: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)


class Task:
    """A subclass defines `compute_metrics`. By default, the model is given no labels."""

    selection_metric: str  # the key of `compute_metrics` by which weights are selected
    lower_is_better: ClassVar[bool] = False
    predicts_labels: ClassVar[bool] = True  # whether a score stands for each class
    report: ClassVar[str | None] = None  # "module:function", as in `register_evaluator`

    def __init__(self, config: ConfigDict, info: DataInfo) -> None:
        self.config, self.info = config, info

    def check_data(self, split: Split) -> None:
        """Raises UserError if `split` lacks what this task needs."""

    def get_model_inputs(self, batch: Batch) -> dict[str, object]:
        """Returns the model's keyword arguments for an augmented `batch`, inside the step."""
        return {"images": batch["image"], "clean": batch["clean_image"]}

    def compute_batch_metrics(self, output: Output, batch: Batch) -> dict[str, Array]:
        """Returns arrays [batch] to log beside the model's losses, inside the step."""
        return {}

    def compute_metrics(self, predictor: Predictor, split: Split) -> dict[str, float]:
        """Scores a model on `split`. It is called on the validation split after each epoch."""
        raise NotImplementedError

    def set_validation_row(self, row: Mapping[str, float]) -> None:
        """Receives the selected weights' "validation_NAME" metrics before they are used."""

    def evaluate(self, predictor: Predictor, split: Split) -> Evaluation:
        """Scores the selected weights on the test split."""
        return Evaluation(self.compute_metrics(predictor, split))

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Returns what `TrainedModel.predict` gives for `scores` [n, classes]."""
        return scores.argmax(-1)


class Classification(Task):
    """A task with labels. A subclass defines `compute_accuracy`, which sweeps use too."""

    selection_metric = "accuracy"

    def check_data(self, split: Split) -> None:
        if "label" not in split:
            raise UserError(
                f"The images have no labels, which task.name={self.config.task.name} needs. Put "
                "each image in a subdirectory named after its class, or give a table of labels as "
                "data.path=labels.csv. With arrays, give (images, labels), or name them images "
                "and labels, or x_train, y_train, x_test and y_test."
            )

    def compute_accuracy[A: (Array, np.ndarray)](self, scores: A, labels: A) -> A:
        """Returns each image's accuracy, [n], for `scores` [n, classes] in JAX or NumPy."""
        raise NotImplementedError

    def get_model_inputs(self, batch: Batch) -> dict[str, object]:
        inputs = super().get_model_inputs(batch) | {"labels": batch["label"]}
        if "object_image" in batch:
            inputs["objects"] = Objects(batch["object_label"], batch["object_image"])
        return inputs

    def compute_batch_metrics(self, output: Output, batch: Batch) -> dict[str, Array]:
        return {"accuracy": self.compute_accuracy(output.scores, batch["label"])}

    def collect_predictions(self, scores: np.ndarray, split: Split) -> dict[str, np.ndarray]:
        """Returns a row for each test image, to be saved with the run. See docs/runs.md."""
        return {key: split[key] for key in ("label", "group", FILE_KEY) if key in split} | {
            "predicted": self.predict(scores),
            "score": scores.max(1),
            "accuracy": self.compute_accuracy(scores, split.labels).astype(np.float32),
            "image_hash": compute_hashes(split.images),
        }

    def compute_scores(self, predictor: Predictor, split: Split) -> np.ndarray:
        """Returns [n, classes], with one batch size and so one compilation."""
        scores = predictor("scores", split.images, predictor.batch_size)
        if not np.isfinite(scores).all():  # Finite weights can still overflow.
            raise FloatingPointError("a class score")
        return scores


def build_task(config: ConfigDict, info: DataInfo) -> Task:
    return TASKS[config.task.name].factory(config, info)
