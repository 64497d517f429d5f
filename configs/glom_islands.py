"""GLOM's islands over three seeds, beside the same model trained without attention.

ibcaps train --config=configs/glom_islands.py
"""

from ibcaps_jax.config import make_config, make_grid


def get_config():
    config = make_config({"data.name": "scenes", "model.name": "glom", "recipe": "tuned"})
    config.runs = make_grid({"model.attention": (True, False), "seed": (0, 1, 2)})
    return config
