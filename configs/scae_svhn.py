"""A stacked capsule autoencoder on SVHN, whose colour templates explain the images' edges.

ibcaps train --config=configs/scae_svhn.py
"""

from ibcaps_jax.config import make_config


def get_config():
    return make_config(
        {
            "data.name": "svhn",
            "recipe": "tuned",
            "model.name": "scae",
            "model.observations": "edges",
            "model.parts": 24,
            "model.objects": 32,
            "model.template_size": 14,
            "model.canvas_padding": 0,
        }
    )
