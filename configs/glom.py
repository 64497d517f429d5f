"""GLOM on generated scenes, whose known parts and objects score its islands of agreement.

ibcaps train --config=configs/glom.py
ibcaps train --config=configs/glom.py --config.data.name=mnist
"""

from ibcaps_jax.config import make_config


def get_config():
    return make_config({"data.name": "scenes", "model.name": "glom", "recipe": "tuned"})
