"""Tables of labels, as people and spreadsheets write them."""

import itertools

import numpy as np
import pytest
from PIL import Image

from ibcaps_jax import UserError
from ibcaps_jax.config import resolve
from ibcaps_jax.data import load_dataset, read_source

COUNT = 40
IMAGES = np.random.default_rng(0).integers(0, 256, (COUNT, 6, 6, 3), np.uint8)
IMAGES[:, 0, 0, 0] = np.arange(COUNT)  # identifies the image
NAMES = [f"photos/img_{index:02}.png" for index in range(COUNT)]
LABELS = [("cat", "café, au lait")[index % 3 == 0] for index in range(COUNT)]
SPLITS = ["train"] * 24 + ["validation"] * 8 + ["test"] * 8
GROUPS = [f"p{index // 4}" for index in range(COUNT)]
CLEAN = "file,label,split,patient\n" + "".join(
    f'{name},"{label}",{split},{group}\n'
    for name, label, split, group in zip(NAMES, LABELS, SPLITS, GROUPS, strict=True)
)
TAGS = [{"cat"}, {"cat", "dog"}, {"dog", "owl"}, set()] * (COUNT // 4)


@pytest.fixture(scope="module")
def make_config(tmp_path_factory):
    directory = tmp_path_factory.mktemp("table")
    (directory / "photos").mkdir()
    for name, image in zip(NAMES, IMAGES, strict=True):
        Image.fromarray(image).save(directory / name)

    def write_table(text, **data):
        (directory / "labels.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        data = {"name": "custom", "path": directory / "labels.csv", "image_size": 6, **data}
        return resolve({"data": data})

    return write_table


def format_table(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


def list_examples(source):
    """Returns {image index: (split, class names)}."""
    names = np.array(source.class_names)
    return {
        int(image[0, 0, 0]): (split_name, set(names[label > 0] if label.ndim else [names[label]]))
        for split_name, split in source.splits.items()
        for image, label in zip(split.images, split.labels, strict=True)
    }


def replace_delimiter(delimiter):
    return CLEAN.replace(", ", "\0").replace(",", delimiter).replace("\0", ", ")


VARIANTS = {
    "clean": CLEAN,
    "excel": "\ufeffsep=;\r\n" + replace_delimiter(";").replace("\n", ";;\r\n"),
    "tabs": replace_delimiter("\t"),
    "title": "My photos, 2026\nExported today,,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n", 5),
    "spaces": replace_delimiter(" , ").replace("\n", " \n "),
    "backslashes": CLEAN.replace("/", "\\"),
    "case": CLEAN.replace("file,label", "File Name,LABEL")
    .replace("photos/img_01.png", "Photos/IMG_01.PNG")
    .replace('"cat",train,p0', '"Cat",TRAIN,P0', 1),
    "no extensions": CLEAN.replace(".png", ""),
    "repeated header": CLEAN.replace("photos/img_20", "file,label,split,patient\nphotos/img_20"),
    "no header": format_table("", NAMES, [f'"{label}"' for label in LABELS], SPLITS),
    "pandas": format_table(
        ",kind,fold,photo", range(COUNT), [f'"{label}"' for label in LABELS], SPLITS, NAMES
    ),
    "one-hot": format_table(
        'file,cat,"café, au lait",split',
        *(NAMES, [x == "cat" for x in LABELS], [int(x != "cat") for x in LABELS], SPLITS),
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_reads_the_same_however_it_was_saved(make_config, name):
    expected = {index: (SPLITS[index], {LABELS[index]}) for index in range(COUNT)}
    assert list_examples(read_source(make_config(VARIANTS[name]))) == expected


def test_a_table_equals_the_same_arrays(make_config):
    table = format_table("file,label", [name[7:] for name in NAMES], [1, 2.0] * 20)
    source = read_source(make_config(table, image_directory="photos"))
    expected = read_source(resolve({"data.name": "custom"}), (IMAGES, [1, 2] * 20))
    assert source.compute_fingerprint() == expected.compute_fingerprint()


@pytest.mark.parametrize(
    "table",
    [
        *(format_table("file,tags", NAMES, [x.join(tags) for tags in TAGS]) for x in (";", " | ")),
        format_table("file,tags", NAMES, [f'"{sorted(tags)}"' for tags in TAGS]),
        format_table(
            "file,cat,dog,owl", NAMES, *([int(x in t) for t in TAGS] for x in ("cat", "dog", "owl"))
        ),
        "file,label\n"
        + "".join(f"{n},{x}\n" for n, tags in zip(NAMES, TAGS, strict=True) for x in tags or [""]),
    ],
    ids=["semicolons", "pipes", "lists", "flags", "rows"],
)
def test_several_labels(make_config, table):
    expected = {index: ("train", tags) for index, tags in enumerate(TAGS)}
    config = make_config(table)
    assert list_examples(read_source(config)) == expected
    info = load_dataset(config).info
    assert (info.labels_per_image, info.min_labels_per_image) == (2, 0)
    assert "10 images have no label" in info.notes[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_group_never_crosses_splits(make_config, seed):
    rng = np.random.default_rng(seed)
    groups, labels = rng.integers(0, 14, COUNT), rng.integers(0, 3, COUNT)
    spellings = [f"{group:03}" if index % 2 else group for index, group in enumerate(groups)]
    table = format_table("file,label,Patient ID", NAMES, labels, spellings)
    dataset = load_dataset(make_config(table, seed=seed))
    found = [set(groups[split.images[:, 0, 0, 0]]) for split in dataset[:3]]
    assert all(found) and not any(a & b for a, b in itertools.combinations(found, 2))
    assert sum(split.size for split in dataset[:3]) == COUNT


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.replace("img_00", "gone"), "line 2: there is no file 'photos/gone.png'"),
        (VARIANTS["no header"].replace("img_00", "gone"), "line 2: there is no file"),
        (CLEAN.replace("photos/", ""), "names no file that exists.*data.image_directory"),
        (CLEAN.replace('01.png,"cat"', "01.png,#N/A"), "line 3: the label is missing"),
        (CLEAN.replace("test,p9", "test,p0", 1), "line 38: the group 'p0' .* on line 2"),
        (CLEAN.replace("train,p1", "train,", 1), "line 6: the group column 'patient' is empty"),
        (CLEAN.replace("train,p1", "trian,p1", 1), "line 6: .*not 'trian'"),
        (CLEAN + "photos/img_00.png,cat,test,p9", "line 42: the file .* on line 2"),
        (CLEAN.replace('01.png,"cat"', "01.png,cat,dog"), "line 3 has 5 cells"),
        (CLEAN + 'photos/img_00.png,"cat', "line 42: .*quotes"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.replace("label", "kind").replace("patient", "site"), "'kind', 'site'.*label_column"),
        (format_table("left,right,y", NAMES, NAMES[::-1], GROUPS), "'left', 'right'.*image_column"),
        (format_table("file,y,patient,video", NAMES, *[GROUPS] * 3), "'patient', 'video'.*group_c"),
        (format_table("file,label,age", NAMES, [""] * 40, [7, 8] * 20), "the label is missing"),
        (format_table("file,group", NAMES, GROUPS), "'group'.*label_column"),
        (format_table("file,y", NAMES, ["Aa", "aa"] * 20), "differ only in case"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_invalid_or_ambiguous_tables_are_explained(make_config, table, message):
    with pytest.raises(UserError, match=message):
        read_source(make_config(table))


def test_keys_choose_the_columns(make_config):
    table = CLEAN.replace("label", "Kind (final)").replace("patient", "site")
    keys = {"label_column": "kind (final)", "group_column": "site", "split_column": "none"}
    source = read_source(make_config(table, **keys))
    assert (source.class_names, list(source.splits)) == (("café, au lait", "cat"), ["train"])
    assert len(set(source.splits["train"]["group"])) == 10
    with pytest.raises(UserError, match="Its columns are 'file', 'label'"):
        read_source(make_config(CLEAN, **keys))
