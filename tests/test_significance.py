"""Intervals and paired tests, against SciPy's and by simulation."""

import numpy as np
import pytest
from scipy import stats

from ibcaps_jax.significance import (
    adjust_p_values,
    compute_paired_p_value,
    estimate_interval,
    make_outcomes,
)


@pytest.mark.parametrize(("correct", "count"), [(0, 7), (5, 9), (990, 1000), (40, 40)])
def test_one_runs_interval_is_wilsons(correct, count):
    expected = stats.binomtest(correct, count).proportion_ci(method="wilson")
    actual = estimate_interval(make_outcomes((np.arange(count) < correct)[None]))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(("only_first", "only_second"), [(0, 0), (4, 0), (3, 12), (300, 250)])
def test_single_runs_get_mcnemars_exact_test(only_first, only_second):
    pairs = np.array([(1, 0)] * only_first + [(0, 1)] * only_second + [(1, 1)] * 50 + [(0, 0)] * 5)
    count = only_first + only_second
    expected = stats.binomtest(only_first, count).pvalue if count else 1
    first, second = (make_outcomes(row[None]) for row in pairs.T)
    assert compute_paired_p_value(first, second) == pytest.approx(expected)


def test_a_difference_must_also_stand_out_from_the_seeds():
    rng = np.random.default_rng(0)
    first, second = (rng.random((3, 5000)) < np.c_[p] for p in ([0.7, 0.8, 0.9], [0.7, 0.75, 0.8]))
    expected = stats.ttest_ind(first.mean(1), second.mean(1)).pvalue
    assert compute_paired_p_value(make_outcomes(first), make_outcomes(second)) == pytest.approx(
        expected
    )
    low, high = estimate_interval(make_outcomes(first))
    assert low < 0.7 and high > 0.9


def test_correlated_groups_keep_the_stated_error_rates():
    rng, groups = np.random.default_rng(0), np.arange(400) // 20
    covered_count = rejected_count = 0
    for _ in range(200):
        correct = rng.random((2, 1, 400)) < rng.beta(1.6, 0.4, (2, 1, 20))[..., groups]
        first, second = (make_outcomes(x, groups=groups) for x in correct)
        low, high = estimate_interval(first)
        covered_count += low <= 0.8 <= high
        rejected_count += compute_paired_p_value(first, second) < 0.05
    assert covered_count >= 182 and rejected_count <= 18


def test_a_rare_class_widens_the_interval_of_balanced_accuracy():
    labels = np.repeat([0, 1], [996, 4])
    outcomes = make_outcomes((np.arange(1000) < 998)[None], labels)
    low, high = estimate_interval(outcomes)
    assert outcomes.seed_means == pytest.approx(0.75)
    assert high - low > 0.35


def test_holms_correction():
    np.testing.assert_allclose(
        adjust_p_values(np.array([0.04, 0.01, 0.03, 0.6])), [0.09, 0.04, 0.09, 0.6]
    )
