"""The paper's full model on SVHN, for 30 epochs.

ibcaps train --config=configs/svhn.py
ibcaps train --config=configs/svhn.py:authors --config.model.name=capsnet
"""

from ibcaps_jax.config import make_config


def get_config():
    return make_config({"data.name": "svhn"})
