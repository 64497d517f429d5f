"""Compiling the training step, and refusing what would not fit before it is allocated."""

from typing import NamedTuple

import jax
import numpy as np

from ibcaps_jax import devices
from ibcaps_jax.errors import UserError
from ibcaps_jax.models import Model, count_parameters
from ibcaps_jax.training.loader import Inputs
from ibcaps_jax.training.stack import RunStack
from ibcaps_jax.training.step import State, Trainer, build_model_for

MAX_PARAMETERS = 500_000_000
SIZE_HINT = "Lower data.image_size, model.capsule_types or model.channels"


class Plan(NamedTuple):
    """One or several runs, with their compiled step."""

    runs: RunStack
    compiled: jax.stages.Compiled  # `runs.trace(looped)`
    looped: bool
    evaluation_model: Model  # the first trainer's, but always in float32
    parameter_count: int

    def run_steps(self, state: State, inputs: Inputs, count: int) -> State:
        """Takes `count` steps within one window of the loader, and waits only for the last."""
        if self.looped:
            return jax.block_until_ready(self.compiled(state, inputs, np.int32(count)))
        for _ in range(count):
            state = self.compiled(state, inputs)
        return jax.block_until_ready(state)


def make_plan(*trainers: Trainer) -> Plan:
    """Compiles one step for all `trainers`. Raises UserError if it is too large."""
    runs, trainer = RunStack(trainers), trainers[0]
    parameter_count = count_parameters(trainer.state_shapes.variables)
    if parameter_count > MAX_PARAMETERS:
        raise UserError(
            f"The model would have {parameter_count:,} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}. {SIZE_HINT}."
        )
    compiled, looped = _compile_steps(runs)
    required, available = devices.get_peak_bytes(compiled), devices.get_memory_bytes()
    if jax.default_backend() == "cpu":  # It also holds the dataset, and checkpoints being saved.
        required += 0 if trainer.loader.is_streamed else trainer.loader.split_bytes
        required += 8 * 4 * parameter_count * len(trainers)
    if required > 0.9 * available:
        raise UserError(
            f"Training would need {required / 2**30:,.1f} GiB, and the device has "
            f"{available / 2**30:.1f}. {SIZE_HINT}, or train.batch_size."
        )
    evaluation_model = build_model_for(trainer.config, trainer.task.info)
    return Plan(runs, compiled, looped, evaluation_model, parameter_count)


def _compile_steps(runs: RunStack) -> tuple[jax.stages.Compiled, bool]:
    """Returns the compiled step, and whether it is a loop of steps.

    A loop in one call reuses its buffers, which saves a CPU its page faults. But a GPU would copy
    the loop's predicate to the host at every step, and on a CPU the gradient of XLA's convolution,
    which a user's model may have, is many times slower inside a loop.
    """
    if "cuda" in jax.local_devices()[0].client.platform_version.lower():
        return runs.trace(looped=False).lower().compile(), False
    lowered = runs.trace(looped=True).lower()
    if jax.default_backend() == "cpu" and "stablehlo.convolution" in lowered.as_text():
        return runs.trace(looped=False).lower().compile(), False
    return lowered.compile(), True
