"""Measurement of the time and memory of a process and its descendants."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

REPOSITORY_ROOT = Path(__file__).parents[1]


class ResourceUsage(NamedTuple):
    seconds: float
    peak_mb: float
    """The maximum sum of the processes' resident memory, which includes the pages of mapped files."""
    output: str


def build_command(line: str, output_directory: Path, substitutions: Mapping[str, object]) -> list[object]:
    """Return the `labeltool` command for `line`, with `substitutions` and `output_directory` for OUT/."""
    arguments = [
        output_directory / token[4:] if token.startswith("OUT/") else substitutions.get(token, token)
        for token in line.split()
    ]
    return [sys.executable, "-m", "labeltool", *arguments]


def get_process_tree(pid: int) -> list[psutil.Process]:
    """Return the process `pid` and its descendants, except for zombies, which cannot be inspected."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        processes = [process, *process.children(recursive=True)]
        return [member for member in processes if member.status() != psutil.STATUS_ZOMBIE]
    return []


def measure_command(
    command: Sequence[object],
    timeout: float | None = None,
    stop_condition: Callable[[int], bool] = lambda pid: False,
    **options: Any,
) -> ResourceUsage:
    """Run `command` in the repository root until it exits or `stop_condition(pid)` is true.

    Raise TimeoutExpired after `timeout` seconds, and RuntimeError on a nonzero exit status. `options` is
    passed to Popen.
    """
    arguments = list(map(str, command))
    peak_bytes = 0
    start_time = time.perf_counter()
    with (
        tempfile.NamedTemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(arguments, stdout=output, stderr=errors, cwd=REPOSITORY_ROOT, **options) as process,
    ):
        try:
            while process.poll() is None and not stop_condition(process.pid):
                with suppress(psutil.Error):
                    resident_bytes = sum(member.memory_info().rss for member in get_process_tree(process.pid))
                    peak_bytes = max(peak_bytes, resident_bytes)
                if timeout and time.perf_counter() - start_time > timeout:
                    raise subprocess.TimeoutExpired(arguments, timeout, Path(output.name).read_text())
                # Sampling costs CPU time, so the interval grows with the elapsed time.
                time.sleep(min(0.005 + (time.perf_counter() - start_time) / 100, 0.1))
            seconds, return_code = time.perf_counter() - start_time, process.returncode
        finally:
            for member in get_process_tree(process.pid) if process.returncode is None else []:
                with suppress(psutil.Error):
                    member.kill()
        output.seek(0)
        errors.seek(0)
        if return_code:
            raise RuntimeError(f"`{' '.join(arguments)}` exited with status {return_code}:\n{errors.read()}")
        return ResourceUsage(seconds, peak_bytes / 1e6, output.read())
