"""One or several runs as one program. Several are stacked on a new first axis, under `jax.vmap`."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array, lax

from ibcaps_jax.config import flatten
from ibcaps_jax.config.resolution import freeze_values
from ibcaps_jax.config.schema import get_options
from ibcaps_jax.devices import make_replicated_sharding
from ibcaps_jax.options import Values
from ibcaps_jax.registry import list_selected
from ibcaps_jax.training.loader import Inputs
from ibcaps_jax.training.step import State, Trainer, build_model_for


def get_shared_values(values: Values) -> Values:
    """Returns the part of a flat config that must be equal in all runs of a stack.

    The seed may differ. So may `traceable` keys, unless a user's component might branch on them.
    """
    options, is_builtin = get_options(), all(each.is_builtin for each in list_selected(values))
    return {
        key: value
        for key, value in values.items()
        if key != "seed" and not (is_builtin and options[key].traceable)
    }


@dataclasses.dataclass(frozen=True)
class RunStack:
    """The `trainers` have equal data and `get_shared_values`."""

    trainers: Sequence[Trainer]

    def stack[T](self, trees: Sequence[T]) -> T:
        """Combines one tree of host arrays for each run. A single run gets no new axis."""
        return trees[0] if len(self.trainers) == 1 else jax.tree.map(lambda *x: np.stack(x), *trees)

    def select[T](self, tree: T, index: int) -> T:
        """Returns the part of a stacked `tree` that belongs to the run `index`."""
        return tree if len(self.trainers) == 1 else jax.tree.map(lambda x: x[index], tree)

    def make_inputs(self, epoch: int = 0, window: int = 0) -> Inputs:
        """Returns the inputs on the host. The examples are shared, and the rest is stacked."""
        inputs = [x.loader.make_inputs(x.config.seed, epoch, window) for x in self.trainers]
        seeds, orders = self.stack([(each.seed, each.order) for each in inputs])
        if len(inputs) == 1 or not self.trainers[0].loader.is_streamed:
            return Inputs(seeds, inputs[0].examples, orders)
        examples = jax.tree.map(lambda *x: np.concatenate(x), *(each.examples for each in inputs))
        window_size = len(jax.tree.leaves(inputs[0].examples)[0])
        offsets = window_size * np.arange(len(inputs), dtype=np.int32)
        return Inputs(seeds, examples, orders + offsets[:, None, None])

    def take_step(self, state: State, inputs: Inputs) -> State:
        if len(self.trainers) == 1:
            return self.trainers[0].take_step(state, inputs)
        first, *others = (flatten(trainer.config) for trainer in self.trainers)
        keys = [key for key in first if key != "seed" and any(first[key] != x[key] for x in others)]
        scalars = {key: np.float32([values[key] for values in (first, *others)]) for key in keys}

        def take_run_step(state: State, inputs: Inputs, scalars: dict[str, Array]) -> State:
            config, trainer = freeze_values(first | scalars), self.trainers[0]
            model = build_model_for(config, trainer.task.info, config.train.precision)
            return dataclasses.replace(trainer, model=model, config=config).take_step(state, inputs)

        return jax.vmap(take_run_step, (0, Inputs(0, None, 0), 0))(state, inputs, scalars)  # type: ignore[arg-type]

    def take_steps(self, state: State, inputs: Inputs, count: Array) -> State:
        """`count` is traced, so where the calls begin and end has no effect on the result."""
        return lax.fori_loop(0, count, lambda _, state: self.take_step(state, inputs), state)

    def trace(self, looped: bool) -> jax.stages.Traced:
        """Traces `take_steps` if `looped`, or else `take_step`, from shapes alone."""
        first, axis = self.trainers[0], (len(self.trainers),) * (len(self.trainers) > 1)
        state = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(axis + x.shape, x.dtype), first.state_shapes
        )
        inputs = jax.eval_shape(lambda inputs: inputs, self.make_inputs())
        sharding = make_replicated_sharding(first.mesh)
        function: Callable[..., State] = self.take_steps if looped else self.take_step
        jitted = jax.jit(function, in_shardings=sharding, out_shardings=sharding, donate_argnums=0)
        return jitted.trace(state, inputs, *[jax.ShapeDtypeStruct((), np.int32)] * looped)
