"""The config keys of the model `scae`, and their values under `paper` and `tuned`."""

import math

from ibcaps_jax.options import Option, Values


def _make_size(default: int, help: str, high: int = 4096) -> Option:
    return Option(default, int, help, 1, high, deferred=True)


def _make_float(default: float, help: str, low: float = 0, high: float = math.inf) -> Option:
    return Option(default, float, help, low, high, deferred=True)


def _make_choice(help: str, *choices: str) -> Option:
    return Option(choices[0], str, help, choices=choices, deferred=True)


SCAE_OPTIONS = {  # The defaults are those of the authors' run_mnist.sh.
    "model.observations": _make_choice(
        "What SCAE explains: pixels, their Sobel edges, or a set of points.",
        *("pixels", "edges", "points"),
    ),
    "model.parts": _make_size(40, "Part capsules, each with one template.", 256),
    "model.objects": _make_size(32, "Object capsules.", 256),
    "model.template_size": Option(11, int, "The side of a template.", 2, 32, deferred=True),
    "model.special_features": _make_size(16, "Values of a part besides its pose and presence."),
    "model.canvas_padding": Option(
        12, int, "Pixels added to each axis, around a random offset.", 0, 64, deferred=True
    ),
    "model.pixel_std": _make_float(1.0, "σ of each pixel's mixture.", 0.2, 10),
    "model.pixel_fraction": _make_float(1.0, "Of the pixels that a step explains.", 0.001, 1),
    "model.presence_noise": _make_float(2.0, "Added to the presences' logits in training."),
    "model.pose_gain": _make_float(1.0, "Scales the predicted raw poses."),
    "model.template_gain": _make_float(1.0, "Scales the templates' logits."),
    "model.min_vote_std": _make_float(0.01, "The lower bound of a vote's σ.", 1e-4),
    "model.annealed_vote_std": _make_float(0.0, "Added to it at the start, and falling to 0."),
    "model.part_attention": _make_choice(
        "How parts use the attention maps: as in SCAE's code, or as in its paper.",
        *("interleaved", "per_part"),
    ),
    "model.presence_mask": _make_choice(
        "`hard` attends only to the most present parts; `soft` weights each by its presence.",
        *("hard", "soft"),
    ),
    "model.set_width": _make_size(16, "Of the Set Transformer's tokens."),
    "model.set_depth": _make_size(3, "Its self-attention blocks.", 32),
    "model.set_heads": _make_size(1, "Its attention heads.", 32),
    "model.object_width": _make_size(256, "Its output for each object."),
    "model.object_hidden": _make_size(128, "Hidden units of each object's MLPs."),
    "model.expected_classes": _make_size(10, "C in the prior sparsity terms."),
    "loss.image_likelihood": _make_float(1.0, "Weight of the image's negative log-likelihood."),
    "loss.part_likelihood": _make_float(1.0, "Weight of the parts' negative log-likelihood."),
    "loss.deformation": _make_float(10.0, "Weight of the dynamic deformations' L2 penalty."),
    "loss.prior_within": _make_float(2.0, "Weight of prior sparsity within an example."),
    "loss.prior_between": _make_float(0.35, "Weight of prior sparsity between examples."),
    "loss.posterior_within": _make_float(0.7, "Weight of an example's posterior entropy."),
    "loss.posterior_between": _make_float(0.2, "Weight of minus the batch's posterior entropy."),
    "loss.activity": _make_float(10.0, "Weight of the constellations' activity cross-entropy."),
    "loss.view_contrast": _make_float(0.0, "Weight of the contrast between two views' presences."),
    "loss.view_distortion": _make_float(0.3, "The strength of the second view's warp.", 0, 1),
    "loss.view_temperature": _make_float(0.5, "The temperature of that contrast.", 0.01),
}

# The epochs are 300,000 steps on MNIST and on the constellations.
PAPER_SHARED: Values = {
    "task.name": "self_supervised",
    "train.optimizer": "rmsprop",
    "train.schedule": "constant",
    "train.clip_norm": 1e30,
}
PAPER_IMAGES = PAPER_SHARED | {
    "model.stem": "strided",
    "model.channels": 128,
    "model.capsule_types": 16,
    "train.learning_rate": 3e-5,
    "train.epochs": 673,
    "eval.evaluators": ("representation", "parts"),
}
PAPER_POINTS = PAPER_SHARED | {
    "model.objects": 3,
    "model.set_width": 128,
    "model.set_depth": 4,
    "model.set_heads": 4,
    "model.object_width": 32,
    "model.expected_classes": 2,
    "loss.prior_within": 1.0,
    "loss.prior_between": 1.0,
    "loss.posterior_within": 0.0,
    "loss.posterior_between": 0.0,
    "train.batch_size": 32,
    "train.learning_rate": 1e-4,
    "train.epochs": 24,
    "eval.evaluators": ("segmentation",),
}
TUNED_SHARED: Values = {
    "model.pose_gain": 0.1,
    "train.optimizer": "adam",
    "train.batch_size": 64,
    "train.learning_rate": 3e-3,
    "train.muon_rate": 0.02,
    "train.clip_norm": 1.0,
    "train.shift": 0.0,
    "train.distortion": 0.0,
}
TUNED_IMAGES = TUNED_SHARED | {
    "model.channels": 64,
    "model.capsule_types": 8,
    "model.parts": 16,
    "model.objects": 24,
    "model.canvas_padding": 0,
    "model.pixel_std": 0.4,
    "model.pixel_fraction": 0.25,
    "model.presence_noise": 0.5,
    "model.template_gain": 4.0,
    "model.part_attention": "per_part",
    "model.presence_mask": "soft",
    "model.set_width": 32,
    "model.set_depth": 1,
    "model.object_width": 64,
    "model.object_hidden": 32,
    "loss.prior_between": 0.05,
    "loss.view_contrast": 1000.0,
    "train.weight_decay": 0.03,
    "train.epochs": 7,
}
# Rigid shapes and a wider σ stop a capsule from gaining by an exact fit to any two points.
TUNED_POINTS = TUNED_SHARED | {
    "model.presence_noise": 0.0,
    "model.min_vote_std": 0.03,
    "model.annealed_vote_std": 0.03,
    "model.set_width": 64,
    "model.set_depth": 3,
    "model.object_hidden": 64,
    "loss.deformation": 5000.0,
    "loss.prior_within": 0.0,
    "loss.prior_between": 0.0,
    "loss.posterior_within": 2.7,
    "loss.posterior_between": 4.0,
    "loss.activity": 0.0,
    "train.batch_size": 128,
    "train.learning_rate": 2e-3,
    "train.muon_rate": 0.01,
    "train.weight_decay": 0.01,
    "train.epochs": 4,
}


def has_points(values: Values) -> bool:
    return values["model.observations"] == "points"


def make_paper_values(values: Values) -> Values:
    return PAPER_POINTS if has_points(values) else PAPER_IMAGES


def make_tuned_values(values: Values) -> Values:
    return TUNED_POINTS if has_points(values) else TUNED_IMAGES
