"""Detection of the hand in each view separately, which is independent of the extrinsics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.store import Recording
from labeltool_datasets.camera import Camera
from labeltool_datasets.source import Handedness
from labeltool_model.array_utils import sample_evenly
from labeltool_model.detection.background import mask_background
from labeltool_model.detection.detector import Detector
from labeltool_model.detection.foreground import Frame, View
from labeltool_model.detection.initialization import initialize_detector
from labeltool_model.detection.tracking import CONFIDENT_SCORE, MATCH_DISTANCE_MM
from labeltool_model.hand.anatomy import CENTER_WEIGHTS, JOINT_COUNT
from labeltool_model.network.serialization import load_network
from labeltool_model.parallel import map_parallel

MIN_FRAME_COUNT = 6
"""The minimum number of detections needed to estimate a camera's pose."""
_DEPTH_SCALE_FACTORS = (0.1, 0.125, 0.2, 0.25, 0.5, 2.0, 4.0, 5.0, 8.0, 10.0)
"""Ratios between the depth units that sensors and data sets use."""
_NEAREST_DEPTH_RANGE_MM = (120, 1600)
"""The plausible range of the smallest depth in a view that shows a hand."""
_TRIAL_FRAME_COUNT = 8
"""The number of frames used to determine the handedness or the depth scale."""
_BACKGROUND_FRAME_COUNT = 24
"""The number of frames used to estimate a view's background."""


class ViewObservation(NamedTuple):
    """One view of N frames, in mm in its camera frame."""

    detector: Detector
    joints: np.ndarray
    """(N, 21, 3); NaN where the view shows no hand."""
    error: np.ndarray
    """(N, 21) the network's expected error."""
    points: list[np.ndarray]
    """Each frame's points (n, 3) around the hand."""

    @property
    def is_detected(self) -> np.ndarray:
        return np.isfinite(self.joints[:, 0, 0])

    @property
    def centers(self) -> np.ndarray:
        return CENTER_WEIGHTS @ self.joints

    @property
    def depth_scale(self) -> float:
        """The mm per unit at which the hand was detected. It may differ from the recording's."""
        return self.detector.views[0].depth_scale


def sample_frames(
    recording: Recording, frame_range: range, detections: HandDetections | None, max_count: int
) -> np.ndarray:
    """Return up to `max_count` evenly spaced frames of `frame_range` that several views contain."""
    shared_frames = frame_range.start + np.flatnonzero(
        recording.is_present[frame_range.start : frame_range.stop].sum(1) > 1
    )
    if (
        detections
        and len(with_hand := np.intersect1d(shared_frames, detections.detected_frames)) >= max_count
    ):
        shared_frames = with_hand
    return sample_evenly(shared_frames, max_count)


def observe_views(
    recording: Recording,
    frame_indices: np.ndarray,
    handedness: Handedness | None,
    hints: np.ndarray,
    search_depth_scale: bool = False,
) -> list[ViewObservation]:
    """Return each view's observation of `frame_indices` (N,). `handedness` is estimated if None.

    `hints` (V, N, 3) are hand centers in each camera's frame, or NaN, and are tried before a search. With
    `search_depth_scale`, other depth units are tried too.
    """
    network = load_network()
    views = range(len(recording.cameras))

    def make_detector(view: int, mirror: float) -> Detector:
        camera = replace(recording.cameras[view], rotation=np.eye(3), translation=np.zeros(3), posed=True)
        detector = Detector(network, [View.without_mask(camera, recording.depth_scales[view])], mirror)
        if not search_depth_scale:
            return detector
        return _select_depth_scale(
            detector, _read_images(recording, sample_evenly(frame_indices, _TRIAL_FRAME_COUNT), view)
        )

    def score_mirror(mirror: float) -> float:
        sample = sample_evenly(frame_indices, 2 * _TRIAL_FRAME_COUNT)
        return sum(
            map_parallel(
                lambda view: _score_detector(
                    make_detector(view, mirror), _read_images(recording, sample, view)
                ),
                views,
            )
        )

    if handedness is None:
        mirror = max((1.0, -1.0), key=score_mirror)
    else:
        mirror = -1.0 if handedness == "left" else 1.0
    return list(
        map_parallel(
            lambda view: _observe_view(
                make_detector(view, mirror), _read_images(recording, frame_indices, view), hints[view]
            ),
            views,
        )
    )


def observe_additional_frames(
    recording: Recording, observations: Sequence[ViewObservation], frame_indices: np.ndarray
) -> list[ViewObservation]:
    """Observe further `frame_indices` (N,), reusing the background models of `observations`."""
    no_hints = np.full((len(frame_indices), 3), np.nan)
    return [
        _observe_with_detectors(
            [observation.detector], _read_images(recording, frame_indices, view), no_hints
        )
        for view, observation in enumerate(observations)
    ]


