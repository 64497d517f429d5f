"""Small IBCapsNet, CapsNet and LeNet models on the bundled Fashion-MNIST sample, compared.

    ibcaps train --config=configs/quickstart.py

It needs no network.
"""

from ibcaps_jax.config import make_config


def get_config():
    config = make_config(
        {
            "data.name": "fashion_mnist_sample",
            "model.channels": 64,
            "model.capsule_types": 8,
            "train.epochs": 5,
            "train.batch_size": 64,
        }
    )
    config.runs = [{"model.name": name} for name in ("ibcapsnet", "capsnet", "lenet")]
    return config
