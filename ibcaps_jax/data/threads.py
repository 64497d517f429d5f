"""Reading images in a thread pool, with a progress bar."""

import collections
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tqdm.auto import tqdm

CHUNK_SIZE = 32  # images per task of the thread pool
MAX_THREADS = 8
PROBE_SIZE = 5  # images whose median time is measured
SLOW_PROBE_COUNT = 4  # consecutive slow probes that start the threads
# A faster image spends most of its time in Python, where threads only contend for the GIL.
MIN_THREADED_SECONDS = 5e-4


def map_in_threads[T](
    function: Callable[[int], T], indices: Sequence[int], is_thread_safe: bool = True
) -> Iterator[T]:
    """Yields `function(index)` in order, with a progress bar after two seconds.

    It stays in the calling thread until the images are slow enough to gain from threads.
    """

    def map_chunk(chunk: Sequence[int]) -> list[T]:
        return [function(index) for index in chunk]

    def iterate_chunks() -> Iterator[list[T]]:
        slow_count = 0
        for start in range(0, len(indices), PROBE_SIZE):
            results, durations = [], []
            for index in indices[start : start + PROBE_SIZE]:
                start_time = time.perf_counter()
                results.append(function(index))
                durations.append(time.perf_counter() - start_time)
            yield results
            slow_count = (slow_count + 1) * (statistics.median(durations) > MIN_THREADED_SECONDS)
            if is_thread_safe and slow_count == SLOW_PROBE_COUNT:
                yield from _map_bounded(map_chunk, indices[start + PROBE_SIZE :])
                return

    with tqdm(total=len(indices), desc="Reading", unit=" images", delay=2, leave=False) as bar:
        for results in iterate_chunks():
            bar.update(len(results))
            yield from results


def _map_bounded[T](function: Callable[[Sequence[int]], T], indices: Sequence[int]) -> Iterator[T]:
    """Unlike `Executor.map`, it holds only a few results that the caller has not consumed."""
    thread_count = min(os.cpu_count() or 1, MAX_THREADS)
    pending: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for chunk in itertools.batched(indices, CHUNK_SIZE):
            pending.append(pool.submit(function, chunk))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
