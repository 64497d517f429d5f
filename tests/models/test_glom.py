"""GLOM's update, against a loop over its levels and columns."""

import jax
import numpy as np
import pytest
from helpers import make_random_tree
from scipy import special

from ibcaps_jax.models import infer_variable_shapes
from ibcaps_jax.models.glom.columns import ColumnUpdate, Evidence, compute_neighbour_contrast
from ibcaps_jax.models.glom.network import GLOM, split_patches

KEY = jax.random.key(0)
LEVELS, GRID, DIM, SCALE = 3, (2, 3), 4, 2.0


def apply_network(params, level, x):
    first, second = params["SeparateDense_0"], params["SeparateDense_1"]
    hidden = x / np.sqrt(np.mean(x**2)) @ first["kernel"][level] + first["bias"][level, 0]
    return np.maximum(hidden, 0) @ second["kernel"][level] + second["bias"][level, 0]


@pytest.mark.parametrize("radii", [(1.0, 1.5, 0.0), ()])
def test_one_iteration(radii):
    module, cells = ColumnUpdate(5, GRID, radii, SCALE), np.array(list(np.ndindex(GRID)))
    h, lowest, position = make_random_tree(
        [np.empty(s) for s in ((3, 1, 6, 4), (1, 6, 4), (6, 4))], 0, 1
    )
    evidence = Evidence(lowest, position, np.array([[True, False, True, True, True, False]]))
    params = make_random_tree(jax.eval_shape(module.init, KEY, h, evidence), 1, 1)["params"]
    actual, (_, consensus) = jax.jit(module.apply)({"params": params}, h, evidence)

    expected, disagreement, h = np.empty_like(h), 0, h[:, 0]
    for level, i in np.ndindex(LEVELS, len(cells)):
        terms = {0: h[level, i]}
        terms[1] = (
            apply_network(params["up"], level - 1, h[level - 1, i]) if level else lowest[0, i]
        )
        if level < LEVELS - 1:
            terms[2] = apply_network(params["down"], level, h[level + 1, i] + position[i])
        if radii:
            logits = SCALE * h[level] @ h[level, i] / np.linalg.norm(h[level], axis=1) / DIM**0.5
            is_near = np.linalg.norm(cells - cells[i], axis=1) <= (radii[level] or np.inf)
            logits[~(is_near & evidence.is_visible[0])], logits[i] = -np.inf, 0
            terms[3] = special.softmax(logits) @ h[level]
        weights = special.softmax(params["mixing_bias"][list(terms), level].ravel())
        expected[level, 0, i] = new = weights @ list(terms.values())
        if level:  # The top level's bottom-up prediction, and the top-down one below it.
            prediction = terms[LEVELS - level]
            disagreement += 1 - prediction @ new / np.linalg.norm(prediction) / np.linalg.norm(new)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_allclose(consensus, disagreement / len(cells), 1e-4)


def test_the_neighbour_contrast_is_info_nce_and_ignores_padding():
    first, second = make_random_tree([np.empty((3, 6, 4))] * 2, 0, 1)
    neighbours = np.eye(6, k=1, dtype=bool) | np.eye(6, k=-1, dtype=bool)
    actual = compute_neighbour_contrast(first, second, neighbours, np.float32([1, 1, 0]), 0.5)
    a, b = (x[:2] / np.linalg.norm(x[:2], axis=-1, keepdims=True) for x in (first, second))
    expected = np.zeros(2)
    for image, i in np.ndindex(2, 6):
        negatives = np.exp(b.reshape(12, 4)[::5] @ a[image, i] / 0.5).mean()
        expected[image] += np.log(negatives) - np.mean(b[image, neighbours[i]] @ a[image, i] / 0.5)
    np.testing.assert_allclose(actual[:2], expected / 6, 1e-5)


def test_patches_are_padded_blocks():
    images = np.arange(30.0).reshape(1, 3, 5, 2)
    patches = split_patches(images, 2)
    assert patches.shape == (1, 2, 3, 8)
    np.testing.assert_array_equal(patches[0, 0, 1], images[0, :2, 2:4].ravel())
    np.testing.assert_array_equal(patches[0, 1, 2], [28, 29, 0, 0, 0, 0, 0, 0])


def test_a_masked_patch_is_hidden_and_the_features_see_every_patch():
    model = GLOM((4, 4, 1), 2, 2, 4, 4, 3, (0.0, 0.0))
    variables = make_random_tree(infer_variable_shapes(model, (4, 4, 1)), 0, 1)
    images = np.random.default_rng(0).random((1, 4, 4, 1), np.float32)

    def find_read_patches(train):
        def compute_features(images):
            return model.apply(variables, images, train=train, rngs={"noise": KEY}).features.sum()

        return split_patches(jax.jit(jax.grad(compute_features))(images), 2).any(-1)

    assert find_read_patches(train=False).all()
    assert 0 < find_read_patches(train=True).sum() < 4
