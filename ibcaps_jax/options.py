"""`Option`: the declaration of one config key, and the parsing of its values."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ibcaps_jax.errors import UserError, make_unknown_name_error

type Values = dict[str, Any]  # A flat config: {"train.epochs": 30, ...}

BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
IMPORT_HINT = "If it is your own, import its file first, or give the command --import=FILE."


class Requirement(NamedTuple):
    """A condition without which a key has no effect."""

    description: str  # completes "it needs ..."
    is_met: Callable[[Values], object]


@dataclasses.dataclass(frozen=True)
class Option:
    """A config key's default, type and range.

    Attributes:
        default: the value if neither the user, nor the recipe, nor a component sets one.
        kind: int, float, str or bool. For a list, the type of its items.
        help: one sentence for the table of keys.
        low: the smallest value of a number.
        high: the largest value of a number.
        choices: the valid values of a string. None allows any.
        length: for a list, the minimum and maximum item count.
        aliases: other names of `choices`. In a list, one may stand for several.
        deferred: whether the key reads as None until the config is resolved, as it should if its
            default usually depends on the recipe, the model or the dataset.
        traceable: whether the training step accepts it as a JAX tracer, so that runs that differ in
            it can share one program. It must not affect predictions.
        requires: a condition without which setting the key is refused.
    """

    default: object
    kind: type
    help: str = ""
    low: float = -math.inf
    high: float = math.inf
    choices: Collection[str] | None = None
    length: tuple[int, int] | None = None
    aliases: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    deferred: bool = False
    traceable: bool = False
    requires: Requirement | None = dataclasses.field(default=None, compare=False)

    @property
    def initial_value(self) -> object:
        """What the key reads as in a config that has not been resolved."""
        return None if self.deferred else self.default

    def parse(self, key: str, value: object) -> object:
        """Converts `value`, which may be command-line text, to this option's type.

        Raises:
            UserError: naming `key`, if `value` has the wrong type or is out of range.
        """
        if value is None and self.initial_value is None:
            return None
        if self.length is None:
            return self._parse_item(key, value)
        if isinstance(value, str):
            value = [item.strip(" '\"") for item in value.strip("()[]").split(",") if item]
        items = tuple(self._parse_item(key, item) for item in np.asarray(value).ravel().tolist())
        min_count, max_count = self.length
        if not min_count <= len(items) <= max_count:
            raise UserError(f"{key} takes {min_count} to {max_count} values, not {len(items)}.")
        return items

    def _parse_item(self, key: str, value: object) -> object:
        if self.kind is bool:
            if (text := str(value).lower()) not in BOOLEANS:
                raise UserError(f"{key} must be true or false, not {value!r}.")
            return BOOLEANS[text]
        if self.kind is not str:
            return self._parse_number(key, value)
        if not isinstance(value, str | Path):
            raise UserError(f"{key} must be text. Arrays go in train(config, workdir, data=...).")
        if self.choices is not None and value not in self.choices and value not in self.aliases:
            error = make_unknown_name_error(key, value, [*self.choices, *self.aliases])
            raise error if isinstance(self.choices, tuple) else UserError(f"{error} {IMPORT_HINT}")
        return str(value)

    def _parse_number(self, key: str, value: object) -> object:
        try:
            number = float(value)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            number = math.nan
        if isinstance(value, bool) or not math.isfinite(number) or self.kind(number) != number:
            expected = "a whole number" if self.kind is int else "a number"
            raise UserError(f"{key} must be {expected}, not {value!r}.")
        if not self.low <= number <= self.high:
            upper_bound = f" and at most {self.high:,}" if self.high < math.inf else ""
            raise UserError(f"{key} must be at least {self.low}{upper_bound}, not {value}.")
        return self.kind(number)
