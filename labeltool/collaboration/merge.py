"""Merging the labels of another copy of the project."""

import math
import sqlite3
from dataclasses import dataclass

from labeltool.artifacts.track_names import get_handedness
from labeltool.collaboration.conflicts import Conflict, conflicts
from labeltool.collaboration.track_mapping import TrackMapping, map_edits, map_tracks, map_versions
from labeltool.store import Project, ProjectLike, Recording, Track, as_project, heads, transfer
from labeltool.store.recalibration import convert_rigs
from labeltool.store.recording_edits import copy_missing_properties
from labeltool.store.track import FIRST_TRACK_ID
from labeltool.store.validation import DatabaseValidator
from labeltool_datasets.errors import InputError, translate_read_errors


@dataclass(frozen=True)
class MergeResult:
    edits: int
    """The number of new edits."""
    conflicts: list[Conflict]
    """All conflicts in the project after the merge."""
    notes: list[str]


def merge(project: ProjectLike, other: ProjectLike) -> MergeResult:
    """Add the labels, history, joint changes, tracks and queue of another copy of the project.

    Merging is commutative and idempotent. Tracks that follow the same hand become one.

    Parameters
    ----------
    project
        The project to merge into, or its directory.
    other
        The other copy, which is only read.

    Returns
    -------
    MergeResult
        The number of new `edits`, the project's `conflicts`, and `notes` on differences between the copies.
    """
    project, other = as_project(project), as_project(other, migrate=False)
    if project.path.samefile(other.path):
        raise InputError(f"{other.path} is the project itself. Name another copy to merge from.")
    notes = _check_compatibility(project, other)
    shared_recordings = [
        (project.recordings[name], theirs)
        for name, theirs in other.recordings.items()
        if name in project.recordings
    ]

    def copy_recording_properties() -> None:
        for ours, theirs in shared_recordings:
            copy_missing_properties(theirs, ours, mappings[ours.key])

    with other.database.open_snapshot() as connection:
        mappings = {
            ours.key: map_tracks(project, other, connection, ours, theirs)
            for ours, theirs in shared_recordings
        }
        for ours, theirs in shared_recordings:
            notes += [
                f"{ours.name!r} has another {difference} in {other.path}, and stays as it is here."
                for difference in _list_property_differences(ours, theirs, mappings[ours.key])
            ]
            notes += _describe_handedness(project, other, ours, mappings[ours.key])
        track_ids = {
            ours.key: {*ours.read_track_properties(), *theirs.read_track_properties()}
            for ours, theirs in shared_recordings
        }
        for key, track_id in _list_undone_tracks(connection):
            track_ids.get(key, set()).add(track_id)
        for key, mapping in mappings.items():
            track_ids[key].update(filter(None, mapping.values()))
        validator = DatabaseValidator(
            project.first_skeleton, project.recordings, other.database.path, track_ids
        )
        project.backups.make()
        rows = transfer.read_all_rows(connection)
        if any(mappings.values()):
            with translate_read_errors(other.database.path, "a log of edits"):
                rows = rows._replace(edits=list(map_edits(rows.edits, mappings)))
            rows = rows._replace(versions=map_versions(rows.versions, mappings))
        edits = transfer.merge_rows(project.database, rows, validator, copy_recording_properties)
    project.labels.update_removed_tracks()
    project.reload_skeleton()
    if edits:
        project.backups.record_edit()
    return MergeResult(edits, conflicts(project), notes)


def _list_undone_tracks(connection: sqlite3.Connection) -> list[tuple[str, int]]:
    """Return the recording key and ID of each track whose labels are all undone, so that it may be gone."""
    is_active = heads.IS_ACTIVE_SQL.format(edit="versions.edit")
    sql = f"""SELECT recording, track FROM versions WHERE track != {FIRST_TRACK_ID}
              GROUP BY recording, track HAVING NOT max({is_active})"""
    return connection.execute(sql).fetchall()


