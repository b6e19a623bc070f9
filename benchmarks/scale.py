"""Time, memory and open files of the commands by project size, and the cost of an incremental change."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import recording
from benchmarks.context import BenchmarkContext, BenchmarkTable
from benchmarks.long_project import make_long_project, mark_as_propagated
from benchmarks.resource_usage import build_command, get_process_tree, measure_command
from labeltool import progress
from labeltool.demo import RECORDING_NAME, performance, simulate_labels
from labeltool.engine.posing.propagate import refresh
from labeltool.store import Project

MAX_RECORDING_LENGTH = 100_000
"""A project with more frames is split into recordings of a tenth of this length."""
MAX_OPEN_FILES = 128
ADDED_FRAME_COUNT = 300
"""The length of the recording that a step imports."""
STEPS = {
    "status": "status PROJECT",
    "select": "select PROJECT -n 10",
    "export to .csv": "export PROJECT OUT/poses.csv",
    "check --no-depth": "check PROJECT --no-depth",
    "check": "check PROJECT",
    "propagate, nothing changed": "propagate PROJECT",
    "import-labels, one": "import-labels PROJECT OUT/one.csv --annotator simulated --recording RECORDING",
    "propagate, one more label": "propagate PROJECT",
    f"import, {ADDED_FRAME_COUNT} more frames": "import PROJECT OUT/short --calibration CALIBRATION",
    "propagate, one more recording": "propagate PROJECT",
    "audit": "audit PROJECT",
    "train --seconds 10": "train PROJECT --seconds 10",
    "select, new model": "select PROJECT -n 10",
    "propagate, new model": "propagate PROJECT",
    "import, all frames": "import OUT/project OUT/long --calibration CALIBRATION",
}
FULL_PASS_STEPS = {"check", "audit", "propagate, new model", "import, all frames"}
"""The steps that process every frame or label."""
REFRESH_STEP = "refresh of 10 frames, in a warm process"


class StepCost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float | None = None
    open_files: int | None = None


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    for frame_count in context.sizes.scale:
        recording_count = (
            1 if frame_count <= MAX_RECORDING_LENGTH else frame_count // (MAX_RECORDING_LENGTH // 10)
        )
        yield BenchmarkTable(
            f"{frame_count:,} frames in {recording_count} recording{'s' * (recording_count > 1)}",
            ["Step", "Seconds", "CPU seconds", "Peak MB", "Open files"],
            [[step, *cost] for step, cost in _measure_steps(context, frame_count, recording_count)],
            "Each recording repeats the demo's, and has 100 labels. Memory includes child processes and "
            f"mapped files. Open files are sampled, and each process is limited to {MAX_OPEN_FILES}.",
        )


def _measure_steps(
    context: BenchmarkContext, frame_count: int, recording_count: int
) -> Iterator[tuple[str, StepCost]]:
    output_directory = context.make_directory()
    run_full_passes = frame_count <= context.sizes.whole
    make_long_project(output_directory / "generated", frame_count, recording_count)
    project = Project.open(output_directory / "generated")
    mark_as_propagated(project)
    recording.write_poses(output_directory / "one.csv", performance().joints[:1])
    _link_repeated_images(context.recording_directory, output_directory / "short", ADDED_FRAME_COUNT)
    _link_repeated_images(
        context.recording_directory, output_directory / "long", frame_count if run_full_passes else 0
    )
    substitutions = {
        "PROJECT": project.path,
        "RECORDING": RECORDING_NAME,
        "CALIBRATION": context.recording_directory / recording.CALIBRATION_FILENAME,
    }
    for step, line in STEPS.items():
        if run_full_passes or step not in FULL_PASS_STEPS:
            cost = _measure_step(build_command(line, output_directory, substitutions))
            yield step, cost
            progress.show_info(f"{frame_count:,} frames, {step}: {cost}")
    yield REFRESH_STEP, _measure_refresh(project)
    shutil.rmtree(output_directory)


def _measure_step(command: list[object]) -> StepCost:
    peak_open_files = 0
    before = os.times()

    def sample_open_files(pid: int) -> bool:
        nonlocal peak_open_files
        with suppress(psutil.Error):
            peak_open_files = max(
                [peak_open_files, *(process.num_fds() for process in get_process_tree(pid))]
            )
        return False

    def limit_open_files() -> None:
        import resource  # not available on Windows

        resource.setrlimit(resource.RLIMIT_NOFILE, (MAX_OPEN_FILES, MAX_OPEN_FILES))

    usage = measure_command(command, stop_condition=sample_open_files, preexec_fn=limit_open_files)
    after = os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return StepCost(usage.seconds, cpu_seconds, usage.peak_mb, peak_open_files)


def _measure_refresh(project: Project) -> StepCost:
    queued = project.queue.get_pending_frames()[:10]
    refresh(project, queued[:1])
    simulate_labels(project, RECORDING_NAME, performance().joints, [1])
    start_time, start_cpu = time.perf_counter(), time.process_time()
    refresh(project, queued)
    return StepCost(time.perf_counter() - start_time, time.process_time() - start_cpu)


def _link_repeated_images(source: Path, directory: Path, frame_count: int) -> None:
    """Fill `directory` with `frame_count` links to the images in `source`, in forward then reverse order."""
    for camera in recording.find_camera_directories(source):
        images = sorted(camera.iterdir())
        images += images[::-1]
        (directory / camera.name).mkdir(parents=True)
        for frame in range(frame_count):
            image = images[frame % len(images)]
            (directory / camera.name / f"{frame:07}{image.suffix}").symlink_to(image)
