"""The evaluator `islands`: whether a level's vectors agree across known parts and objects."""

import jax
import numpy as np

from ibcaps_jax.clustering import compute_adjusted_rand_index, fit_kmeans
from ibcaps_jax.data import Split
from ibcaps_jax.evaluators.interface import EvaluatorInputs, register_evaluator
from ibcaps_jax.evaluators.representation import make_untrained_predictor
from ibcaps_jax.models.glom.columns import normalize_vectors
from ibcaps_jax.models.glom.network import GLOM, split_patches
from ibcaps_jax.predictor import Predictor
from ibcaps_jax.results import Results
from ibcaps_jax.tasks import Evaluation

EXAMPLE_COUNT = 500  # The first this many test images are scored.
SHOWN_COUNT = 3
MASK_KEYS = {"parts": "part_mask", "objects": "object_mask"}


@register_evaluator("islands", report="ibcaps_jax.evaluators.islands_report:make_parts")
def evaluate_islands(inputs: EvaluatorInputs) -> Evaluation:
    """Measures nothing but GLOM. On data without masks, it only keeps the states to be drawn."""
    if not isinstance(model := inputs.predictor.model, GLOM):
        return Evaluation()
    has_masks = all(key in inputs.test for key in MASK_KEYS.values())
    split = inputs.test.take(slice(EXAMPLE_COUNT if has_masks else SHOWN_COUNT))
    states = compute_unit_states(inputs.predictor, split)
    arrays = {"images": split.images[:SHOWN_COUNT], "states": states[:SHOWN_COUNT].astype("f2")}
    if not has_masks:
        return Evaluation(arrays=arrays)

    baselines = make_baseline_vectors(split.images, model.patch_size)
    baselines["untrained"] = compute_unit_states(make_untrained_predictor(inputs), split)[:, -1, -1]
    results: Results = {}
    for name, key in MASK_KEYS.items():
        segments = label_patches(split[key], model.patch_size)
        results[name] = {
            "model": [
                [score_islands(level, segments) for level in iteration]
                for iteration in np.moveaxis(states, 0, 2)
            ],
            "baselines": {k: score_islands(vectors, segments) for k, vectors in baselines.items()},
        }
    metrics = {
        "island_ari": results["objects"]["model"][-1][-1],
        "island_ari_baseline": max(results["objects"]["baselines"].values()),
    }
    return Evaluation(metrics, {"islands": results}, arrays)


def compute_unit_states(predictor: Predictor, split: Split) -> np.ndarray:
    """[n, iterations, levels, rows, columns, dim]."""
    return np.asarray(jax.jit(normalize_vectors)(predictor("details.states", split.images)))


def make_baseline_vectors(images: np.ndarray, patch_size: int) -> dict[str, np.ndarray]:
    """Each patch's coordinates and mean colour, scaled to [0, 1]: [n, rows, columns, features]."""
    patches = np.asarray(split_patches(images / np.float32(255), patch_size))
    colors = patches.reshape(*patches.shape[:3], -1, images.shape[-1]).mean(3)
    grid = np.moveaxis(np.indices(colors.shape[1:3], np.float32), 0, -1) / max(colors.shape[1:3])
    coordinates = np.broadcast_to(grid, (len(images), *grid.shape))
    both = np.concatenate([coordinates, colors], -1)
    return {"coordinates": coordinates, "colour": colors, "coordinates and colour": both}


def label_patches(masks: np.ndarray, patch_size: int) -> np.ndarray:
    """Each patch's majority segment: [n, patches]. A tie goes to the lowest number."""
    pixels = np.asarray(split_patches(masks[..., None], patch_size))
    counts = (pixels[..., None] == np.arange(int(masks.max()) + 1)).sum(3)
    return counts.argmax(-1).reshape(len(masks), -1)


def score_islands(vectors: np.ndarray, segments: np.ndarray) -> float:
    """The mean adjusted Rand index of k-means on each image's foreground, given its segment count.

    Args:
        vectors: [n, rows, columns, features].
        segments: [n, patches], with 0 for the background.
    """
    is_foreground = segments > 0
    counts = np.array([len(np.unique(row[row > 0])) for row in segments])
    # Only the foreground is clustered, which comes first in this order.
    order = np.argsort(~is_foreground, axis=1, stable=True)[:, : is_foreground.sum(1).max()]
    points = np.take_along_axis(vectors.reshape(*segments.shape, -1), order[..., None], 1)
    segments = np.take_along_axis(segments, order, 1)
    keys = jax.random.split(jax.random.key(0), len(segments))
    _, clusters = jax.vmap(fit_kmeans, (0, 0, 0, 0, None))(
        keys, points, np.float32(segments > 0), counts, int(counts.max())
    )
    scores = [
        compute_adjusted_rand_index(found[expected > 0], expected[expected > 0])
        for found, expected in zip(np.asarray(clusters), segments, strict=True)
        if expected.any()
    ]
    return float(np.mean(scores))
