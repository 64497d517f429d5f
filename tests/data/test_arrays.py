import numpy as np
import pytest
from PIL import Image

from ibcaps_jax import UserError
from ibcaps_jax.config import resolve
from ibcaps_jax.data import load_dataset

X = np.random.default_rng(0).integers(0, 256, (200, 20, 18, 1), np.uint8)
Y = np.repeat([0, 1, 2], [100, 60, 40])


def load_arrays(arrays=None, **data):
    return load_dataset(resolve({"data": {"name": "custom", **data}}), arrays)


def with_palette(grey):
    """The same image, from indices that are not its values."""
    image = Image.fromarray(255 - grey)
    image.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    return image


def assert_same(a, b):
    for split, other in zip(a[:3], b[:3], strict=True):
        np.testing.assert_array_equal(split.images, other.images)
        np.testing.assert_array_equal(split.labels, other.labels)


@pytest.mark.parametrize(
    "arrays",
    [
        (X[..., 0], Y[:, None]),
        (X / 255, Y.astype(float)),
        (X.astype(int), np.eye(3)[Y]),
        (X * np.uint16(257), 5 * Y + 2),
        (X.repeat(3, -1), np.array([b"a", b"b", b"c"])[Y]),
        (list(X[::-1]), ["abc"[y] for y in Y[::-1]]),
        {"train": [X, Y]},
        {"trainX": X, "trainY": Y},
        ([with_palette(x[..., 0]) for x in X], Y),
        (np.concatenate([X, X, X, X * 0 + 255], -1), Y),
        {"images": X, "labels": Y, "ids": np.arange(200)},
    ],
)
def test_every_spelling_gives_the_same_dataset(arrays):
    assert_same(load_arrays(arrays), load_arrays((X, Y)))


def test_npz_files_with_kerass_names_or_none(tmp_path):
    train, test = (X[::2], Y[::2]), (X[1::2], Y[1::2])
    np.savez(tmp_path / "a.npz", x_train=train[0], y_train=train[1], X_test=test[0], y_test=test[1])
    assert_same(load_arrays(path=tmp_path / "a.npz"), load_arrays((train, test)))
    assert load_arrays(path=tmp_path / "a.npz").test.size == 100
    np.savez(tmp_path / "b.npz", X, Y)
    assert_same(load_arrays(path=tmp_path / "b.npz"), load_arrays((X, Y)))


def test_splits_are_stratified_seeded_and_partition_every_image():
    train, validation, test, info, _ = load_arrays((X, Y), validation_fraction=0.25)
    counts = [np.bincount(split.labels).tolist() for split in (train, validation, test)]
    assert counts == [[60, 36, 24], [20, 12, 8], [20, 12, 8]]
    pairs = {
        (x.tobytes(), y)
        for s in (train, validation, test)
        for x, y in zip(*s.values(), strict=True)
    }
    assert pairs == {(x.tobytes(), y) for x, y in zip(X, Y, strict=True)}
    assert (*info.mean, *info.std) == pytest.approx(
        [(train.images / 255).mean(), (train.images / 255).std()]
    )
    assert not np.array_equal(load_arrays((X, Y), seed=1).test.images, test.images)


def test_subsets_are_taken_by_class_and_marked():
    few = load_arrays((X, Y), per_class=5, test_limit=7)
    assert np.bincount(few.train.labels).tolist() == [5, 5, 5]
    assert few.info.notes == (
        "Trained on 15 of the 152 training images.",
        "Tested on the first 7 of 40 images.",
    )
    np.testing.assert_allclose(
        np.bincount(load_arrays((X, Y), train_limit=20).train.labels), [10, 6, 4], atol=1
    )


def test_a_class_with_one_image_is_named():
    dataset = load_arrays((X[:161], Y[:161]))
    assert dataset.info.notes == ("Class '2' has no test images, so it is not tested.",)
    assert 2 in dataset.train.labels


@pytest.mark.parametrize(
    "shape", [(13, 28, 28), (2, 28, 28), (3, 20, 90), (5, 24, 32), (13, 28, 64), (31, 16, 16)]
)
def test_channels_first_is_refused(shape):
    images = np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8)
    with pytest.raises(UserError, match="channels first"):
        load_arrays((images, np.arange(20) % 2))
    confirmed = load_arrays((images, np.arange(20) % 2), image_size=shape[:2])
    assert confirmed.info.image_shape == shape


@pytest.mark.parametrize(
    "shape", [(13, 28, 3), (2, 64, 1), (28, 28, 13), (8, 64, 13), (20, 60, 5), (16, 16, 31)]
)
def test_channels_last_is_accepted(shape):
    images = np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8)
    assert load_arrays((images, np.arange(20) % 2)).info.image_shape == shape


def test_default_and_explicit_sizes():
    assert load_arrays((X, Y)).info.image_shape == (20, 18, 1)
    assert load_arrays((X, Y), image_size="24,30").info.image_shape == (24, 30, 1)
    assert load_arrays((X.repeat(4, 1), Y)).info.image_shape == (32, 32, 1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((X, Y[1:]), "200 images and 199 labels"),
        ((np.where(np.arange(200)[:, None, None, None] == 7, np.nan, X / 255), Y), "NaN.*image 7"),
        ((X.astype(float), Y), r"0 to 255, outside \[0, 1\]"),
        ((X.astype(np.uint16), Y), "scale is unclear"),
        ((X.astype(int) // 128, Y), "scale is unclear"),
        ((X.transpose(0, 3, 1, 2), Y), "channels first"),
        ((X.reshape(200, -1), Y), "must be .n, height"),
        ((X, np.where(Y, Y, np.nan)), "labels contain NaN"),
        ((X, Y * 0), "only one class"),
        ((X * 0, Y), "nothing to learn"),
        ((X[99:101], Y[99:101]), "too few images"),
        (((X[:150], Y[:150]), (X, Y)), "Class '2' is in the test"),
        ({"labels": Y}, "Each split needs images"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "all or none need labels"),
        ({"images": X, "labels": Y, "extra": X}, "unclear what the array 'extra'"),
    ],
)
def test_invalid_input_is_named(arrays, message):
    with pytest.raises(UserError, match=message):
        load_arrays(arrays)


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", images=X, labels=Y.astype(object))
    with pytest.raises(UserError, match="Python objects"):
        load_arrays(path=tmp_path / "a.npz")
