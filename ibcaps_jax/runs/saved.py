"""Loading a run's model, and using it."""

import functools
import math
import operator
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import cast

import jax
import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ibcaps_jax import runtime
from ibcaps_jax.config import flatten, resolve_saved
from ibcaps_jax.config.values import ConfigLike, parse_values
from ibcaps_jax.data import DataInfo
from ibcaps_jax.data.images import convert_images, iterate_images, read_batches
from ibcaps_jax.data.validation import ImageBatch
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import parse_path, write_atomically
from ibcaps_jax.models import CapsuleNetwork, Variables, infer_variable_shapes
from ibcaps_jax.models.network import decode_capsules
from ibcaps_jax.predictor import Predictor, infer
from ibcaps_jax.runs.digest import update_inference_digest
from ibcaps_jax.runs.workdir import (
    describe_config_edits,
    matches_results,
    read_code_digest,
    read_run,
)
from ibcaps_jax.tasks import Task, build_task
from ibcaps_jax.training import checkpoints
from ibcaps_jax.training.step import build_model_for

type Images = ImageBatch | str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

CHUNK_BYTES = 2**25  # of the images that are decoded and predicted at a time


def load(workdir: str | Path, overrides: ConfigLike | None = None) -> "TrainedModel":
    """Loads the weights that did best on a run's validation split. It reads only JSON and arrays.

    Args:
        workdir: the run directory.
        overrides: `data.bit_depth`, for 16-bit inputs of another depth than the training images.
    """
    changes = parse_values(flatten(overrides or {}))
    if fixed := [key for key in changes if key != "data.bit_depth"]:
        raise UserError(f"{fixed[0]} was fixed by training. Only data.bit_depth can change.")
    runtime.enable_compilation_cache()
    workdir = parse_path(workdir)
    config, info = read_run(workdir)
    if (checkpoint := checkpoints.restore_checkpoint(workdir, ("best",))) is None:
        if (workdir / "results.json").exists():
            raise UserError(
                f"{workdir} has no checkpoint. {checkpoints.describe_recovery(workdir)}"
            )
        raise UserError(f"{workdir} has no checkpoint yet. Train it first.")
    if not (workdir / "results.json").exists():
        print(f"{workdir} is unfinished: these are its best weights so far.", file=sys.stderr)
    model = TrainedModel(resolve_saved(flatten(config) | changes), info, checkpoint.trees["best"])
    model.validation_row = checkpoint.progress.best_row
    edits, saved_digest = describe_config_edits(workdir, config), read_code_digest(workdir)
    # Tracing the initialisation would add a tenth to the time of `ibcaps predict`.
    if edits or saved_digest or not matches_results(workdir, info):
        expected = infer_variable_shapes(model.module, model.image_shape)
        checkpoints.check_shapes(model.variables, expected, workdir, edits)
    model.code_digest = update_inference_digest(saved_digest, config, info)
    if model.code_digest != saved_digest:
        print(
            "Your own model, aggregator or stem, or the software under it, has changed since "
            f"{workdir} was trained. Its weights now run in the changed code.",
            file=sys.stderr,
        )
    return model


