"""Latency and memory of every editor action by project size, compared with napari-deeplabcut."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.context import NO_PEERS_NOTE, BenchmarkContext, BenchmarkTable
from benchmarks.resource_usage import measure_command

COLUMNS = ["Action", "Median, ms", "95th percentile, ms", "Median CPU ms", "Window memory, MB"]


def _parse_rows(output: str) -> list[list[str | float | None]]:
    return [[name, *values] for name, values in json.loads(output.splitlines()[-1]).items()]


def _measure_editor(context: BenchmarkContext, frame_count: int) -> BenchmarkTable:
    project = context.make_long_project(frame_count)
    usage = measure_command(
        [sys.executable, "-m", "benchmarks.editor_actions", project, context.sizes.rounds]
    )
    shutil.rmtree(project)
    note = (
        "From a real input event until its result is painted, in a window of 1366x768 that shows two views "
        "and the side view, while the worker trains. "
        f"With the workers, memory peaked at {usage.peak_mb:,.0f} MB."
    )
    return BenchmarkTable(f"The editor, on {frame_count:,} frames", COLUMNS, _parse_rows(usage.output), note)


def _measure_peer(context: BenchmarkContext, frame_count: int) -> BenchmarkTable:
    title = f"napari-deeplabcut, on {frame_count:,} frames"
    sizes = context.sizes
    if not context.peer_interpreter:
        return BenchmarkTable(title, COLUMNS, [], NO_PEERS_NOTE)
    command = [
        context.peer_interpreter,
        "-m",
        "benchmarks.peers.deeplabcut",
        context.make_directory(),
        frame_count,
        sizes.rounds,
    ]
    note = "It shows one view, and nothing trains. It runs on PySide6, since it fails on PyQt6."
    try:
        output = measure_command(command, sizes.timeout, env=os.environ | {"QT_API": "pyside6"}).output
    except subprocess.TimeoutExpired as error:
        output = error.output or "{}"
        note += f" It was stopped after {sizes.timeout} s."
    return BenchmarkTable(title, COLUMNS, _parse_rows(output), note)


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    for frame_count in context.sizes.editor_frames:
        yield _measure_editor(context, frame_count)
        yield _measure_peer(context, frame_count)
