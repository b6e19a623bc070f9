"""Evaluation data in the log: the prediction for each frame before it was labeled, and the test frames.

Neither can be recomputed, so both are stored as edit details, which are backed up and merged with the labels.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labeltool.store import track_changes
from labeltool.store.consensus import consensus
from labeltool.store.database import append_edit
from labeltool.store.label import FrameId, Label
from labeltool.store.label_log import LabelSummary
from labeltool.store.project import Project
from labeltool.store.track import FIRST_TRACK_ID, Track
from labeltool.store.track_log import TrackSwap, read_track_edits
from labeltool_datasets.errors import translate_read_errors

RESERVE_EDIT_KIND = "reserve"
"""The edit kind that adds test frames. It cannot be undone, so the sample cannot be cherry-picked."""


class PriorPrediction(NamedTuple):
    frame_id: FrameId
    label_count: int
    """The number of frames confirmed before this one, excluding test frames."""
    joints: NDArray[np.float64]
    """(J, 3) world mm; NaN for joints without a prediction."""


def encode_prior_prediction(project: Project, joints: NDArray[np.float64]) -> str | None:
    """Return the `detail` of an edit that confirms a frame with the prediction `joints`, (J, 3) world mm."""
    positions_by_id = {
        project.joint_ids[name]: position.round(2).tolist()
        for name, position in zip(project.skeleton.joints, joints, strict=True)
        if np.isfinite(position).all()
    }
    return json.dumps(positions_by_id, separators=(",", ":")) if positions_by_id else None


def read_prior_predictions(project: Project, track: int = FIRST_TRACK_ID) -> list[PriorPrediction]:
    """Return the prediction at each frame's first confirmation of `track`, oldest first.

    Later predictions used the label. If a swap has since moved the label, the prediction was another hand's.
    """
    sql = """SELECT recording, frame, id, iif(kind = 'put', detail, NULL) FROM edits JOIN (
                 SELECT recording, frame, min(edit) AS first FROM versions
                 WHERE state = 'confirmed' AND track = ? GROUP BY recording, frame
             ) ON id = first ORDER BY id"""
    with project.database.connect() as connection:
        rows = connection.execute(sql, [track]).fetchall()
        swaps = [
            (edit_id, edit)
            for edit_id, edit, is_active in read_track_edits(connection)
            if is_active and isinstance(edit, TrackSwap) and track in edit.tracks
        ]

    def is_swapped(key: str, frame: int, edit_id: str) -> bool:
        return any(
            swap_id > edit_id and swap.recording_key == key and frame in swap.frames
            for swap_id, swap in swaps
        )

    names, test_frames = project.recordings.get_names_by_key(), set(read_test_frames(project))
    joint_ids = [project.joint_ids[name] for name in project.skeleton.joints]
    first_confirmations = [
        ((names[key], frame), None if is_swapped(key, frame, edit_id) else detail)
        for key, frame, edit_id, detail in rows
        if key in names
    ]
    with translate_read_errors(project.database.path, "a log of edits"):
        return [
            PriorPrediction(frame_id, label_count, _decode_joints(detail, joint_ids))
            for label_count, (frame_id, detail) in enumerate(
                row for row in first_confirmations if row[0] not in test_frames
            )
            if detail and not track_changes.is_import(detail)
        ]


def get_confirmed_label(project: Project, frame_id: FrameId, track: int = FIRST_TRACK_ID) -> Label | None:
    """Return the consensus label of `track` in `frame_id` if it is confirmed, else None."""
    label = consensus(project.labels.get_frame_labels(*frame_id, track), track).get(frame_id)
    return label if label and label.state == "confirmed" else None


def compute_placed_joint_errors(
    project: Project, frame_id: FrameId, joints: NDArray[np.float64], track: int = FIRST_TRACK_ID
) -> NDArray[np.float64] | None:
    """Return the (J,) distances in mm from `joints`, (J, 3) world mm, to the user labels of `frame_id`.

    Joints that were not placed in 3D get NaN. The result is None if `track` has no confirmed label there.
    """
    label = get_confirmed_label(project, frame_id, track)
    if label is None:
        return None
    names = project.skeleton.joints
    is_placed = [name in label.joints and label.joints[name].source == "placed" for name in names]
    return np.where(is_placed, np.linalg.norm(label.positions(names) - joints, axis=1), np.nan)


def reserve_test_frames(project: Project, frames: Iterable[FrameId], author: str) -> None:
    """Add `frames` to the test set permanently, which excludes their labels from training and fitting."""
    detail = json.dumps([[project.recordings[name].key, int(frame)] for name, frame in frames])
    with project.database.open_transaction() as connection:
        append_edit(connection, author, RESERVE_EDIT_KIND, detail=detail)


def read_test_frames(project: Project) -> list[FrameId]:
    """Return the test frames in the order in which they were sampled."""
    with project.database.connect() as connection:
        rows = connection.execute(
            "SELECT detail FROM edits WHERE kind = ? ORDER BY id", [RESERVE_EDIT_KIND]
        ).fetchall()
    names = project.recordings.get_names_by_key() if rows else {}
    with translate_read_errors(project.database.path, "a log of edits"):
        frame_ids = [
            (names[key], frame) for (detail,) in rows for key, frame in _decode_frames(detail) if key in names
        ]
    valid = [(name, frame) for name, frame in frame_ids if 0 <= frame < project.recordings[name].frame_count]
    return list(dict.fromkeys(valid))


def list_training_summaries(project: Project, track: Track) -> list[LabelSummary]:
    """Return the labels of `track` in any state, excluding test frames."""
    name, test_frames = track.recording.name, set(read_test_frames(project))
    labels = project.labels.list_summaries(name, track.id)
    return [label for label in labels if (name, label.frame) not in test_frames]


def get_training_frames(project: Project) -> set[FrameId]:
    """Return the frames with a confirmed label, excluding test frames."""
    confirmed = {
        (row.recording, row.frame) for row in project.labels.list_summaries() if row.state == "confirmed"
    }
    return confirmed - set(read_test_frames(project))


def check_detail(kind: str, detail: str | None) -> None:
    """Raise an exception unless this module can decode the `detail` of an untrusted edit of `kind`."""
    if kind == RESERVE_EDIT_KIND:
        _decode_frames(detail or "")
    elif kind == "put" and detail and track_changes.is_import(detail):
        track_changes.decode_changes(detail)
    elif kind == "put" and detail:
        _decode_joints(detail, list(json.loads(detail)))


def _decode_frames(detail: str) -> list[tuple[str, int]]:
    return [(str(key), int(frame)) for key, frame in json.loads(detail)]


def _decode_joints(detail: str, joint_ids: list[str]) -> NDArray[np.float64]:
    positions_by_id = json.loads(detail)
    return np.array([positions_by_id.get(joint, [np.nan] * 3) for joint in joint_ids], float).reshape(
        len(joint_ids), 3
    )
