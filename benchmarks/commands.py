"""The time and peak memory of every command, each in a separate process."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from typer.core import TyperGroup
from typer.main import get_command

from benchmarks import recording
from benchmarks.context import RECORDING_NAME, BenchmarkContext, BenchmarkTable
from benchmarks.resource_usage import ResourceUsage, build_command, measure_command
from labeltool.cli.common import app
from labeltool.demo import RECORDING_NAME as DEMO_RECORDING_NAME
from labeltool.demo import performance, simulate_clicks

IMPORT_TO_EXPORT_LINES = (
    "import PROJECT TAKE --calibration CALIBRATION --name RECORDING",
    "propagate PROJECT",
    "export PROJECT OUT/poses.csv",
)
COMMAND_LINES = (
    "--help",
    "doctor",
    *IMPORT_TO_EXPORT_LINES,
    "status PROJECT",
    "select PROJECT -n 10",
    "import-labels PROJECT OUT/labels.csv --annotator ann",
    "train PROJECT --seconds 5",
    "propagate PROJECT --no-fit",
    "audit PROJECT --report OUT/audit.html",
    "export PROJECT OUT/poses.npz",
    "overlay PROJECT OUT/sheet.png",
    "evaluate OUT/poses.csv OUT/labels.csv",
    "models PROJECT",
    "accuracy PROJECT",
    "save-model PROJECT OUT/model",
    "predict OUT/model TAKE --calibration CALIBRATION -o OUT/predicted.csv",
    "split PROJECT ann bob",
    "take-away PROJECT OUT/bob --annotator bob",
    "merge PROJECT OUT/bob",
    "conflicts PROJECT",
    "settle PROJECT RECORDING 0 --keep ann",
    "joint add PROJECT elbow",
    "joint rename PROJECT elbow arm",
    "joint remove PROJECT arm",
    "backup PROJECT",
    "restore PROJECT --backup PRINTED",
    "check PROJECT",
    "check-rig PROJECT",
    "calibrate PROJECT",
)
"""In dependency order. PRINTED is replaced by the output of the previous command."""
SMALL_PROJECT_ONLY_COMMANDS = {"--help", "doctor", "import", "predict", "propagate", "train", "audit"}
"""The first two read no project, and the `scale` section measures the others on large projects."""
LABEL_COUNT = 25


def measure_commands(
    context: BenchmarkContext, project: Path, recording_name: str, truth: np.ndarray, skipped_lines: set[str]
) -> dict[str, ResourceUsage]:
    """Measure each of COMMAND_LINES except `skipped_lines`. `truth` is (F, 21, 3) in world mm."""
    output_directory = context.make_directory()
    recording_directory = context.recording_directory
    labels = np.array([simulate_clicks(truth, frame) for frame in range(LABEL_COUNT)])
    recording.write_poses(output_directory / "labels.csv", labels)
    substitutions = {
        "PROJECT": project,
        "TAKE": recording_directory,
        "CALIBRATION": recording_directory / recording.CALIBRATION_FILENAME,
        "RECORDING": recording_name,
    }
    usage = {}
    for line in COMMAND_LINES:
        if line not in skipped_lines:
            usage[line] = measure_command(build_command(line, output_directory, substitutions))
            substitutions["PRINTED"] = usage[line].output.strip()
    return usage


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    # Build the large project first, so that kernel compilation is not part of any measurement.
    large_project = context.make_long_project(context.sizes.large)
    small_usage = measure_commands(
        context, context.make_directory() / "project", RECORDING_NAME, context.true_joints, set()
    )
    skipped_lines = {line for line in COMMAND_LINES if line.split()[0] in SMALL_PROJECT_ONLY_COMMANDS}
    large_usage = measure_commands(
        context, large_project, DEMO_RECORDING_NAME, performance().joints, skipped_lines
    )
    shutil.rmtree(large_project)
    group = get_command(app)
    assert isinstance(group, TyperGroup)
    unmeasured_commands = sorted(set(group.commands) - {line.split()[0] for line in COMMAND_LINES})
    export_seconds = sum(small_usage[line].seconds for line in IMPORT_TO_EXPORT_LINES)
    yield BenchmarkTable(
        f"Commands on a small project ({context.description}) "
        f"and a large one ({context.sizes.large:,} frames)",
        ["Command", "Small, s", "Small, MB", "Large, s", "Large, MB"],
        [
            [f"`{line}`", *small_usage[line][:2], *large_usage.get(line, (None, None))[:2]]
            for line in COMMAND_LINES
        ],
        f"From `import` to exported poses took {export_seconds:.1f} s on the small project. The large "
        "project repeats the demo recording and starts with 100 labels; `scale` measures the omitted "
        "commands. Memory includes child processes and mapped files. "
        f"Not in this table: {', '.join(unmeasured_commands)}.",
    )
