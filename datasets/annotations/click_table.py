"""The click table: a row per click, with frame, camera, joint, u and v."""

from collections.abc import Iterator
from pathlib import Path

from labeltool_datasets.annotations.csv_table import CsvTable, read_table
from labeltool_datasets.annotations.joint_matching import JointMatcher
from labeltool_datasets.annotations.keypoint_record import KeypointRecord, parse_source
from labeltool_datasets.annotations.pose_table import FRAME_COLUMNS, TRACK_COLUMN, iterate_frame_rows

_REQUIRED_COLUMNS = {"joint", "u", "v"}


def read(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord] | None:
    table = read_table(
        path, lambda cells: _REQUIRED_COLUMNS.issubset(cells) and not set(FRAME_COLUMNS).isdisjoint(cells)
    )
    return _read_records(table, matcher) if table else None


def _read_records(table: CsvTable, matcher: JointMatcher) -> Iterator[KeypointRecord]:
    camera_column, joint_column, occluded_column = map(table.find_column, ("camera", "joint", "occluded"))
    pixel_columns = [table.find_column(axis) or 0 for axis in "uv"]
    source_column, track_column = map(table.find_column, ("source", TRACK_COLUMN))
    joints = matcher.match_joints(
        {table.get_text(row, joint_column) or "": row.location for row in reversed(table.rows)}
    )
    for key, row in iterate_frame_rows(table):
        if pixel := table.get_point(row, pixel_columns):
            yield KeypointRecord(
                row.location,
                joints[table.get_text(row, joint_column) or ""],
                "uv",
                pixel,
                camera=table.get_text(row, camera_column),
                occluded=table.get_boolean(row, occluded_column),
                source=parse_source(table.get_text(row, source_column)),
                individual=table.get_text(row, track_column),
                **key._asdict(),
            )
