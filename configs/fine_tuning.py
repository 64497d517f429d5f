"""10 images of each digit of MNIST or SVHN: from scratch, and from a run on the other dataset.

ibcaps train --config=configs/fine_tuning.py --workdir=runs/fine_tuning
"""

from ibcaps_jax.config import make_config, make_grid

FEW_IMAGES = {
    "data.per_class": 10,
    "data.validation_fraction": 0.005,
    "train.epochs": 50,
    "train.batch_size": 25,
}


def list_runs(source, source_epochs, target, muon_rates):
    directory = f"runs/fine_tuning/{source}-train.epochs={source_epochs}"
    scratch = {"data.name": target} | FEW_IMAGES
    starts = [scratch, scratch | {"train.init_from": directory}]
    return [
        {"data.name": source, "train.epochs": source_epochs},
        *make_grid({"seed": range(3), "train.muon_rate": muon_rates}, starts),
    ]


def get_config():
    config = make_config(
        {"recipe": "tuned", "model.channels": 64, "model.capsule_types": 8, "eval.evaluators": ()}
    )
    config.runs = list_runs("svhn", 2, "mnist", (0.02, 0.06))
    config.runs += list_runs("mnist", 1, "svhn", (0.06,))
    return config
