"""A stacked capsule autoencoder on MNIST. It trains without labels.

ibcaps train --config=configs/scae_mnist.py
ibcaps train --config=configs/scae_mnist.py:paper
ibcaps train --config=configs/scae_mnist.py --config.data.name=custom --config.data.path=images/
"""

from ibcaps_jax.config import make_config


def get_config():
    return make_config({"data.name": "mnist", "model.name": "scae", "recipe": "tuned"})
