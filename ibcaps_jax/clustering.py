"""k-means, and scores of a clustering against known classes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

RESTART_COUNT = 10
MAX_ITERATIONS = 1000


def compute_distances(points: Array, centroids: Array) -> Array:
    """Squared Euclidean distances, [points, centroids]."""
    products = jnp.matmul(points, centroids.T, precision="highest")
    return (points**2).sum(1)[:, None] - 2 * products + (centroids**2).sum(1)[None]


@functools.partial(jax.jit, static_argnames="max_count")
def fit_kmeans(
    key: Array, points: Array, weights: Array, count: Array | int, max_count: int
) -> tuple[Array, Array]:
    """Lloyd's algorithm from k-means++, with the best of `RESTART_COUNT` restarts.

    Args:
        key: seeds the restarts.
        points: [n, features].
        weights: [n]; 0 leaves a point out.
        count: the number of clusters, which may be traced.
        max_count: its static upper bound.

    Returns:
        The centroids [max_count, features], of which the first `count` are used, and the cluster
        index of each point.
    """

    def measure_distances(centroids: Array, used_count: Array | int) -> Array:
        is_used = jnp.arange(max_count)[None] < used_count
        return jnp.where(is_used, jnp.maximum(compute_distances(points, centroids), 0), jnp.inf)

    def add_centroid(centroids: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        index, key = inputs
        nearest = jnp.where(index > 0, measure_distances(centroids, index).min(1), 1)
        chosen = jax.random.categorical(key, jnp.log(weights * (nearest + 1e-20)))
        return centroids.at[index].set(points[chosen]), None

    def update_centroids(state: tuple[Array, Array, Array, int]) -> tuple[Array, Array, Array, int]:
        centroids, previous, _, iteration = state
        clusters = measure_distances(centroids, count).argmin(1)
        members = jax.nn.one_hot(clusters, max_count, axis=0) * weights[None]
        sizes, sums = members.sum(1)[:, None], jnp.matmul(members, points, precision="highest")
        centroids = jnp.where(sizes > 0, sums / jnp.maximum(sizes, 1e-20), centroids)
        return centroids, clusters, (clusters != previous).any(), iteration + 1

    def fit_once(key: Array) -> tuple[Array, Array, Array]:
        draws = jnp.arange(max_count), jax.random.split(key, max_count)
        centroids, _ = lax.scan(add_centroid, jnp.zeros((max_count, points.shape[1])), draws)
        state = centroids, jnp.full(len(points), -1, jnp.int32), jnp.array(True), 0
        centroids, *_ = lax.while_loop(
            lambda state: state[2] & (state[3] < MAX_ITERATIONS), update_centroids, state
        )
        distances = measure_distances(centroids, count)
        return centroids, distances.argmin(1), (weights * distances.min(1)).sum()

    centroids, clusters, inertia = lax.map(fit_once, jax.random.split(key, RESTART_COUNT))
    return centroids[inertia.argmin()], clusters[inertia.argmin()]


def count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The contingency table of two arrays of indices."""
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape)


def match_clusters(clusters: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The one-to-one map from `count` clusters to classes that gets the most `labels` right."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(count_pairs(clusters, labels, (count, count)), maximize=True)[1]


def compute_adjusted_rand_index(first: np.ndarray, second: np.ndarray) -> float:
    """1 for equal partitions, and 0 on average for independent ones (Hubert and Arabie, 1985)."""
    table = count_pairs(first, second, (first.max() + 1, second.max() + 1))
    both, rows, columns, total = (
        float((x * (x - 1)).sum()) for x in (table, table.sum(1), table.sum(0), table.sum())
    )
    expected, maximum = rows * columns / max(total, 1), (rows + columns) / 2
    return 1.0 if maximum == expected else (both - expected) / (maximum - expected)
