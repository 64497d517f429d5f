"""The pretrained stems. The comparison with PyTorch downloads their weights."""

import jax
import numpy as np
import pytest
import safetensors.numpy
from pretrained_inputs import RECORDING, REPOSITORIES, make_images

from ibcaps_jax import UserError
from ibcaps_jax.config import resolve
from ibcaps_jax.config.effects import check_effects
from ibcaps_jax.layers.pretrained.backbone import Backbone
from ibcaps_jax.layers.pretrained.resnet import ResNet
from ibcaps_jax.layers.pretrained.weights import find_weights, read_weights
from ibcaps_jax.models import build_stem

TINY_RESNET = ResNet(depths=(1, 1), width=2, resolution=48)


class Identity(Backbone):
    def compute_map(self, images, train=False):
        return images


@pytest.mark.parametrize("name", REPOSITORIES)
def test_features_match_pytorchs(name, monkeypatch):
    # The HTTP client overflows on a very large timeout from the environment.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 300)
    config = resolve({"model.stem": REPOSITORIES[name]})
    assert config.model.stem == name
    backbone = build_stem(config, np.float32).backbone
    variables = read_weights(backbone, find_weights(REPOSITORIES[name]))
    actual = jax.jit(lambda *x: backbone.apply(*x, method="compute_map"))(variables, make_images())
    with np.load(RECORDING) as recording:
        expected = recording[name]
    if expected.ndim == 3:  # the class token, and then the patches' tokens
        expected = np.concatenate(np.broadcast_arrays(expected[:, :1], expected[:, 1:]), -1)
    error = np.abs(np.reshape(actual, expected.shape) - expected).max()
    assert error < 1e-4 * np.abs(expected).max()


def test_grey_images_are_normalised_as_rgb_and_pooled_to_the_grid():
    images = np.random.default_rng(0).random((1, 4, 4, 1), "f4")
    cells = images.reshape(1, 2, 2, 2, 2, 1).mean((2, 4))
    expected = (cells - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    actual = jax.jit(Identity(resolution=4, grid=2).apply)({}, images)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    with pytest.raises(UserError, match="1 or 3 channels"):
        Identity().apply({}, np.zeros((1, 4, 4, 2)))


def test_a_resnets_gradient_has_no_xla_convolution_on_a_cpu():
    images = np.zeros((2, 8, 8, 3), "f4")
    variables = jax.eval_shape(TINY_RESNET.init, jax.random.key(0), images)
    gradient = jax.grad(lambda v: TINY_RESNET.apply(v, images, True, mutable=True)[0].sum())
    lowered = jax.jit(gradient).trace(variables).lower(lowering_platforms=("cpu",))
    assert "stablehlo.convolution" not in lowered.as_text()


def test_a_wrong_weights_file_is_named(tmp_path):
    path = find_weights("unused", str(tmp_path))
    with pytest.raises(UserError, match=r"Could not read .*model\.safetensors"):
        read_weights(TINY_RESNET, path)
    safetensors.numpy.save_file({"other": np.zeros(1)}, path)
    with pytest.raises(UserError, match=r"does not fit model\.stem: .* is missing"):
        read_weights(TINY_RESNET, path)


@pytest.mark.parametrize("key", ["model.channels", "train.stem_rate_factor"])
def test_a_key_without_effect_on_a_frozen_pretrained_stem_is_refused(key):
    with pytest.raises(UserError, match="would have no effect"):
        check_effects([{"recipe": "pretrained", key: 7}])
