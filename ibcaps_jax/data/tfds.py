"""Any image-classification dataset of TFDS's catalogue, as `tfds:NAME`."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from ibcaps_jax.data.arrays import MAX_NATIVE_SIZE
from ibcaps_jax.data.cache import Origin
from ibcaps_jax.data.dataset import Source
from ibcaps_jax.data.download import check_reachable, describe_error
from ibcaps_jax.data.fields import Fields
from ibcaps_jax.data.images import DEFAULT_SIZE
from ibcaps_jax.data.naming import SPLITS
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.data.random_access import read_examples
from ibcaps_jax.errors import UserError, make_unknown_name_error
from ibcaps_jax.files import get_data_directory

if TYPE_CHECKING:
    from tensorflow_datasets.core import DatasetBuilder


def read_tfds(name: str, size: tuple[int, ...] | None, preprocessing: Preprocessing) -> Source:
    """Reads the splits called train, validation and test, preparing them first if necessary."""
    builder = _create_builder(name)
    image_key, label_key = _find_feature_keys(builder)
    if not builder.is_prepared():
        _prepare_data(builder, name)
    *native_size, channel_count = builder.info.features[image_key].shape
    if size is None:
        is_small = all(native_size) and max(native_size) <= MAX_NATIVE_SIZE
        size = tuple(native_size) if is_small else DEFAULT_SIZE
    shape = (*size, channel_count or 3)
    names = tuple(builder.info.features[label_key].names)
    splits = {SPLITS[split]: split for split in builder.info.splits if split in SPLITS}
    sources = {split: builder.as_data_source(tfds_split) for split, tfds_split in splits.items()}
    directory = Path(builder.data_dir)
    origin = Origin(directory, sorted(directory.iterdir()))
    return read_examples(sources, Fields(image_key, label_key, names), shape, preprocessing, origin)


def _create_builder(name: str) -> "DatasetBuilder":
    if not importlib.util.find_spec("tensorflow_datasets"):
        raise UserError(
            f"tfds:{name} needs Python 3.14 or older, with tensorflow-datasets, which is not "
            "installed here."
        )
    import tensorflow_datasets as tfds

    try:
        return tfds.builder(name, data_dir=get_data_directory("tfds"), file_format="array_record")
    except tfds.core.DatasetNotFoundError:
        raise make_unknown_name_error(
            "TFDS dataset", name, tfds.list_builders(with_community_datasets=False)
        ) from None
    except Exception as error:
        raise _make_error(name, error) from error


def _find_feature_keys(builder: "DatasetBuilder") -> tuple[str, str]:
    """Returns the keys of the image and of the label."""
    import tensorflow_datasets as tfds

    features = builder.info.features
    for image, label in (builder.info.supervised_keys or ("", ""))[:2], ("image", "label"):
        kinds = {image: tfds.features.Image, label: tfds.features.ClassLabel}
        if all(key in features and isinstance(features[key], kind) for key, kind in kinds.items()):
            return image, label
    raise UserError(f"tfds:{builder.name} is not a dataset of images with one label each.")


def _prepare_data(builder: "DatasetBuilder", name: str) -> None:
    import tensorflow_datasets as tfds

    urls = [url for url in builder.url_infos or () if url.startswith("http")]
    downloaded = list((get_data_directory("tfds") / "downloads" / builder.name).glob("*.INFO"))
    try:
        if len(downloaded) < len(urls):
            check_reachable(urls[0])  # Offline, TFDS would retry for minutes.
        options = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=options)
    except Exception as error:
        raise _make_error(name, error) from error


def _make_error(name: str, error: Exception) -> UserError:
    cause = describe_error(error)
    if "'tensorflow'" in cause and not importlib.util.find_spec("tensorflow"):
        return UserError(
            f"TFDS needs TensorFlow to prepare tfds:{name}, though training does not. "
            "Install the extra, in the checkout: pip install '.[tensorflow]'"
        )
    return UserError(f"Could not prepare tfds:{name} in {get_data_directory('tfds')}: {cause}.")
