"""Comparing a network before and after training, on labels that it has not been trained on."""

import math
import zlib
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.kinds import list_tracks
from labeltool.artifacts.poses import load_poses
from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.prediction.predictor import Predictor, PredictorOutput
from labeltool.store import Project, Track, evaluation_log
from labeltool.store.label import FrameId
from labeltool_model.array_utils import sample_evenly

MAX_VALIDATION_FRAMES = 32
HOLD_OUT_FRACTION, MIN_HOLD_OUT_COUNT = 0.1, 3
"""A recipe without cross-validation holds out this much of the labeled frames, but at most half."""
TOLERANCE = 0.03
"""A network is worse if its mean error exceeds the other's by more than this fraction."""
_PROBED_TRACK_COUNT = 4


Instance = tuple[Track, int]
"""One hand in one frame: a track and a frame index."""


class TrackPredictions(NamedTuple):
    """A predictor's output for N frames of one track."""

    track: Track
    frame_indices: np.ndarray
    output: PredictorOutput


class Comparison(NamedTuple):
    is_worse: bool
    errors_mm: tuple[float, float] | None
    """The mean errors before and after training; None if no frame could be compared."""


def select_validation_frames(project: Project, frames: Collection[FrameId], max_count: int) -> list[FrameId]:
    """Return up to `max_count` of `frames` that have a hand and placed keypoints, in order.

    An accepted keypoint is the network's own prediction, so it validates nothing. A hash chooses among the
    frames, so that the choice is stable from one training to the next.
    """
    candidates = sorted(frames, key=lambda frame: zlib.crc32(f"{frame[1]} {frame[0]}".encode()))
    usable = (frame for frame in candidates[: 16 * MAX_VALIDATION_FRAMES] if list_instances(project, [frame]))
    return sorted(islice(usable, max_count))


def list_instances(project: Project, frames: Iterable[FrameId]) -> list[Instance]:
    """Return the hands in `frames` that are detected and have placed keypoints."""
    origin = np.zeros((len(project.skeleton.joints), 3))

    def is_usable(instance: Instance) -> bool:
        if not (_compute_errors(project, instance, origin) >= 0).any():
            return False
        detections = load_detections(project, instance[0])
        return detections is not None and bool(np.isfinite(detections.scores[instance[1]]))

    instances = ((track, index) for name, index in frames for track in project.recordings[name].tracks)
    return list(filter(is_usable, instances))


def split_into_folds(
    project: Project, seen: Collection[FrameId], is_cross_validated: bool
) -> list[list[FrameId]]:
    """Return disjoint sets of labeled frames to hold out in turn. None of them is in `seen`."""
    labeled = evaluation_log.get_training_frames(project)
    if is_cross_validated:
        frames = select_validation_frames(project, labeled.difference(seen), MAX_VALIDATION_FRAMES)
        return [fold for fold in (frames[::2], frames[1::2]) if fold]
    count = max(int(HOLD_OUT_FRACTION * len(labeled)), MIN_HOLD_OUT_COUNT)
    count = min(count, MAX_VALIDATION_FRAMES, len(labeled) // 2)
    return [fold for fold in [select_validation_frames(project, labeled.difference(seen), count)] if fold]


def sample_fitted_poses(project: Project, count: int) -> dict[Instance, np.ndarray]:
    """Return the stored poses (J, 3), in world mm, of about `count` hands from all over the project."""
    tracks = list_tracks(project)
    poses_by_instance: dict[Instance, np.ndarray] = {}
    rows = sample_evenly(np.arange(len(tracks)), _PROBED_TRACK_COUNT)
    for track in (tracks[row] for row in rows):
        if (poses := load_poses(project, track)) and poses.is_fitted:
            frames = sample_evenly(np.flatnonzero(np.isfinite(poses.frame_error)), -(-count // len(rows)))
            poses_by_instance |= {(track, int(frame)): np.array(poses.joints[frame]) for frame in frames}
    return poses_by_instance


def run_predictor(
    predictor: Predictor, estimators: Iterable[PoseEstimator], instances: Collection[Instance]
) -> list[TrackPredictions]:
    """Return the output of `predictor` for those `instances` whose track has one of `estimators`."""
    results = []
    for estimator in estimators:
        if len(indices := np.unique([index for track, index in instances if track == estimator.track])):
            results.append(
                TrackPredictions(estimator.track, indices, predictor.predict(estimator.detections, indices))
            )
    return results


def convert_to_keypoints(
    estimators: Iterable[PoseEstimator], all_outputs: Iterable[TrackPredictions]
) -> dict[Instance, np.ndarray]:
    """Return the project's keypoints (J, 3) in world mm. An instance's last output counts."""
    estimators_by_track, keypoints = {each.track: each for each in estimators}, dict[Instance, np.ndarray]()
    for track, frame_indices, output in all_outputs:
        # A network that outputs NaN has a large error, and must not drop out of the comparison.
        prediction = output.prediction._replace(
            joints=np.nan_to_num(output.prediction.joints, posinf=0, neginf=0)
        )
        poses = estimators_by_track[track].convert_to_poses(output._replace(prediction=prediction))
        instances = ((track, index) for index in frame_indices.tolist())
        keypoints |= dict(zip(instances, poses.joints, strict=True))
    return keypoints


def measure_label_errors(
    project: Project, instances: Iterable[Instance], keypoints: Mapping[Instance, np.ndarray]
) -> np.ndarray:
    """Return (N,) each instance's mean distance in mm from its placed keypoints; NaN where it has none."""
    return np.array([_mean_of_finite(_compute_errors(project, each, keypoints[each])) for each in instances])


def _compute_errors(project: Project, instance: Instance, keypoints: np.ndarray) -> np.ndarray:
    """Return the distances in mm of `keypoints` (J, 3) from the placed ones; empty without a label."""
    track, index = instance
    errors = evaluation_log.compute_placed_joint_errors(
        project, (track.recording.name, index), keypoints, track.id
    )
    return np.empty(0) if errors is None else errors


def compare_errors(before: np.ndarray, after: np.ndarray) -> Comparison:
    """Compare two networks' errors (N,), in mm, on the same frames."""
    is_known = np.isfinite(before) & np.isfinite(after)
    if not is_known.any():
        return Comparison(False, None)
    means = float(before[is_known].mean()), float(after[is_known].mean())
    return Comparison(means[1] > (1 + TOLERANCE) * means[0], means)


def measure_gain(
    fitted: Mapping[Instance, np.ndarray], *keypoints: Mapping[Instance, np.ndarray]
) -> float | None:
    """Return the fraction by which the distance from the `fitted` poses fell between two `keypoints`."""
    before, after = (
        _mean_of_finite([np.linalg.norm(each[frame] - pose, axis=1) for frame, pose in fitted.items()])
        for each in keypoints
    )
    return 1 - after / before if before > 0 and after >= 0 else None


def _mean_of_finite(values: Any) -> float:
    flat = np.array(values, float).reshape(-1)
    return float(flat[np.isfinite(flat)].mean()) if np.isfinite(flat).any() else math.nan
