"""The predictor for PreView as published, and the depth crops that are its input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from labeltool import progress
from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.kinds import CROPS
from labeltool.engine.prediction.predictor import FrameCache, Predictor, PredictorOutput
from labeltool.store import Recording
from labeltool_datasets.camera import Camera
from labeltool_model.baselines.preview.crops import Crops, crop_depth
from labeltool_model.baselines.preview.network import PreView
from labeltool_model.baselines.preview.objective import ViewPairs
from labeltool_model.network.pickling import NetworkPicklingMixin
from labeltool_model.parallel import map_parallel

_READ_BATCH_SIZE = 32
_TASK_SIZE = 256


@dataclass(frozen=True)
class PreViewPredictor(NetworkPicklingMixin):
    """Predicts embeddings and keypoints from the first view. `base` supplies what PreView does not output."""

    network: PreView
    base: Predictor

    @property
    def has_learned_keypoints(self) -> bool:
        return self.base.has_learned_keypoints

    def predict(self, detections: HandDetections, frame_indices: np.ndarray) -> PredictorOutput:
        embeddings, joints = self.network.predict(_crop_view(detections, frame_indices, 0))
        recording, mirrored = detections.track.recording, joints * [detections.mirror, 1, 1]
        return PredictorOutput(
            self.base.predict(detections, frame_indices).prediction._replace(embeddings=embeddings),
            _transform_joints(Camera.to_world, recording, frame_indices, mirrored),
        )

    def embed(self, detections: HandDetections, frame_indices: np.ndarray) -> np.ndarray:
        return self.network.predict(_crop_view(detections, frame_indices, 0))[0]


def make_view_pairs(
    cache: FrameCache, detections: HandDetections, frame_indices: np.ndarray, joints: np.ndarray
) -> ViewPairs:
    """Return crops of the first two views at ascending `frame_indices` (N,), with their labels.

    `joints` (N, J, 3) are in world mm. A single view is paired with itself. Frames in which the first view
    has no hand are omitted. Without `cache`, reading the depth would dominate the training time.
    """
    arrays = cache(CROPS, detections, frame_indices, partial(_crop_first_views, detections))
    crops = Crops(arrays["images"], arrays["centers"])
    first, second = (crops.take((slice(None), view)) for view in (0, -1))
    camera_joints = _transform_joints(Camera.to_camera, detections.track.recording, frame_indices, joints)
    pairs = ViewPairs(first, second.images, second.is_visible, camera_joints * [detections.mirror, 1, 1])
    return pairs.take(first.is_visible)


def _transform_joints(
    transform: Callable[[Camera, np.ndarray], np.ndarray],
    recording: Recording,
    frame_indices: np.ndarray,
    joints: np.ndarray,
) -> np.ndarray:
    """Apply `transform` to `joints` (N, J, 3), with the first camera's pose at each of `frame_indices`."""
    transformed = np.empty(joints.shape)
    for segment in recording.stretches:
        rows = (segment.start <= frame_indices) & (frame_indices < segment.stop)
        transformed[rows] = transform(recording.cameras_at(segment.start)[0], joints[rows])
    return transformed


def _crop_first_views(detections: HandDetections, frame_indices: np.ndarray) -> dict[str, np.ndarray]:
    """Return the fields of `Crops` (N, views) for up to two views, by their stored names."""
    recording = detections.track.recording
    views = range(min(len(recording.cameras), 2))
    crops = Crops.empty(len(frame_indices), len(views))

    def crop_rows(start: int) -> None:
        rows = slice(start, start + _TASK_SIZE)
        for view in views:
            crops.images[rows, view], crops.centers[rows, view] = _crop_view(
                detections, frame_indices[rows], view
            )

    starts = range(0, len(frame_indices), _TASK_SIZE)
    list(progress.track(map_parallel(crop_rows, starts), f"Cropping {recording.name}", len(starts)))
    return {"images": crops.images, "centers": crops.centers}


def _crop_view(detections: HandDetections, frame_indices: np.ndarray, view: int) -> Crops:
    """Return the crops of `view` at ascending `frame_indices` (N,)."""
    recording, crops = detections.track.recording, Crops.empty(len(frame_indices))
    breaks = np.flatnonzero((np.diff(frame_indices) != 1) | (frame_indices[1:] % _READ_BATCH_SIZE == 0)) + 1
    for rows in np.split(np.arange(len(frame_indices)), breaks) if len(frame_indices) else []:
        depths = recording.read_raw_depths(frame_indices[rows[0]], frame_indices[rows[-1]] + 1, view)
        for row, raw_depth in zip(rows, depths, strict=True):
            camera = recording.cameras_at(frame_indices[row])[view]
            hand_center = camera.to_camera(detections.centers[frame_indices[row]]) if camera.posed else None
            crops.images[row], crops.centers[row] = crop_depth(
                raw_depth, recording.depth_scales[view], camera, hand_center, detections.mirror
            )
    return crops
