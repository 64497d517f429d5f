import itertools
import os
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageOps

from ibcaps_jax import UserError
from ibcaps_jax.data import decoding, images
from ibcaps_jax.data.directory import find_images, read_directory
from ibcaps_jax.data.preprocessing import Preprocessing

SIZE = (32, 32)
RNG = np.random.default_rng(0)
IMAGE = Image.fromarray(RNG.integers(0, 256, (40, 48, 3), np.uint8))
GREY = IMAGE.convert("L")


def read_classes(root, size):
    return read_directory(root, size, Preprocessing())


def read_file(path, size=SIZE):
    return images.read_images([path], size, Preprocessing())[0][0]


def write_images(root, classes=("cat", "dog"), name="{}.png", mode="RGB"):
    rng = np.random.default_rng(0)
    for label in classes:
        (root / label).mkdir(parents=True)
        for i in range(4):
            image = Image.fromarray(rng.integers(0, 256, (20 + i, 30, 3), np.uint8))
            image.convert(mode).save(root / label / name.format(i), "PNG")
    return root


def make_exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def with_hole(colour, mode):
    pixels = np.array(IMAGE.convert("RGBA"))
    pixels[:9] = colour
    return Image.fromarray(pixels).convert(mode)


SIXTEEN_BIT = np.array(GREY, np.uint16) * 257
SAVED_AS = {
    "a.BMP": (IMAGE, {}, IMAGE),
    "a.webp": (IMAGE, {"lossless": True}, IMAGE),
    "png_called.jpg": (IMAGE, {"format": "PNG"}, IMAGE),
    "turned.png": (IMAGE.rotate(90, expand=True), {"exif": make_exif(6)}, IMAGE),
    "turned.tif": (IMAGE.rotate(90, expand=True), {"exif": make_exif(6)}, IMAGE),
    "cmyk.tif": (IMAGE.convert("CMYK"), {}, IMAGE),
    "palette.gif": (IMAGE.quantize(), {}, IMAGE.quantize().convert("RGB")),
    "grey.png": (GREY, {}, GREY.convert("RGB")),
    "16bit.png": (Image.fromarray(SIXTEEN_BIT), {}, GREY),
    "16bit.pgm": (Image.fromarray(SIXTEEN_BIT), {}, GREY),
    "16bit.tif": (Image.fromarray(SIXTEEN_BIT.astype(">u2")), {}, GREY),
    "float.tif": (Image.fromarray(np.float32(GREY) / 255), {}, GREY),
    "alpha.png": (with_hole((9, 9, 9, 0), "RGBA"), {}, with_hole(255, "RGB")),
    "grey_alpha.png": (with_hole((9, 9, 9, 0), "LA"), {}, with_hole(255, "L")),
    "keyed.png": (with_hole(9, "RGB"), {"transparency": (9, 9, 9)}, with_hole(255, "RGB")),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_an_image_reads_the_same_however_it_was_saved(tmp_path, name):
    image, options, clean = SAVED_AS[name]
    image.save(tmp_path / name, **options)
    expected = clean.convert("RGB").resize(SIZE, Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(read_file(tmp_path / name), expected)


def test_a_phones_jpeg_is_rotated_upright(tmp_path):
    upright = Image.linear_gradient("L").resize((1200, 1600)).convert("RGB")
    sideways = upright.rotate(90, expand=True)
    sideways.save(tmp_path / "a.JPG", "MPO", exif=make_exif(6), save_all=True, append_images=[GREY])
    read = read_file(tmp_path / "a.JPG")
    np.testing.assert_allclose(read.astype(int), np.array(upright.resize(SIZE), int), atol=3)


def test_ignored_files_and_unusual_names_change_nothing(tmp_path, capsys):
    clean = write_images(tmp_path / "clean", ("café", "tea, iced"))
    classes = unicodedata.normalize("NFD", "café"), "tea, iced"
    messy = write_images(tmp_path / "messy", classes, "Ünï {}, copy.PNG")
    (messy / "tea, iced/more").mkdir()
    (messy / "tea, iced/Ünï 0, copy.PNG").rename(messy / "tea, iced/more/no extension")
    write_images(messy / "__MACOSX")
    write_images(messy / "tea, iced", [".ipynb_checkpoints"])
    for name in (".DS_Store", "Thumbs.db", "._0.png", "desktop.ini", "notes.txt"):
        for directory in (messy, messy / "tea, iced"):
            (directory / name).write_text("not an image")
    for directory in (messy, messy / "tea, iced"):
        IMAGE.save(directory / ".hidden.png")
    assert len(find_images(messy)) == 8
    assert (
        read_classes(messy, SIZE).compute_fingerprint()
        == read_classes(clean, SIZE).compute_fingerprint()
    )
    assert "'.hidden.png', '.ipynb_checkpoints', 'notes.txt'" in capsys.readouterr().err


def test_classes_and_channels_come_from_the_data(tmp_path):
    source = read_classes(write_images(tmp_path, ("10", "2"), mode="L"), (24, 16))
    assert source.class_names == ("2", "10")
    assert source.splits["train"].images.shape == (8, 24, 16, 1)
    IMAGE.save(tmp_path / "2/colour.png")
    assert read_classes(tmp_path, SIZE).splits["train"].images.shape == (9, 32, 32, 3)


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("Training", "Validation", "TESTING"),
        ("seg_train/seg_train", "valid", "testset"),
        ("TrainImages", "dev", "eval"),
    ],
)
def test_split_directories_in_their_usual_spellings(tmp_path, names):
    for name, classes in zip(names, ("abc", "ab", "c"), strict=True):
        write_images(tmp_path / name, classes)
    labels = {
        name: set(split.labels) for name, split in read_classes(tmp_path, SIZE).splits.items()
    }
    assert labels == {"train": {0, 1, 2}, "validation": {0, 1}, "test": {2}}


