"""Clustering, the linear probe and their scores, against brute force and SciPy."""

import itertools

import jax
import numpy as np
import pytest
from scipy.cluster.vq import kmeans2

from ibcaps_jax.clustering import compute_adjusted_rand_index, fit_kmeans, match_clusters
from ibcaps_jax.data import Split
from ibcaps_jax.data.constellations import generate_constellations
from ibcaps_jax.data.scenes import PART_SIDE, generate_scenes
from ibcaps_jax.evaluators.islands import label_patches, score_islands
from ibcaps_jax.evaluators.representation import project_features, score_features
from ibcaps_jax.evaluators.segmentation import compute_segmentation_accuracy


def make_blobs(count, seed):
    labels = np.arange(count) % 3
    points = np.float32([[0, 0], [9, 0], [0, 9]])[labels]
    return points + np.random.default_rng(seed).normal(size=points.shape).astype("f4"), labels


def test_kmeans_is_a_fixed_point_of_scipys_and_ignores_unweighted_points():
    points, labels = make_blobs(60, 0)
    padded, weights = np.pad(points, [(0, 4), (0, 0)], constant_values=99), np.arange(64) < 60
    centroids, clusters = fit_kmeans(jax.random.key(0), padded, np.float32(weights), 3, 5)
    expected, _ = kmeans2(points, np.asarray(centroids[:3]), minit="matrix")
    np.testing.assert_allclose(centroids[:3], expected, atol=1e-5)
    assert compute_adjusted_rand_index(np.asarray(clusters[:60]), labels) == 1


def test_the_adjusted_rand_index_equals_a_count_of_pairs():
    assert compute_adjusted_rand_index(
        np.array([0, 0, 1, 1]), np.array([0, 0, 1, 2])
    ) == pytest.approx(4 / 7)
    for first, second in np.random.default_rng(0).integers(0, 4, (10, 2, 20)):
        pairs = [
            (first[i] == first[j], second[i] == second[j])
            for i, j in itertools.combinations(range(20), 2)
        ]
        a, b, c, d = map(pairs.count, itertools.product((True, False), repeat=2))
        expected = 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d))
        assert compute_adjusted_rand_index(first, second) == pytest.approx(expected)


def test_matching_is_the_best_permutation():
    for clusters, labels in np.random.default_rng(0).integers(0, 4, (10, 2, 30)):
        best = max(
            np.sum(np.array(p)[clusters] == labels) for p in itertools.permutations(range(4))
        )
        assert np.sum(match_clusters(clusters, labels, 4)[clusters] == labels) == best


def test_only_the_first_score_is_fitted_on_the_test_labels():
    train, test = (Split(zip(("image", "label"), make_blobs(60, s), strict=True)) for s in (0, 1))
    assert set(score_features(np.asarray, train, test).values()) == {1}
    test["label"] = (test.labels + 1) % 3
    expected = {"cluster_accuracy": 1, "held_out_cluster_accuracy": 0, "linear_accuracy": 0}
    assert score_features(np.asarray, train, test) == expected


def test_the_projection_is_onto_the_principal_components():
    features = np.random.default_rng(0).normal(size=(30, 5)) * [1, 9, 1, 4, 1]
    vectors, values, _ = np.linalg.svd(features - features.mean(0), full_matrices=False)
    np.testing.assert_allclose(abs(project_features(features)), abs(vectors * values)[:, :2], 1e-6)
    assert not project_features(np.ones((1, 1))).any()


def test_segmentation_accuracy_keeps_the_points_of_unused_capsules():
    segments = np.array([[0, 0, 1, 1, -1]])
    assert compute_segmentation_accuracy(np.array([[0, 0, 2, 2, 1]]), segments) == 1
    assert compute_segmentation_accuracy(np.array([[0, 1, 2, 2, 2]]), segments) == 0.75


def test_constellations_are_similar_to_their_patterns():
    split = generate_constellations(np.random.default_rng(0), 3000)
    points, segments = split.images[:, :, 0], split["segments"]
    assert points.min() >= 0 and points.max() <= 1
    np.testing.assert_array_equal(points[..., 2], segments >= 0)
    one_capsule = compute_segmentation_accuracy(np.zeros_like(segments), segments)
    assert one_capsule == pytest.approx(0.61, abs=0.015)
    for pattern, squares in ((0, [4] * 4 + [8] * 2), (1, [4] * 4 + [8] * 2), (2, [4, 5, 5])):
        corners = points[segments == pattern][:, :2].reshape(-1, 3 if pattern == 2 else 4, 2)
        first, second = np.triu_indices(corners.shape[1], 1)
        distances = np.sort(((corners[:, first] - corners[:, second]) ** 2).sum(-1))
        np.testing.assert_allclose(4 * distances / distances[:, :1] - squares, 0, atol=1e-3)


def test_scenes_have_three_parts_for_each_object_and_an_oracle_scores_one():
    split = generate_scenes(np.random.default_rng(0), 40)
    for image, parts, objects in zip(*split.values(), strict=True):
        areas = np.bincount(parts.ravel())[1:]  # Only the last object cannot be occluded.
        assert areas[-3:].tolist() == [areas.max()] * 3 == [PART_SIDE**2] * 3
        np.testing.assert_array_equal(image.any(-1), objects > 0)
        assert len(np.unique(image[objects == objects.max()], axis=0)) == 3
    assert set(split["object_mask"].max((1, 2))) == {2, 3}
    segments = label_patches(split["object_mask"], 4)
    assert segments[0, 9] == np.bincount(split["object_mask"][0, 4:8, 4:8].ravel()).argmax()
    assert score_islands(np.eye(4, dtype="f4")[segments].reshape(40, 8, 8, 4), segments) == 1
    noise = np.random.default_rng(0).random((40, 8, 8, 4), np.float32)
    assert abs(score_islands(noise, segments)) < 0.05
