"""The evaluator `reconstructions`: decoded capsules under noise, their KL, and traversals."""

from typing import cast

import jax
import numpy as np

from ibcaps_jax.corruptions import additive
from ibcaps_jax.data.images import quantize
from ibcaps_jax.evaluators.interface import EvaluatorInputs, register_evaluator
from ibcaps_jax.evaluators.robustness import SweepPoint, corrupt_batches
from ibcaps_jax.losses import kl_divergence
from ibcaps_jax.models import CapsuleNetwork
from ibcaps_jax.models.network import decode_capsules
from ibcaps_jax.predictor import Predictor
from ibcaps_jax.tasks import Evaluation

EXAMPLE_COUNT = 512  # The first this many test images are measured.
LEVELS = (0.0, 0.2, 0.4, 0.6, 0.8)  # of additive noise, under the pixel protocol
OFFSETS = np.linspace(-0.25, 0.25, 7, dtype=np.float32)  # as in Sabour et al.'s Figure 4
MAX_SHOWN_IMAGES = 6
MAX_TRAVERSED_DIMENSIONS = 16


@register_evaluator(
    "reconstructions", report="ibcaps_jax.evaluators.reconstructions_report:make_parts"
)
def evaluate_reconstructions(inputs: EvaluatorInputs) -> Evaluation:
    """Measures nothing for a model without capsules."""
    if not isinstance((predictor := inputs.predictor).model, CapsuleNetwork):
        return Evaluation()
    split = inputs.test.take(slice(EXAMPLE_COUNT))
    fields = ("reconstruction", "capsules", "scores", "posterior")
    points = [SweepPoint("pixel", "additive", level, additive) for level in LEVELS]
    shown = np.unique(split.strata, return_index=True)[1][:MAX_SHOWN_IMAGES]
    parts, shown_images, start = [], {}, 0
    for batches in corrupt_batches(predictor, split.images, points):
        by_level = [jax.device_get((x.images, predictor.apply(fields, x))) for x in batches]
        noisy, (decoded, *outputs) = jax.tree.map(lambda *x: np.stack(x), *by_level)
        # Only the shown images are kept, since all of them can take several GiB.
        for index in shown[(start <= shown) & (shown < start + noisy.shape[1])]:
            shown_images[index] = quantize(
                np.stack([x[:, index - start] for x in (noisy, decoded)])
            )
        squared_errors = (decoded - noisy[:1]) ** 2  # against the clean image
        parts.append([squared_errors.mean((2, 3, 4)), *outputs])
        start += noisy.shape[1]
    image_errors, capsules, scores, posterior = jax.tree.map(
        lambda *x: np.concatenate(x, 1)[:, : split.size], *parts
    )

    errors = image_errors.mean(1)
    metrics, results = {}, {"reconstruction_error": {"levels": LEVELS, "error": errors}}
    if posterior:
        kl = np.mean(jax.jit(kl_divergence)(*posterior)[0], 0)  # clean; [classes, dim]
        metrics = {"kl_nats": kl.sum(1).mean().item()}
        results |= metrics | {"kl_by_dimension": kl}

    shown_inputs, shown_outputs = np.stack([shown_images[index] for index in shown], 2)
    arrays = {
        "levels": np.array(LEVELS),
        "inputs": shown_inputs,
        "outputs": shown_outputs,
        "offsets": OFFSETS,
        "traversals": quantize(decode_traversals(predictor, capsules[0, 0], scores[0, 0].argmax())),
    }
    return Evaluation(metrics, results, arrays)


def decode_traversals(predictor: Predictor, capsules: np.ndarray, class_index: int) -> np.ndarray:
    """Decodes one image's `capsules` [classes, dim] with each dimension moved by each offset."""
    directions = np.eye(capsules.shape[1], dtype=np.float32)[:MAX_TRAVERSED_DIMENSIONS]
    steps = OFFSETS[:, None, None] * directions
    moved = (capsules + steps[:, :, None]).reshape(-1, *capsules.shape)
    network = cast(CapsuleNetwork, predictor.model)
    decoded = decode_capsules(network, predictor.variables, len(capsules), moved, class_index)
    return np.reshape(decoded, (*steps.shape[:2], *decoded.shape[1:]))
