"""A tiny model, a tiny dataset, and ways to run the command on them."""

import json
import subprocess
import sys
import time

import jax
import numpy as np

import ibcaps_jax

TINY_MODEL = {
    "model.channels": 8,
    "model.capsule_types": 2,
    "model.capsule_dim": 4,
    "model.class_dim": 4,
    "model.context_widths": "16,16",
    "model.encoder_width": 8,
    "model.decoder_widths": "8",
}
TINY = TINY_MODEL | {
    "train.epochs": 6,
    "train.batch_size": 16,
    "train.learning_rate": 0.01,
    "eval.corruptions": "additive",
}
CLASSES = [
    "=across",
    "down, é",
    "flat $x^$ <b>",
]  # Text that CSV, HTML and Matplotlib could misread.


def make_bars(count, seed=0):
    """Noisy 19x19 images of a horizontal bar, a vertical bar or neither, with their class names."""
    rng = np.random.default_rng(seed)
    images, labels = rng.integers(0, 60, (count, 19, 19, 1), np.uint8), np.arange(count) % 3
    for image, label, at in zip(images, labels, rng.integers(6, 10, count), strict=True):
        if label < 2:
            image.swapaxes(0, label)[at : at + 3] = 255
    return images, np.array(CLASSES)[labels]


def write_bars(path):
    (x_train, y_train), (x_test, y_test) = make_bars(180), make_bars(131, seed=1)  # 131 is prime.
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return path


def make_tiny_config(path="", **changes):
    """Changes are named as keywords, with "__" for the dot."""
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return ibcaps_jax.get_config("custom", overrides=TINY | {"data.path": path} | changes)


def make_train_arguments(path, workdir, *extra):
    flags = [f"--config.{key}={value}" for key, value in (TINY | {"data.path": path}).items()]
    return ["train", "--config=configs/custom.py", *flags, f"--workdir={workdir}", *extra]


def start_command(arguments, prelude=""):
    """The command in a process of its own, after running the Python in `prelude`."""
    code = f"{prelude}\nfrom ibcaps_jax.cli import main\nmain()"
    line = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_exit(process, status=0):
    """Its stderr, once it has ended with that status."""
    try:
        _, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, errors
    assert "Traceback" not in errors, errors
    return errors


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)


def read_log_rows(workdir):
    """The log without its clock times."""
    lines = (workdir / "metrics.jsonl").read_text().splitlines()
    return [{k: v for k, v in json.loads(line).items() if k != "time"} for line in lines]


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual, float) - expected) / np.linalg.norm(expected)


def make_random_tree(shapes, seed=0, std=0.3):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: np.float32(rng.normal(0, std, leaf.shape)), shapes)
