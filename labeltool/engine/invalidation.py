"""The inputs of each artifact, with their tolerances. `artifacts.fingerprint` compares them."""

import hashlib
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from labeltool.artifacts.detections import HandDetections, load_detections
from labeltool.artifacts.fingerprint import Fingerprint, Input, InputValues
from labeltool.artifacts.kinds import LABEL_INDEX, get_joint_ids
from labeltool.artifacts.landmarks import BLOCK_FRAMES, StoredLandmarks
from labeltool.artifacts.poses import StoredPoses
from labeltool.artifacts.staleness import (
    MAX_CHANGED_FRACTION,
    compute_hashes,
    hash_color_cameras,
    hash_frames,
)
from labeltool.engine.color_models import are_models_installed
from labeltool.engine.detection.anchors import AppliedAnchor, find_withdrawn_frames
from labeltool.engine.label_observations import LabelObservations
from labeltool.store import Project, Recording, Track
from labeltool_model.detection.tracking import Anchor
from labeltool_model.fitting.label_model import KeypointDefinition
from labeltool_model.fitting.types import Subject
from labeltool_model.hand.anatomy import FOREARM, SPHERE_BONE
from labeltool_model.hand.kinematics import compute_joints, compute_spheres

DETECTOR_VERSION = 5
"""Raise it when detection or the pretrained weights change, so that stored tracks are detected again."""
LANDMARKS_VERSION = 1
"""Raise it when the color models or their use change, so that stored landmarks are computed again."""
TIME_LIMITED_VERSION = -1
"""The model version recorded for a time-limited estimate. Every real version makes it stale."""
AFFECTED_FRAME_RADIUS = 128
"""The number of frames on each side that a label affects, through its correction or its batch."""
MAX_SHAPE_DRIFT_MM = 0.3
"""Fits stay valid while the hand's joints and spheres are within this mean distance of the fitted ones."""
MAX_KEYPOINT_DRIFT_MM = 0.5
"""Fits around labels stay valid while no keypoint has moved farther than this on the hand."""
WHOLE_TRACK_INPUTS = {"model", "is_fitted", "refinement_labels", "shape", "color"}
"""The inputs of the poses that affect every frame."""
KEYPOINT_INPUTS = {"parameters", "joints"}
"""Those that change the keypoints on every fitted hand."""


class TrackInputs(NamedTuple):
    """A track in which a hand was detected, with its N confirmed labels."""

    detections: HandDetections
    observations: LabelObservations
    is_labeled: np.ndarray
    """(N, J) which joints each label constrains."""


def fingerprint_label_index(project: Project, label_hashes: np.ndarray) -> Fingerprint:
    return Fingerprint(labels=Input(label_hashes, _differs_anywhere), joints=Input(get_joint_ids(project)))


def get_required_mirror(track: Track, label_mirror: float | None) -> float | None:
    """Return 1 for a right hand and -1 for a left hand, as set or as labeled; None to detect it."""
    return {"left": -1.0, "right": 1.0, None: label_mirror}[track.hand]


def fingerprint_survey(recording: Recording) -> Fingerprint:
    """Return the inputs of the candidate hands. Those found with the color models stay valid without them."""
    color_hash = hash_color_cameras(recording)
    return Fingerprint(
        detector=Input(DETECTOR_VERSION),
        color_cameras=Input(color_hash),
        has_color_models=Input(bool(color_hash) and are_models_installed(), lambda old, new: new and not old),
    )


def fingerprint_detections(
    recording: Recording, stored: HandDetections | None, mirror: float | None, anchors: Sequence[Anchor]
) -> Fingerprint:
    """Return the inputs of a track's detections.

    A new `mirror` or new `anchors` differ only if the `stored` detections disagree with them. The stored
    value of "anchors" is `BuiltTrack.applied_anchors`.
    """

    def differs_in_anchors(stored_rows: list[Any], _: object) -> bool:
        assert stored
        applied = list(map(AppliedAnchor.from_json, stored_rows))
        unapplied = set(anchors) - {each.anchor for each in applied}
        is_met = all(anchor.is_on_track(stored.centers) for anchor in unapplied)
        return not is_met or bool(find_withdrawn_frames(applied, anchors))

    return Fingerprint(
        fingerprint_survey(recording),
        mirror=Input(mirror, lambda old, new: new not in (old, stored and stored.mirror)),
        anchors=Input([], differs_in_anchors),
    )


