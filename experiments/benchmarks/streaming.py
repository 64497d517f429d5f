"""The memory and the training rate of 200,000 JPEGs of 128x128x3, against a resident subset.

python experiments/benchmarks/streaming.py streaming.json [DIRECTORY]

It needs Linux and 12 GiB of disk. Its files are deleted, unless DIRECTORY is given.
"""

import os
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from record import save_record

from ibcaps_jax import get_config
from ibcaps_jax.config import resolve
from ibcaps_jax.data import load_dataset
from ibcaps_jax.predictor import Predictor
from ibcaps_jax.runs.seen import write_seen_images
from ibcaps_jax.training.loop import StepRunner
from ibcaps_jax.training.plan import make_plan
from ibcaps_jax.training.step import make_trainer

IMAGE_COUNT, RESIDENT_COUNT, SIDE = 200_000, 8_000, 128
ROUND_COUNT, ROUND_STEPS = 5, 84
SETTINGS = {
    "data.image_size": SIDE,
    "model.channels": 16,
    "model.capsule_types": 4,
    "model.decoder_widths": (16,),
}


def write_images(directory):
    """Writes smooth random images, whose brightest channel is their class, and their table."""
    rng, lines = np.random.default_rng(0), ["file,label"]
    for index in range(IMAGE_COUNT):
        (path := directory / f"{index // 1000}/{index}.jpg").parent.mkdir(exist_ok=True)
        cells = rng.integers(0, 200, (8, 8, 3), np.uint8)
        cells[..., index % 3] += 50
        Image.fromarray(cells).resize((SIDE, SIDE), Image.Resampling.NEAREST).save(path)
        lines.append(f"{path.relative_to(directory)},{'rgb'[index % 3]}")
    (directory / "labels.csv").write_text("\n".join(lines))


def record_anonymous_bytes(samples):
    while True:
        memory = psutil.Process().memory_info()
        samples.append(memory.rss - memory.shared)
        time.sleep(0.05)


def measure_call(function):
    start, cpu_start = time.perf_counter(), time.process_time()
    result = function()
    return result, {"wall": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}


class Case:
    def __init__(self, config, dataset):
        self.trainer = make_trainer(config, dataset)
        self.runner, self.step = StepRunner(make_plan(self.trainer)), 0
        self.state = self.trainer.init_state(np.uint32(0))

    def run_round(self):
        end = self.step + ROUND_STEPS
        while self.step < end:
            self.state, count, _ = self.runner.run_steps(self.state, self.step, end - self.step)
            self.step += count


def measure_streaming(directory):
    os.environ["IBCAPS_DATA_DIR"] = str(directory / "cache")
    if not (table := directory / "labels.csv").exists():
        write_images(directory)
    threading.Thread(target=record_anonymous_bytes, args=(samples := [],), daemon=True).start()
    config = resolve(get_config("custom", "tuned", SETTINGS | {"data.path": table}))
    _, first_load = measure_call(lambda: load_dataset(config))
    dataset, second_load = measure_call(lambda: load_dataset(config))
    write_seen_images(directory, dataset)
    streamed = Case(config, dataset)
    streamed.run_round()
    variables, shape = streamed.trainer.init_state(np.uint32(0)).variables, dataset.info.image_shape
    predictor = Predictor(streamed.trainer.model, variables, shape)
    streamed.trainer.task.compute_metrics(predictor, dataset.validation)
    peak_bytes = max(samples)

    resident = Case(config, dataset._replace(train=dataset.train.take(slice(RESIDENT_COUNT))))
    resident.run_round()
    assert streamed.trainer.loader.is_streamed and not resident.trainer.loader.is_streamed
    rounds = [
        [measure_call(x.run_round)[1] for x in (streamed, resident)] for _ in range(ROUND_COUNT)
    ]
    image_count = ROUND_STEPS * config.train.batch_size
    return {
        "images": IMAGE_COUNT,
        "settings": SETTINGS,
        "first_load_seconds": first_load,
        "second_load_seconds": second_load,
        "peak_anonymous_bytes": peak_bytes,
        "streamed_images_per_second": [image_count / a["wall"] for a, _ in rounds],
        "resident_images_per_second": [image_count / b["wall"] for _, b in rounds],
        "rate_ratio": {
            clock: statistics.median(b[clock] / a[clock] for a, b in rounds)
            for clock in ("wall", "cpu")
        },
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(sys.argv[2] if len(sys.argv) > 2 else temporary)
        save_record(sys.argv[1], **measure_streaming(directory))
