"""The evaluator `parts`: how a stacked capsule autoencoder takes some test images apart."""

from ibcaps_jax.data.images import quantize
from ibcaps_jax.evaluators.interface import EvaluatorInputs, register_evaluator
from ibcaps_jax.models.scae.images import ImageSCAE
from ibcaps_jax.tasks import Evaluation

SHOWN_COUNT = 8


@register_evaluator("parts", report="ibcaps_jax.evaluators.parts_report:make_parts")
def evaluate_parts(inputs: EvaluatorInputs) -> Evaluation:
    """Keeps arrays to be drawn, and nothing for any other model."""
    if not isinstance(inputs.predictor.model, ImageSCAE):
        return Evaluation()
    test = inputs.test
    images = test.images[:: max(test.size // SHOWN_COUNT, 1)][:SHOWN_COUNT]
    reconstructions, parse = inputs.predictor(("reconstruction", "details"), images)
    arrays = {
        "images": images,
        "reconstructions": quantize(reconstructions),
        "templates": quantize(parse.templates.mean(0)),
        "part_images": quantize(parse.part_images),
        "owners": parse.owners.argmax(-1),
    }
    return Evaluation(arrays=arrays)
