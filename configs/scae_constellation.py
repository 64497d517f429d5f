"""The object capsules of a stacked capsule autoencoder, on generated sets of points.

ibcaps train --config=configs/scae_constellation.py
ibcaps train --config=configs/scae_constellation.py:paper
"""

from ibcaps_jax.config import make_config


def get_config():
    return make_config({"data.name": "constellation", "model.name": "scae", "recipe": "tuned"})
