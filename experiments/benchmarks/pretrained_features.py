"""The time for a frozen stem's features of one image, against timm and transformers.

python experiments/benchmarks/pretrained_features.py pretrained_features.json [ROUNDS]
"""

import sys
import time

import jax
import numpy as np
import timm
import torch
from record import save_record

from ibcaps_jax import runtime
from ibcaps_jax.config import resolve
from ibcaps_jax.models.stems import PRETRAINED_STEMS, build_stem
from ibcaps_jax.training.feature_cache import CPU_BATCH_SIZE


def make_pytorch_function(name, images):
    inputs = torch.from_numpy(images).permute(0, 3, 1, 2)  # channels last, its faster layout
    if timm.is_model(name):
        model = timm.create_model(name, num_classes=0)
    else:
        sys.modules["kernels"] = None  # transformers would import kernels.py from this directory.
        import transformers

        config = transformers.Dinov2Config(
            hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14
        )
        model = transformers.Dinov2Model(config)
    model = model.eval().to(memory_format=torch.channels_last)
    return torch.inference_mode()(lambda: model(inputs))


def make_array(shape):
    """Random kernels, and ones for the rest. The time does not depend on the weights."""
    values = np.random.default_rng(0).standard_normal(shape.shape, np.float32)
    return 0.02 * values if shape.ndim > 1 else np.ones_like(values)


def measure_stem(name, round_count):
    stem, backbone = (
        PRETRAINED_STEMS[name],
        build_stem(resolve({"model.stem": name}), "f4").backbone,
    )
    shape = CPU_BATCH_SIZE, stem.resolution, stem.resolution, 3
    images, apply = np.random.default_rng(0).random(shape, np.float32), jax.jit(backbone.apply)
    shapes = jax.eval_shape(backbone.init, jax.random.key(0), images)
    variables = jax.device_put(jax.tree.map(make_array, shapes))
    functions = {
        "jax": lambda: apply(variables, images).block_until_ready(),
        "pytorch": make_pytorch_function(name, images),
    }
    samples = {}
    for _ in range(1 + round_count):
        for key, function in functions.items():
            wall, cpu = time.perf_counter(), time.process_time()
            function()
            samples.setdefault(f"{key}_seconds", []).append(time.perf_counter() - wall)
            samples.setdefault(f"{key}_cpu_seconds", []).append(time.process_time() - cpu)
    medians = {key: np.median(x[1:]) / len(images) for key, x in samples.items()}
    return {"stem": name, "resolution": stem.resolution, **medians}


if __name__ == "__main__":
    runtime.keep_freed_memory()
    round_count = int(sys.argv[2]) if sys.argv[2:] else 9
    rows = [measure_stem(name, round_count) for name in PRETRAINED_STEMS]
    save_record(sys.argv[1], pytorch=torch.__version__, rows=rows)
