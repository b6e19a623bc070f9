"""Posing any number of a track's frames in batches, with bounded memory."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from labeltool import progress
from labeltool.artifacts.poses import PoseRows
from labeltool.distributed import map_distributed
from labeltool.engine.fitting.pose_estimator import PoseEstimate, PoseEstimator, make_pose_rows
from labeltool.engine.fitting.refinement import Refiner
from labeltool.engine.fitting.refiner_calibration import (
    MAX_CONTEXT_FRAMES,
    TrainingHistory,
    make_refiner,
    sample_calibration_frames,
)
from labeltool_model.array_utils import concatenate
from labeltool_model.fitting.frame_batch import solve_inverse_kinematics
from labeltool_model.fitting.label_model import KeypointDefinition
from labeltool_model.fitting.pose_fitter import PoseCandidates
from labeltool_model.fitting.types import Subject
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS
from labeltool_model.parallel import map_parallel

BATCH_SIZE = 128
"""The number of frames that are fitted together."""
_OVERLAP_FRAME_COUNT = 4
"""The number of frames added on each side of a batch as temporal context."""
_CANDIDATE_COUNT = 2
_KEYPOINT_BATCH_SIZE = 8192
"""The number of frames whose keypoints are recomputed at once."""

NeighborSearch = Callable[[np.ndarray], np.ndarray]
"""Maps the embeddings (N, D) of the fitted frames to the neighbors (F, K) of all frames; -1 for none."""


def fit_frames(
    estimator: PoseEstimator,
    history: TrainingHistory,
    poses: PoseRows,
    frame_indices: np.ndarray,
    neighbors: np.ndarray | NeighborSearch,
    margin: int = _OVERLAP_FRAME_COUNT,
) -> None:
    """Fit those `frame_indices` (N,) that have a hand, and put the results into `poses`, of all F frames.

    Each batch is fitted on its own, and then again with candidate poses from its frames' `neighbors` (F, K).
    `margin` more frames on each side are fitted as context.
    """
    observations, detected_frames = estimator.observations, estimator.detections.detected_frames
    requested_frames = np.intersect1d(frame_indices, detected_frames)
    if not len(requested_frames):
        return
    needed_frames = [requested_frames + offset for offset in range(-margin, margin + 1)]
    if not callable(neighbors):
        # Also refit labeled neighbors, whose stored poses may predate their labels.
        needed_frames.append(np.intersect1d(neighbors[requested_frames], observations.frame_indices))
    fitted_frames = np.intersect1d(np.concatenate(needed_frames), detected_frames)
    batches, name = _split_batches(fitted_frames), estimator.track.recording.name
    # Only the first pass writes the candidates, so the result does not depend on the number of threads.
    source = _CandidateSource(estimator, poses.pose_parameters.copy(), poses.model_joint_error.copy())
    embeddings, sampled_errors, sample = [], [], sample_calibration_frames(estimator)
    # First-pass estimates are three times as large as the poses. The system's directory may be in memory.
    with tempfile.TemporaryFile(dir=observations.project.derived.directory) as spool:
        first_pass = map_distributed(estimator.fit_initial, batches)
        for estimate in progress.track(first_pass, f"Posing {name}", len(batches)):
            pickle.dump(estimate, spool)
            source.put(estimate)
            embeddings.append(estimate.prediction.embeddings)
            sampled_errors += list(estimate.prediction.error[np.isin(estimate.frame_indices, sample)])
        context_frames = MAX_CONTEXT_FRAMES
        if callable(neighbors):
            neighbors = neighbors(np.concatenate(embeddings))
        else:
            context_frames = min(len(fitted_frames), context_frames)
        network_errors = np.array(sampled_errors) if len(sampled_errors) == len(sample) else None
        refiner = make_refiner(
            estimator, fitted_frames, history, context_frames, network_errors=network_errors
        )
        tasks = _generate_tasks(spool, len(batches), source, neighbors)
        final_pass = map_distributed(partial(_fit_final_batch, refiner), tasks)
        is_requested = np.isin(np.arange(len(poses.joints)), requested_frames)
        for batch, rows in zip(
            batches, progress.track(final_pass, f"Refining {name}", len(batches)), strict=True
        ):
            poses.put(batch[is_requested[batch]], rows.take(is_requested[batch]))


def predict_frames(estimator: PoseEstimator, poses: PoseRows) -> np.ndarray:
    """Put unfitted poses into `poses` for the N frames with a hand, and return their embeddings (N, D)."""
    batches, embeddings = _split_batches(estimator.detections.detected_frames), []
    results = map_distributed(partial(_predict_batch, estimator), batches)
    results = progress.track(results, f"Posing {estimator.track.recording.name}", len(batches))
    for batch, (batch_embeddings, rows) in zip(batches, results, strict=True):
        embeddings.append(batch_embeddings)
        poses.put(batch, rows)
    return np.concatenate(embeddings)


def convert_initial_predictions(
    definition: KeypointDefinition, subject: Subject, joints: np.ndarray, error: np.ndarray
) -> PoseRows:
    """Return the poses for the detector's `joints` (N, 21, 3) in world mm, with `error` (N, 21) in mm."""

    def convert_batch(rows: np.ndarray) -> PoseRows:
        pose_parameters = solve_inverse_kinematics(subject, MODEL_JOINTS, joints[rows].astype(float))
        return make_pose_rows(definition, subject, pose_parameters, error[rows])

    empty = PoseRows.empty(0, len(definition.variance))
    return concatenate([empty, *map_parallel(convert_batch, _split_batches(np.arange(len(joints))))])


