"""Parallel map over a thread pool. Kernels and torch release the GIL, so no processes are needed."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor

from threadpoolctl import threadpool_limits

MAX_THREADS = 16
"""Each thread keeps one item's data in memory, and additional threads mostly wait for the GIL."""


def get_core_count() -> int:
    """Return torch's thread count if torch is imported, otherwise the CPU count."""
    torch = sys.modules.get("torch")
    return int(torch.get_num_threads()) if torch else os.cpu_count() or 1


def map_parallel[T, R](
    function: Callable[[T], R], items: Iterable[T], max_workers: int | None = None
) -> Iterator[R]:
    """Yield `function(item)` in the order of `items`, using up to `max_workers` threads.

    Items are submitted lazily, so memory use does not grow with their number.
    """
    core_count = get_core_count()
    thread_count = min(core_count, max_workers or MAX_THREADS)
    try:
        with (
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(thread_count, "map_parallel", _set_torch_threads, (1,)) as pool,
        ):
            yield from map_ordered(pool, function, items, thread_count)
    finally:
        _set_torch_threads(core_count)


def run_single_threaded[T, R](function: Callable[[T], R], item: T) -> R:
    """Return `function(item)` with BLAS and torch limited to one thread for the rest of the process."""
    threadpool_limits(1, "blas")
    _set_torch_threads(1)
    return function(item)


def map_ordered[T, R](
    executor: Executor, function: Callable[[T], R], items: Iterable[T], prefetch_count: int
) -> Iterator[R]:
    """Yield `function(item)` in order, with `prefetch_count` later items already submitted to `executor`.

    This replaces `Executor.map(buffersize=)`, which Python 3.12 lacks.
    """
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(executor.submit(function, item))
        if len(pending) > prefetch_count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _set_torch_threads(thread_count: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count)
