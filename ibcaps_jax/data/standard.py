"""MNIST, Fashion-MNIST, SVHN and CIFAR-10 from their publishers' files, and our bundled sample."""

import gzip
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from ibcaps_jax.data.dataset import Source, Split
from ibcaps_jax.data.download import download_missing_files
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import get_data_directory
from ibcaps_jax.options import Values
from ibcaps_jax.registry import register_dataset

DIGITS = tuple("0123456789")
CLOTHES: tuple[str, ...] = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat")
CLOTHES += ("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
OBJECTS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
SAMPLE = Path(__file__).parent / "sample" / "fashion_mnist.npz"


def _read_idx(path: Path) -> list[np.ndarray]:
    raw = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(raw, ">i4", count=raw[3], offset=4)
    array = np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape.tolist())
    return [array[..., None] if array.ndim == 3 else array]


def _read_mat(path: Path) -> list[np.ndarray]:
    import scipy.io

    content = scipy.io.loadmat(path)
    images = np.ascontiguousarray(content["X"].transpose(3, 0, 1, 2))
    return [images, content["y"].ravel() % 10]  # SVHN calls the digit 0 "10".


def _read_cifar(path: Path) -> list[np.ndarray]:
    with tarfile.open(path, "r|gz") as archive:
        batches = {
            Path(member.name).stem: np.frombuffer(file.read(), np.uint8).reshape(-1, 3073)
            for member in archive
            if member.name.endswith(".bin") and (file := archive.extractfile(member))
        }
    arrays = []
    for prefix in ("data_batch", "test_batch"):
        rows = np.concatenate(
            [batches[name] for name in sorted(batches) if name.startswith(prefix)]
        )
        images = rows[:, 1:].reshape(-1, 3, 32, 32)
        arrays += [np.stack(list(images.swapaxes(0, 1)), -1), rows[:, 0]]
    return arrays


class Standard(NamedTuple):
    base_url: str
    files: tuple[str, ...]  # Read in turn, they give train images and labels, then the test's.
    checksums: tuple[str, ...]  # each file's SHA-256, as TensorFlow Datasets records it
    read: Callable[[Path], list[np.ndarray]]
    class_names: tuple[str, ...]
    sizes: tuple[int, int]  # train and test


IDX = tuple(f"{s}-{k}-ubyte.gz" for s in ("train", "t10k") for k in ("images-idx3", "labels-idx1"))
MAT = ("train_32x32.mat", "test_32x32.mat")
STANDARD = {
    "mnist": Standard(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        IDX,
        (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
        _read_idx,
        DIGITS,
        (60_000, 10_000),
    ),
    "fashion_mnist": Standard(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        IDX,
        (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        _read_idx,
        CLOTHES,
        (60_000, 10_000),
    ),
    "svhn": Standard(
        "http://ufldl.stanford.edu/housenumbers/",
        MAT,
        (
            "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
            "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
        ),
        _read_mat,
        DIGITS,
        (73_257, 26_032),
    ),
    "cifar10": Standard(
        "https://www.cs.toronto.edu/~kriz/",
        ("cifar-10-binary.tar.gz",),
        ("c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",),
        _read_cifar,
        OBJECTS,
        (50_000, 10_000),
    ),
}
STANDARD_DATASETS = tuple(STANDARD)


def read_standard(name: str) -> Source:
    """Reads the files in the data directory as they are, after downloading any that are missing."""
    if name == "fashion_mnist_sample":
        with np.load(SAMPLE) as sample:
            keys = ("x_train", "y_train", "x_test", "y_test")
            return _make_source(STANDARD["fashion_mnist"], [sample[key] for key in keys], SAMPLE)
    standard, directory = STANDARD[name], get_data_directory(name)
    checksums = dict(zip(standard.files, standard.checksums, strict=True))
    download_missing_files(standard.base_url, checksums, directory)
    arrays = []
    for path in (directory / file for file in standard.files):
        try:
            arrays += standard.read(path)
        except Exception as error:  # gzip, tarfile and SciPy each fail in several ways.
            raise UserError(f"{path} is damaged ({error}). Delete it to fetch it again.") from error
    return _make_source(standard, arrays, directory)


def _make_source(standard: Standard, arrays: list[np.ndarray], origin: Path) -> Source:
    splits, notes = {}, []
    for name, images, labels, size in zip(
        ("train", "test"), arrays[::2], arrays[1::2], standard.sizes, strict=True
    ):
        if images.ndim != 4 or labels.shape != images.shape[:1] or labels.max() > 9:
            raise UserError(f"The {name} images and labels in {origin} do not belong together.")
        splits[name] = Split(image=images, label=labels.astype(np.int32))
        if len(labels) != size:
            notes.append(f"The {name} split has {len(labels):,} images, not the standard {size:,}.")
    return Source(splits, standard.class_names, tuple(notes), is_benchmark=True)


def _register_standard(name: str, title: str, beta: float, tuned: Values, robust: Values) -> None:
    @register_dataset(
        name,
        title=title,
        defaults={"train.sampling": "uniform", "loss.beta": beta},
        recipe_defaults={"tuned": tuned, "robust": robust},
    )
    def read_dataset(config: ConfigDict, preprocessing: Preprocessing) -> Source:
        return read_standard(name)


# The epochs suit two CPU cores. Mirroring is for the images whose labels it preserves, and `robust`
# underfits two of the datasets unless it has less weight decay.
LARGE_BATCH: Values = {"train.batch_size": 256}
CLOTHES_AUGMENTATION: Values = {"train.shift": 0.04, "train.flip": 0.5}
_register_standard(
    "mnist",
    "MNIST",
    beta=1e-3,
    tuned=LARGE_BATCH | {"train.epochs": 20, "train.distortion": 0.2},
    robust={"train.epochs": 12},
)
_register_standard(
    "fashion_mnist",
    "Fashion-MNIST",
    beta=1e-3,
    tuned=LARGE_BATCH | CLOTHES_AUGMENTATION | {"train.epochs": 20},
    robust={"train.epochs": 24, "train.weight_decay": 0.03},
)
_register_standard(
    "svhn", "SVHN", beta=1e-2, tuned=LARGE_BATCH | {"train.epochs": 10}, robust={"train.epochs": 14}
)
_register_standard(
    "cifar10",
    "CIFAR-10",
    beta=1e-2,
    tuned=LARGE_BATCH | {"train.epochs": 23, "train.flip": 0.5},
    robust={"train.epochs": 21, "train.weight_decay": 0.03},
)
_register_standard(
    "fashion_mnist_sample", "Fashion-MNIST sample", beta=1e-3, tuned=CLOTHES_AUGMENTATION, robust={}
)
