"""Constellations (Kosiorek et al., 2019): sets of 2-D points from two squares and a triangle."""

import numpy as np
from ml_collections import ConfigDict

from ibcaps_jax.data.dataset import Source, Split
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.registry import register_dataset

SQUARE, TRIANGLE = (1 + 1j, 1 + 3j, 3 + 1j, 3 + 3j), (1 + 2j, 3 + 1j, 3 + 3j)
CORNERS = np.array([*SQUARE, *SQUARE, *TRIANGLE])  # x + iy
PATTERN_INDICES = np.repeat(np.arange(3), (4, 4, 3))
MAX_SCALE, MAX_SHIFT = 4, 24
LOW, HIGH = -12.0, 28.0  # Every coordinate lies between these.
SPLIT_SIZES = {"train": 400_000, "validation": 5_000, "test": 10_000}


@register_dataset(
    "constellation", title="Constellations", defaults={"model.observations": "points"}
)
def read_constellations(config: ConfigDict, preprocessing: Preprocessing) -> Source:
    splits = {
        name: generate_constellations(np.random.default_rng([config.data.seed, index]), size)
        for index, (name, size) in enumerate(SPLIT_SIZES.items())
    }
    return Source(splits, notes=("The point sets are generated.",), is_benchmark=True)


def generate_constellations(rng: np.random.Generator, count: int) -> Split:
    """Returns `count` sets of 11 shuffled points, in which each pattern is present half the time.

    "image" is float32 [count, 11, 1, 3]: x and y in [0, 1], and 0 or 1 for presence. "segments" is
    each point's pattern, or −1 if it is absent.
    """
    shape = count, PATTERN_INDICES.max() + 1
    rotation = np.exp(1j * rng.uniform(-np.pi / 2, np.pi / 2, shape))
    scale = rng.uniform(1, MAX_SCALE, shape)
    shift = (rng.uniform(0, MAX_SHIFT, shape) + 1j * rng.uniform(0, MAX_SHIFT, shape)) / scale
    is_present = rng.random(shape) < 0.5

    order = rng.random((count, len(CORNERS))).argsort(1)
    patterns = np.arange(count)[:, None], PATTERN_INDICES[order]
    points = CORNERS[order] * (rotation * scale)[patterns] + shift[patterns]
    image = np.empty((*order.shape, 1, 3), np.float32)
    image[..., 0, 2] = mask = is_present[patterns]
    for channel, coordinate in enumerate((points.real, points.imag)):
        image[..., 0, channel] = mask * (coordinate - LOW) / (HIGH - LOW)
    return Split(image=image, segments=np.where(mask, patterns[1], -1).astype(np.int8))
