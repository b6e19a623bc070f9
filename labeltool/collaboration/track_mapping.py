"""Matching the tracks of two copies of a recording by the hand that they follow.

Their IDs differ if each copy added a track for the same hand, and one ID follows different hands if the
copies were imported separately.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import numpy as np

from labeltool.io.hand_instances import compute_pose_distance
from labeltool.io.track_evidence import MAX_TRACK_DISTANCE_MM, TrackEvidence, sample_items
from labeltool.store import Project, Recording, Track, track_changes, track_log
from labeltool.store.database import DatabaseRow
from labeltool.store.limits import MAX_TRACK_ID, MIN_RANDOM_TRACK_ID
from labeltool.store.track_log import TrackEdit, TrackSwap
from labeltool_datasets.errors import translate_read_errors
from labeltool_datasets.source import Handedness

TrackMapping = dict[int, int | None]
"""Our track ID by theirs, where the two differ. None omits a track that no label or track edit names."""

_SHARED_VERSION_SCORE, _SAME_ID_SCORE, _POSITION_SCORE, _UNLABELED_SCORE = 100.0, 10.0, 4.0, 0.1
_REMOVAL_MISMATCH_FACTOR = 0.5
"""Scales the position score if only one of two tracks is removed, since it may duplicate another."""


def map_tracks(
    project: Project, other: Project, connection: sqlite3.Connection, ours: Recording, theirs: Recording
) -> TrackMapping:
    """Return the mapping from the tracks of `theirs` to those of `ours`, including removed ones.

    `connection` reads `other`.
    """
    with project.database.connect() as our_connection:
        our_edits = _read_track_edits(project, our_connection, ours.key)
    their_edits = _read_track_edits(other, connection, ours.key)
    shared_ids = dict(_find_shared_tracks(project, connection, ours.key))
    for edit_id in sorted(their_edits.keys() & our_edits.keys()):
        shared_ids.update(zip(their_edits[edit_id].tracks, our_edits[edit_id].tracks, strict=False))
    our_ids, their_ids = (list(each.read_track_properties()) for each in (ours, theirs))
    sql = "SELECT DISTINCT track FROM versions WHERE recording = ?"
    logged_ids = {track_id for (track_id,) in connection.execute(sql, [ours.key])}
    logged_ids.update(track_id for edit in their_edits.values() for track_id in edit.tracks)
    if set(their_ids) <= set(our_ids) and all(shared_ids.get(each) == each for each in logged_ids):
        return {}
    from scipy.optimize import linear_sum_assignment

    # The tracks of the two copies differ by design in the frames that only one copy has swapped.
    is_swapped = np.zeros(ours.frame_count, bool)
    for edit_id in their_edits.keys() ^ our_edits.keys():
        if isinstance(edit := their_edits.get(edit_id) or our_edits[edit_id], TrackSwap):
            is_swapped[edit.start : edit.stop] = True
    our_tracks = [TrackEvidence(project, Track(ours, each)) for each in our_ids]
    their_tracks = [TrackEvidence(other, Track(theirs, each)) for each in their_ids]
    scores = np.array([_score_tracks(track, our_tracks, is_swapped) for track in their_tracks])
    for their_id, our_id in shared_ids.items():
        if their_id in their_ids and our_id in our_ids:
            scores[their_ids.index(their_id), our_ids.index(our_id)] = _SHARED_VERSION_SCORE
    mapping: TrackMapping = {
        their_ids[row]: our_ids[column]
        for row, column in zip(*linear_sum_assignment(scores, maximize=True), strict=True)
        if scores[row, column] > 0
    }
    used_ids = {*our_ids, *their_ids, *logged_ids}
    for track_id in sorted(set(their_ids) & set(our_ids) - mapping.keys()):
        new_id = secrets.choice(sorted(set(range(MIN_RANDOM_TRACK_ID, MAX_TRACK_ID + 1)) - used_ids))
        mapping[track_id] = new_id if track_id in logged_ids else None
        used_ids.add(new_id)
    return {their_id: our_id for their_id, our_id in mapping.items() if their_id != our_id}


def map_versions(rows: Iterable[DatabaseRow], mappings: Mapping[str, TrackMapping]) -> Iterator[DatabaseRow]:
    """Yield the `rows` of the versions table with our track IDs. `mappings` is by recording key."""
    for key, frame, track_id, *fields in rows:
        yield key, frame, mappings.get(key, {}).get(track_id, track_id), *fields


def map_edits(rows: Iterable[DatabaseRow], mappings: Mapping[str, TrackMapping]) -> Iterator[DatabaseRow]:
    """Yield the `rows` of the edits table with our track IDs. `mappings` is by recording key."""
    for *fields, detail in rows:
        yield *fields, _map_detail(fields[2], detail, mappings)


def _map_detail(kind: str, detail: str | None, mappings: Mapping[str, TrackMapping]) -> str | None:
    if detail and kind == track_log.TRACK_EDIT_KIND:
        edit = track_log.decode_track_edit(detail)
        ids = {key: value for key, value in mappings.get(edit.recording_key, {}).items() if value is not None}
        return track_log.encode_track_edit(
            track_log.replace_track_ids(edit, lambda each: ids.get(each, each))
        )
    if kind == "put" and (changes := track_changes.decode_changes(detail)):
        return track_changes.encode_changes(
            [
                change._replace(track=track_id)
                for change in changes
                if (track_id := mappings.get(change.recording_key, {}).get(change.track, change.track))
                is not None
            ]
        )
    return detail


def _read_track_edits(project: Project, connection: sqlite3.Connection, key: str) -> dict[str, TrackEdit]:
    """Return by edit ID the track edits of the recording `key`. `connection` reads `project`."""
    with translate_read_errors(project.database.path, "a log of edits"):
        edits = track_log.read_track_edits(connection)
    return {edit_id: edit for edit_id, edit, _ in edits if edit.recording_key == key}


def _find_shared_tracks(
    project: Project, connection: sqlite3.Connection, key: str
) -> Iterator[tuple[int, int]]:
    """Yield their and our ID of each track whose first or last label version is in both copies."""
    select = """SELECT track, frame, annotator, edit, body, {}(rowid) FROM versions
                WHERE recording = ? AND body NOT NULL GROUP BY track"""
    lookup = """SELECT track FROM versions WHERE (recording, frame, annotator, edit, body) = (?, ?, ?, ?, ?)
                ORDER BY track != ?"""
    rows = chain.from_iterable(connection.execute(select.format(each), [key]) for each in ("max", "min"))
    with project.database.connect() as our_connection:
        for track_id, *version, _ in rows:
            if match := our_connection.execute(lookup, [key, *version, track_id]).fetchone():
                yield track_id, match[0]


def _score_tracks(
    theirs: TrackEvidence, our_tracks: list[TrackEvidence], is_swapped: np.ndarray
) -> list[float]:
    """Return the evidence that `theirs` follows the hand of each of `our_tracks`; 0 if it does not.

    The frames with `is_swapped` (F,) are compared only if there are no others.
    """
    frames = sorted({summary.frame for summary in theirs.summaries}) or theirs.known_frames
    frames = frames or np.flatnonzero(np.isfinite(theirs.centers[:, 0])).tolist()
    frames = sample_items([frame for frame in frames if not is_swapped[frame]] or frames)
    distances = np.reshape(
        [[_compute_distance(theirs, ours, frame) for ours in our_tracks] for frame in frames],
        (len(frames), len(our_tracks)),
    )
    is_removed = np.array([ours.track.is_removed for ours in our_tracks])
    # A removed track that duplicates a current one must not take frames from it.
    min_current, min_removed = (
        np.fmin.reduce(distances[:, columns], axis=1, keepdims=True, initial=MAX_TRACK_DISTANCE_MM)
        for columns in (~is_removed, is_removed)
    )
    known_counts = np.isfinite(distances).sum(0)
    shares = (distances <= np.where(is_removed, min_removed, min_current)).sum(0) / known_counts.clip(1)
    is_mismatch = is_removed != theirs.track.is_removed
    weights = _POSITION_SCORE * np.where(is_mismatch, _REMOVAL_MISMATCH_FACTOR, 1)
    hand = _get_fixed_hand(theirs)
    scores = [
        weight * share * (share > 0.5 and (hand is None or _get_fixed_hand(ours) in (hand, None)))
        for ours, share, weight in zip(our_tracks, shares, weights, strict=True)
    ]
    for column, ours in enumerate(our_tracks):
        if ours.track.id != theirs.track.id:
            continue
        # Labels away from a track may correct its detection, so their shape must contradict it too.
        our_hand = ours.labeled_hand or (ours.current_hand if max(scores) > scores[column] else None)
        is_other_hand = theirs.labeled_hand and our_hand and theirs.labeled_hand != our_hand
        # A removal must not apply to a track that is elsewhere.
        is_elsewhere = is_mismatch[column] and known_counts[column] and shares[column] <= 0.5
        if is_other_hand or is_elsewhere:
            scores[column] = 0
        else:
            scores[column] += _SAME_ID_SCORE if theirs.summaries else _UNLABELED_SCORE
    return scores


def _compute_distance(first: TrackEvidence, second: TrackEvidence, frame: int) -> float:
    """Return the distance in mm between two tracks' poses in `frame`, else their centers; NaN if unknown."""
    distance = compute_pose_distance(first.get_joints(frame) - second.get_joints(frame))
    return (
        float(np.linalg.norm(first.centers[frame] - second.centers[frame]))
        if np.isnan(distance)
        else distance
    )


def _get_fixed_hand(track: TrackEvidence) -> Handedness | None:
    return track.labeled_hand or track.stored_hand
