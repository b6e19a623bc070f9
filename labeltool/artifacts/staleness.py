"""Hashes of labels, and whether stored poses predate them. Imports neither SciPy nor numba."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from labeltool.artifacts.fingerprint import InputValues, read_fingerprint
from labeltool.artifacts.kinds import (
    DETECTIONS,
    KEYPOINT_DEFINITION,
    LABEL_INDEX,
    POSES,
    SUBJECT,
    get_joint_ids,
    list_tracks,
)
from labeltool.artifacts.landmarks import list_color_views
from labeltool.artifacts.model_registry import get_model_version
from labeltool.artifacts.reports import AuditFlags, load_flags
from labeltool.store import Project, Recording, Track
from labeltool.store.evaluation_log import list_training_summaries, read_test_frames
from labeltool.store.label_log import LabelSummary

MAX_CHANGED_FRACTION = 0.1
"""Parameters are learned again once a larger fraction of an annotator's or a joint's labels changes.

The keypoint definition's error falls with the square root of the label count, so 10% more labels reduce it by
5%.
"""


def are_poses_stale(project: Project, track: Track) -> bool:
    """Return whether the poses of `track` predate its labels, calibration, handedness or learned inputs.

    The learned inputs are the model and the stored keypoint definition; see also `is_definition_stale`.
    Detection's initial poses are stale. A track in which detection has never run is not.
    """
    if (detections := DETECTIONS.read(project, track, ["scores"])) is None:
        return any(kind.get_version(project, track) for kind in (DETECTIONS, SUBJECT))
    color_hash = hash_color_cameras(track.recording)
    if read_fingerprint(detections).get("color_cameras", "") != color_hash:
        return True
    scores, summaries = detections.arrays["scores"], list_training_summaries(project, track)
    indexed_hashes = read_fingerprint(LABEL_INDEX.read(project, track)).get("labels", [])
    new_summaries = list(compress(summaries, ~np.isin(hash_summaries(summaries), indexed_hashes)))
    if not np.isfinite(scores).any():
        return bool(new_summaries)  # A new label or location hint can anchor a detection.
    if any(
        label.hint for label in project.labels.read([each for each in new_summaries if each.state == "draft"])
    ):
        return True
    poses = POSES.read(project, track)
    stored = read_fingerprint(poses)
    return (
        poses is None
        or track.hand not in (None, detections.meta["handedness"])
        or stored.get("model") != get_model_version(project)
        or stored.get("definition") not in (None, hash_definition(project))
        or (bool(stored.get("color")) and stored["color"][0] != color_hash)
        or not set(get_joint_ids(project)) <= set(poses.meta["joints"])
        or bool(_find_changed_frames(project, track, stored, scores, summaries))
    )


def is_definition_stale(project: Project) -> bool:
    """Return whether the keypoint definition was learned from too many labels that no longer apply."""
    stored = read_fingerprint(KEYPOINT_DEFINITION.read(project)).get("labels", [])
    groups, label_hashes = np.asarray(stored, np.uint64).reshape(-1, 2).T
    if not len(groups):
        return False
    current_hashes = [np.empty(0, np.uint64)]
    for track in list_tracks(project):
        if confirmed := split_finished_labels(list_training_summaries(project, track))[0]:
            current_hashes.append(hash_labels(track.recording, confirmed, {}))
            if flags := load_flags(project, track):
                current_hashes.append(hash_labels(track.recording, confirmed, flags))
    is_missing = ~np.isin(label_hashes, np.concatenate(current_hashes))
    _, indices, counts = np.unique(groups, return_inverse=True, return_counts=True)
    return bool((np.bincount(indices, is_missing) > MAX_CHANGED_FRACTION * counts).any())


def hash_definition(project: Project) -> str:
    """Return a hash of the keypoint positions in the stored keypoint definition; "" if there is none."""
    entry = KEYPOINT_DEFINITION.read(project, None, ["local_positions"])
    return hashlib.sha256(entry.arrays["local_positions"].tobytes()).hexdigest() if entry else ""


def hash_color_cameras(recording: Recording) -> str:
    """Return a hash of the color cameras of `recording` that give evidence, or "" if there is none."""
    cameras = [(view, recording.color_cameras[view]) for view in list_color_views(recording)]
    values = [(view, camera and camera.to_dict()) for view, camera in cameras]
    return hashlib.sha256(ascii(values).encode()).hexdigest() if values else ""


def has_raw_predictions(project: Project) -> bool:
    """Return whether the last update of the poses was without the fit. Initial poses do not count."""
    fingerprints = (read_fingerprint(POSES.read(project, track)) for track in list_tracks(project))
    return any("frames" in stored and not stored["is_fitted"] for stored in fingerprints)


def find_frames_with_unapplied_labels(project: Project, track: Track) -> set[int]:
    """Return the test frames and the frames whose poses were fitted without their current labels."""
    frames = {frame for name, frame in read_test_frames(project) if name == track.recording.name}
    poses, detections = POSES.read(project, track), DETECTIONS.read(project, track, ["scores"])
    if poses and detections:
        stored, summaries = read_fingerprint(poses), list_training_summaries(project, track)
        frames |= _find_changed_frames(project, track, stored, detections.arrays["scores"], summaries)
    return frames


def compute_hashes(values: Iterable[object]) -> np.ndarray:
    """Return uint64 hashes (N,) of the representations of `values`, identical in every process."""
    digests = (hashlib.blake2b(ascii(value).encode(), digest_size=8).digest() for value in values)
    return np.frombuffer(b"".join(digests), "<u8")


def hash_summaries(summaries: Sequence[LabelSummary]) -> np.ndarray:
    """Return `LabelIndex.hashes` (N,) for `summaries`."""
    return compute_hashes(map(get_label_key, summaries))


def hash_labels(recording: Recording, summaries: Sequence[LabelSummary], flags: AuditFlags) -> np.ndarray:
    """Return uint64 hashes (N,) of each label, its flags and the cameras."""
    rig_key = recording.key, recording.rig.digest, recording.rig.lags
    return compute_hashes((*rig_key, *key, flags.get(key)) for key in map(get_label_key, summaries))


def hash_frames(
    scores: np.ndarray, label_frames: np.ndarray, label_hashes: np.ndarray, no_hand_frames: np.ndarray
) -> np.ndarray:
    """Return uint64 hashes (F,) of each frame's detection score and confirmed labels."""
    hashes = np.array(scores, np.float64).view(np.uint64)
    np.bitwise_xor.at(hashes, label_frames, label_hashes)
    hashes[no_hand_frames] = 1
    return hashes


