"""Finding copies of an image: identical pixels, or the same image after lossy compression.

Each image has a hash and a signature, which is a thumbnail in which compression noise averages
out. Two different images are copies if their signatures differ little, and not in one spot only,
and are far closer to each other than to their other neighbors. The last two tests keep apart images
that are merely alike, such as handwritten digits or small defects on a shared background.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from ibcaps_jax.data.rows import map_rows

LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # JPEG's, since it preserves luma better than chroma
LUMA_GRID, COLOR_GRID = 12, 2  # cells per side of a signature's thumbnails
# Distances are between signatures, in gray levels of 255, and root-mean-square unless named.
MAX_DISTANCE = 4.0
ROUNDING_ERROR = 2  # added to the limit on a cell's difference
MAX_CREST_FACTOR = 4.0  # largest cell difference per distance: compression noise is not local
DISTANCE_FLOOR = 0.75  # added to a distance, since a signature does not resolve smaller ones
MAX_DISTANCE_RATIO = 0.4  # of a copy's distance to that of the last neighbor
NEIGHBOR_COUNT = 16  # more than this many encodings of one image are not isolated
INDEX_DIMENSIONS = 16  # principal components in the k-d tree
SEARCH_TOLERANCE = 3  # the k-d tree's `eps`: an exact search is quadratic on dense data
CHUNK_SIZE = 1024  # images


class ImageDigests(NamedTuple):
    """What identifies the copies of some images, without their pixels."""

    hashes: np.ndarray  # uint64 [n]
    signatures: np.ndarray  # uint8 [n, cells]
    labels: np.ndarray  # int32 [n]

    @classmethod
    def concatenate(cls, *parts: "ImageDigests") -> "ImageDigests":
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def take(self, index: np.ndarray) -> "ImageDigests":
        return ImageDigests(*(array[index] for array in self))


def compute_hashes(images: np.ndarray) -> np.ndarray:
    """Returns a uint64 hash of each image's pixels."""
    return map_rows(_hash_images, images)


def _hash_images(images: np.ndarray) -> np.ndarray:
    digests = (hashlib.sha256(image.tobytes()).digest()[:8] for image in images)
    return np.frombuffer(b"".join(digests), "<u8")


def compute_digests(images: np.ndarray, labels: np.ndarray) -> ImageDigests:
    """Computes the digests of uint8 images [n, height, width, channels]."""
    return ImageDigests(compute_hashes(images), map_rows(_compute_signatures, images), labels)


def group_copies(digests: ImageDigests) -> np.ndarray:
    """Returns a group index for each image, which its copies share."""
    from scipy.sparse import coo_array, csgraph  # Imported here: `predict` does not need it.

    _, distinct, inverse = np.unique(digests.hashes, return_index=True, return_inverse=True)
    left, right = _find_near_copies(digests.take(distinct))
    graph = coo_array((np.ones(len(left), bool), (left, right)), (len(distinct),) * 2)
    return csgraph.connected_components(graph, directed=False)[1][inverse]


def find_copies(digests: ImageDigests, groups: np.ndarray, is_original: np.ndarray) -> np.ndarray:
    """Returns a mask of the images that are copies of those in the mask `is_original`.

    A lossy copy must also have the same label: otherwise the small difference may be the class.
    """
    keys = groups.astype(np.int64) * (int(digests.labels.max()) + 1) + digests.labels
    return np.isin(digests.hashes, digests.hashes[is_original]) | np.isin(keys, keys[is_original])


def _compute_signatures(images: np.ndarray) -> np.ndarray:
    planes = np.ascontiguousarray(images.transpose(3, 0, 1, 2), np.float32)
    luma = np.average(planes, 0, np.float32(LUMA_WEIGHTS) if len(planes) == 3 else None)
    thumbnails = [_downsample_planes(luma, LUMA_GRID)]
    if len(planes) > 1:
        thumbnails += [_downsample_planes(plane, COLOR_GRID) for plane in planes]
    return np.rint(np.hstack(thumbnails)).astype(np.uint8)


def _downsample_planes(planes: np.ndarray, grid: int) -> np.ndarray:
    """Filters [n, height, width] to [n, cells]. A triangle filter responds to shifts in a cell."""

    def make_filter(length: int) -> np.ndarray:
        cell_count = min(grid, length)
        positions = (np.arange(length) + 0.5) * cell_count / length - 0.5
        weights = np.maximum(1 - np.abs(positions[None] - np.arange(cell_count)[:, None]), 0)
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

    _, height, width = planes.shape
    return (make_filter(height) @ planes @ make_filter(width).T).reshape(len(planes), -1)


def _find_near_copies(digests: ImageDigests) -> tuple[np.ndarray, np.ndarray]:
    """Returns the index pairs of the lossy copies among images with distinct hashes."""
    from scipy.spatial import KDTree

    signatures = digests.signatures
    image_count, cell_count = signatures.shape
    if image_count < 3:
        return np.empty(0, int), np.empty(0, int)
    # In a small dataset, the last neighbor must still be able to belong to the same class.
    half_class_size = image_count // (2 * len(np.unique(digests.labels)))
    neighbor_count = min(NEIGHBOR_COUNT, max(half_class_size, 2))

    # Projection never increases a distance, so MAX_DISTANCE also bounds the search.
    sample = signatures[:: image_count // 2048 + 1].astype(np.float32)
    centered = sample - sample.mean(0, keepdims=True)
    components = np.linalg.eigh(centered.T @ centered)[1][:, -INDEX_DIMENSIONS:]
    points = signatures @ (components / np.sqrt(cell_count, dtype=np.float32))
    # Equal points cannot be split, which makes a tree's search quadratic.
    points += np.random.default_rng(0).normal(0, 0.01, points.shape)
    tree = KDTree(points)
    nearest, _ = tree.query(
        points, [2], eps=SEARCH_TOLERANCE, distance_upper_bound=MAX_DISTANCE, workers=-1
    )
    candidates = np.flatnonzero(np.isfinite(nearest))

    pairs = [np.empty((2, 0), int)]
    for start in range(0, len(candidates), CHUNK_SIZE):
        indices = candidates[start : start + CHUNK_SIZE]
        _, neighbors = tree.query(
            points[indices], neighbor_count + 1, eps=SEARCH_TOLERANCE, workers=-1
        )
        differences = signatures[neighbors].astype(np.float32) - signatures[indices, None]
        distances = np.sqrt(np.mean(differences**2, -1))
        isolation = MAX_DISTANCE_RATIO * distances[:, -1:]
        is_copy = (
            (distances <= np.minimum(MAX_DISTANCE, isolation - DISTANCE_FLOOR))
            & (np.abs(differences).max(-1) <= MAX_CREST_FACTOR * distances + ROUNDING_ERROR)
            & (neighbors != indices[:, None])
        )
        rows, columns = np.nonzero(is_copy)
        pairs.append(np.stack([indices[rows], neighbors[rows, columns]]))
    left, right = np.hstack(pairs)
    return left, right
