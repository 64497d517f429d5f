"""Keeping the loader's current window on the devices, and prefetching the next one."""

import math
from concurrent.futures import Future, ThreadPoolExecutor

from ibcaps_jax.devices import replicate_arrays
from ibcaps_jax.training.loader import Inputs
from ibcaps_jax.training.stack import RunStack

type Position = tuple[int, int]  # an epoch, and a window in it


class InputFeeder:
    """The inputs depend only on the step, so a resumed run reads the same ones."""

    def __init__(self, runs: RunStack) -> None:
        self.runs, self.trainer = runs, runs.trainers[0]
        self._pool = ThreadPoolExecutor(1, "prefetch")
        self._windows: dict[Position, Future[Inputs]] = {}  # the current one and the next
        self._resident_examples = None
        if not self.trainer.loader.is_streamed:
            examples = runs.make_inputs().examples
            self._resident_examples = replicate_arrays(examples, self.trainer.mesh)

    def get_inputs(self, step: int) -> tuple[Inputs, int]:
        """Returns the inputs of `step`, and the number of steps from it that they serve."""
        loader = self.trainer.loader
        epoch, offset = divmod(step, loader.steps_per_epoch)
        window = offset // loader.steps_per_window
        window_count = math.ceil(loader.steps_per_epoch / loader.steps_per_window)
        following = (epoch, window + 1) if window + 1 < window_count else (epoch + 1, 0)
        self._windows = {
            position: self._windows.get(position) or self._pool.submit(self._load_window, *position)
            for position in ((epoch, window), following)
        }
        end = min((window + 1) * loader.steps_per_window, loader.steps_per_epoch)
        return self._windows[epoch, window].result(), end - offset

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._windows, self._resident_examples = {}, None

    def _load_window(self, epoch: int, window: int) -> Inputs:
        inputs = self.runs.make_inputs(epoch, window)
        if self._resident_examples is None:
            return replicate_arrays(inputs, self.trainer.mesh)
        rest = replicate_arrays(inputs._replace(examples={}), self.trainer.mesh)
        return rest._replace(examples=self._resident_examples)
