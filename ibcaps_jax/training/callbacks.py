"""What a user's callback is given, and the built-in rule for stopping early."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from ibcaps_jax.training.log import Row


class LogEvent(NamedTuple):
    """One new row of a run's log."""

    workdir: Path
    config: ConfigDict
    step: int
    metrics: Mapping[str, float]  # "epoch", the training means and, after an epoch, "validation_…"


type Callback = Callable[[LogEvent], object]  # If it returns True, this epoch is the run's last.


def count_stale_epochs(history: Sequence[Row], metric: str, lower_is_better: bool) -> int:
    """Returns the number of epochs since the validation `metric` first reached its best value."""
    scores = [row[key] for row in history if (key := f"validation_{metric}") in row]
    return len(scores) - 1 - scores.index((min if lower_is_better else max)(scores))
