"""Snapshots of exported points, which distinguish an unmodified prediction from a point that a user moved.

Other tools drop or overwrite a point's source, but keep its coordinates. A snapshot is an `.npz` with, for
each exported track i, its recording's name in `recordings[i]` and these arrays, where S is the world frame
and then each view:

- `cameras_i` (S,): camera names; "" for the world frame.
- `frames_i` (F,): ascending frame indices.
- `key_i` and `clock_i` (F,): `Recording.key`, and `Recording.clock` at those frames.
- `points_i` (S, F, J, 3): x, y, z in world mm, or u, v in pixels and depth in mm.
- `sources_i` (S, F, J): JointSource values.

A snapshot in the project omits the frames that earlier ones already hold, so the directory grows only with
poses that were never exported before. A sidecar is complete.
"""

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from labeltool.io.label_matching import LabelTarget
from labeltool.store import Project, Recording
from labeltool.store.atomic_io import replace_atomically, require_inside_project
from labeltool_datasets.annotations import anipose, coco, cvat, deeplabcut, sleap, uvd
from labeltool_datasets.annotations.keypoint_record import (
    MIN_UNCHANGED_JOINTS,
    KeypointRecord,
    RecordSource,
    parse_source,
)
from labeltool_datasets.annotations.pose_sequence import (
    EXPORTED_IMAGE_NAME,
    SOURCE_NAMES,
    JointSource,
    PoseSequence,
)
from labeltool_datasets.color_camera import COLOR_NAME_SUFFIX
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.synchronization import find_matches

SNAPSHOT_DIRECTORY_NAME = "exports"
SIDECAR_SUFFIX = ".sources.npz"

type _NamedSnapshot = tuple[str, dict[str, Any]]
"""A recording's name, and the arrays of one exported sequence."""

# These formats cannot store every source, so a sidecar snapshot is needed to import them elsewhere.
_SIDECAR_WRITERS = (anipose.write, deeplabcut.write, uvd.write)
# The pose table has checksums instead, and `.npz` cannot be imported.
_SNAPSHOT_WRITERS = (*_SIDECAR_WRITERS, coco.write, cvat.write, sleap.write)
# In pixels or mm. It allows for rounding to one decimal.
_TOLERANCE = 0.06
_CLOCK_TOLERANCE = 1e-4
# Users may keep their own exports in the same directory.
_SNAPSHOT_PATTERN = "[0-9a-f]" * 16 + ".npz"
_RECORD_SOURCES = [parse_source(name) for name in SOURCE_NAMES.tolist()]
_ARRAY_NAMES = ("cameras", "frames", "key", "clock", "points", "sources")

_PoseKey = tuple[LabelTarget, str | None, int]
"""One hand in one image."""


class SnapshotRecorder:
    """Collects the sequences passed to `write`, a format's writer, if that format needs a snapshot."""

    def __init__(self, project: Project, write: object) -> None:
        self._project, self._write = project, write
        self._snapshots: list[_NamedSnapshot] = []

    def record_sequences(self, sequences: Iterable[PoseSequence]) -> Iterator[PoseSequence]:
        for sequence in sequences:
            if self._write in _SNAPSHOT_WRITERS:
                recording = self._project.recordings[sequence.recording]
                self._snapshots.append((sequence.recording, _build_arrays(sequence, recording)))
            yield sequence

    def save_snapshot(self, export_path: Path) -> None:
        """Store the snapshot in the project, and next to `export_path` where that is not sufficient."""
        if not self._snapshots:
            return
        directory = require_inside_project(self._project.path, self._project.path / SNAPSHOT_DIRECTORY_NAME)
        # An existing sidecar describes the file that this export replaces.
        needs_sidecar = self._write in _SIDECAR_WRITERS or _get_sidecar_path(export_path).exists()
        try:
            directory.mkdir(exist_ok=True)
            if new_snapshots := self._omit_stored_frames(directory):
                content = self._serialize(new_snapshots)
                _write_file(directory / f"{hashlib.sha256(content).hexdigest()[:16]}.npz", content)
        except OSError:  # A read-only project can still be exported.
            needs_sidecar = True
        if needs_sidecar:
            _write_file(_get_sidecar_path(export_path), self._serialize(self._snapshots))

    def _omit_stored_frames(self, directory: Path) -> list[_NamedSnapshot]:
        """Return the snapshots without the frames that a snapshot in `directory` holds."""
        snapshots = list(self._snapshots)
        joints = {joint: column for column, joint in enumerate(self._project.skeleton.joints)}
        for path in directory.glob(_SNAPSHOT_PATTERN):
            # The frames of a damaged snapshot are stored again.
            with suppress(InputError), translate_read_errors(path, "a snapshot of an export"):
                stored_by_name = _load_snapshot(path, {name for name, _ in snapshots})
                for index, (name, _) in enumerate(snapshots):
                    for stored in stored_by_name.get(name, ()):
                        if stored["joints"] == joints:
                            snapshots[index] = name, _subtract_snapshot(snapshots[index][1], stored)
        return [(name, arrays) for name, arrays in snapshots if len(arrays["frames"])]

    def _serialize(self, snapshots: Sequence[_NamedSnapshot]) -> bytes:
        arrays = {
            f"{key}_{index}": array
            for index, (_, snapshot) in enumerate(snapshots)
            for key, array in snapshot.items()
        }
        buffer, names = io.BytesIO(), [name for name, _ in snapshots]
        np.savez(buffer, recordings=names, joints=self._project.skeleton.joints, **arrays)
        return buffer.getvalue()


