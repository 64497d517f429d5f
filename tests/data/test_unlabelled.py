"""Data without labels, and splits that do not depend on labels."""

import numpy as np
import pytest
from helpers import make_tiny_config
from PIL import Image

import ibcaps_jax
from ibcaps_jax import UserError
from ibcaps_jax.config import resolve
from ibcaps_jax.data import load_dataset

IMAGES = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), np.uint8)
LABELS = np.repeat([0, 1, 2], [30, 20, 10])


def load_custom(arrays=None, **data):
    return load_dataset(resolve({"data": {"name": "custom", "image_size": 8, **data}}), arrays)


def write_images(directory, images):
    directory.mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index}.png")
    return directory


def test_a_directory_an_npz_and_an_array_give_the_same_unlabelled_dataset(tmp_path):
    expected = load_custom(IMAGES)
    assert expected.info.class_names == () and list(expected.train) == ["image"]
    np.savez(tmp_path / "named.npz", images=IMAGES)
    np.savez(tmp_path / "unnamed.npz", IMAGES)
    write_images(tmp_path / "flat", IMAGES)
    write_images(tmp_path / "nested/train", IMAGES)
    for name in ("named.npz", "unnamed.npz", "flat", "nested"):
        assert load_custom(path=tmp_path / name).info == expected.info


def test_split_directories_of_images_are_splits(tmp_path):
    write_images(tmp_path / "train", IMAGES[:45])
    write_images(tmp_path / "test", IMAGES[45:])
    info = load_custom(path=tmp_path).info
    assert info == load_custom({"train": IMAGES[:45], "test": IMAGES[45:]}).info
    assert (info.class_names, info.test_examples) == ((), 15)
    write_images(tmp_path / "val/cat", IMAGES[:2])
    with pytest.raises(UserError, match="is not in a class directory"):
        load_custom(path=tmp_path)


def test_a_classifier_asks_for_class_directories(tmp_path, finished_run):
    directory, message = write_images(tmp_path / "flat", IMAGES), "subdirectory named after its"
    with pytest.raises(UserError, match=message):
        ibcaps_jax.train(make_tiny_config(directory), tmp_path / "run")
    with pytest.raises(UserError, match=message):
        ibcaps_jax.evaluate(finished_run, directory)


@pytest.mark.parametrize("train_limit", [0, 20])
def test_without_stratification_labels_do_not_affect_the_splits(train_limit):
    images = np.concatenate([IMAGES[:50], IMAGES[:5], IMAGES[5:10] ^ 1])  # with copies
    expected = load_custom(images, train_limit=train_limit)
    for labels in (LABELS, np.random.default_rng(1).permutation(LABELS)):
        dataset = load_custom((images, labels), stratify=False, train_limit=train_limit)
        for split, expected_split in zip(dataset[:3], expected[:3], strict=True):
            np.testing.assert_array_equal(split.images, expected_split.images)