@pytest.mark.parametrize("classes", [("bus", "train"), ("negative_test", "positive_test")])
def test_a_class_may_have_a_splits_name(tmp_path, classes):
    assert read_classes(write_images(tmp_path, classes), SIZE).class_names == classes


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_names_in_another_encoding_stay_distinct(tmp_path):
    classes = [os.fsdecode(name.encode("gbk")) for name in "猫狗鸟"]
    assert len(read_classes(write_images(tmp_path, classes), SIZE).class_names) == 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_transposed_as_in_pillow(tmp_path, orientation):
    IMAGE.save(tmp_path / "a.png", exif=make_exif(orientation))
    with Image.open(tmp_path / "a.png") as saved:
        expected = ImageOps.exif_transpose(saved).resize(SIZE)
    np.testing.assert_array_equal(read_file(tmp_path / "a.png"), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "P", "I;16"])
def test_decoding_in_strips_equals_resizing_the_whole_image(
    tmp_path, monkeypatch, orientation, mode
):
    image = IMAGE.resize((203, 157))
    image = image.convert("L" if mode == "I;16" else mode)
    stored = Image.fromarray(np.array(image, np.uint16) * 257) if mode == "I;16" else image
    stored.save(tmp_path / "a.png", exif=make_exif(orientation))
    image.info["exif"] = make_exif(orientation).tobytes()
    upright = ImageOps.exif_transpose(image).convert("RGB")
    monkeypatch.setattr(decoding, "STRIP_PIXELS", 2000)
    expected = upright.resize((7, 9), Image.Resampling.BICUBIC, reducing_gap=4)
    np.testing.assert_array_equal(read_file(tmp_path / "a.png", (9, 7)), expected)