def recompute_keypoints(estimator: PoseEstimator, poses: PoseRows) -> None:
    """Recompute the keypoints in `poses` from their pose parameters, in place."""
    for start in range(0, len(poses.joints), _KEYPOINT_BATCH_SIZE):
        batch = slice(start, start + _KEYPOINT_BATCH_SIZE)
        old = poses.take(batch)
        parameters = old.pose_parameters, old.model_joint_error, old.corrections
        poses.put(batch, make_pose_rows(estimator.keypoint_definition, estimator.subject, *parameters))


class _CandidateSource(NamedTuple):
    """The poses of all F frames that serve as candidates for their neighbors."""

    estimator: PoseEstimator
    pose_parameters: np.ndarray
    """(F, POSE_DIM)."""
    error: np.ndarray
    """(F, 21) expected error, mm."""

    def put(self, estimate: PoseEstimate) -> None:
        self.pose_parameters[estimate.frame_indices] = estimate.fits.pose_parameters
        self.error[estimate.frame_indices] = self.estimator.estimate_errors(estimate)

    def select_candidates(self, frame_indices: np.ndarray, neighbor_frames: np.ndarray) -> PoseCandidates:
        """Return the best candidates for `frame_indices` (N,) among `neighbor_frames` (N, K).

        Labeled frames rank first, then those with the lowest expected error. A frame with a lower error than
        its neighbors gets no candidate.
        """
        frames = np.c_[frame_indices, neighbor_frames]
        error = self.error[frames].mean(-1) * ~self.estimator.observations.has_label(frames)
        is_useful = (
            (neighbor_frames >= 0)
            & (np.abs(neighbor_frames - frame_indices[:, None]) > 1)
            & (error[:, 1:] < 0.8 * error[:, :1])
        )
        best = np.argsort(np.where(is_useful, error[:, 1:], np.inf), axis=1)[:, :_CANDIDATE_COUNT]
        rows, ranks = np.nonzero(np.take_along_axis(is_useful, best, 1))
        selected = neighbor_frames[rows, best[rows, ranks]]
        return PoseCandidates(
            rows, self.pose_parameters[selected], self.estimator.detections.centers[selected]
        )


class _FinalPassTask(NamedTuple):
    estimate: PoseEstimate
    """The first-pass result for the batch, padded with overlapping frames on each side."""
    batch_rows: slice
    """The rows of `estimate` without the padding."""
    candidates: PoseCandidates


def _generate_tasks(
    spool: IO[bytes], batch_count: int, source: _CandidateSource, neighbors: np.ndarray
) -> Iterator[_FinalPassTask]:
    spool.seek(0)
    estimates: Iterator[PoseEstimate] = (pickle.load(spool) for _ in range(batch_count))
    before = list[PoseEstimate]()
    current = next(estimates, None)
    while current is not None:
        following = next(estimates, None)
        after = [] if following is None else [following.take(slice(_OVERLAP_FRAME_COUNT))]
        padded = concatenate([*before, current, *after])
        begin = _OVERLAP_FRAME_COUNT * len(before)
        candidates = source.select_candidates(padded.frame_indices, neighbors[padded.frame_indices])
        yield _FinalPassTask(padded, slice(begin, begin + len(current.frame_indices)), candidates)
        before = [current.take(slice(-_OVERLAP_FRAME_COUNT, None))]
        current = following


def _split_batches(frame_indices: np.ndarray) -> list[np.ndarray]:
    return [frame_indices[start : start + BATCH_SIZE] for start in range(0, len(frame_indices), BATCH_SIZE)]


def _fit_final_batch(refiner: Refiner, task: _FinalPassTask) -> PoseRows:
    return refiner.refine(refiner.estimator.fit_final(task.estimate, task.candidates)).take(task.batch_rows)


def _predict_batch(estimator: PoseEstimator, frame_indices: np.ndarray) -> tuple[np.ndarray, PoseRows]:
    output = estimator.predict(frame_indices)
    return output.prediction.embeddings, estimator.convert_to_poses(output)
