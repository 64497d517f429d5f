"""Confidence intervals of an accuracy, and paired tests between two models' accuracies."""

from typing import NamedTuple

import numpy as np

LEVEL = 0.05
NORMAL_QUANTILE = 1.959964  # two-sided, at `LEVEL`
MAX_PERMUTED_CLUSTERS = 200  # With more that differ, the normal approximation holds.
PERMUTATION_COUNT = 20_000


class Outcomes(NamedTuple):
    """A model's results on one test set."""

    accuracy: np.ndarray  # [seeds, examples], each from 0 to 1
    weights: np.ndarray  # [examples], which sum to 1
    clusters: np.ndarray  # [examples]: indices, equal for examples that are not independent

    @property
    def seed_means(self) -> np.ndarray:
        return self.accuracy @ self.weights

    def sum_clusters(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.clusters, self.weights * values)


def make_outcomes(
    accuracy: np.ndarray, labels: np.ndarray | None = None, groups: np.ndarray | None = None
) -> Outcomes:
    """`labels` give each class the same total weight, and `groups` mark dependent examples."""
    count = accuracy.shape[1]
    weights = np.ones(count) if labels is None else 1 / np.bincount(labels)[labels]
    clusters = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    return Outcomes(accuracy.astype(float), weights / weights.sum(), clusters)


def estimate_interval(outcomes: Outcomes) -> tuple[float, float]:
    """Wilson's 95% interval, at the number of independent examples that has the same variance.

    That variance is the test set's, by cluster, plus that of the mean over the seeds.
    """
    from scipy.special import stdtrit

    def estimate_variance(deviations: np.ndarray) -> float:
        """Inflated for few deviations, as Student's t is against the normal distribution."""
        if (count := len(deviations)) < 2:
            return 0.0
        inflation = (stdtrit(count - 1, 1 - LEVEL / 2) / NORMAL_QUANTILE) ** 2 * count / (count - 1)
        return float(inflation * np.sum(deviations**2))

    p = float(np.clip((means := outcomes.seed_means).mean(), 0, 1))
    deviations, sizes = (
        outcomes.sum_clusters(x) for x in (outcomes.accuracy.mean(0) - p, np.ones(1))
    )
    is_clustered = len(sizes) < len(outcomes.weights)
    variance = estimate_variance(deviations) if is_clustered else np.sum(deviations**2)
    variance += estimate_variance((means - p) / len(means))
    n = 1 / np.sum(sizes**2)  # Kish's effective count, for outcomes that show no variance
    if variance > 1e-20:
        n = min(p * (1 - p) / variance, 1 / np.sum(outcomes.weights**2))
    shrinkage = NORMAL_QUANTILE**2 / n
    half_width = np.sqrt(shrinkage * p * (1 - p) + shrinkage**2 / 4)
    low, high = (p + shrinkage / 2 + np.array([-1, 1]) * half_width) / (1 + shrinkage)
    return max(float(low), 0.0), min(float(high), 1.0)


def compute_paired_p_value(first: Outcomes, second: Outcomes) -> float:
    """The two-sided p-value of equal accuracy on the same examples.

    It flips the sign of each cluster's difference, which for single runs and independent examples
    is McNemar's exact test. If both have several seeds, or one does, the difference must also stand
    out from the seeds' spread, so the larger of that and a t-test's p-value is returned.
    """
    from scipy.special import bdtr, ndtr

    differences = first.sum_clusters(first.accuracy.mean(0) - second.accuracy.mean(0))
    differences = differences[np.abs(differences) > 1e-12]
    count, total = len(differences), abs(differences.sum())
    if not count:
        return 1.0
    if np.ptp(np.abs(differences)) < 1e-12:
        p = 2 * bdtr(min(np.sum(differences > 0), np.sum(differences < 0)), count, 0.5)
    elif count > MAX_PERMUTED_CLUSTERS:
        p = 2 * ndtr(-total / np.linalg.norm(differences))
    else:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (PERMUTATION_COUNT, count))
        p = (np.sum(np.abs(signs @ differences) >= total - 1e-12) + 1) / (PERMUTATION_COUNT + 1)
    return min(max(float(p), _test_seed_means(first.seed_means, second.seed_means)), 1.0)


def _test_seed_means(first: np.ndarray, second: np.ndarray) -> float:
    """Student's t-test with a pooled variance. It is 0 if the seeds show no spread."""
    from scipy.special import stdtr

    squares = sum(np.sum((means - means.mean()) ** 2) for means in (first, second))
    if squares < 1e-20:
        return 0.0
    degrees = len(first) + len(second) - 2
    error = np.sqrt(squares / degrees * (1 / len(first) + 1 / len(second)))
    return float(2 * stdtr(degrees, -abs(first.mean() - second.mean()) / error))


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction for making all of these tests."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[order.argsort()]
