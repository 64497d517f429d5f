"""Your own images: a table of labels, a directory of class directories, an .npz or tfds:NAME.

    ibcaps train --config=configs/custom.py --config.data.path=photos/

It is the paper's model, with settings for datasets of hundreds or thousands of images.
"""

from ibcaps_jax.config import make_config


def get_config(recipe=None):
    values = {"data.name": "custom", "data.validation_fraction": 0.1, "train.batch_size": 32}
    if recipe != "pretrained":  # Its features are cached only without augmentation.
        values["train.shift"] = 0.125
    return make_config(values)
