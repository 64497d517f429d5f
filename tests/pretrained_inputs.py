"""Records PyTorch's features of the pretrained stems, for tests/models/test_pretrained.py.

pip install torch timm transformers
python tests/pretrained_inputs.py
"""

import importlib.metadata
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).parent / "fixtures/pretrained_features.npz"
REPOSITORIES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "dinov2_small": "facebook/dinov2-small",
}


def make_images():
    """Two normalised images [2, 42, 70, 3], whose sides are unequal and become odd in a ResNet."""
    values = np.random.PCG64(0).random_raw((2, 42, 70, 3)) % 256  # a stable stream
    waves = np.sin(np.arange(42)[:, None, None] / 3 + np.arange(70)[:, None] / [2, 5, 9])
    return (values / 255 - 0.5 + waves).astype(np.float32)


def record_features():
    import timm
    import torch
    import transformers

    torch.set_grad_enabled(False)
    images = torch.from_numpy(make_images()).permute(0, 3, 1, 2)
    arrays = {}
    for name in ("resnet18", "resnet50"):
        model = timm.create_model(f"hf-hub:{REPOSITORIES[name]}", pretrained=True).eval()
        arrays[name] = model.forward_features(images).permute(0, 2, 3, 1).numpy()
    model = transformers.AutoModel.from_pretrained(REPOSITORIES["dinov2_small"]).eval()
    arrays["dinov2_small"] = model(images).last_hidden_state.numpy()
    packages = ("torch", "timm", "transformers")
    versions = [f"{name} {importlib.metadata.version(name)}" for name in packages]
    np.savez_compressed(RECORDING, versions=versions, **arrays)


if __name__ == "__main__":
    record_features()
