"""The PyTorch peer computes the same function as our models.

PyTorch is several GB, so the tests use a recording of the peer's outputs, which is tied to the
peer's source by a digest. After editing the peer's network, install the `bench` extra and run:

    PYTHONPATH=experiments/benchmarks python tests/test_peer.py
"""

import ast
import hashlib
import json
import zlib
from pathlib import Path

import jax
import numpy as np
import pytest

from ibcaps_jax.config import flatten, resolve
from ibcaps_jax.models import build_model, infer_variable_shapes

PEER_PATHS = sorted((Path(__file__).parents[1] / "experiments/benchmarks").glob("peer*.py"))
RECORDING_PATH = Path(__file__).parent / "fixtures/peer_outputs.json"
NARROW = {"model.name": "scae", "model.canvas_padding": 0, "model.channels": 8, "model.parts": 5}
CASES = {
    "ibcapsnet": {"model.name": "ibcapsnet"},
    "capsnet": {"model.name": "capsnet"},
    "scae": NARROW | {"model.set_depth": 2},
    "scae_tuned": NARROW | {"recipe": "tuned", "loss.view_contrast": 0.0},  # whose views are random
}
SHAPE, CLASS_COUNT, MEAN, STD = (19, 21, 3), 3, 0.5, 0.3
LABELS = np.array([0, 2, 1, 2])


def make_uniform(shape, seed):
    """Values in [0, 1) from a bit generator's raw stream, which NumPy keeps stable."""
    return (np.random.PCG64(seed).random_raw(shape) / 2**64).astype(np.float32)


def make_images(name):
    return make_uniform((len(LABELS), *((23, 27, 1) if name.startswith("scae") else SHAPE)), 0)


def make_model(name):
    """Our model, and weights that depend only on their paths and shapes. No bias is zero."""
    shape = make_images(name).shape[1:]
    model = build_model(resolve(CASES[name]), shape, CLASS_COUNT, (MEAN,), (STD,))
    shapes = infer_variable_shapes(model, shape)

    def make_weights(path, leaf):
        keys = "/".join(entry.key for entry in path)
        if keys.startswith("batch_stats") or keys.endswith("scale"):  # as PyTorch initialises them
            return np.full(leaf.shape, not keys.endswith("mean"), np.float32)
        # The scales keep every score away from 0 and from saturation.
        scale = 0.3 if keys.endswith("votes") else 0.03 if "stem" in keys else 0.1
        scale = 0.25 if name.startswith("scae") else scale
        return scale * (2 * make_uniform(leaf.shape, zlib.crc32(keys.encode())) - 1)

    return model, jax.tree.map_with_path(make_weights, shapes)


def compute_peer_digest():
    """A hash of the networks and the top-level definitions that they use, without comments."""
    statements = [node for path in PEER_PATHS for node in ast.parse(path.read_text("utf-8")).body]
    definitions = {node.name: node for node in statements if hasattr(node, "name")}
    definitions |= {ast.unparse(n.targets[0]): n for n in statements if isinstance(n, ast.Assign)}
    used_names = ["Network", "SCAE"]
    for name in used_names:
        found = {node.id for node in ast.walk(definitions[name]) if isinstance(node, ast.Name)}
        used_names += sorted(found.intersection(definitions).difference(used_names))
    source = "\n".join(ast.unparse(definitions[name]) for name in used_names)
    return hashlib.sha256(source.encode()).hexdigest()


def record_peer_outputs():
    import torch
    from peer import Network
    from peer_scae import SCAE

    recording = {"digest": compute_peer_digest()}
    for name in CASES:
        _, variables = make_model(name)
        if name.startswith("scae"):
            peer = SCAE(flatten(resolve(CASES[name])), variables["params"], MEAN, STD).eval()
        else:
            peer = (
                Network(name, SHAPE, CLASS_COUNT, MEAN, STD)
                .take_weights(variables["params"])
                .eval()
            )
        with torch.no_grad():
            images, labels = torch.tensor(make_images(name)), torch.tensor(LABELS)
            recording[name] = {"scores": peer(images).tolist(), "loss": peer(images, labels).item()}
    RECORDING_PATH.write_text(json.dumps(recording, indent=1) + "\n")


def test_the_recording_is_of_the_current_peer():
    assert json.loads(RECORDING_PATH.read_text())["digest"] == compute_peer_digest(), __doc__


@pytest.mark.parametrize("name", CASES)
def test_scores_and_loss_agree(name):
    expected = json.loads(RECORDING_PATH.read_text())[name]
    model, variables = make_model(name)
    with jax.default_matmul_precision("highest"):
        output = jax.jit(model.apply)(variables, make_images(name), LABELS)
    np.testing.assert_allclose(output.scores, expected["scores"], 1e-3)
    np.testing.assert_allclose(output.losses["loss"].mean(), expected["loss"], 1e-4)


if __name__ == "__main__":
    record_peer_outputs()
