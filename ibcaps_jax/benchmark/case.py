"""One model made ready for timing, through the code that `train` and `predict` run."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import cast

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from jax.experimental.compilation_cache import compilation_cache
from ml_collections import ConfigDict

from ibcaps_jax import devices, runtime
from ibcaps_jax.benchmark.timing import Workload, make_workload
from ibcaps_jax.data import DataInfo, Dataset, Split
from ibcaps_jax.models import CapsuleNetwork, Mode, Variables, make_rngs
from ibcaps_jax.predictor import infer
from ibcaps_jax.runs.saved import TrainedModel
from ibcaps_jax.training.plan import make_plan
from ibcaps_jax.training.step import make_trainer

BATCH_COUNT = 8  # of random images, to train on


def make_random_dataset(
    config: ConfigDict, image_shape: tuple[int, ...], class_count: int
) -> Dataset:
    rng, count = np.random.default_rng(0), BATCH_COUNT * config.train.batch_size
    images = rng.integers(0, 256, (count, *image_shape), np.uint8)
    split = Split(image=images, label=rng.integers(0, class_count, count, np.int32))
    names = tuple(map(str, range(class_count)))
    info = DataInfo("random", names, image_shape, (0.5,), (0.3,), count, count, count, "", ())
    return Dataset(split, split, split, info)


class BenchmarkCase:
    """The model that `config` selects, compiled without the cache, for training on `dataset`."""

    def __init__(self, config: ConfigDict, dataset: Dataset) -> None:
        runtime.enable_compilation_cache()
        start = time.perf_counter()
        with _disable_compilation_cache():
            self.trainer = trainer = make_trainer(config, dataset)
            self.plan = make_plan(trainer)
        self.compile_seconds = time.perf_counter() - start
        self.batch_size = trainer.loader.batch_size
        self.batch = dataset.test.take(np.arange(self.batch_size) % dataset.test.size)
        self._inputs = devices.replicate_arrays(trainer.loader.make_inputs(0), trainer.mesh)
        self._state = trainer.init_state(np.uint32(0))
        self.model = TrainedModel(
            config, dataset.info, jax.tree.map(np.array, self._state.variables)
        )

    def train(self, step_count: int) -> None:
        self._state = self.plan.run_steps(self._state, self._inputs, step_count)

    def make_workloads(self) -> dict[str, Workload]:
        """The whole network: a training step, a batch of predictions, and a single one."""
        model, images = self.model, self.batch.images

        def predict(images: np.ndarray) -> object:
            if model.module.batch_dependent:  # Such a model is only ever evaluated.
                return model.predictor("scores", images, model.predictor.batch_size)
            return model.predict(images) if model.task.predicts_labels else model.scores(images)

        return {
            "train": self.train,
            "infer": make_workload(lambda: predict(images)),
            "latency": make_workload(lambda: predict(images[:1])),
        }

    def make_aggregator_workloads(self) -> dict[str, Workload]:
        """The aggregator alone: forward and backward as in training, and forward as in testing."""
        if not isinstance(network := self.model.module, CapsuleNetwork):
            return {}
        trained = cast(CapsuleNetwork, self.trainer.model).aggregator
        variables = {
            k: v["aggregator"] for k, v in self.model.variables.items() if "aggregator" in v
        }
        keys = jax.random.split(jax.random.key(0), self.batch_size)
        training, testing = Mode(True, keys), Mode(False, keys)
        compute_children = nn.apply(
            lambda model, x: model.compute_children(model.prepare_inputs(x), testing), network
        )
        primary = jax.jit(compute_children)(
            self.model.variables, self.batch.images / np.float32(255)
        )

        def compute_loss(variables: Variables, primary: Array) -> Array:
            output, _ = trained.apply(
                variables, primary, training, rngs=make_rngs(keys[0]), mutable=True
            )
            loss = trained.loss(output, jax.numpy.asarray(self.batch.labels), training)
            return (loss + sum(weight * x for weight, x in output.penalties.values())).mean()

        def compute_scores(variables: Variables, primary: Array) -> Array:
            with jax.default_matmul_precision("highest"):
                return network.aggregator.apply(variables, primary, testing).scores  # type: ignore[union-attr]

        def compile_workload(function: Callable[[Variables, Array], object]) -> Workload:
            jitted = jax.jit(function)
            return make_workload(lambda: jax.block_until_ready(jitted(variables, primary)))

        return {
            "aggregator_train": compile_workload(jax.grad(compute_loss, (0, 1))),
            "aggregator_infer": compile_workload(compute_scores),
        }

    def describe_size(self) -> dict[str, object]:
        return {
            "parameters": self.plan.parameter_count,
            "forward_flops": self.count_forward_flops(),
            "train_peak_bytes": devices.get_peak_bytes(self.plan.compiled),
            "compile_seconds": self.compile_seconds,
            "train_precision": np.dtype(self.trainer.model.dtype).name,
        }

    def count_forward_flops(self) -> float | None:
        """For one image's scores, with direct convolutions and two operations to a multiply-add."""
        image = np.zeros((1, *self.model.image_shape), np.float32)
        traced = jax.jit(infer, static_argnums=(0, 1)).trace(
            self.model.module, "scores", self.model.variables, image
        )
        # Lowered for a TPU, the model uses none of the CPU's fast convolutions.
        cost = traced.lower(lowering_platforms=("tpu",)).cost_analysis()
        return cost["flops"] if cost else None


@contextlib.contextmanager
def _disable_compilation_cache() -> Iterator[None]:
    """So that a compile time is not the time to read an earlier compilation."""

    def set_enabled(is_enabled: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", is_enabled)
        compilation_cache.reset_cache()

    was_enabled = jax.config.values["jax_enable_compilation_cache"]
    set_enabled(False)
    try:
        yield
    finally:
        set_enabled(was_enabled)