class TrainedModel:
    """A model with its weights and its preprocessing. It computes in float32.

    `images` is a list of image files, or an array [n, height, width, channels] of uint8, uint16 or
    floats in [0, 1]. They are converted to the model's size and channels as its test images were.
    Every method uses the current `variables`, which may be replaced or edited.
    """

    code_digest: str | None = None  # of the user's own components, as `load` found them
    validation_row: Mapping[str, float] = MappingProxyType({})  # the log's, for these weights

    def __init__(self, config: ConfigDict, info: DataInfo, variables: Variables) -> None:
        self.config, self.info = config, info
        self.class_names, self.image_shape = list(info.class_names), info.image_shape
        self.module = build_model_for(config, info)
        self._predictor = Predictor(self.module, variables, self.image_shape)
        self.variables = self._predictor.variables
        self._predictor_leaves = jax.tree.leaves(self.variables)

    @property
    def predictor(self) -> Predictor:
        """The predictor of the current `variables`. It caches values computed from them."""
        leaves = jax.tree.leaves(self.variables)
        is_current = len(leaves) == len(self._predictor_leaves) and all(
            map(operator.is_, leaves, self._predictor_leaves)
        )
        if not is_current:
            self._predictor = Predictor(self.module, self.variables, self.image_shape)
            self._predictor_leaves = leaves
        return self._predictor

    @functools.cached_property
    def task(self) -> Task:
        task = build_task(self.config, self.info)
        task.set_validation_row(self.validation_row)
        return task

    def predict(self, images: Images) -> np.ndarray:
        """Indices into `class_names`: [n], or [n, labels] if each image has several labels.

        If the number of labels varies, it is a mask [n, classes].
        """
        return self.task.predict(self.scores(images))

    def scores(self, images: Images) -> np.ndarray:
        """[n, classes]: capsule lengths, LeNet's probabilities, or the linear score's logits."""
        return self._compute_field("scores", images)

    def capsules(self, images: Images) -> np.ndarray:
        """[n, classes, dim]: the class capsules."""
        return self._compute_field("capsules", images)

    def extract_features(self, images: Images) -> np.ndarray:
        """[n, features]: the class capsules, or the last hidden layer of a model without any.

        For SCAE they are the objects' presences, and for GLOM the top level's vectors.
        """
        return self._compute_field("features", images)

    def reconstruct(self, images: Images) -> np.ndarray:
        """[n, height, width, channels] in [0, 1], decoded from the predicted class's capsule."""
        return self._compute_field("reconstruction", images)

    def compute_couplings(self, images: Images) -> np.ndarray:
        """[n, children, classes]: the last routing layer's coefficients, which sum to 1 by child.

        The children are in the order of the grid's rows, columns and capsule types.
        """
        return self._compute_field("couplings", images)

    def decode_capsules(self, capsules: ArrayLike, classes: ArrayLike) -> np.ndarray:
        """[n, height, width, channels] in [0, 1], from one capsule of each row of `capsules`.

        Args:
            capsules: [n, classes, dim], such as an edited copy of `capsules(images)`.
            classes: the index of the capsule to decode, for all rows or for each.
        """
        if not isinstance(self.module, CapsuleNetwork):
            raise UserError(f"{self.config.model.name} has no decoder of class capsules.")
        return decode_capsules(
            self.module, self.variables, len(self.class_names), capsules, classes
        )

    def iterate_outputs(self, field: str, images: Images) -> Iterator[np.ndarray]:
        """Yields a field of the model's `Output`, such as "scores", for consecutive `images`.

        Only one chunk of the images is in memory at a time.
        """
        self._check_batch_independent()
        for chunk in self._iterate_chunks(images):
            if (values := self.predictor(field, chunk)) is None:
                is_missing = self.predictor("capsules", chunk[:1]) is None
                cause = "is not a capsule model: it " if is_missing else ""
                raise UserError(f"{self.config.model.name} {cause}has no {field}.")
            yield values

    def _compute_field(self, field: str, images: Images) -> np.ndarray:
        return np.concatenate(list(self.iterate_outputs(field, images)))

    def _check_batch_independent(self) -> None:
        name = self.config.model.name
        if self.module.batch_dependent:
            raise UserError(
                f"{name} cannot be used on new images: its routing and scores are shared across "
                "the batch, so an image's answer would depend on the others. Train capsnet instead."
            )

    def preprocess(self, images: Images) -> np.ndarray:
        """[n, height, width, channels] at the model's own shape."""
        return np.concatenate(list(self._iterate_chunks(images)))

    def _iterate_chunks(self, images: Images) -> Iterator[np.ndarray]:
        """Yields at least one array at the model's shape. Each but the last is whole batches."""
        size, batch_size = self.image_shape[:2], self._predictor.batch_size
        count = batch_size * math.ceil(CHUNK_BYTES / (3 * math.prod(size) * batch_size))
        preprocessing = self.info.preprocessing.override_bit_depth(self.config.data.bit_depth)
        if isinstance(images, str | os.PathLike):
            images = [images]
        if isinstance(images, list | tuple) and all(
            isinstance(x, str | os.PathLike) for x in images
        ):
            chunks = iterate_images(list(map(parse_path, images)), size, preprocessing, count)
        else:
            (batch,), _ = read_batches(
                {"The images": cast(ImageBatch, images)}, size, preprocessing
            )
            chunks = (batch[start : start + count] for start in range(0, len(batch) or 1, count))
        return (convert_images(chunk, self.image_shape, preprocessing) for chunk in chunks)

    def export(self, path: str | Path) -> None:
        """Writes a `jax.export` artifact, weights included, for the CPU, CUDA and TPUs.

        It maps float32 images [batch, height, width, channels] in [0, 1] to scores, at any batch.
        """
        self._check_batch_independent()
        scores = functools.partial(infer, self.module, "scores", jax.device_get(self.variables))
        images = jax.ShapeDtypeStruct(
            (*jax.export.symbolic_shape("batch"), *self.image_shape), "f4"
        )
        exported = jax.export.export(jax.jit(scores), platforms=("cpu", "cuda", "tpu"))(images)
        write_atomically(parse_path(path), bytes(exported.serialize()))