def has_current_detections(project: Project, track: Track) -> bool:
    """Return whether `track` has detections that need at most a repair. Reads no label."""
    detections, index = load_detections(project, track), LABEL_INDEX.read(project, track, [])
    mirror = get_required_mirror(track, index.meta["mirror"] if index else None)
    fingerprint = fingerprint_detections(track.recording, detections, mirror, [])
    return bool(detections and fingerprint.find_changes(detections.fingerprint) <= {"anchors"})


def fingerprint_landmarks(detections: HandDetections, others: Sequence[HandDetections]) -> Fingerprint:
    """Return the inputs of a track's landmarks. `others` are the recording's other tracks."""
    centers = np.hstack([each.centers for each in (detections, *others)])
    blocks = (
        centers[start : start + BLOCK_FRAMES].tobytes() for start in range(0, len(centers), BLOCK_FRAMES)
    )
    return Fingerprint(
        version=Input(LANDMARKS_VERSION),
        cameras=Input(hash_color_cameras(detections.track.recording)),
        identity=Input(detections.identity),
        blocks=Input(compute_hashes(blocks), _differs_anywhere),
    )


def fingerprint_color(landmarks: StoredLandmarks | None, stored: InputValues) -> Fingerprint:
    """Return the input that `landmarks` add to an artifact with the fingerprint `stored`.

    An artifact that neither used nor will use color has no such input.
    """
    if landmarks is None:
        return Fingerprint(color=Input(None)) if stored.get("color") else Fingerprint()
    inputs = landmarks.fingerprint
    corrections = np.rint(np.c_[landmarks.corrections.offsets / 4, 4 * landmarks.corrections.weights])
    return Fingerprint(color=Input([inputs["cameras"], inputs["version"], corrections.tolist()]))


def fingerprint_embeddings(detections: HandDetections, model_version: int | None) -> Fingerprint:
    return Fingerprint(detections=Input(detections.digest), model=Input(model_version))


def fingerprint_embedding_map(embeddings_version: str | None) -> Fingerprint:
    return Fingerprint(embeddings=Input(embeddings_version))


def fingerprint_frame_arrays(detections: HandDetections) -> Fingerprint:
    return Fingerprint(detections=Input(detections.digest))


def fingerprint_subject(inputs: TrackInputs, model_version: int) -> Fingerprint:
    return Fingerprint(
        identity=Input(inputs.detections.identity, lambda old, new: old not in (None, new)),
        labels=Input(_pair_with_annotators(inputs.observations), _differs_in_a_group),
        model=Input(model_version, operator.lt),
    )


def fingerprint_definition(
    project: Project, all_inputs: Sequence[TrackInputs], model_version: int
) -> Fingerprint:
    joint_ids = get_joint_ids(project)
    pairs, joint_hashes = [np.empty((0, 2), np.uint64)], compute_hashes(("joint", each) for each in joint_ids)
    for _, observations, is_labeled in all_inputs:
        # Joints are groups too: a few new labels are significant for a rarely labeled joint.
        rows, joints = np.nonzero(is_labeled)
        pairs += [
            _pair_with_annotators(observations),
            np.c_[joint_hashes[joints], observations.label_hashes[rows]],
        ]
    fingerprint = Fingerprint(labels=Input(np.concatenate(pairs), _differs_in_a_group))
    if any(map(len, pairs)):
        fingerprint.update(joints=Input(joint_ids), model=Input(model_version, operator.lt))
    return fingerprint