def write_sidecar(project: Project, export_path: Path) -> None:
    """Copy the snapshot of the only export of `project`, if its format has one, next to `export_path`."""
    for snapshot_path in (project.path / SNAPSHOT_DIRECTORY_NAME).glob(_SNAPSHOT_PATTERN):
        _write_file(_get_sidecar_path(export_path), snapshot_path.read_bytes())


def restore_sources(
    project: Project,
    path: Path,
    matches: Sequence[tuple[LabelTarget, KeypointRecord]],
    trust_frame_indices: bool = False,
) -> list[tuple[LabelTarget, KeypointRecord]]:
    """Return `matches` of the label file `path`, with each record's `source` set from the snapshots.

    An unmodified point gets its exported source, and a moved point "human". Without a snapshot the file's own
    source applies. If it states none, a point on an exported image is a prediction and any other is "human".

    Unless `trust_frame_indices`, raise InputError if a frame index denoted another image in the export.
    """
    indices_by_pose: dict[_PoseKey, list[int]] = defaultdict(list)
    for index, (target, record) in enumerate(matches):
        if not record.is_source_final:
            indices_by_pose[_get_pose_key(target, record)].append(index)
    exported_sources: dict[int, set[RecordSource]] = defaultdict(set)
    exported_images, derived_poses, renumbered_poses = set(), set(), set()
    get_clock = cache(lambda name: project.recordings[name].clock)
    sidecar_path = _get_sidecar_path(path)
    snapshot_paths = [*sorted((project.path / SNAPSHOT_DIRECTORY_NAME).glob(_SNAPSHOT_PATTERN)), sidecar_path]
    for snapshot_path in filter(Path.is_file, snapshot_paths if indices_by_pose else []):
        is_sidecar = snapshot_path == sidecar_path
        with translate_read_errors(snapshot_path, "a snapshot of an export"):
            snapshots = _load_snapshot(snapshot_path, {target.recording for target, *_ in indices_by_pose})
            # Another project may have another name for the recording.
            default = next(iter(snapshots.values()), None) if is_sidecar and len(snapshots) == 1 else None
            for pose_key, indices in indices_by_pose.items():
                target, records = pose_key[0], [matches[index][1] for index in indices]
                tracks = snapshots.get(target.recording, default)
                if tracks is None:
                    continue
                recording = project.recordings[target.recording]
                camera = "" if target.view is None else recording.cameras[target.view].name
                camera += COLOR_NAME_SUFFIX * records[0].is_color
                rows = [_find_row(track["frames"], target.frame) for track in tracks]
                sources = _match_tracks(tracks, camera, rows, records)
                if not trust_frame_indices and tracks[0]["key"] != recording.key:
                    time = get_clock(recording.name)[target.frame]
                    clock_rows = [_find_row(track["clock"], time) for track in tracks]
                    if clock_rows != rows:
                        if sources and _is_derived(sources):
                            renumbered_poses.add(pose_key)
                        sources = _match_tracks(tracks, camera, clock_rows, records)
                if sources is None:
                    continue
                exported_images.add(target)
                if _is_derived(sources):
                    derived_poses.add(pose_key)
                elif not EXPORTED_IMAGE_NAME.search(records[0].image):
                    continue  # On other images, an equal point may be a coincidence.
                for index, source in zip(indices, sources, strict=True):
                    if source:
                        exported_sources[index] = (
                            {source} if is_sidecar else exported_sources[index] | {source}
                        )
    if pose_keys := renumbered_poses - derived_poses:
        name, frame = min(target[:2] for target, *_ in pose_keys)
        raise InputError(
            f"{path} was exported when frame {frame} of {name!r} was another image. Import it into a "
            "project with the recording as it was then, and transfer the labels as a pose table. If the "
            "file's frame indices are right, pass --numbering frame."
        )

    def choose_source(index: int, target: LabelTarget, record: KeypointRecord) -> RecordSource:
        if sources := exported_sources.get(index):
            # A prediction that is accepted between two exports is in both, with different sources.
            return next(
                source
                for source in (record.source, "machine", "accepted", "human")
                if source and source in sources
            )
        if _get_pose_key(target, record) in derived_poses:
            return "human"
        is_unverified = target not in exported_images and EXPORTED_IMAGE_NAME.search(record.image)
        return record.source or ("machine" if is_unverified else "human")

    return [
        (target, record._replace(source=choose_source(index, target, record)))
        for index, (target, record) in enumerate(matches)
    ]


