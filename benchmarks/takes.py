"""Run the labeling loop on every take in a directory, through the public API, and report the errors."""

import argparse
import math
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import labeltool
from benchmarks import contact_sheet, recording
from benchmarks.context import BenchmarkTable
from benchmarks.labels import compute_interpolation_error
from benchmarks.peers import mediapipe_hands
from benchmarks.take_metrics import JOINT_COLUMNS, Comparison, compare_export, compute_metrics
from labeltool import progress
from labeltool.artifacts.landmarks import list_color_views
from labeltool.engine.color_models import load_hand_landmarker
from labeltool.store import Recording
from labeltool_datasets.errors import InputError

DECIMALS_BY_COLUMN = {
    "mean_mm": 1,
    "interpolation_mm": 1,
    "missing": 3,
    "failed": 3,
    "silently_failed": 3,
    "expected_over_actual": 2,
    "rank_correlation": 2,
    "wall_s": 0,
}
COLOR_DECIMALS_BY_COLUMN = {"ms_per_frame": 0, "mediapipe_mm": 1, "mediapipe_ms_per_frame": 0}
SHEET_FILENAME = "worst-frames.png"
_TAKE_LAYOUT = f"cam*/, {recording.CALIBRATION_FILENAME} and {recording.TRUTH_FILENAME}"


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.takes", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "directory", type=Path, metavar="DIRECTORY", help=f"contains takes: directories with {_TAKE_LAYOUT}"
    )
    add_argument("--budget", type=int, default=10, help="frames to label in each take (default: %(default)s)")
    add_argument(
        "--rounds", type=int, default=2, help="rounds of select, label and train (default: %(default)s)"
    )
    add_argument(
        "--seconds", type=float, default=120, help="training per take; 0 skips it (default: %(default)s)"
    )
    add_argument("--method", default="coverage", help="passed to select (default: %(default)s)")
    add_argument("--seed", type=int, default=0, help="passed to select (default: %(default)s)")
    add_argument("--recipe", default="default", help="passed to train (default: %(default)s)")
    add_argument(
        "--color", action="store_true", help="use the color images, and compare with MediaPipe Hands"
    )
    add_argument("--takes", type=lambda names: names.split(","), metavar="NAME,...", help="default: all")
    add_argument(
        "--output",
        type=Path,
        default=Path("build/takes", time.strftime("%Y%m%d-%H%M%S")),
        metavar="DIRECTORY",
        help="receives the projects, the exports and the contact sheet (default: build/takes/TIMESTAMP)",
    )
    arguments = parser.parse_args(argv)
    for name, minimum in (("budget", 0), ("rounds", 1), ("seconds", 0)):
        value = getattr(arguments, name)
        if not minimum <= value < math.inf:
            parser.error(f"--{name} must be finite and at least {minimum}, not {value}")
    return arguments


def find_takes(directory: Path, names: Sequence[str] | None) -> list[Path]:
    """Return the takes in `directory`, sorted by name; only those in `names`, if given."""
    candidates = sorted(path.parent for path in directory.glob(f"*/{recording.TRUTH_FILENAME}"))
    takes = {
        path.name: path
        for path in candidates
        if (path / recording.CALIBRATION_FILENAME).is_file() and recording.find_camera_directories(path)
    }
    if not takes:
        raise InputError(f"{directory} has no subdirectory with {_TAKE_LAYOUT}.")
    if unknown_names := sorted(set(names or ()) - set(takes)):
        raise InputError(f"--takes: {directory} has no take {unknown_names[0]!r}, only {', '.join(takes)}.")
    return [path for name, path in takes.items() if not names or name in names]


def run_labeling_rounds(project_path: Path, truth: np.ndarray, arguments: argparse.Namespace) -> list[int]:
    """Alternate select, labels from `truth` (F, 21, 3) in world mm, and train. Return the labeled frames."""
    labels_path = project_path.with_name("labels.csv")
    table = pd.DataFrame(truth.reshape(len(truth), -1), columns=JOINT_COLUMNS)
    round_count = min(arguments.rounds, arguments.budget)
    labeled_frames: list[int] = []
    for round_index in range(round_count):
        frame_count = math.ceil((arguments.budget - len(labeled_frames)) / (round_count - round_index))
        selected = labeltool.select(project_path, frame_count, method=arguments.method, seed=arguments.seed)
        frames = [row["frame"] for row in selected]
        table.loc[frames].to_csv(labels_path, index_label="frame")
        labeltool.import_labels(project_path, labels_path, "truth")
        labels_path.unlink()
        labeled_frames += frames
        if arguments.seconds:
            labeltool.train(project_path, seconds=arguments.seconds / round_count, recipe=arguments.recipe)
    return labeled_frames


