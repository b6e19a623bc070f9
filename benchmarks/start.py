"""Startup time of `labeltool demo`: after installation, when no kernel is compiled, and on later runs."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.context import BenchmarkContext, BenchmarkTable
from benchmarks.resource_usage import get_process_tree, measure_command
from labeltool.store import Project

TIMEOUT_SECONDS = 300


def _has_worker(pid: int) -> bool:
    """Return whether `pid` has a worker process, which starts after the window shows the project."""
    with suppress(psutil.Error):
        return any("labeltool.jobs.server" in process.cmdline() for process in get_process_tree(pid))
    return False


def measure_startup(directory: Path, environment: dict[str, str]) -> list[float]:
    """Return the seconds until the window shows the project, and until the first frames are suggested."""
    window_seconds = None
    start_time = time.perf_counter()

    def has_suggestions(pid: int) -> bool:
        nonlocal window_seconds
        if window_seconds is None and _has_worker(pid):
            window_seconds = time.perf_counter() - start_time
        return window_seconds is not None and bool(Project.open(directory).queue.get_pending_frames())

    command = [sys.executable, "-m", "labeltool", "demo", directory]
    usage = measure_command(command, TIMEOUT_SECONDS, has_suggestions, env=os.environ | environment)
    if window_seconds is None:
        raise RuntimeError("The demo opened no window. Run this on a display, or through `make benchmark`.")
    return [window_seconds, usage.seconds]


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    empty_kernel_cache = {"NUMBA_CACHE_DIR": str(context.make_directory())}
    empty_caches = {
        "NUMBA_CACHE_DIR": str(context.make_directory()),
        "PYTHONPYCACHEPREFIX": str(context.make_directory()),
    }
    environments = {
        "First start, as pip installs": empty_kernel_cache,
        "First start with no .pyc file, not even the standard library's": empty_caches,
        "Later starts": empty_kernel_cache,
    }
    yield BenchmarkTable(
        "From `labeltool demo`, including the rendering of its recording",
        ["", "To the window, s", "To the first suggestion, s"],
        [
            [name, *measure_startup(context.make_directory().resolve() / "demo", environment)]
            for name, environment in environments.items()
        ],
    )
