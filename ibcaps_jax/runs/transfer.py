"""Fitting a trained model's variables to a model for other classes, channels or image sizes."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from ibcaps_jax.data import DataInfo
from ibcaps_jax.models import Variables, infer_variable_shapes
from ibcaps_jax.training.freezing import VariablePath
from ibcaps_jax.training.step import build_model_for

type Shape = tuple[int, ...]


def infer_shapes(config: ConfigDict, info: DataInfo) -> dict[VariablePath, Shape]:
    shapes = infer_variable_shapes(build_model_for(config, info), info.image_shape)
    return {path: x.shape for path, x in traverse_util.flatten_dict(shapes).items()}


def transfer_variables(
    variables: Variables, source: DataInfo, config: ConfigDict, target: DataInfo
) -> dict[VariablePath, np.ndarray]:
    """Returns those of `variables` that fit the model of `config`, with NaN for each new class.

    The axes that index classes or input channels are found by building the model for other counts,
    so a user's model needs no declaration.

    Args:
        variables: of the trained model.
        source: the data that they were trained on.
        config: of the new run.
        target: its data.
    """
    shapes = with_more_classes = with_source_channels = infer_shapes(config, target)
    if target.class_names and source.class_names != target.class_names:
        info = dataclasses.replace(target, class_names=(*target.class_names, ""))
        with_more_classes = infer_shapes(config, info)
    channels = source.image_shape[-1], target.image_shape[-1]
    if set(channels) == {1, 3}:
        image_shape = (*target.image_shape[:2], channels[0])
        info = dataclasses.replace(
            target, image_shape=image_shape, mean=source.mean, std=source.std
        )
        with_source_channels = infer_shapes(config, info)

    loaded = {}
    for path, array in traverse_util.flatten_dict(jax.device_get(variables)).items():
        if (shape := shapes.get(path)) is None:
            continue
        if array.shape == with_source_channels.get(path) and _is_input_kernel(
            array.shape, shape, *channels
        ):
            array = convert_input_channels(array, *channels)
        if axes := _list_changed_axes(shape, with_more_classes.get(path, shape)):
            # Only the decoder is known to have a block of consecutive entries for each class.
            if len(axes) > 1 or (
                shape[axes[0]] != len(target.class_names) and path[1] != "decoder"
            ):
                continue
            array = select_classes(array, shape, axes[0], source.class_names, target.class_names)
        if array is not None and array.shape == shape:
            loaded[path] = array
    return loaded


def _list_changed_axes(first: Shape, second: Shape) -> list[int]:
    return [axis for axis, (m, n) in enumerate(zip(first, second, strict=False)) if m != n]


def _is_input_kernel(source: Shape, target: Shape, source_count: int, target_count: int) -> bool:
    """Whether the shapes differ only in a kernel's input axis, in the ratio of the channels."""
    return (
        _list_changed_axes(source, target) == [len(source) - 2]
        and source[-2] * target_count == target[-2] * source_count
    )


def convert_input_channels(kernel: np.ndarray, source_count: int, target_count: int) -> np.ndarray:
    """Converts `kernel` [..., taps · channels, out] so that a grey image gives the same output."""
    total = kernel.reshape(*kernel.shape[:-2], -1, source_count, kernel.shape[-1]).sum(-2)
    return np.repeat(total / target_count, target_count, -2)


def select_classes(
    array: np.ndarray, shape: Shape, axis: int, source: Sequence[str], target: Sequence[str]
) -> np.ndarray | None:
    """Reorders `axis` from the class names `source` to `target`, with NaN for a new class.

    Returns None if no name matches, or if `array` differs from `shape` in more than its classes.
    """
    block_size, indices = shape[axis] // len(target), {name: i for i, name in enumerate(source)}
    expected = (*shape[:axis], len(source) * block_size, *shape[axis + 1 :])
    if array.shape != expected or indices.keys().isdisjoint(target):
        return None
    blocks = np.split(array, len(source), axis)
    missing = np.full_like(blocks[0], np.nan)
    return np.concatenate([blocks[indices[n]] if n in indices else missing for n in target], axis)
