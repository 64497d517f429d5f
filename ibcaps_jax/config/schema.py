"""The config's keys: those of the trainer, and those that the registered components declare."""

import functools

from ibcaps_jax import registry
from ibcaps_jax.options import Option, Requirement, Values

MAX_SEED = 2**32 - 1
SECTIONS = ("", "task", "model", "loss", "data", "train", "eval")  # in the order of listings
# These may differ when a run resumes. Its data is identified by its fingerprint, not its path.
SCHEDULING_KEYS = ("train.checkpoint_seconds", "train.parallel_runs")
INCIDENTAL_KEYS = ("data.path", *SCHEDULING_KEYS)


def _require_corruption(is_exclusive: bool, description: str) -> Requirement:
    def is_met(values: Values) -> bool:
        selected = registry.TRAINING_CORRUPTIONS.list_selected(values)
        return any(each.factory.is_exclusive == is_exclusive for each in selected)

    return Requirement(f"{description} in train.corruptions", is_met)


CORE_OPTIONS = {
    "seed": Option(0, int, "Seeds the weights, the order of images and the noise.", 0, MAX_SEED),
    "recipe": Option("paper", str, "Sets the keys that are left unset.", choices=registry.RECIPES),
    "task.name": Option(
        "single_label",
        str,
        "What the model is given, and how it is scored.",
        choices=registry.TASKS,
        deferred=True,
    ),
    "model.name": Option(
        "ibcapsnet", str, "The model, or your own aggregator's class.", choices=registry.MODELS
    ),
    "model.input": Option(
        "image",
        str,
        "`inpainted` adds a copy with its saturated values filled in.",
        choices=("image", "inpainted"),
        deferred=True,
    ),
    "data.name": Option("mnist", str, "The dataset.", choices=registry.DATASETS),
    "data.bit_depth": Option(
        None, int, "The significant bits of 16-bit images, if not inferred.", 1, 16
    ),
    "data.normalization": Option(
        "dataset",
        str,
        "The training set's statistics, or the authors' constants.",
        choices=("dataset", "authors"),
        deferred=True,
    ),
    "data.validation_fraction": Option(
        0.05, float, "Held out if the data has no such split.", 0.001, 0.5
    ),
    "data.test_fraction": Option(0.2, float, "Held out if the data has no such split.", 0.001, 0.5),
    "data.seed": Option(0, int, "Seeds the splits and subsets.", 0, MAX_SEED),
    "data.stratify": Option(True, bool, "Whether labels influence the splits and subsets."),
    "data.per_class": Option(0, int, "Train on this many images of each class; 0 is all.", 0),
    "data.train_limit": Option(0, int, "Train and validate on at most this many; 0 is all.", 0),
    "data.test_limit": Option(0, int, "Test on the first this many; 0 is all.", 0),
    "train.init_from": Option(
        "", str, "A run to start from. Its recipe and its model's keys become the defaults."
    ),
    "train.frozen": Option(
        (),
        str,
        "Parts that are not trained, such as `stem` or `aggregator/context`.",
        length=(0, 999),
        deferred=True,
    ),
    "train.epochs": Option(30, int, "Passes over the training set.", 1, 100_000, deferred=True),
    "train.batch_size": Option(
        128, int, "Images in a step, over all devices.", 1, 65536, deferred=True
    ),
    "train.sampling": Option(
        "uniform",
        str,
        "`balanced` draws each class equally often, and selects weights by balanced accuracy.",
        choices=("uniform", "balanced"),
        deferred=True,
    ),
    "train.optimizer": Option(
        "adam", str, "The optimiser.", choices=registry.OPTIMIZERS, deferred=True
    ),
    "train.learning_rate": Option(
        1.5e-3, float, "The peak learning rate.", 1e-12, deferred=True, traceable=True
    ),
    "train.schedule": Option(
        "cosine",
        str,
        "10% warm-up and a decay to 0, or a constant rate.",
        choices=registry.SCHEDULES,
        deferred=True,
    ),
    "train.clip_norm": Option(
        1.0, float, "The gradient's norm is clipped at this.", 1e-12, traceable=True
    ),
    "train.shift": Option(
        0.0, float, "Random shifts up to this fraction of the side.", 0, 0.5, deferred=True
    ),
    "train.flip": Option(
        0.0, float, "The probability that an image is mirrored.", 0, 1, deferred=True
    ),
    "train.distortion": Option(
        0.0, float, "Random stretch and shear, up to this fraction.", 0, 0.5, deferred=True
    ),
    "train.erasing": Option(0.0, float, "Erase a random box of this fraction of each side.", 0, 1),
    "train.corruptions": Option(
        (),
        str,
        "The corruptions to train on.",
        choices=registry.TRAINING_CORRUPTIONS,
        length=(0, 99),
        deferred=True,
        requires=Requirement(
            "a train.corrupted_share or train.noise_share above 0",
            lambda values: (
                not values["train.corruptions"]
                or values["train.corrupted_share"]
                or values["train.noise_share"]
            ),
        ),
    ),
    "train.corrupted_share": Option(
        0.15,
        float,
        "The fraction of a batch that each family corrupts.",
        0,
        1,
        deferred=True,
        requires=_require_corruption(False, "a family, such as warp,"),
    ),
    "train.noise_share": Option(
        0.8,
        float,
        "The fraction of a batch that gets one of the paper's corruptions.",
        0,
        1,
        deferred=True,
        requires=_require_corruption(True, "one of the paper's corruptions"),
    ),
    "train.precision": Option(
        "auto",
        str,
        "Of the large matmuls. `auto` is bfloat16 on TPUs and on GPUs from Ampere on.",
        choices=("auto", "float32", "bfloat16"),
    ),
    "train.early_stop_epochs": Option(
        0, int, "Stop after this many epochs without a better validation score; 0 never does.", 0
    ),
    "train.checkpoint_seconds": Option(240.0, float, "The longest time between checkpoints.", 0),
    "train.parallel_runs": Option(
        1, int, "In a study, train up to this many runs as one program.", 1, 64
    ),
    "eval.evaluators": Option(
        (),
        str,
        "What is measured besides the task's own metrics.",
        choices=registry.EVALUATORS,
        length=(0, 99),
        deferred=True,
    ),
}
registry.RESERVED_KEYS.update(CORE_OPTIONS)


def get_options() -> dict[str, Option]:
    """Returns every key that is declared now, in the order of listings."""
    registry.load_builtins()
    return _collect_options(registry.Registry.version)


@functools.lru_cache(1)
def _collect_options(version: int) -> dict[str, Option]:
    options = dict(CORE_OPTIONS)
    components = [c for each in reversed(registry.REGISTRIES) for c in each.list_components()]
    for component in components:
        options |= component.options
    ranks = {section: rank for rank, section in enumerate(SECTIONS)}
    return dict(
        sorted(options.items(), key=lambda item: ranks.get(item[0].rpartition(".")[0], len(ranks)))
    )


@functools.cache
def get_builtin_keys() -> frozenset[str]:
    """Returns the keys that every resolved config has. A user's are in it only when selected."""
    builtin = (component for component in registry.list_components() if component.is_builtin)
    return frozenset(CORE_OPTIONS).union(*(component.options for component in builtin))
