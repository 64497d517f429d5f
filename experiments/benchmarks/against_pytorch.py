"""Times our models against the same ones in PyTorch, on the CPU or a CUDA GPU.

    pip install '.[bench]'
    python experiments/benchmarks/against_pytorch.py pytorch.json

Each implementation has its own process, so that none affects another's allocator or threads, and
their timings are interleaved. Before any timing, each peer must give our scores from our weights.
"""

import argparse
import functools
import json
import multiprocessing
import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from record import save_record
from variants import VARIANTS

from ibcaps_jax import runtime
from ibcaps_jax.benchmark.timing import make_workload, summarize_rounds, time_interleaved
from ibcaps_jax.config import flatten, resolve


class Case(NamedTuple):
    model: str
    image_shape: tuple[int, ...]
    styles: tuple[str, ...]  # of the peers, or `VARIANTS` of ours
    classes: int = 10
    batch_size: int = 128
    routing_iterations: int = 3
    recipe: str = "paper"

    def resolve_config(self, overrides):
        values = {
            "recipe": self.recipe,
            "model.name": self.model,
            "model.routing_iterations": self.routing_iterations,
            "model.canvas_padding": 0,  # SCAE's image_shape is its canvas.
            "train.batch_size": self.batch_size,
        }
        return resolve(values | overrides)


GREY, COLOUR, MODELS = (28, 28, 1), (32, 32, 3), ("ibcapsnet", "capsnet")
SUITES = {  # Lists of cases. Those of one inner list are timed together.
    "main": [[Case(m, s, ("plain", "tuned", "compiled"))] for m in MODELS for s in (GREY, COLOUR)],
    "other_sizes": [
        [Case(model, shape, ("plain",), classes, batch_size)]
        for model, shape, classes, batch_size in (
            ("ibcapsnet", (64, 64, 3), 10, 32),
            ("ibcapsnet", GREY, 100, 128),
            ("capsnet", GREY, 100, 32),
            *(("ibcapsnet", GREY, 10, batch_size) for batch_size in (1, 32, 1000)),
        )
    ],
    "scae": [
        [Case("scae", (40, 40, 1), ("plain",))],
        [Case("scae", GREY, ("plain",), batch_size=64, recipe="tuned")],
    ],
    "cuda": [
        [Case(m, s, ("plain", "graphed")) for m in MODELS for s in (GREY, COLOUR)]
        + [Case("capsnet", GREY, (), routing_iterations=n) for n in (1, 5)]
    ],
    "variants": [[Case("ibcapsnet", GREY, tuple(VARIANTS))]],
}
WORKLOADS = {}  # of the worker that this process is


def start_ours(case, overrides, variant=None):
    """Returns what a peer needs to compute the same function."""
    import jax

    from ibcaps_jax.benchmark.case import BenchmarkCase, make_random_dataset

    runtime.keep_freed_memory()  # As the command line does.
    if variant:
        VARIANTS[variant]()
    config = case.resolve_config(overrides)
    ours = BenchmarkCase(config, make_random_dataset(config, case.image_shape, case.classes))
    WORKLOADS.update(ours.make_workloads() | ours.make_aggregator_workloads())
    model, images, labels = ours.model, ours.batch.images, ours.batch.labels
    weights = jax.device_get(model.variables["params"])
    return (weights, *model.info.mean, *model.info.std, images, labels, model.scores(images))


def start_peer(style, case, weights, mean, std, images, labels, expected):
    import torch
    from peer import Network, Peer
    from peer_scae import SCAE

    if style != "plain":
        runtime.keep_freed_memory()  # It helps PyTorch as it helps us.
    if case.model == "scae":
        network = SCAE(flatten(case.resolve_config({})), weights, mean, std)
    else:
        network = Network(case.model, case.image_shape, case.classes, mean, std)
        network.take_weights(weights)
    peer = Peer(network, style, images, labels)
    error = float(np.linalg.norm(peer.scores(images) - expected) / np.linalg.norm(expected))
    if not error < (5e-2 if peer.bfloat16 else 5e-3):
        raise SystemExit(f"The {style} peer computes another function: relative error {error}")
    WORKLOADS["train"] = peer.train
    WORKLOADS["infer"] = make_workload(lambda: peer.scores(images).argmax(-1))
    WORKLOADS["latency"] = make_workload(lambda: peer.scores(images[:1]).argmax(-1))
    return {
        "torch": str(torch.__version__),
        "device": peer.device,
        "bfloat16": peer.bfloat16,
        "error": error,
    }


def compile_workloads():
    """Runs each workload once. Returns their names."""
    for workload in WORKLOADS.values():
        workload(1)
    return list(WORKLOADS)


def run_workload(workload, repeats):
    WORKLOADS[workload](repeats)


def measure_resources():
    from kernels import profile_kernels

    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"peak_resident_bytes": peak_bytes, "train_kernels": profile_kernels(WORKLOADS["train"])}


def compare_cases(cases, arguments):
    """One row for each case. All compile at once, and then share one set of interleaved rounds."""
    facts, workloads = {case: {"ours": {}} for case in cases}, {}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {
            (case, style): stack.enter_context(ProcessPoolExecutor(1, spawn))
            for case in cases
            for style in ("ours", *case.styles)
        }

        def call_worker(case, style, function, *values):
            return workers[case, style].submit(function, *values).result()

        inputs = {c: workers[c, "ours"].submit(start_ours, c, arguments.overrides) for c in cases}

        def start_worker(key):
            case, style = key
            if style in VARIANTS:
                call_worker(*key, start_ours, case, arguments.overrides, style)
                facts[case][style] = {}
            elif (shared := inputs[case].result()) and style != "ours":
                facts[case][style] = call_worker(*key, start_peer, style, case, *shared)
            return call_worker(*key, compile_workloads)

        with ThreadPoolExecutor(len(workers)) as threads:
            for key, names in zip(workers, threads.map(start_worker, workers), strict=True):
                for name in names:
                    workloads[name, *key] = functools.partial(call_worker, *key, run_workload, name)
        if arguments.wait:
            sys.stdin.read()
        by_name = dict(sorted(workloads.items(), key=lambda item: item[0][0]))
        seconds = time_interleaved(by_name, arguments.rounds, arguments.window)
        for (name, case, style), values in seconds.items():
            facts[case][style] |= summarize_rounds(f"{name}_ms", 1000 * values)
            if style != "ours":  # Round by round, so that drift cancels.
                facts[case][style] |= summarize_rounds(
                    f"{name}_ratio", values / seconds[name, case, "ours"]
                )
        for case in cases:  # Last, because the profiler slows later launches.
            facts[case]["ours"] |= call_worker(case, "ours", measure_resources)
    return [case._asdict() | facts[case] for case in cases]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("json")
    parser.add_argument("--suite", choices=SUITES, default="main")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--window", type=float, default=0.4, help="the seconds of one timing")
    parser.add_argument("--first", type=int, help="only the first so many cases")
    parser.add_argument(
        "--overrides", type=json.loads, default={}, help="config values; skips the peers"
    )
    parser.add_argument("--wait", action="store_true", help="time only once stdin is closed")
    arguments = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leave PyTorch GPU memory.
    rows = []
    for cases in SUITES[arguments.suite][: arguments.first]:
        if arguments.overrides:  # The peers have only the default sizes.
            cases = [c._replace(styles=tuple(s for s in c.styles if s in VARIANTS)) for c in cases]
        rows += compare_cases(cases[: arguments.first], arguments)
    save_record(arguments.json, rows=rows)


if __name__ == "__main__":
    main()