def measure_mediapipe(imported: Recording, comparison: Comparison) -> dict[str, float]:
    """Return the peer's metrics on the frames of `comparison`; none without color or the models."""
    if not list_color_views(imported) or (landmarker := load_hand_landmarker()) is None:
        return {}
    start_time = time.monotonic()
    joints = mediapipe_hands.estimate_poses(landmarker, imported)
    seconds = time.monotonic() - start_time
    return {
        "mediapipe_mm": replace(
            comparison, predicted_joints=joints[comparison.frames]
        ).penalized_errors.mean(),
        "mediapipe_ms_per_frame": 1000 * seconds / len(joints),
    }


def run_take(take: Path, arguments: argparse.Namespace) -> tuple[dict[str, float], Image.Image]:
    """Return the take's metrics by column name, and its row of the contact sheet."""
    truth = recording.read_truth(take / recording.TRUTH_FILENAME)
    if not np.isfinite(truth).all():
        raise InputError(
            f"{take / recording.TRUTH_FILENAME} has empty cells. Give every joint of every frame."
        )
    if arguments.budget >= len(truth):
        raise InputError(f"--budget {arguments.budget} leaves none of the {len(truth)} frames to score.")
    output_directory = arguments.output / take.name
    output_directory.mkdir(parents=True)
    project_path, export_path = output_directory / "project", output_directory / "poses.csv"

    start_time = time.monotonic()
    (imported,) = labeltool.import_recording(
        project_path,
        recording.find_camera_directories(take),
        calibration=take / recording.CALIBRATION_FILENAME,
        pictures=arguments.color,
    )
    if imported.frame_count != len(truth):
        raise InputError(
            f"{take} has {imported.frame_count} frames, but {recording.TRUTH_FILENAME} has {len(truth)} rows."
        )
    labeled_frames = run_labeling_rounds(project_path, truth, arguments)
    propagate_start_time = time.monotonic()
    labeltool.propagate(project_path)
    propagate_seconds = time.monotonic() - propagate_start_time
    labeltool.export(project_path, export_path)
    wall_seconds = time.monotonic() - start_time

    comparison = compare_export(export_path, truth, labeled_frames)
    metrics = compute_metrics(comparison) | {"interpolation_mm": math.nan, "wall_s": wall_seconds}
    if arguments.budget >= 2:
        metrics["interpolation_mm"] = compute_interpolation_error(truth, arguments.budget)
    if arguments.color:
        metrics |= {
            "ms_per_frame": 1000 * propagate_seconds / len(truth),
            **measure_mediapipe(imported, comparison),
        }
    return metrics, contact_sheet.draw_worst_frames(take.name, imported, comparison)


def format_table(metrics_by_take: dict[str, dict[str, float]], arguments: argparse.Namespace) -> str:
    """Return a Markdown table of `metrics_by_take`. A metric that is absent or NaN is shown as a dash."""
    rows, decimals_by_column = [], DECIMALS_BY_COLUMN | (COLOR_DECIMALS_BY_COLUMN if arguments.color else {})
    for name, metrics in metrics_by_take.items():
        cells = []
        for column, decimals in decimals_by_column.items():
            value = metrics.get(column, math.nan)
            cells.append(None if math.isnan(value) else f"{value:.{decimals}f}")
        rows.append([name, *cells])
    option_names = ("budget", "rounds", "seconds", "method", "seed", "recipe")
    options = (
        " ".join(f"--{name} {getattr(arguments, name)}" for name in option_names)
        + " --color" * arguments.color
    )
    return BenchmarkTable(
        "Takes", ["take", *decimals_by_column], rows, f"Options: `{options}`."
    ).to_markdown()


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 1 if a take raised InputError, which does not stop the other takes."""
    arguments = parse_arguments(argv)
    takes = find_takes(arguments.directory, arguments.takes)
    for take in takes:
        # An earlier run's labels and models would change the result.
        path = arguments.output / take.name
        if path.exists():
            raise InputError(f"{path} already exists. Remove it, or pass another --output.")

    metrics_by_take: dict[str, dict[str, float]] = {take.name: {} for take in takes}
    sheet_rows = []
    with progress.redirect(lambda *_: None):
        for take in takes:
            progress.show_info(f"Running {take.name}.")
            try:
                metrics_by_take[take.name], sheet_row = run_take(take, arguments)
            except InputError as error:
                progress.show_warning(f"{take.name} failed: {error}")
            else:
                sheet_rows.append(sheet_row)
    print(format_table(metrics_by_take, arguments))
    if sheet_rows:
        contact_sheet.stack_rows(sheet_rows).save(arguments.output / SHEET_FILENAME)
        progress.show_info(f"Wrote {arguments.output / SHEET_FILENAME}.")
    return 0 if len(sheet_rows) == len(takes) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        sys.exit(f"Error: {error}")
