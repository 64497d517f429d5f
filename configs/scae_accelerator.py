"""SCAE's `tuned` recipe with a wider stem and more epochs, for a few minutes on an H100.

ibcaps train --config=configs/scae_accelerator.py
"""

from ibcaps_jax.config import make_config


def get_config():
    config = make_config({"data.name": "mnist", "recipe": "tuned"})
    sizes = {"model.channels": 256, "model.capsule_types": 16, "model.parts": 24}
    config.runs = [{"model.name": "scae", "train.batch_size": 128, "train.epochs": 80} | sizes]
    return config
