"""Checks of a new run's config that need its data. A saved run resumes without them."""

from collections.abc import Collection

from ml_collections import ConfigDict

from ibcaps_jax.config import flatten, get_config, get_request
from ibcaps_jax.config.effects import is_changed, make_no_effect_error
from ibcaps_jax.data import DataInfo
from ibcaps_jax.errors import UserError
from ibcaps_jax.options import Values
from ibcaps_jax.registry import list_selected
from ibcaps_jax.training.step import Trainer

# With fewer images, batch normalisation's running statistics do not describe training.
MIN_NORMALIZED_BATCH = 8
MAX_DEFAULT_STEM_PIXELS = 128 * 128 - 1


def check_data_effects(
    request: Values, config: ConfigDict, given_splits: Collection[str], info: DataInfo
) -> None:
    """Refuses a key of `request` without effect on this data, unless configs/custom.py sets it."""
    side, is_subset = max(info.image_shape[:2]), config.data.per_class or config.data.train_limit
    unmet = {
        "data.test_fraction": "test" in given_splits and "data without a test split",
        "data.validation_fraction": "validation" in given_splits
        and "data without a validation split",
        "data.seed": len(given_splits) == 3 and not is_subset and "a split or a subset to draw",
        "train.shift": 0 < config.train.shift * side <= 0.5 and f"over half a pixel of {side}",
    }
    for key, requirement in unmet.items():
        if (
            requirement
            and is_changed(request, key)
            and request[key] != get_request(get_config("custom")).get(key)
        ):
            raise make_no_effect_error(key, request[key], requirement)
    _check_default_stem(request, config, info)


def _check_default_stem(request: Values, config: ConfigDict, info: DataInfo) -> None:
    """Refuses large images under the paper's stem, unless the user has chosen it."""
    height, width, _ = info.image_shape
    has_stem = any("model.stem" in each.options for each in list_selected(flatten(config)))
    is_default = has_stem and config.model.stem == "paper" and "model.stem" not in request
    if is_default and height * width > MAX_DEFAULT_STEM_PIXELS:
        raise UserError(
            f"The images are {height}x{width}, and the default stem is made for about 32x32: it "
            "would be very slow, and see only small details. Use the recipe tuned, as in "
            "--config=configs/custom.py:tuned. To keep this stem, set model.stem=paper."
        )


def check_batch_size(trainer: Trainer) -> None:
    is_small = (batch_size := trainer.loader.batch_size) < min(
        MIN_NORMALIZED_BATCH, trainer.loader.split.size
    )
    if is_small and "batch_stats" in trainer.state_shapes.variables:
        raise UserError(
            f"train.batch_size is {batch_size}, but this model uses batch normalisation and needs "
            f"at least {MIN_NORMALIZED_BATCH}. With fewer, its test accuracy would be far below "
            "its training accuracy."
        )