def _check_compatibility(project: Project, other: Project) -> list[str]:
    """Raise InputError unless `other` is a copy of `project`; return notes on their differences."""
    if differing_joints := set(project.first_skeleton.joints) ^ set(other.first_skeleton.joints):
        raise InputError(
            f"{other.path} began with other keypoints than {project.path} "
            f"({', '.join(sorted(differing_joints))}). "
            "Export its labels and import them with `labeltool import-labels`."
        )
    # Two annotators' subsets may contain different recordings.
    if not (project.recordings.keys() & other.recordings.keys() or (project.annotator and other.annotator)):
        raise InputError(
            f"{other.path} shares no recording with {project.path}. Name a copy of the same project."
        )
    notes = []
    for name, theirs in other.recordings.items():
        ours = project.recordings.get(name)
        if ours is None:
            notes.append(
                f"{name!r} is only in {other.path}. For its labels, import it here too and merge again."
            )
        elif ours.key != theirs.key:
            raise InputError(
                f"The recording {name!r} holds different frames in {other.path} and {project.path}. "
                "Merge only copies that were imported from the same files."
            )
        elif theirs.rig.digest not in {rig.digest for rig in ours.rigs} or theirs.rig.lags != ours.rig.lags:
            notes.append(
                f"{name!r} has another calibration in {other.path}. Its labels are converted to the one "
                "here, except for keypoints without clicks on which the two calibrations disagree."
            )
        if ours:
            _check_depth_units(project, other, ours, theirs)
        # A project subset only forwards the labels of recordings that it lacks.
        if ours or not project.annotator:
            _check_pairing(project, other, ours, theirs)
    return notes


def _list_property_differences(ours: Recording, theirs: Recording, mapping: TrackMapping) -> list[str]:
    """Name the color cameras, subjects and later tracks' handedness that both copies set differently."""
    pairs = {
        f"color camera for {camera.name!r}": (our_camera, their_camera)
        for camera, our_camera, their_camera in zip(
            ours.cameras, ours.color_cameras, theirs.color_cameras, strict=False
        )
    }
    our_tracks = ours.read_track_properties()
    their_tracks = {mapping.get(key, key): value for key, value in theirs.read_track_properties().items()}
    return [name for name, (first, second) in pairs.items() if first and second and first != second] + [
        f"{name} for track {track_id}"
        for track_id in our_tracks
        if track_id in their_tracks
        for name, first, second in zip(
            ("handedness", "subject"), our_tracks[track_id], their_tracks[track_id], strict=True
        )
        if first and second and first != second and (name, track_id) != ("handedness", FIRST_TRACK_ID)
    ]


def _describe_handedness(
    project: Project, other: Project, ours: Recording, mapping: TrackMapping
) -> list[str]:
    """Return a note if the copies differ in the handedness of the hand that our first track follows."""
    their_id = next((key for key, value in mapping.items() if value == FIRST_TRACK_ID), FIRST_TRACK_ID)
    our_track, theirs = Track(ours), Track(other.recordings[ours.name], their_id)
    is_same_hand = mapping.get(their_id, their_id) == FIRST_TRACK_ID
    if not is_same_hand or our_track.is_removed or theirs.hand in (None, get_handedness(project, our_track)):
        return []
    return [
        f"{ours.name!r} has the handedness {theirs.hand} in {other.path}, and stays "
        f"{our_track.hand or 'auto'} here. If the copy is correct, run `labeltool set-hand`."
    ]


def _check_depth_units(project: Project, other: Project, ours: Recording, theirs: Recording) -> None:
    """Raise InputError if one calibration digest stands for different depth units in the two copies."""
    our_rigs = ours.rigs_by_digest
    if any(
        not math.isclose(rig.get_depth_gain(view), our_rigs.get(digest, rig).get_depth_gain(view))
        for digest, rig in convert_rigs(theirs, ours).items()
        for view in range(len(ours.cameras))
    ):
        raise InputError(
            f"{theirs.name!r} was first imported with another --depth-scale in {other.path} than in "
            f"{project.path}, so its labels cannot be converted. Once both copies have the same depth scale, "
            "export the labels with --people-only and import them with `labeltool import-labels`."
        )


def _check_pairing(project: Project, other: Project, ours: Recording | None, theirs: Recording) -> None:
    """Raise InputError if `other` has clicks in a view whose lag differs, so they refer to other images."""
    lags = ours.rig.lags if ours else (0,) * len(theirs.cameras)
    shifted_cameras = {
        camera.name
        for camera, our_lag, their_lag in zip(theirs.cameras, lags, theirs.rig.lags, strict=False)
        if our_lag != their_lag
    }
    if shifted_cameras and (clicked := shifted_cameras & other.labels.get_clicked_cameras(theirs.name)):
        fix = "Pair them alike with `labeltool calibrate` or its --revert" if ours else "Import it first"
        raise InputError(
            f"{theirs.name!r} is not paired in {project.path} as in {other.path}, whose clicks in "
            f"{', '.join(sorted(clicked))} would refer to other images. {fix}, or export the copy's 3D "
            "positions and import them with `labeltool import-labels`."
        )
