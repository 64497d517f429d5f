"""The pure training step of one run."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array
from jax.sharding import Mesh
from ml_collections import ConfigDict

from ibcaps_jax.data import Batch, DataInfo, Dataset
from ibcaps_jax.devices import (
    get_compute_dtype,
    jit_initializer,
    make_mesh,
    make_replicated_sharding,
)
from ibcaps_jax.errors import UserError
from ibcaps_jax.models import (
    Model,
    Variables,
    build_model,
    infer_variable_shapes,
    init_variables,
    make_rngs,
)
from ibcaps_jax.models.interface import make_init_key
from ibcaps_jax.predictor import Predictor
from ibcaps_jax.tasks import Task, build_task
from ibcaps_jax.training.augmentation import augment_batch
from ibcaps_jax.training.cached_features import FEATURES_KEY, CachedPredictor, substitute_features
from ibcaps_jax.training.feature_cache import FeatureCache
from ibcaps_jax.training.freezing import (
    VariablePath,
    check_frozen_parts,
    drop_frozen,
    merge_variables,
    use_frozen_statistics,
)
from ibcaps_jax.training.loader import Inputs, Loader
from ibcaps_jax.training.optimizer import make_optimizer


class State(NamedTuple):
    """All that changes in training. Randomness is derived from the seed and `step`."""

    step: Array
    variables: Variables
    optimizer: optax.OptState
    sums: dict[str, Array]  # of each metric's batch mean, since the last row of the log


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    """Trains any `model` for any `task`, on the batches of `loader`.

    Attributes:
        loaded: the variables that start from trained values. An entry that is NaN is initialised.
        features: the cache of the model's frozen backbone, if it has one.
    """

    model: Model
    task: Task
    loader: Loader
    config: ConfigDict
    mesh: Mesh
    loaded: Mapping[VariablePath, np.ndarray] = dataclasses.field(default_factory=dict)
    features: FeatureCache | None = None

    @property
    def total_steps(self) -> int:
        return self.config.train.epochs * self.loader.steps_per_epoch

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return make_optimizer(self.config, self.total_steps)

    @functools.cached_property
    def input_shapes(self) -> Inputs:
        return jax.eval_shape(lambda inputs: inputs, self.loader.make_inputs(0))

    @functools.cached_property
    def init_state(self) -> jax.stages.Wrapped:
        """A jitted function from the seed to the state at step 0."""

        def init_state(seed: Array, loaded: Mapping[VariablePath, Array] | None = None) -> State:
            variables = init_variables(self.model, make_init_key(seed), self.task.info.image_shape)
            variables = merge_variables(variables, self._fill_loaded(variables, loaded or {}))
            weights = self.select_weights(variables)
            state = State(jnp.zeros((), jnp.int32), variables, self.optimizer.init(weights), {})
            _, (metrics, _) = jax.eval_shape(self.compute_loss, weights, state, self.input_shapes)
            return state._replace(sums={name: jnp.zeros((), jnp.float32) for name in metrics})

        return jit_initializer(init_state, make_replicated_sharding(self.mesh))

    @functools.cached_property
    def state_shapes(self) -> State:
        return jax.eval_shape(self.init_state, np.uint32(0))

    def _fill_loaded(self, initial: Variables, loaded: Mapping[VariablePath, Array]) -> Variables:
        """Reads `initial` only where `loaded` has NaNs, so that XLA compiles none of the rest."""
        flat = traverse_util.flatten_dict(initial)
        return traverse_util.unflatten_dict(
            {
                path: jnp.where(jnp.isnan(x), flat[path], x)
                if np.isnan(self.loaded[path]).any()
                else x
                for path, x in loaded.items()
            }
        )

    def make_initial_state(self) -> State:
        """Returns the state at step 0, with the `loaded` variables."""
        return self.init_state(np.uint32(self.config.seed), dict(self.loaded))

    def select_weights(self, variables: Variables) -> Variables:
        """Returns the parameters that get a gradient and an optimiser state."""
        return drop_frozen({"params": variables["params"]}, self.config.train.frozen)

    def make_predictor(self, model: Model, variables: Variables) -> Predictor:
        """Returns a predictor for `variables` of this run, which uses its cached features."""
        if self.features:
            return CachedPredictor(model, variables, self.task.info.image_shape, self.features)
        return Predictor(model, variables, self.task.info.image_shape)

    def make_batch(self, step: Array, inputs: Inputs) -> tuple[Batch, Array]:
        """Returns the augmented batch after `step` steps, and the model's random key for it."""
        key = jax.random.fold_in(jax.random.key(inputs.seed), step + 1)
        shift_key, model_key, *other_keys, loader_key = jax.random.split(key, 7)
        batch = self.loader.load_batch(inputs, step, loader_key, self.mesh)
        return augment_batch([shift_key, *other_keys], batch, self.config), model_key

    def compute_loss(
        self, weights: Variables, state: State, inputs: Inputs
    ) -> tuple[Array, tuple[dict[str, Array], Variables]]:
        """Returns the next batch's loss, with its mean metrics and the updated collections."""
        batch, model_key = self.make_batch(state.step, inputs)
        arguments, frozen = self.task.get_model_inputs(batch), self.config.train.frozen
        features = batch.get(FEATURES_KEY) if arguments.get("images") is batch["image"] else None
        with use_frozen_statistics(state.variables, frozen), substitute_features(features):
            output, collections = self.model.apply(
                merge_variables(state.variables, weights),
                **arguments,  # type: ignore[arg-type]
                train=True,
                progress=state.step / self.total_steps,
                rngs=make_rngs(model_key),
                mutable=[name for name in state.variables if name != "params"],
            )
        if "loss" not in output.losses:
            raise UserError(
                f"The model {self.config.model.name} returns no losses['loss'] for the inputs of "
                f"the task {self.config.task.name}. Choose a model and a task that go together."
            )
        per_example = output.losses | self.task.compute_batch_metrics(output, batch)
        metrics = {name: value.mean(dtype=jnp.float32) for name, value in per_example.items()}
        return metrics["loss"], (metrics, drop_frozen(collections, frozen))

    def take_step(self, state: State, inputs: Inputs) -> State:
        """Returns the state after the update from this epoch's next batch."""
        weights = self.select_weights(state.variables)
        # Without this, GPUs and TPUs would round float32 matmuls, the optimiser's too.
        precision = "highest" if self.config.train.precision == "float32" else None
        with jax.default_matmul_precision(precision):
            grads, (metrics, collections) = jax.grad(self.compute_loss, has_aux=True)(
                weights, state, inputs
            )
            updates, optimizer = self.optimizer.update(grads, state.optimizer, weights)
        updated = cast(Variables, optax.apply_updates(weights, updates))
        sums = jax.tree.map(jnp.add, state.sums, metrics)
        variables = merge_variables(state.variables, updated, collections)
        return State(state.step + 1, variables, optimizer, sums)


def build_model_for(config: ConfigDict, info: DataInfo, precision: str = "float32") -> Model:
    """Returns the model that `config` selects, for the data that `info` describes."""
    dtype, class_count = get_compute_dtype(precision), len(info.class_names)
    return build_model(
        config, info.image_shape, class_count, info.mean, info.std, dtype, info.labels_per_image
    )


def make_trainer(config: ConfigDict, dataset: Dataset) -> Trainer:
    info, options = dataset.info, config.train
    (task := build_task(config, info)).check_data(dataset.validation)
    loader = Loader(
        dataset.train, options.batch_size, options.sampling == "balanced", dataset.generate
    )
    model = build_model_for(config, info, options.precision)
    if options.frozen:
        check_frozen_parts(infer_variable_shapes(model, info.image_shape), options.frozen)
    return Trainer(model, task, loader, config, make_mesh())
