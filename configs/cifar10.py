"""The paper's full model on CIFAR-10, for 30 epochs.

ibcaps train --config=configs/cifar10.py
ibcaps train --config=configs/cifar10.py:authors --config.model.name=capsnet
"""

from ibcaps_jax.config import make_config


def get_config():
    return make_config({"data.name": "cifar10"})