def get_label_key(summary: LabelSummary) -> tuple[int, str, str]:
    return summary.frame, summary.annotator, summary.edit_id


def split_finished_labels(summaries: Sequence[LabelSummary]) -> tuple[list[LabelSummary], np.ndarray]:
    """Return the confirmed labels, and the ascending other frames that are marked as having no hand."""
    confirmed = [summary for summary in summaries if summary.state == "confirmed"]
    no_hand_frames = {summary.frame for summary in summaries if summary.state == "no_hand"} - {
        summary.frame for summary in confirmed
    }
    return confirmed, np.array(sorted(no_hand_frames), np.int64)


def _find_changed_frames(
    project: Project, track: Track, stored: InputValues, scores: np.ndarray, summaries: Sequence[LabelSummary]
) -> set[int]:
    """Return the frames whose detection or labels differ from the `stored` fingerprint of the poses."""
    confirmed, no_hand_frames = split_finished_labels(summaries)
    frames = np.array([summary.frame for summary in confirmed], np.int64)
    # Audit flags added after the fit do not invalidate it.
    with_flags, without_flags = (
        stored.get("frames", 0)
        != hash_frames(scores, frames, hash_labels(track.recording, confirmed, flags), no_hand_frames)
        for flags in (load_flags(project, track), {})
    )
    return set(np.flatnonzero(with_flags & without_flags).tolist())
