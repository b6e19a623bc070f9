"""Finding a track's hand in its recording's color images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.landmarks import get_color_cameras, list_color_views
from labeltool.store import Recording
from labeltool_model.color.following import HandFollower, HandLocations
from labeltool_model.color.landmarker import HandLandmarker
from labeltool_model.color.types import ViewLandmarks


class TrackedFrames(NamedTuple):
    """N frames of a track."""

    frame_indices: np.ndarray
    """(N,) ascending."""
    centers: np.ndarray
    """(N, 1 + K, 3) world mm or NaN: the hand's center, and those of the K other tracks."""
    has_same_handedness: tuple[bool, ...] = ()
    """For each of the other tracks."""

    @classmethod
    def from_detections(
        cls, frame_indices: np.ndarray, detections: HandDetections, others: Sequence[HandDetections]
    ) -> TrackedFrames:
        return cls(
            frame_indices,
            np.stack([each.centers[frame_indices] for each in (detections, *others)], 1),
            tuple(each.handedness == detections.handedness for each in others),
        )


@dataclass(frozen=True)
class LandmarkSearch:
    """A function from `TrackedFrames` to their landmarks (N, V), which can be pickled for a cluster."""

    landmarker: HandLandmarker
    recording: Recording
    is_left: bool
    scale: float

    def __call__(self, frames: TrackedFrames) -> ViewLandmarks:
        landmarks = ViewLandmarks.empty(len(frames.frame_indices), len(self.recording.cameras))
        for view in list_color_views(self.recording):
            landmarks.put((slice(None), view), self.find_in_view(frames, view))
        return landmarks

    def find_in_view(self, frames: TrackedFrames, view: int) -> ViewLandmarks:
        """Return the landmarks (N,) of `frames` in one of `list_color_views`."""
        indices, centers, has_same_handedness = frames
        pixels, scales = np.full((*centers.shape[:2], 2), np.nan), np.ones(len(indices))
        for row, cameras in enumerate(get_color_cameras(self.recording, indices)):
            if (camera := cameras[view]) and camera.is_in_view(centers[row, 0]):
                pixels[row] = camera.project(centers[row])
                scales[row] = self.scale * camera.compute_pixels_per_mm(camera.to_camera(centers[row, 0]))
        follower = HandFollower(
            self.landmarker,
            HandLocations(pixels[:, 0], scales, pixels[:, 1:], np.array(has_same_handedness, bool)),
            self.is_left,
        )
        return follower.find_landmarks(indices, partial(self._read_color_image, view=view))

    def _read_color_image(self, frame: int, view: int) -> np.ndarray | None:
        """Return the image, unless it is missing or infrared."""
        image = self.recording.read_image(frame, view)
        return image if image is not None and image.ndim == 3 else None
