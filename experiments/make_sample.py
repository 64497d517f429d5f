"""Rebuilds the bundled sample: the first 700 training and 100 test images of each class.

IBCAPS_DATA_DIR=... python experiments/make_sample.py
"""

import numpy as np

from ibcaps_jax.data.standard import SAMPLE, read_standard

if __name__ == "__main__":
    source, arrays = read_standard("fashion_mnist"), {}
    for name, per_class in (("train", 700), ("test", 100)):
        split = source.splits[name]
        chosen = [np.flatnonzero(split.labels == label)[:per_class] for label in range(10)]
        arrays[f"x_{name}"], arrays[f"y_{name}"] = split.take(np.sort(np.concatenate(chosen)))
    np.savez_compressed(SAMPLE, **arrays)
