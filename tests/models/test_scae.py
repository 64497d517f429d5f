"""The stacked capsule autoencoder's equations, against values worked out by hand and SciPy."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_random_tree
from scipy import ndimage, special, stats

from ibcaps_jax.config import resolve
from ibcaps_jax.layers.set_transformer import SetTransformer
from ibcaps_jax.models import build_model, infer_variable_shapes
from ibcaps_jax.models.scae import regularizers, views
from ibcaps_jax.models.scae.constellations import compute_activity_loss
from ibcaps_jax.models.scae.objects import Votes, compute_part_likelihood
from ibcaps_jax.models.scae.parts import PartEncoder, Parts
from ibcaps_jax.models.scae.poses import Pose, compose_poses, invert_pose, make_pose
from ibcaps_jax.models.scae.templates import PartDecoder, make_grid, tabulate_cells, warp_templates

KEY = jax.random.key(0)
TINY = {
    "model.name": "scae",
    **{"model.channels": 4, "model.capsule_types": 1, "model.parts": 3, "model.objects": 2},
    **{"model.set_width": 4, "model.set_depth": 1, "model.object_width": 4},
    **{"model.object_hidden": 4, "model.template_size": 3, "model.special_features": 2},
}


def convert_to_matrices(pose):
    rows = np.stack(pose, -1).reshape(*np.shape(pose.x), 2, 3)
    return np.concatenate([rows, np.broadcast_to([0, 0, 1], (*rows.shape[:-2], 1, 3))], -2)


@pytest.mark.parametrize(
    ("angle", "expected"), [(0, (0.51, 0, 0, 0, 0.51, 0)), (0.25, (0, -0.51, 0, 0.51, 0, 0))]
)
def test_known_poses(angle, expected):
    np.testing.assert_allclose(make_pose(jnp.array([0, 0, angle, 0, 0, 0.0])), expected, atol=1e-6)


def test_poses_compose_and_invert_as_their_matrices():
    raw = np.random.default_rng(0).normal(size=(2, 20, 6)).astype(np.float32)
    first, second = map(make_pose, raw)
    a, b = convert_to_matrices(first), convert_to_matrices(second)
    scales = special.expit(raw[0, :, :2]) + 0.01
    np.testing.assert_allclose(np.linalg.det(a), scales.prod(1), 1e-4)
    np.testing.assert_allclose(convert_to_matrices(compose_poses(first, second)), a @ b, atol=1e-6)
    np.testing.assert_allclose(
        convert_to_matrices(invert_pose(first)), np.linalg.inv(a), 1e-3, 1e-4
    )
    linear = convert_to_matrices(make_pose(raw[0], is_similarity=True))[:, :2, :2]
    np.testing.assert_allclose(linear @ linear.mT, scales[:, :1, None] ** 2 * np.eye(2), atol=1e-6)


@pytest.mark.parametrize("shift", [0, 1])
def test_a_pose_maps_the_template_onto_the_canvas(shift):
    template = np.arange(1, 10, dtype=np.float32).reshape(3, 3)
    pose = Pose(*np.float32([0.5, 0, 0.5 * shift, 0, 0.5, 0])[:, None])
    cells = tabulate_cells(template[None, ..., None])
    (warped,) = warp_templates(cells, invert_pose(pose), make_grid(5, 5))
    np.testing.assert_allclose(warped.reshape(5, 5), np.roll(np.pad(template, 1), shift, 1))


def make_parts(batch, count, seed=0):
    rng = np.random.default_rng(seed)
    raw, features = np.float32(rng.normal(0, 0.3, (2, batch, count, 6)))
    return Parts(make_pose(raw), np.float32(rng.random((batch, count))), features)


def test_the_image_likelihood_and_its_derivatives_match_a_direct_mixture():
    decoder, parts = PartDecoder(3, 4, (6, 9, 2), std=0.7), make_parts(2, 3)
    images = np.random.default_rng(1).random((2, 6, 9, 2), np.float32)
    shapes = jax.eval_shape(lambda: decoder.init(KEY, parts, method="render_parts"))
    variables = make_random_tree(shapes, std=1)

    def compute_reference(variables, parts):
        params = jax.tree.map(np.float64, variables["params"])
        hidden, output = params["color_hidden"], params["color_output"]
        colors = np.maximum(parts.features @ hidden["kernel"] + hidden["bias"], 0)
        colors = special.expit(colors @ output["kernel"] + output["bias"])
        y, x = np.meshgrid(np.linspace(-1, 1, 6), np.linspace(-1, 1, 9), indexing="ij")
        points = np.linalg.inv(convert_to_matrices(parts.pose)) @ [x.ravel(), y.ravel(), [1] * 54]
        sources = np.concatenate(
            [special.expit(params["template_logits"]), params["alpha_logits"]], -1
        )
        warped = np.empty((2, 3, 54, 3))
        for b, m, c in np.ndindex(2, 3, 3):
            indices = (points[b, m, 1::-1] + 1) * 1.5
            warped[b, m, :, c] = ndimage.map_coordinates(
                sources[m, ..., c], indices, order=1, mode="grid-constant"
            )
        means = np.insert(
            warped[..., :2] * colors[:, :, None], 3, special.expit(params["background_mean"]), 1
        )
        logits = warped[..., 2] + np.log(parts.presence)[..., None]
        logits = np.insert(logits, 3, np.logaddexp(0, params["background_logit"]), 1)
        densities = stats.norm.logpdf(images.reshape(2, 1, 54, 2), means, 0.7).sum(-1)
        return special.logsumexp(special.log_softmax(logits, 1) + densities, 1).sum(1)

    def compute_likelihood(variables, parts):
        return decoder.apply(variables, parts, images, method="compute_log_likelihood")

    point = jax.tree.map(np.asarray, (variables, parts))
    direction = make_random_tree(point, seed=2)
    value, slope = jax.jit(lambda *x: jax.jvp(compute_likelihood, *x))(point, direction)
    np.testing.assert_allclose(value, compute_reference(*point), 1e-5)
    ahead, behind = (
        compute_reference(*jax.tree.map(lambda x, d, h=h: x + h * np.float64(d), point, direction))
        for h in (1e-7, -1e-7)
    )
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-7, 2e-3)
    gradient = jax.jit(jax.grad(lambda x: compute_likelihood(*x).sum()))(point)
    product = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
    np.testing.assert_allclose(product, slope.sum(), 1e-4)


def test_absent_parts_leave_the_background():
    decoder, images = PartDecoder(2, 11, (40, 40, 1)), np.full((1, 40, 40, 1), 0.5, np.float32)
    parts = make_parts(1, 2)._replace(presence=np.zeros((1, 2), np.float32))
    shapes = jax.eval_shape(lambda: decoder.init(KEY, parts, method="render_parts"))

    def compute_likelihood(variables, parts):
        return decoder.apply(variables, parts, images, method="compute_log_likelihood")[0]

    differentiate = jax.jit(jax.value_and_grad(compute_likelihood, (0, 1)))
    value, gradients = differentiate(make_random_tree(shapes, std=0), parts)
    assert value == pytest.approx(-1470.30, abs=0.01)
    chex.assert_tree_all_finite(gradients)


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_attention_pooling_equals_a_convolution_that_is_pooled(is_interleaved):
    encoder, maps = PartEncoder(4, 2, is_interleaved), make_random_tree(np.empty((2, 3, 3, 5)))
    params = make_random_tree(jax.eval_shape(encoder.init, KEY, maps), 1)["params"]
    x = (maps + params["position_bias"]).reshape(2, 9, 5)
    attention = special.softmax(x @ params["attention"]["kernel"], 1)
    expected = np.empty((2, 4, 9))
    for m, f in np.ndindex(4, 9):
        column, index = divmod(9 * m + f, 4) if is_interleaved else (f, m)
        values = x @ params["kernel"][index, :, column] + params["bias"][index, 0, column]
        expected[:, m, f] = (attention[..., index] * values).sum(1)
    parts = jax.jit(encoder.apply)({"params": params}, maps)
    np.testing.assert_allclose(parts.features, expected[..., 6:8], atol=1e-6)
    np.testing.assert_allclose(parts.presence, special.expit(expected[..., 8]), atol=1e-6)


def test_one_exact_vote():
    one = jnp.ones((1, 1, 1))
    votes = Votes(Pose(*[one] * 6), 0 * one, one, None, None, None)
    likelihood, posterior = compute_part_likelihood(votes, Pose(*[one[0]] * 6), one[0])
    assert likelihood.item() == pytest.approx(-5.4891, abs=1e-4)
    assert posterior.item() == pytest.approx(1 - 1e-4 / np.exp(-5.4891), abs=1e-5)


def test_the_sparsity_terms():
    mask = jnp.ones(128)
    prior = regularizers.compute_prior_sparsity(jnp.full((128, 32), 0.1), mask, 10)
    np.testing.assert_allclose([*prior.values()], 0, atol=1e-8)
    for mass, expected in ((jnp.ones((128, 32)), 1.733), (jnp.tile(jnp.eye(32), (4, 1)), -0.693)):
        terms = regularizers.compute_posterior_sparsity(mass, mask)
        total = 0.7 * terms["posterior_within"] + 0.2 * terms["posterior_between"]
        np.testing.assert_allclose(total, expected, atol=1e-3)


def test_the_view_contrast_is_nt_xent_and_ignores_padding():
    first, second = np.random.default_rng(0).random((2, 5, 4), np.float32)
    both = np.concatenate([first[:3], second[:3]])
    both = (both := both - both.mean(0)) / np.linalg.norm(both, axis=1, keepdims=True)
    log_p = special.log_softmax(np.where(np.eye(6), -np.inf, both @ both.T / 0.5), 1)
    expected = -log_p[np.arange(6), np.roll(np.arange(6), 3)].reshape(2, 3).mean(0)
    actual = jax.jit(regularizers.compute_view_contrast)(
        first, second, np.float32([1, 1, 1, 0, 0]), 0.5
    )
    np.testing.assert_allclose(actual[:3], expected, 1e-5)


def test_the_activity_loss_counts_present_points():
    owners, is_present = jnp.array([[0, 0, 1, 1, 2]]), jnp.array([[1.0, 1, 1, 0, 0]])
    loss = compute_activity_loss(jnp.array([[1.0, 2, 3]]), owners, is_present)
    np.testing.assert_allclose(loss, -np.log(special.expit([1, -2])).sum(), 1e-6)


@pytest.mark.parametrize("is_soft", [False, True])
def test_the_set_transformer_ignores_order_and_absent_tokens(is_soft):
    module, tokens = SetTransformer(3, 6, 4, 2, 2, is_soft), make_random_tree(np.empty((2, 5, 7)))
    presence = np.float32([[1, 1, 0, 1, 0], [1, 0.5, 0, 0.2, 0]])
    variables = make_random_tree(jax.eval_shape(module.init, KEY, tokens, presence), 1, std=1)
    apply, order = jax.jit(module.apply), [4, 2, 0, 1, 3]
    expected = apply(variables, tokens, presence)
    np.testing.assert_allclose(
        apply(variables, tokens[:, order], presence[:, order]), expected, atol=1e-4
    )
    changed = np.where(presence[..., None] == 0, 9, tokens)
    np.testing.assert_allclose(apply(variables, changed, presence), expected, atol=1e-4)
    assert not np.allclose(apply(variables, tokens + 1, presence), expected, atol=1e-3)


def test_the_part_likelihood_reaches_the_stem_only_through_the_special_features():
    model = build_model(resolve(TINY | {"model.canvas_padding": 2}), (8, 8, 1), 2)
    images = np.random.default_rng(0).random((2, 8, 8, 1), np.float32)
    variables = make_random_tree(infer_variable_shapes(model, (8, 8, 1)))
    variables["params"]["stem"] = jax.tree.map(np.abs, variables["params"]["stem"])
    variables["params"]["part_encoder"]["kernel"] *= 0.01
    variables["params"]["objects"]["std"]["bias"] += 2

    def compute_loss(variables):
        return model.apply(variables, images).losses["part_likelihood"].sum()

    gradients = jax.jit(jax.grad(compute_loss))(variables)["params"]
    assert not any(x.any() for x in jax.tree.leaves(gradients["part_decoder"]))
    assert gradients["stem"]["conv_0"].any()
    by_value = gradients["part_encoder"]["bias"][:, 0].T.reshape(3, 9).any(0)
    assert by_value.tolist() == [False] * 6 + [True] * 2 + [False]


def test_the_encoder_sees_the_corrupted_image_and_the_decoder_explains_the_clean_one():
    model = build_model(resolve(TINY | {"model.canvas_padding": 2}), (8, 8, 1), 2, (0.4,), (0.3,))
    variables = make_random_tree(infer_variable_shapes(model, (8, 8, 1)))
    corrupted, clean = np.random.default_rng(0).random((2, 1, 8, 8, 1), np.float32)

    @jax.jit
    def apply(clean):
        output = model.apply(variables, corrupted, clean=clean)
        return output.scores, output.losses["image_likelihood"]

    (scores, loss), (expected, other_loss) = apply(clean), apply(corrupted)
    np.testing.assert_array_equal(scores, expected)
    assert loss != other_loss


def test_the_canvas_holds_the_image_at_its_offset():
    images, offsets = np.arange(1, 13.0).reshape(2, 2, 3, 1), jnp.array([[0, 2], [1, 0]])
    canvas = views.place_on_canvas(images, offsets, 2)
    np.testing.assert_array_equal(canvas[0, ..., 0], np.pad(images[0, ..., 0], [(0, 2), (2, 0)]))
    np.testing.assert_array_equal(views.crop_canvas(canvas, offsets, 2), images)


def test_the_edges_are_sobels():
    image = np.random.default_rng(0).random((7, 5), np.float32)
    expected = np.hypot(ndimage.sobel(image, 0), ndimage.sobel(image, 1))
    actual = jax.jit(views.filter_edges)(image[None, ..., None])
    np.testing.assert_allclose(actual[0, ..., 0], expected / expected.max(), atol=1e-6)
