"""What matters in SCAE's `tuned` recipe: short runs on MNIST that each change one thing.

ibcaps train --config=configs/part_whole_ablations.py
"""

from ibcaps_jax.config import make_config

SHORT = {"train.epochs": 3, "data.train_limit": 15_000, "data.test_limit": 3_000}
SCAE_TERMS = (
    *("image_likelihood", "part_likelihood", "deformation", "prior_within", "prior_between"),
    *("posterior_within", "posterior_between"),
)


def get_config():
    config = make_config({"data.name": "mnist", "model.name": "scae", "recipe": "tuned"} | SHORT)
    config.runs = [
        {},
        {"loss.view_contrast": 0.0},
        {f"loss.{term}": 0.0 for term in SCAE_TERMS},
        {"model.part_attention": "interleaved"},
        {"model.presence_mask": "hard"},
        {"recipe": "paper", "train.epochs": 1},
    ]
    return config
