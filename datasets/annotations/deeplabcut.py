"""DeepLabCut's CSV: user labels indexed by image path, or predictions indexed by frame."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, product
from pathlib import Path

import numpy as np

from labeltool_datasets.annotations.csv_table import (
    CsvTable,
    format_csv_line,
    format_number_cells,
    read_table,
)
from labeltool_datasets.annotations.joint_matching import JointMatcher
from labeltool_datasets.annotations.keypoint_record import KeypointRecord
from labeltool_datasets.annotations.pose_sequence import (
    PoseSequence,
    ProjectedPose,
    group_by_recording,
    iterate_images,
)
from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import MAX_JOINTS
from labeltool_datasets.skeleton import Skeleton, normalize_name

SUFFIX = ".csv"

_SCORER = "labeltool"


def read(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord] | None:
    table = read_table(path, lambda cells: len(cells) > 2 and "bodyparts" in cells[:2])
    return _read_records(table, matcher) if table else None


def _read_records(table: CsvTable, matcher: JointMatcher) -> Iterator[KeypointRecord]:
    coords = [normalize_name(cell) for cell in table.rows[0].cells] if table.rows else []
    x_columns = [column for column in range(len(coords)) if coords[column : column + 2] == ["x", "y"]]
    if not x_columns or not coords.count("x") == coords.count("y") == len(x_columns):
        raise InputError(f"{table.path} needs a 'coords' row of x, y pairs under its 'bodyparts' row.")
    locations = {table.columns[column]: table.path for column in x_columns}
    if len(locations) > MAX_JOINTS:
        raise InputError(f"{table.path} has {len(locations):,} keypoints. Keep at most {MAX_JOINTS}.")
    joints = matcher.match_joints(locations)
    individuals = next((row for row in table.preamble if "individuals" in map(normalize_name, row[:2])), [])
    # DeepLabCut lists the body parts that belong to no individual under "single".
    individual_by_column = {
        column: name for column, name in enumerate(individuals) if name and name != "single"
    }
    first_index_column = table.columns.index("bodyparts")
    for row in table.rows[1:]:
        index = "/".join(filter(None, row.cells[first_index_column : x_columns[0]]))
        # Predictions are indexed by frame, and only the file name identifies their video.
        frame, image = (int(index), table.path.name) if index.isdecimal() else (None, index)
        for column in x_columns:
            if pixel := table.get_point(row, (column, column + 1)):
                yield KeypointRecord(
                    row.location,
                    joints[table.columns[column]],
                    "uv",
                    pixel,
                    frame,
                    image=image,
                    source="machine" if "likelihood" in coords else None,
                    individual=individual_by_column.get(column),
                )


def write(path: Path, sequences: Iterable[PoseSequence]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, tracks in enumerate(group_by_recording(sequences)):
            first = tracks[0]
            individuals = first.track_names if len(first.track_names) > 1 else ()
            header = _format_header(first.skeleton, individuals)
            file.writelines(header if index == 0 else [])
            for _, images in groupby(iterate_images(tracks), lambda poses: poses[0].view):
                rows = [_format_row(poses, individuals) for poses in images]
                file.writelines(rows)
                if first.save_text:
                    # DeepLabCut expects a separate table in each image directory.
                    table_path = Path(rows[0].partition(",")[0]).with_name(f"CollectedData_{_SCORER}.csv")
                    first.save_text(str(table_path), "".join(header + rows))


def _format_header(skeleton: Skeleton, individuals: Sequence[str]) -> list[str]:
    """Return the header lines: those of a multi-animal project if there are `individuals`."""
    columns = product([_SCORER], individuals or [""], skeleton.joints, "xy")
    rows = dict(
        zip(("scorer", "individuals", "bodyparts", "coords"), zip(*columns, strict=True), strict=True)
    )
    if not individuals:
        del rows["individuals"]
    return [format_csv_line([name, *cells]) + "\n" for name, cells in rows.items()]


def _format_row(poses: Sequence[ProjectedPose], individuals: Sequence[str]) -> str:
    first = poses[0]
    pixels_by_track = {projected.sequence.track: projected.pixels for projected in poses}
    missing_pixels = np.full_like(first.pixels, np.nan)
    pixels = [pixels_by_track.get(name, missing_pixels) for name in individuals] or [first.pixels]
    image_path = first.sequence.export_image(first.frame, first.view)
    return f"{image_path},{format_number_cells(np.ravel(pixels).tolist())}\n"
