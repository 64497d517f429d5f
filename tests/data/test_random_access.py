"""Random-access sources, with the interfaces of Hugging Face, TFDS, Grain and PyTorch."""

import io
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from ibcaps_jax import UserError
from ibcaps_jax.config import resolve
from ibcaps_jax.data import read_source, threads

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 9, 7, 3), np.uint8)
LABELS = np.arange(30) % 3
NAMES = ["ant", "bee", "cow"]
CLASS_LABEL = SimpleNamespace(names=NAMES)


class Examples:
    def __init__(self, make_example, count=30, **attributes):
        self.make_example, self.count = make_example, count
        vars(self).update(attributes)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        assert type(index) is int and threading.current_thread() is threading.main_thread()
        return self.make_example(index)


def encode_png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def read_data(data, **keys):
    return read_source(resolve({"data": {"name": "custom", **keys}}), data)


SOURCES = {
    "hugging face": Examples(
        lambda i: {"img": Image.fromarray(IMAGES[i]), "label": int(LABELS[i]), "image_id": i},
        features={"label": CLASS_LABEL},
    ),
    "encoded": Examples(
        lambda i: {"image": {"bytes": encode_png(IMAGES[i])}, "class": NAMES[LABELS[i]]}
    ),
    "tfds": Examples(
        lambda i: {"image": IMAGES[i], "label": LABELS[i]},
        dataset_info=SimpleNamespace(features={"label": CLASS_LABEL}),
    ),
    "pytorch": Examples(lambda i: (IMAGES[i].transpose(2, 0, 1) / 255, LABELS[i]), classes=NAMES),
    "12 bits": Examples(
        lambda i: (np.rint(IMAGES[i] * (4095 / 255)).astype(np.uint16), NAMES[LABELS[i]])
    ),
    "list": [(image, NAMES[label]) for image, label in zip(IMAGES, LABELS, strict=True)],
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_equals_the_same_arrays(name, monkeypatch):
    monkeypatch.setattr(threads, "MIN_THREADED_SECONDS", -1)
    expected = read_data((IMAGES, np.array(NAMES)[LABELS]))
    assert read_data(SOURCES[name]).compute_fingerprint() == expected.compute_fingerprint()


def test_splits_without_labels_and_other_splits_are_skipped():
    hidden = Examples(lambda i: {"img": IMAGES[i], "label": -1})
    source = SOURCES["hugging face"]
    parts = {"train": source, "val": source, "test": hidden, "extra": source}
    assert list(read_data(parts).splits) == ["train", "validation"]


def test_unlabelled_examples_and_lists_of_labels():
    source = read_data(Examples(lambda i: IMAGES[i]))
    assert source.compute_fingerprint() == read_data(IMAGES).compute_fingerprint()
    features = {"labels": SimpleNamespace(feature=CLASS_LABEL)}
    source = read_data(
        Examples(lambda i: {"image": IMAGES[i], "labels": [0, 2][: i % 3]}, features=features)
    )
    assert source.class_names == ("ant", "cow")
    assert source.splits["train"].labels.sum(0).tolist() == [20, 10]


def test_an_endless_source_is_refused():
    with pytest.raises(UserError, match=r"without repeat\(\)"):
        read_data(Examples(IMAGES.__getitem__, sys.maxsize))


def test_keys_choose_the_label_and_the_group():
    source = Examples(
        lambda i: {"x": IMAGES[i], "fine_label": i % 5, "coarse_label": i % 2, "video": i // 3}
    )
    with pytest.raises(UserError, match=r"'fine_label', 'coarse_label'.*data\.label_column"):
        read_data(source)
    keys = {"label_column": "coarse_label", "group_column": "video"}
    chosen = read_data(source, **keys)
    assert (chosen.class_names, chosen.group_key) == (("0", "1"), "group")
    with pytest.raises(UserError, match="10 values of 'video' are in both"):
        read_data({"train": source, "test": source}, **keys)


@pytest.mark.parametrize(
    ("make_example", "message"),
    [
        (lambda i: (IMAGES[i] / 128 - 1, i % 2), "train example 0 are floats .* unnormalised"),
        (lambda i: (IMAGES[i].ravel(), i % 2), "example 0 .*height, width, channels"),
        (lambda i: (IMAGES[i], None if i == 7 else i % 2), "Example 7 .* has no label"),
        (lambda i: (IMAGES[i], 1, 2), "not a tuple of 3"),
        (lambda i: {"scan": IMAGES[i], "label": i % 2}, "data.image_column"),
    ],
)
def test_invalid_examples_are_named(make_example, message):
    with pytest.raises(UserError, match=message):
        read_data(Examples(make_example))