def test_nearly_black_images_are_refused_by_default(tmp_path):
    for path in write_images(tmp_path).glob("*/*"):
        Image.fromarray(np.array(GREY.resize(SIZE)) >> 4).save(path)
    with pytest.raises(UserError, match=r"nearly black.*data\.bit_depth=8"):
        read_classes(tmp_path, SIZE)
    source = read_directory(tmp_path, SIZE, Preprocessing(bit_depth=8))
    assert 0 < source.splits["train"].images.max() < 16


def test_heic_is_read_or_names_its_extra(tmp_path, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    upright = Image.linear_gradient("L").resize((64, 96)).convert("RGB")
    heif_file = pillow_heif.from_pillow(upright.rotate(90, expand=True))
    heif_file.save(tmp_path / "IMG_1.HEIC", quality=95, exif=make_exif(6).tobytes())
    expected = np.array(upright.resize(SIZE), int)
    np.testing.assert_allclose(read_file(tmp_path / "IMG_1.HEIC").astype(int), expected, atol=3)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UserError, match=r"IMG_1\.HEIC: it is a HEIC file.*`heic` extra"):
        read_file(tmp_path / "IMG_1.HEIC")


@pytest.mark.parametrize("classes", [("cat", "dog"), ("bus", "train")])
def test_split_directories_inside_classes_equal_those_above_them(tmp_path, classes):
    rng = np.random.default_rng(0)
    for name, split, index in itertools.product(classes, ("Training", "val", "test"), range(2)):
        image = Image.fromarray(rng.integers(0, 256, SIZE, np.uint8))
        for directory in (tmp_path / "inside" / name / split, tmp_path / "above" / split / name):
            directory.mkdir(parents=True, exist_ok=True)
            image.save(directory / f"{index}.png")
    source, expected = (read_classes(tmp_path / name, SIZE) for name in ("inside", "above"))
    assert source.splits.keys() == {"train", "validation", "test"}
    assert source.compute_fingerprint() == expected.compute_fingerprint()


@pytest.mark.parametrize(
    ("path", "message"),
    [("dog/a.png", "a.png' is in none"), ("dog/extra/a.png", "unclear which split 'extra' is")],
)
def test_an_image_outside_its_class_splits_is_refused(tmp_path, path, message):
    for name in ("cat", "dog"):
        write_images(tmp_path / name, ("train", "test"))
    (tmp_path / path).parent.mkdir(exist_ok=True)
    IMAGE.save(tmp_path / path)
    with pytest.raises(UserError, match=message):
        read_classes(tmp_path, SIZE)


def test_other_subdirectories_belong_to_their_class(tmp_path):
    write_images(tmp_path / "vehicle", ("bus", "train"))
    write_images(tmp_path / "animal", ("cat", "dog"))
    assert read_classes(tmp_path, SIZE).splits["train"].size == 16


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:200])


def write_animation(path):
    GREY.save(path, save_all=True, append_images=[GREY.rotate(90)])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: truncate_file(root / "cat/1.png"), "Cannot read .*cat.1.png"),
        (lambda root: (root / "cat/a.heic").write_text("?"), "Cannot read .*a.heic"),
        (lambda root: (root / "cat/a.png").symlink_to("gone"), "a.png: it is a broken link"),
        (
            lambda root: (root / "cat/loop").symlink_to(root / "cat"),
            "link to a directory that contains",
        ),
        (lambda root: write_animation(root / "cat/a.gif"), "a.gif: it holds several frames"),
        (
            lambda root: Image.new("1", (14000, 13000)).save(root / "cat/a.png"),
            "170,000,000 pixels",
        ),
        (lambda root: (root / "owl").mkdir(), "owl is empty"),
        (lambda root: IMAGE.save(root / "stray.png"), "stray.png' is not in a class directory"),
        (lambda root: write_images(root / "train"), "unclear which split 'cat' is"),
    ],
)
def test_nothing_is_dropped_silently(tmp_path, spoil, message):
    spoil(write_images(tmp_path))
    with pytest.raises(UserError, match=message):
        read_classes(tmp_path, SIZE)
