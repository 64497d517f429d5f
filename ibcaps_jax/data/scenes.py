"""Generated scenes of two or three sprites, whose parts and objects are known."""

import numpy as np
from ml_collections import ConfigDict

from ibcaps_jax.data.dataset import Source, Split
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.registry import register_dataset

SIDE, PART_SIDE, MAX_OBJECTS = 32, 7, 3
# Each sprite's three square parts, as (row, column, index into PALETTE): the six trominoes. Every
# colour is in three sprites, so a part alone does not identify its object.
SPRITES = np.array(
    [
        [(0, 0, 1), (0, 1, 2), (0, 2, 4)],
        [(0, 0, 2), (1, 0, 3), (2, 0, 5)],
        [(0, 0, 3), (0, 1, 4), (1, 0, 6)],
        [(0, 0, 4), (0, 1, 5), (1, 1, 1)],
        [(0, 0, 5), (1, 0, 6), (1, 1, 2)],
        [(0, 1, 6), (1, 0, 1), (1, 1, 3)],
    ]
)
PART_COUNT = SPRITES.shape[1]
PALETTE = np.array(  # The first is the background.
    [
        *((0, 0, 0), (230, 60, 50), (60, 200, 80), (60, 100, 240)),
        *((240, 220, 60), (210, 80, 220), (70, 220, 220)),
    ],
    np.uint8,
)
SPLIT_SIZES = {"train": 50_000, "validation": 500, "test": 1_000}


@register_dataset("scenes", title="Sprite scenes")
def read_scenes(config: ConfigDict, preprocessing: Preprocessing) -> Source:
    splits = {
        name: generate_scenes(np.random.default_rng([config.data.seed, index]), size)
        for index, (name, size) in enumerate(SPLIT_SIZES.items())
    }
    return Source(splits, notes=("The scenes are generated.",), is_benchmark=True)


def generate_scenes(rng: np.random.Generator, count: int) -> Split:
    """Returns `count` scenes of uniformly placed sprites, which may touch, occlude or repeat.

    "part_mask" and "object_mask" are [count, 32, 32]: segment numbers from 1, and 0 for background.
    """
    is_present = np.arange(MAX_OBJECTS) < rng.integers(2, MAX_OBJECTS + 1, (count, 1))
    parts = SPRITES[rng.integers(len(SPRITES), size=(count, MAX_OBJECTS))]
    parts[..., :2] *= PART_SIDE
    parts[..., :2] += rng.integers(SIDE - PART_SIDE + 1 - parts[..., :2].max(2, keepdims=True))

    part_mask, colors = np.zeros((2, count, SIDE, SIDE), np.uint8)
    for index, part in enumerate(parts.reshape(count, -1, 3).swapaxes(0, 1)):
        (scenes,) = is_present[:, index // PART_COUNT].nonzero()
        top, left, color = part[scenes].T[..., None, None]
        pixels = (
            scenes[:, None, None],
            top + np.arange(PART_SIDE)[:, None],
            left + np.arange(PART_SIDE),
        )
        part_mask[pixels], colors[pixels] = index + 1, color
    object_mask = (part_mask + PART_COUNT - 1) // PART_COUNT
    return Split(image=PALETTE[colors], part_mask=part_mask, object_mask=object_mask)
