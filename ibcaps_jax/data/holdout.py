"""Seeded, stratified choices of examples."""

import numpy as np


def merge_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns a group index that two examples share if they share a value in either array."""
    from scipy.sparse import coo_array, csgraph  # Imported here: `predict` does not need it.

    left, right = (np.unique(values, return_inverse=True)[1] for values in (first, second))
    count = len(first)
    graph = coo_array((np.ones(count, bool), (left, count + right)), (2 * count,) * 2)
    return csgraph.connected_components(graph, directed=False)[1][left]


def hold_out_examples(
    labels: np.ndarray | None,
    groups: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    has_mixed_groups: bool = False,
) -> np.ndarray:
    """Returns a mask of `fraction` of each stratum's groups: at least one, but never its last.

    Args:
        labels: class indices [n], 0 or 1 [n, classes], or None for a single stratum.
        groups: a group index for each example.
        fraction: of the groups.
        rng: draws the groups.
        has_mixed_groups: whether groups of several classes are usual, as for patients. If so, those
            form a stratum of their own.
    """
    strata = np.zeros(len(groups), np.int32) if labels is None else _compute_strata(labels)
    _, first_indices, inverse = np.unique(groups, return_index=True, return_inverse=True)
    group_strata = strata[first_indices]
    example_strata = strata
    if has_mixed_groups:
        group_strata[inverse[strata != group_strata[inverse]]] = strata.max() + 1
        example_strata = group_strata[inverse]
    counts = np.bincount(group_strata)
    quota = np.minimum(np.maximum(np.round(fraction * counts), 1), counts - 1)
    # A group that would fill its class's share alone, such as blank frames, is taken last.
    image_quota = np.maximum(fraction * np.bincount(example_strata), 1)
    is_oversized = np.bincount(inverse) > image_quota[group_strata]
    is_held = rank_within_class(group_strata, rng, is_oversized) < quota[group_strata]
    # A group with several labels can hold the only images of a class.
    is_untrained = ~np.isin(strata, strata[~is_held[inverse]])
    is_held[inverse[is_untrained]] = False
    return is_held[inverse]


def _compute_strata(labels: np.ndarray) -> np.ndarray:
    """Returns each example's first class or, if the number of labels varies, its rarest."""
    if labels.ndim == 1:
        return labels
    if not np.ptp(labels.sum(1)):
        return labels.argmax(1)
    by_frequency = np.argsort(labels.sum(0), kind="stable")
    return np.where(labels.any(1), labels[:, by_frequency].argmax(1), labels.shape[1])


def rank_within_class(
    labels: np.ndarray, rng: np.random.Generator, *priorities: np.ndarray
) -> np.ndarray:
    """Returns each example's index in a random order of its class, sorted by any `priorities`."""
    order = np.lexsort((rng.permutation(len(labels)), *priorities, labels))
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def sample_indices(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Returns at most `size` indices, with the classes in their proportions."""
    quantiles = rank_within_class(labels, rng) / np.bincount(labels)[labels]
    return np.sort(np.argsort(quantiles, kind="stable")[:size])