def search_all_views(
    recording: Recording,
    frame_indices: np.ndarray,
    observations: Sequence[ViewObservation],
    cameras: Sequence[Camera],
) -> np.ndarray:
    """Return the hand centers (N, 3) in world mm, or NaN, found by searching all `cameras` jointly.

    A single view is more prone to false positives, such as a held object.
    """
    views = [
        replace(observation.detector.views[0], camera=camera)
        for observation, camera in zip(observations, cameras, strict=True)
    ]
    detector = replace(observations[0].detector, views=views)
    centers = np.full((len(frame_indices), 3), np.nan)
    for rows in np.array_split(np.arange(len(frame_indices)), -(-len(frame_indices) // _TRIAL_FRAME_COUNT)):
        images = [
            [recording.read_raw_depths(frame, frame + 1, view)[0] for view in range(len(views))]
            for frame in frame_indices[rows]
        ]
        frame_rows, candidates = detector.search(images)
        is_confident = candidates.scores > CONFIDENT_SCORE
        centers[rows[frame_rows[is_confident]]] = candidates.centers[is_confident]
    return centers


def _read_images(recording: Recording, frame_indices: np.ndarray, view: int) -> list[Frame]:
    return [list(recording.read_raw_depths(frame, frame + 1, view)) for frame in frame_indices]


def _select_depth_scale(detector: Detector, images: Sequence[Frame]) -> Detector:
    view = detector.views[0]
    readings = np.concatenate([image[0][::4, ::4].ravel() for image in images])
    nearest = np.percentile(readings[readings > 0], 1) * view.depth_scale if readings.any() else 0

    def rescale_detector(factor: float) -> Detector:
        return replace(detector, views=[replace(view, depth_scale=view.depth_scale * factor)])

    def score_factor(factor: float) -> float:
        # The network also accepts a hand of half or twice the size, so favor the stored scale.
        return _score_detector(rescale_detector(factor), images) * (2 if factor == 1 else 1)

    min_depth, max_depth = _NEAREST_DEPTH_RANGE_MM
    factors = [factor for factor in _DEPTH_SCALE_FACTORS if min_depth < factor * nearest < max_depth]
    return rescale_detector(max([1, *factors], key=score_factor))


def _score_detector(unmasked_detector: Detector, images: Sequence[Frame]) -> float:
    """Return the summed inverse squared error of the hands that `unmasked_detector` finds in `images`."""
    masked_detector = replace(
        unmasked_detector, views=[mask_background(unmasked_detector.views[0], [image[0] for image in images])]
    )
    observation = _observe_with_detectors(
        [masked_detector, unmasked_detector], images, np.full((len(images), 3), np.nan)
    )
    return float(np.sum(observation.error[observation.is_detected].mean(1) ** -2.0))


def _observe_view(unmasked_detector: Detector, images: Sequence[Frame], hints: np.ndarray) -> ViewObservation:
    """Estimate the background of `images` and detect the hand in them.

    The hand is excluded from the estimate, since a static hand would become part of the background.
    """
    rows = sample_evenly(np.arange(len(images)), _BACKGROUND_FRAME_COUNT)
    samples = [images[row] for row in rows]
    joints = _predict_joints(unmasked_detector, samples, hints[rows])[0]
    if np.isnan(joints).mean() < 0.1:
        view = mask_background(unmasked_detector.views[0], [image[0] for image in samples], joints)
        masked_detector = replace(unmasked_detector, views=[view])
    else:
        masked_detector = initialize_detector(
            unmasked_detector.network, unmasked_detector.views, samples, unmasked_detector.mirror, 1.0
        )
    return _observe_with_detectors([masked_detector, unmasked_detector], images, hints)


def _predict_joints(
    detector: Detector, images: Sequence[Frame], centers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the joints (N, 21, 3) at `centers` (N, 3) and their error (N, 21); NaN without a hand."""
    joints = np.full((len(images), JOINT_COUNT, 3), np.nan)
    error = np.full((len(images), JOINT_COUNT), np.nan)
    rows = np.flatnonzero(np.isfinite(centers[:, 0]))
    prediction = detector.predict([images[row] for row in rows.tolist()], centers[rows])[1]
    is_confident = (prediction.presence > CONFIDENT_SCORE) & (
        np.linalg.norm(prediction.centers - centers[rows], axis=1) < MATCH_DISTANCE_MM
    )
    joints[rows[is_confident]] = prediction.joints[is_confident]
    error[rows[is_confident]] = prediction.error[is_confident]
    return joints, error


def _observe_with_detectors(
    detectors: Sequence[Detector], images: Sequence[Frame], hints: np.ndarray
) -> ViewObservation:
    """Detect the hand with the first of `detectors`, using the next if it misses most `images`."""
    joints, error = _predict_joints(detectors[0], images, hints)
    for detector in detectors:
        rows = np.flatnonzero(np.isnan(error[:, 0]))
        frame_rows, candidates = detector.search([images[row] for row in rows.tolist()])
        is_confident = candidates.scores > CONFIDENT_SCORE
        rows = rows[frame_rows[is_confident]]
        centers = candidates.centers[is_confident]
        joints[rows], error[rows] = _predict_joints(detector, [images[row] for row in rows.tolist()], centers)
        if np.isnan(error).mean() <= 0.7:
            break
    points = [
        detector.views[0].crop_points(image[0], center) if np.isfinite(center).all() else np.empty((0, 3))
        for image, center in zip(images, CENTER_WEIGHTS @ joints, strict=True)
    ]
    return ViewObservation(detector, joints, error, points)
