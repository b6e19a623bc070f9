"""Running the detector over a whole recording, one batch of frames at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from labeltool import progress
from labeltool.artifacts.landmarks import list_color_views
from labeltool.distributed import map_distributed
from labeltool.engine.color_models import load_hand_landmarker
from labeltool.store import Recording
from labeltool_model.array_utils import sample_evenly
from labeltool_model.color.landmarker import HandLandmarker
from labeltool_model.detection.color_proposals import ColorHand, find_color_hands
from labeltool_model.detection.detector import Detector
from labeltool_model.detection.foreground import Frame, View
from labeltool_model.detection.initialization import estimate_scale, initialize_detector
from labeltool_model.detection.linking import Linker
from labeltool_model.detection.observations import Observations
from labeltool_model.detection.observer import observe_hands
from labeltool_model.detection.ownership import crop_owned_clouds, predict_skeletons
from labeltool_model.detection.tracking import CONFIDENT_SCORE, Detections
from labeltool_model.network.inference import Prediction, predict_poses
from labeltool_model.network.serialization import load_network
from labeltool_model.point_cloud import PointClouds

SAMPLE_COUNT = 32
"""How many frames determine the background, the handedness and the hand's size."""
_BATCH_BYTES = 100 << 20
_MAX_THREADS = 12
"""Each holds one batch of depth images."""


class DetectedFrames(NamedTuple):
    """The results for N frames that have a hand."""

    frame_indices: np.ndarray
    detections: Detections
    clouds: PointClouds
    prediction: Prediction


def initialize_detectors(
    recording: Recording, mirror: float | None, scale: float | None, known_centers: np.ndarray | None = None
) -> list[Detector]:
    """Return a detector for each of `recording.stretches`.

    `mirror` and `scale` are estimated if None. `known_centers` (F, 3) is the hand's position in world mm,
    NaN where it is not known.
    """
    network, detectors = load_network(), {}
    with progress.show_bar(f"Initializing the detector for {recording.name}"):
        for segment in sorted(recording.stretches, key=len, reverse=True):
            present_indices = segment.start + np.flatnonzero(
                recording.is_present[segment.start : segment.stop].any(1)
            )
            indices = (
                sample_evenly(present_indices, SAMPLE_COUNT)
                if len(present_indices)
                else np.array([segment.start])
            )
            samples = [_read_frames(recording, range(index, index + 1))[0] for index in indices]
            centers = None if known_centers is None else known_centers[indices]
            detector = initialize_detector(
                network, _make_views(recording, segment), samples, mirror, scale, centers
            )
            detectors[segment], mirror, scale = detector, detector.mirror, detector.scale
    return [detectors[segment] for segment in recording.stretches]


def make_detectors(
    recording: Recording, all_backgrounds: Sequence[np.ndarray], mirror: float, scale: float
) -> list[Detector]:
    """Return a detector for each of `recording.stretches`, with the result of `get_backgrounds`."""
    network = load_network()
    return [
        Detector(
            network,
            [
                replace(view, background=np.array(backgrounds[segment_index]))
                for view, backgrounds in zip(_make_views(recording, segment), all_backgrounds, strict=True)
            ],
            mirror,
            scale,
        )
        for segment_index, segment in enumerate(recording.stretches)
    ]


def get_backgrounds(detectors: Sequence[Detector]) -> list[np.ndarray]:
    """Return, for each view, the backgrounds (S, H, W) of the S `detectors` in mm."""
    return [
        np.array([view.background for view in views])
        for views in zip(*(each.views for each in detectors), strict=True)
    ]


def adapt_scale(recording: Recording, detectors: Sequence[Detector], track: Detections) -> list[Detector]:
    """Return `detectors` with the size of the hand at `track`, the detections of all frames."""
    is_confident = track.scores > CONFIDENT_SCORE
    detector, segment = max(
        zip(detectors, recording.stretches, strict=True), key=lambda pair: is_confident[pair[1]].sum()
    )
    if len(indices := sample_evenly(segment.start + np.flatnonzero(is_confident[segment]), SAMPLE_COUNT)):
        samples = [_read_frames(recording, range(index, index + 1))[0] for index in indices]
        detector = estimate_scale(detector, samples, track.take(indices))
    return [replace(each, scale=detector.scale) for each in detectors]