def fingerprint_poses(
    inputs: TrackInputs,
    subject: Subject,
    subject_fingerprint: InputValues,
    definition: KeypointDefinition,
    model_version: int,
    is_fitted: bool,
) -> Fingerprint:
    """Return the inputs of a track's poses. Drift is measured in mm, on the hand in its mean pose."""
    detections, observations, _ = inputs
    mean_pose = np.r_[np.zeros(6), Subject().prior.mean]
    spheres = compute_spheres(mean_pose, subject.shape)[SPHERE_BONE != FOREARM]
    shape = np.vstack([spheres, np.pad(compute_joints(mean_pose, subject.shape), ((0, 0), (0, 1)))])
    keypoints = np.nan_to_num(definition.compute_joints(mean_pose, subject))
    offsets = [definition.offsets.get(name, np.zeros(3)) for name in sorted(set(observations.annotators))]
    parameters = (subject.shape.deformation, subject.bias, *definition.markers, definition.variance)
    # All labels of the track calibrate the refinement, which is repeated whenever the subject is learned.
    subject_labels = _as_pairs(subject_fingerprint.get("labels", []))[:, 1]
    frame_hashes = hash_frames(
        detections.scores, observations.frame_indices, observations.label_hashes, observations.no_hand_frames
    )
    return Fingerprint(
        model=Input(model_version),
        is_fitted=Input(is_fitted),
        refinement_labels=Input(int(np.bitwise_xor.reduce(subject_labels))),
        shape=Input(shape, lambda old, new: not _compute_drift(old, new).mean() <= MAX_SHAPE_DRIFT_MM),
        parameters=Input(hashlib.sha256(b"".join(array.tobytes() for array in parameters)).hexdigest()),
        joints=Input(get_joint_ids(observations.project)),
        keypoints=Input(
            keypoints + np.reshape(offsets, (-1, 1, 3)),
            lambda old, new: not (_compute_drift(old, new) <= MAX_KEYPOINT_DRIFT_MM).all(),
        ),
        frames=Input(frame_hashes, _differs_anywhere),
    )


def find_stale_frames(
    poses: StoredPoses,
    fingerprint: Fingerprint,
    observations: LabelObservations,
    neighbors: np.ndarray,
) -> np.ndarray:
    """Return (F,) the frames of `poses` to fit again, given that none of `WHOLE_TRACK_INPUTS` differs."""
    has_changed = poses.fingerprint["frames"] != fingerprint["frames"].value
    if fingerprint.find_changes(poses.fingerprint) & {"keypoints", "joints"}:
        has_changed[observations.frame_indices] = True
    is_stale = maximum_filter1d(has_changed, 2 * AFFECTED_FRAME_RADIUS + 1) | ~poses.is_final
    if has_changed.any():
        # The appended False is for the neighbor index -1.
        is_stale |= np.r_[has_changed, False][neighbors].any(1)
    return np.asarray(is_stale)


def _pair_with_annotators(observations: LabelObservations) -> np.ndarray:
    """Return (N, 2) uint64: for each label, the hash of its annotator and its own hash."""
    return np.c_[compute_hashes(observations.annotators), observations.label_hashes]


def _as_pairs(values: Any) -> np.ndarray:
    return np.asarray(values, np.uint64).reshape(-1, 2)


def _differs_in_a_group(stored: Any, pairs: np.ndarray) -> bool:
    """Return whether too many labels of any group changed. Both arguments are (N, 2) groups and labels."""
    stored = _as_pairs(stored)
    for group in np.union1d(stored[:, 0], pairs[:, 0]):
        old, new = (each[each[:, 0] == group, 1] for each in (stored, pairs))
        if len(np.setxor1d(old, new)) > MAX_CHANGED_FRACTION * len(old):
            return True
    return False


def _differs_anywhere(old: np.ndarray, new: np.ndarray) -> bool:
    return not np.array_equal(old, new)


def _compute_drift(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the distances between the points `old` and `new`; infinite if they do not correspond."""
    return np.asarray(np.linalg.norm(new - old, axis=-1) if old.shape == new.shape else np.inf)
