"""CIFAR-10 from 100 images of each class, on a frozen DINOv2. It validates on 1,000 more.

ibcaps train --config=configs/pretrained.py
"""

from ibcaps_jax.config import make_config


def get_config():
    return make_config(
        {
            "recipe": "pretrained",
            "data.name": "cifar10",
            "data.per_class": 100,
            "data.validation_fraction": 0.02,
        }
    )
