"""Anipose's 3D CSV, which movement also loads."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from labeltool_datasets.annotations.csv_table import CsvTable, format_csv_line, format_number_cells
from labeltool_datasets.annotations.joint_matching import JointMatcher
from labeltool_datasets.annotations.keypoint_record import KeypointRecord, RecordSource
from labeltool_datasets.annotations.pose_sequence import PoseSequence, require_single_sequence
from labeltool_datasets.annotations.pose_table import find_joint_columns, find_table, iterate_frame_rows

SUFFIX = ".csv"

_TRANSFORM_COLUMNS = [
    *(f"M_{row}{column}" for row in range(3) for column in range(3)),
    *(f"center_{axis}" for axis in range(3)),
]
_IDENTITY_TRANSFORM = (1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0)
_JOINT_FIELDS = ("x", "y", "z", "error", "ncams", "score")


def read(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord] | None:
    return _read_records(table, matcher) if (table := find_table(path, ["fnum"])) else None


def _read_records(table: CsvTable, matcher: JointMatcher) -> Iterator[KeypointRecord]:
    columns_by_name = find_joint_columns(table)
    joints = matcher.match_joints(dict.fromkeys(columns_by_name, table.path))
    score_columns = {name: table.find_column(f"{name}_score") for name in columns_by_name}
    transform_columns = [
        column for name in _TRANSFORM_COLUMNS if (column := table.find_column(name.lower())) is not None
    ]
    for key, row in iterate_frame_rows(table, "fnum"):
        # Anipose stores M·X - center in user-defined axes, where X is in the calibration's frame.
        values = np.array(table.get_point(row, transform_columns) or _IDENTITY_TRANSFORM, float)
        inverse_rotation = np.linalg.inv(values[:9].reshape(3, 3))
        center = values[9:]
        for name, columns in columns_by_name.items():
            if point := table.get_point(row, columns):
                position = tuple(inverse_rotation @ (point + center))
                score_column = score_columns[name]
                is_predicted = score_column is not None and table.get_float(row, score_column) < 1
                source: RecordSource | None = "machine" if is_predicted else None
                yield KeypointRecord(row.location, joints[name], "xyz", position, key.frame, source=source)


def write(path: Path, sequences: Iterable[PoseSequence]) -> None:
    sequence = require_single_sequence(sequences, "Anipose")
    view = sequence.views[0]
    pixels_per_mm = sequence.cameras[view].fx / np.abs(sequence.project_to_view(view)[..., 2])
    camera_counts = np.where(sequence.sources > 0, len(sequence.cameras), np.nan)
    values = np.dstack(
        [
            sequence.joints,
            np.nan_to_num(sequence.error) * pixels_per_mm,
            camera_counts,
            sequence.compute_scores(),
        ]
    )
    header = [f"{joint}_{field}" for joint in sequence.skeleton.joints for field in _JOINT_FIELDS]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(format_csv_line([*header, *_TRANSFORM_COLUMNS, "fnum"]) + "\n")
        # Readers use the row index as the frame index, so an excluded frame is written as an empty row.
        for frame, row in enumerate(values):
            file.write(f"{format_number_cells([*row.ravel().tolist(), *_IDENTITY_TRANSFORM])},{frame}\n")