def _get_pose_key(target: LabelTarget, record: KeypointRecord) -> _PoseKey:
    return target, record.individual, record.instance


def _is_derived(sources: Sequence[RecordSource | None]) -> bool:
    """Return whether enough of a pose's points are unmoved, given `sources` from `_match_points`."""
    return sum(map(bool, sources)) >= min(MIN_UNCHANGED_JOINTS, len(sources))


def _find_row(values: np.ndarray, value: float) -> int | None:
    """Return the index of `value` in the ascending `values`, or None."""
    row = int(find_matches(values, np.array([value]), _CLOCK_TOLERANCE)[0])
    return row if row >= 0 else None


def _subtract_snapshot(snapshot: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Return `snapshot` without the frames whose points and sources are equal in `stored`."""
    cameras = stored["cameras"].tolist()
    if stored["key"] != snapshot["key"] or not set(snapshot["cameras"]) <= set(cameras):
        return snapshot
    _, rows, stored_rows = np.intersect1d(snapshot["frames"], stored["frames"], return_indices=True)
    cells = np.ix_([cameras.index(camera) for camera in snapshot["cameras"]], stored_rows)
    points, stored_points = snapshot["points"][:, rows], stored["points"][cells]
    is_equal = ((points == stored_points) | np.isnan(points) & np.isnan(stored_points)).all(axis=-1)
    is_equal &= snapshot["sources"][:, rows] == stored["sources"][cells]
    is_stored = is_equal.all(axis=(0, 2)) & (snapshot["clock"][rows] == stored["clock"][stored_rows])
    axes = {"frames": 0, "clock": 0, "points": 1, "sources": 1}
    return snapshot | {key: np.delete(snapshot[key], rows[is_stored], axis) for key, axis in axes.items()}


def _get_sidecar_path(export_path: Path) -> Path:
    return export_path.with_name(export_path.name + SIDECAR_SUFFIX)


def _write_file(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary:
        temporary.write_bytes(content)


def _build_arrays(sequence: PoseSequence, recording: Recording) -> dict[str, Any]:
    points = np.array([sequence.joints, *map(sequence.project_to_view, sequence.views)], np.float32)
    sources = np.repeat(sequence.sources[None], len(points), axis=0)
    for (frame, view), clicks in sequence.clicks.items():
        if view in sequence.views:
            sources[1 + sequence.views.index(view), frame, list(clicks)] = JointSource.HUMAN
    frames = sequence.frame_indices
    return {
        "cameras": ["", *(sequence.cameras[view].name for view in sequence.views)],
        "frames": frames,
        "key": recording.key,
        "clock": recording.clock[frames],
        "points": points[:, frames],
        "sources": sources[:, frames],
    }


def _load_snapshot(path: Path, recordings: set[str]) -> dict[str, list[dict[str, Any]]]:
    """Return each track's arrays in the snapshot `path` by recording: `recordings`, or its only one."""
    with np.load(path, allow_pickle=False) as file:
        if sum(member.file_size for member in file.zip.infolist()) > path.stat().st_size:
            raise ValueError("it is compressed")
        names, joints = file["recordings"].tolist(), file["joints"].tolist()
        columns = {"joints": {joint: column for column, joint in enumerate(joints)}}
        tracks, is_single_recording = defaultdict(list), len(set(names)) == 1
        for index, name in enumerate(names):
            if name in recordings or is_single_recording:
                tracks[name].append({key: file[f"{key}_{index}"] for key in _ARRAY_NAMES} | columns)
        return dict(tracks)


def _match_tracks(
    tracks: Sequence[dict[str, Any]],
    camera: str,
    rows: Sequence[int | None],
    records: Sequence[KeypointRecord],
) -> list[RecordSource | None] | None:
    """Return `_match_points` for the one of `tracks` with the most unmoved points, whatever its name."""
    results = (_match_points(track, camera, row, records) for track, row in zip(tracks, rows, strict=True))
    return max(filter(None, results), key=lambda sources: sum(map(bool, sources)), default=None)


def _match_points(
    snapshot: dict[str, Any], camera: str, row: int | None, records: Sequence[KeypointRecord]
) -> list[RecordSource | None] | None:
    """Return the exported source of each of a pose's `records`, None if moved; or None if not exported."""
    if row is None or camera not in snapshot["cameras"]:
        return None
    space = snapshot["cameras"].tolist().index(camera)
    values = np.array([record.values for record in records])
    points = snapshot["points"][space, row, :, : values.shape[1]]
    is_equal = (np.abs(values[:, None] - points) <= _TOLERANCE).all(axis=-1)
    if not is_equal.any():
        return [None] * len(records)
    sources = np.where(is_equal, snapshot["sources"][space, row], JointSource.NONE)
    # A joint that has been renamed since the export is compared with all joints.
    columns = [snapshot["joints"].get(record.joint, slice(None)) for record in records]
    return [_RECORD_SOURCES[sources[index, column].max()] for index, column in enumerate(columns)]
