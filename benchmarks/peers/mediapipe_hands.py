"""MediaPipe Hands on a recording's color images, followed by triangulation or a lookup in the depth.

It follows MediaPipe's video mode with MediaPipe's models: one crop from the previous frame's landmarks, and
the palm detector where that fails. The models run on LiteRT, as in labeltool.
"""

import numpy as np

from labeltool.artifacts.landmarks import get_color_cameras, list_color_views
from labeltool.store import Recording
from labeltool_datasets.camera import Camera
from labeltool_datasets.skeleton import HAND21
from labeltool_model.color.crops import Crop
from labeltool_model.color.landmarker import MIN_PRESENCE, HandLandmarker
from labeltool_model.hand.keypoint_markers import compute_surface_offsets

_LOOKUP_RADIUS_MM, _LOOKUP_STRIDE = 5.0, 4
_MAX_DEPTH_DEVIATION_MM = 100.0
"""A landmark whose depth is farther than this from the median has missed the hand, and gets the median."""


def estimate_poses(landmarker: HandLandmarker, recording: Recording) -> np.ndarray:
    """Return one hand's joints (F, 21, 3) in world mm; NaN in a frame in which no view shows it."""
    joints = np.full((recording.frame_count, len(HAND21.joints), 3), np.nan)
    pixels_by_view: dict[int, np.ndarray] = {}
    surface_offsets = compute_surface_offsets(HAND21)
    for frame, cameras in enumerate(get_color_cameras(recording, np.arange(recording.frame_count))):
        pixels_by_view = {
            view: pixels
            for view in list_color_views(recording)
            if (image := recording.read_image(frame, view)) is not None
            and image.ndim == 3
            and (pixels := _track_hand(landmarker, image, pixels_by_view.get(view))) is not None
        }
        views = [(view, camera) for view, camera in enumerate(cameras) if camera and view in pixels_by_view]
        if len(views) > 1:
            joints[frame] = triangulate([(camera, pixels_by_view[view]) for view, camera in views])
        elif views:
            ((view, camera),) = views
            depth_camera, depth = recording.cameras_at(frame)[view], recording.depth(frame, view)
            rows, columns = _LOOKUP_STRIDE * np.array(np.nonzero(depth[::_LOOKUP_STRIDE, ::_LOOKUP_STRIDE]))
            local = (
                np.c_[depth_camera.pixel_rays[rows, columns], np.ones(len(rows))] * depth[rows, columns, None]
            )
            joints[frame] = look_up_depth(
                camera, pixels_by_view[view], depth_camera.to_world(local), surface_offsets
            )
    return joints


def triangulate(views: list[tuple[Camera, np.ndarray]]) -> np.ndarray:
    """Return the points (J, 3) in world mm nearest to the rays through each camera's pixels (J, 2)."""
    directions = np.array([camera.compute_ray(pixels) for camera, pixels in views])
    projections = np.eye(3) - directions[..., None] * directions[..., None, :]
    centers = np.array([camera.center for camera, _ in views])
    return np.linalg.solve(projections.sum(0), (projections @ centers[:, None, :, None]).sum(0))[..., 0]


def look_up_depth(camera: Camera, pixels: np.ndarray, points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return (J, 3) the positions `offsets` (J,) mm behind those `points` (n, 3) that `pixels` (J, 2) show.

    Positions and points are in world mm.
    """
    rays, vectors = camera.compute_ray(pixels), points - camera.center
    distances = np.linalg.norm(vectors, axis=1)
    is_near = rays @ vectors.T > np.sqrt(distances**2 - _LOOKUP_RADIUS_MM**2)
    depths = np.array([np.median(distances[mask]) if mask.any() else np.nan for mask in is_near])
    if np.isfinite(depths).any():
        median = np.nanmedian(depths)
        depths = np.where(np.abs(depths - median) < _MAX_DEPTH_DEVIATION_MM, depths, median)
    return np.asarray(camera.center + rays * (depths + offsets)[:, None])


def _track_hand(
    landmarker: HandLandmarker, image: np.ndarray, previous: np.ndarray | None
) -> np.ndarray | None:
    """Return the landmarks (21, 2) of the hand whose `previous` ones are given, else of any hand, or None."""
    hands = landmarker.predict_landmarks(image, [] if previous is None else [Crop.from_landmarks(previous)])
    if not (hands.presence >= MIN_PRESENCE).any():
        hands = landmarker.predict_landmarks(image, landmarker.detect_palms(image)[:1])
    return hands.pixels[0] if (hands.presence >= MIN_PRESENCE).any() else None