def split_into_batches(recording: Recording) -> list[range]:
    """Return frame ranges whose depth fits in memory, and within which no camera is repositioned."""
    frame_bytes = sum(2 * camera.width * camera.height for camera in recording.cameras)
    length = int(np.clip(_BATCH_BYTES // frame_bytes, 8, 64))
    return [
        each[start : start + length] for each in recording.stretches for start in range(0, len(each), length)
    ]


def detect_batches(
    recording: Recording, detectors: Sequence[Detector], batches: Sequence[range], predict: bool
) -> Iterator[tuple[Observations, DetectedFrames]]:
    """Yield the candidate hands in each of `batches`, and with `predict` the results for its best path."""
    landmarker = load_hand_landmarker() if list_color_views(recording) else None
    detect = partial(_detect_batch, recording, detectors, landmarker, predict)
    results = map_distributed(detect, batches, _MAX_THREADS)
    yield from progress.track(results, f"Finding the hand in {recording.name}", len(batches))


def make_linker(
    recording: Recording,
    detectors: Sequence[Detector],
    track: Detections,
    other_tracks: Sequence[Detections] = (),
) -> Linker:
    """Return a linker that edits `track`, reading the recording's depth on demand."""

    @lru_cache(16)
    def read_frame(index: int) -> Frame:
        return _read_frames(recording, range(index, index + 1))[0]

    return Linker(
        track, lambda index: detectors[recording.rig.get_segment_index(index)], read_frame, other_tracks
    )


def predict_hands(
    recording: Recording,
    all_detectors: Sequence[Sequence[Detector]],
    tracks: Sequence[Detections],
    is_selected: np.ndarray,
    result_count: int,
) -> Iterator[dict[int, DetectedFrames]]:
    """Yield the clouds and poses of the first `result_count` of `tracks`, by index, one batch at a time.

    Only the frames `is_selected` (F,) that have the hand are included. All `tracks` claim their points.
    """
    is_selected = is_selected & np.any([np.isfinite(track.scores) for track in tracks[:result_count]], 0)
    indices = (batch.start + np.flatnonzero(is_selected[batch]) for batch in split_into_batches(recording))
    items = [(each, [track.take(each) for track in tracks]) for each in indices if len(each)]
    if items:
        predict = partial(_predict_batch, recording, all_detectors, result_count)
        results = map_distributed(predict, items, _MAX_THREADS)
        description = f"Separating the hands in {recording.name}"
        yield from progress.track(results, description, len(items)) if len(tracks) > 1 else results


def _detect_batch(
    recording: Recording,
    detectors: Sequence[Detector],
    landmarker: HandLandmarker | None,
    predict: bool,
    batch: range,
) -> tuple[Observations, DetectedFrames]:
    detector, frames = detectors[recording.rig.get_segment_index(batch.start)], _read_frames(recording, batch)

    def find_hands_in_color(row: int) -> list[ColorHand]:
        """Return the hands of the first view that shows any."""
        frame = batch[row]
        for view in list_color_views(recording) if landmarker else []:
            image, camera = recording.read_image(frame, view), recording.get_color_camera(frame, view)
            if not (landmarker and camera and image is not None and image.ndim == 3):
                continue
            if hands := find_color_hands(landmarker, image, camera, detector.views[view], frames[row][view]):
                return hands
        return []

    observations = observe_hands(detector, frames, find_hands_in_color)
    rows = np.flatnonzero(observations.is_primary & predict)
    indices, detections = observations.frame_indices[rows], observations.get_detections(rows)
    clouds, prediction = detector.predict(
        [frames[i] for i in indices], detections.centers, detections.is_masked
    )
    result = DetectedFrames(batch.start + indices, detections, prediction.mark_occluders(clouds), prediction)
    return observations._replace(frame_indices=batch.start + observations.frame_indices), result


def _predict_batch(
    recording: Recording,
    all_detectors: Sequence[Sequence[Detector]],
    result_count: int,
    item: tuple[np.ndarray, list[Detections]],
) -> dict[int, DetectedFrames]:
    indices, tracks = item
    frames = _read_frames(recording, range(indices[0], indices[-1] + 1))
    frames = [frames[row] for row in indices - indices[0]]
    detectors = [each[recording.rig.get_segment_index(int(indices[0]))] for each in all_detectors]
    joints = (
        predict_skeletons(detectors, frames, tracks) if len(tracks) > 1 else np.empty((len(frames), 1, 0))
    )
    results = {}
    for index, (detector, track) in enumerate(zip(detectors[:result_count], tracks, strict=False)):
        if len(rows := np.flatnonzero(np.isfinite(track.scores))):
            detections = track.take(rows)
            clouds = crop_owned_clouds(
                detector, [frames[row] for row in rows], detections, joints[rows], index
            )
            prediction = predict_poses(detector.network, clouds, detector.normalization)
            results[index] = DetectedFrames(
                indices[rows], detections, prediction.mark_occluders(clouds), prediction
            )
    return results


def _make_views(recording: Recording, segment: range) -> list[View]:
    return list(
        map(View.without_mask, recording.cameras_at(segment.start), recording.depth_scales, strict=True)
    )


def _read_frames(recording: Recording, batch: range) -> list[Frame]:
    views = (
        recording.read_raw_depths(batch.start, batch.stop, view) for view in range(len(recording.cameras))
    )
    return list(zip(*views, strict=True))
