"""Datasets that do not fit in memory, with that limit lowered to a few images."""

import os
import shutil
from types import SimpleNamespace

import chex
import numpy as np
import pytest
from PIL import Image

from ibcaps_jax import UserError
from ibcaps_jax.config import resolve
from ibcaps_jax.data import cache, images, load_dataset, rows, threads

IMAGES = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), np.uint8)


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """Writes the images, and returns a list of the files that have been decoded."""
    monkeypatch.setenv("IBCAPS_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setattr(rows, "MAX_RESIDENT_BYTES", 200)
    monkeypatch.setattr(rows, "CHUNK_BYTES", 1000)
    write_images(tmp_path, IMAGES)
    paths, decode_image = [], images.decode_image

    def record_call(path, *arguments):
        paths.append(path)
        return decode_image(path, *arguments)

    monkeypatch.setattr(images, "decode_image", record_call)
    return paths


def write_images(root, pixels):
    for index, image in enumerate(pixels):
        (directory := root / f"images/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"{index}.png")


def load_images(root, saved_info=None, **data):
    data = {"name": "custom", "path": root / "images", "image_size": 8, **data}
    return load_dataset(resolve({"data": data}), saved_info=saved_info)


def list_entries(root):
    return sorted(path.parent for path in root.glob("data/decoded/*/pixels.bin"))


def assert_equals_resident(dataset, arrays, monkeypatch):
    assert isinstance(dataset.train.images, rows.LazyRows)
    with monkeypatch.context() as patch:
        patch.setattr(rows, "MAX_RESIDENT_BYTES", 2**30)
        expected = load_dataset(resolve({"data.name": "custom"}), (arrays, np.arange(60) % 2))
    assert dataset.info == expected.info
    for split, expected_split in zip(dataset[:3], expected[:3], strict=True):
        chex.assert_trees_all_equal({k: split[k][:] for k in expected_split}, dict(expected_split))


@pytest.mark.parametrize("pixels", [IMAGES, IMAGES[..., 0]], ids=["color", "gray"])
def test_it_is_decoded_once_and_equals_the_resident_dataset(tmp_path, decoded, monkeypatch, pixels):
    monkeypatch.setattr(threads, "MIN_THREADED_SECONDS", -1)
    write_images(tmp_path, pixels)
    first = load_images(tmp_path)
    for dataset in (first, load_images(tmp_path), load_images(tmp_path, first.info)):
        assert_equals_resident(dataset, pixels, monkeypatch)
    assert len(decoded) == 60


def test_large_arrays_leave_no_file(tmp_path, decoded, monkeypatch):
    for arrays in (IMAGES, IMAGES / 255):
        dataset = load_dataset(resolve({"data.name": "custom"}), (arrays, np.arange(60) % 2))
        assert_equals_resident(dataset, IMAGES, monkeypatch)
    assert not list(tmp_path.glob("data/decoded/*"))


def test_an_edit_that_keeps_the_size_and_the_mtime_is_detected(tmp_path, decoded, monkeypatch):
    path = tmp_path / "images/0/0.png"
    Image.fromarray(IMAGES[0]).save(path, "BMP")
    load_images(tmp_path)
    status, edited = path.stat(), np.concatenate([~IMAGES[:1], IMAGES[1:]])
    Image.fromarray(edited[0]).save(path, "BMP")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_equals_resident(load_images(tmp_path), edited, monkeypatch)
    assert len(list_entries(tmp_path)) == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [("index.npz", None), ("index.npz", b"PK"), ("pixels.bin", b""), ("pixels.bin", bytes(11520))],
    ids=["half-written", "damaged index", "truncated", "zeroed"],
)
def test_a_damaged_entry_is_replaced(tmp_path, decoded, monkeypatch, name, content):
    load_images(tmp_path)
    (path := list_entries(tmp_path)[0] / name).unlink()
    if content is not None:
        path.write_bytes(content)
    assert_equals_resident(load_images(tmp_path), IMAGES, monkeypatch)


def test_a_failed_decode_leaves_no_entry(tmp_path, decoded):
    (tmp_path / "images/1/59.png").write_text("?")
    with pytest.raises(UserError, match=r"Cannot read .*59\.png"):
        load_images(tmp_path)
    assert not list_entries(tmp_path)


def test_the_least_recently_used_entry_is_evicted(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2.5 * IMAGES.nbytes)
    for mode in ("stretch", "crop", "stretch", "pad", "stretch"):
        load_images(tmp_path, resize=mode)
    assert (len(decoded), len(list_entries(tmp_path))) == (3 * 60, 2)


def test_a_full_disk_is_refused_before_any_image_is_read(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    with pytest.raises(UserError, match=r"smaller data\.image_size, or set IBCAPS_DATA_DIR"):
        load_images(tmp_path)
    assert not decoded


def test_lazy_rows_behave_as_the_array(decoded):
    order = np.random.default_rng(0).permutation(60)[:40]
    lazy, expected = rows.take_rows(IMAGES, order), IMAGES[order]
    for key in (3, -1, np.s_[5:20:3], order[:9] % 40, np.s_[:2, 0, 1], np.s_[4, 1], np.s_[..., 0]):
        np.testing.assert_array_equal(lazy[key], expected[key])
    np.testing.assert_array_equal(lazy / 255, expected / 255)
    assert (lazy.shape, lazy.mean(), lazy.nbytes) == (expected.shape, expected.mean(), 40 * 192)
