"""The features of a frozen backbone, computed once for each image and kept in the user's cache."""

import contextlib
import hashlib
import itertools
import sqlite3
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array
from tqdm.auto import tqdm

from ibcaps_jax import files
from ibcaps_jax.config import flatten
from ibcaps_jax.errors import UserError
from ibcaps_jax.models import Variables
from ibcaps_jax.predictor import UNIT_VALUES

if TYPE_CHECKING:
    from ibcaps_jax.layers.pretrained.backbone import Backbone

FEATURE_VERSION = 1  # Increment it when a backbone computes something else from the same weights.
CPU_BATCH_SIZE = 8  # Its activations fit in a CPU's last-level cache.
ACCELERATOR_BATCH_SIZE = 128


@jax.jit(static_argnums=0)
def _apply_backbone(backbone: "Backbone", variables: Variables, images: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return backbone.apply(variables, images)  # type: ignore[return-value]


class FeatureCache:
    """Maps images to features by the SHA-256 of their pixels, so an entry cannot be stale.

    Each backbone, set of weights, image shape and kind of device has its own SQLite database, whose
    transactions make an interrupted or concurrent write safe.

    Args:
        backbone: the unbound module, in float32.
        variables: its weights and batch statistics.
        image_shape: (height, width, channels).
    """

    def __init__(
        self, backbone: "Backbone", variables: Variables, image_shape: tuple[int, ...]
    ) -> None:
        self.backbone = backbone
        self.variables = jax.device_put(variables, device := jax.local_devices()[0])
        self.batch_size = CPU_BATCH_SIZE if device.platform == "cpu" else ACCELERATOR_BATCH_SIZE
        images = jax.ShapeDtypeStruct((self.batch_size, *image_shape), np.float32)
        self.feature_shape = _apply_backbone.eval_shape(backbone, self.variables, images).shape[1:]
        settings = backbone.resolution, backbone.grid, *image_shape, device.device_kind
        digest = hashlib.sha256(repr((FEATURE_VERSION, *settings)).encode())
        for _, array in sorted(flatten(variables).items()):
            digest.update(np.ascontiguousarray(array).data)
        self.path = files.CACHE_DIR / "features" / f"{digest.hexdigest()[:32]}.sqlite"

    def get_features(self, images: np.ndarray, description: str | None = None) -> np.ndarray:
        """Returns float32 [n, *feature_shape] for uint8 `images`, computing only the missing ones.

        With a `description`, a progress bar shows the computation.
        """
        features = np.empty((len(images), *self.feature_shape), np.float32)
        missing: list[tuple[int, bytes]] = []
        with self._connect_database() as database:
            for index, image in enumerate(images):
                key = hashlib.sha256(image.tobytes()).digest()
                row = database.execute("SELECT value FROM features WHERE key = ?", [key]).fetchone()
                if row:
                    features[index].flat = np.frombuffer(row[0], np.float32)
                else:
                    missing.append((index, key))
            with _make_progress_bar(description, len(missing)) as bar:
                for batch in itertools.batched(missing, self.batch_size):
                    indices = [index for index, _ in batch]
                    features[indices] = self._compute_features(images[np.array(indices)])
                    rows = [(key, features[index].tobytes()) for index, key in batch]
                    database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)
                    database.commit()
                    bar.update(len(batch))
        return features

    def _compute_features(self, images: np.ndarray) -> np.ndarray:
        padded = np.zeros((self.batch_size, *images.shape[1:]), np.float32)
        padded[: len(images)] = UNIT_VALUES[images]
        return np.asarray(_apply_backbone(self.backbone, self.variables, padded))[: len(images)]

    @contextlib.contextmanager
    def _connect_database(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self.path, timeout=60)) as database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)"
                )
                yield database
        except (OSError, sqlite3.Error) as error:
            raise UserError(
                f"Could not use the feature cache {self.path}: {error}. Delete that file, or set "
                "XDG_CACHE_HOME to a writable directory with free space."
            ) from error


def _make_progress_bar(description: str | None, total: int) -> tqdm:
    return tqdm(
        desc=description,
        total=total,
        unit=" images",
        mininterval=0.5 if sys.stderr.isatty() else 30,
        disable=not (description and total),
    )
