"""Dividing the depth points between hands that are in the same frame."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
from scipy.spatial.distance import cdist

from labeltool_model.detection.background import erase_readings
from labeltool_model.detection.detector import Detector
from labeltool_model.detection.foreground import Frame
from labeltool_model.detection.tracking import Detections
from labeltool_model.hand.anatomy import CENTER_WEIGHTS, JOINT_COUNT, MIDDLE, PARENT
from labeltool_model.point_cloud import CLOUD_RADIUS_MM, PointClouds

_FOREARM_STEPS = np.linspace(0.2, 2.4, 12)[:, None]
"""Points along the forearm, in palm lengths from the wrist."""
_BONE_FRACTIONS = np.array([0.33, 0.67, 1])[:, None, None]
_FOREARM_RADIUS_MM = 12.0
"""By how much the surface is farther from the forearm's axis than from the bones of the hand."""
_ERASED_MARGIN_MM = 24.0
_MAX_DRIFT_MM = 20.0
"""A pose that is centered farther from its detection may be that of an adjacent hand."""
_MAX_OWNER_DISTANCE_MM = 45.0
"""A point that is farther from every other hand's skeleton is left to the network's segmentation."""


def erase_hand(detector: Detector, frame: Frame, joints: np.ndarray) -> Frame:
    """Return a copy of `frame` without the readings on the hand `joints` (21, 3), in world mm."""
    images, (bones, forearm) = [np.array(depth) for depth in frame], _sample_skeleton(joints)
    for view, image in zip(detector.views, images, strict=True):
        unused = np.zeros(image.shape, np.int64), np.zeros(image.shape)
        for centers, margin in (
            (bones, _ERASED_MARGIN_MM),
            (forearm, _ERASED_MARGIN_MM + _FOREARM_RADIUS_MM),
        ):
            local, rays = view.camera.to_camera(centers), view.camera.pixel_rays
            erase_readings(image, view.depth_scale, rays, local, margin * detector.scale, *unused)
    return images


def predict_skeletons(
    detectors: Sequence[Detector], frames: Sequence[Frame], tracks: Sequence[Detections]
) -> np.ndarray:
    """Return the joints (N, H, 21, 3) in world mm of H `tracks` in N `frames`; NaN where a hand is absent."""
    joints = np.full((len(frames), len(tracks), JOINT_COUNT, 3), np.nan)

    def predict(index: int, rows: np.ndarray, images: Sequence[Frame]) -> None:
        found = tracks[index].take(rows)
        joints[rows, index] = detectors[index].predict(images, found.centers, found.is_masked)[1].joints

    for index, track in enumerate(tracks):
        rows = np.flatnonzero(np.isfinite(track.scores))
        predict(index, rows, [frames[row] for row in rows.tolist()])
    # Of two close hands the network may see only one. The other is predicted again without it.
    centers = np.stack([track.centers for track in tracks], 1)
    drifts = np.linalg.norm(CENTER_WEIGHTS @ joints - centers, axis=-1)
    for index, other in permutations(range(len(tracks)), 2):
        is_close = np.linalg.norm(centers[:, index] - centers[:, other], axis=1) < CLOUD_RADIUS_MM
        rows = np.flatnonzero(is_close & (drifts[:, index] > np.maximum(drifts[:, other], _MAX_DRIFT_MM)))
        predict(
            index,
            rows,
            [erase_hand(detectors[other], frames[row], joints[row, other]) for row in rows.tolist()],
        )
    return joints


def crop_owned_clouds(
    detector: Detector, frames: Sequence[Frame], detections: Detections, joints: np.ndarray, index: int
) -> PointClouds:
    """Return the clouds of hand `index` at `detections` in N `frames`, with other hands' points as foreign.

    `joints` (N, H, 21, 3) has the poses of all H hands in world mm, NaN where a hand is absent. A cloud also
    gets the points that hide it from a camera, so that the fit does not take their shadow for free space.
    """
    clouds = detector.crop(frames, detections.centers, detections.is_masked)
    for row, (frame, center, is_masked) in enumerate(zip(frames, *detections[::2], strict=True)):
        others = [each for each in np.delete(joints[row], index, 0) if np.isfinite(each).all()]
        if not others:
            continue
        points_by_view = [
            (view if is_masked else view.unmasked).crop_points(depth, center, detector.scale, True)
            for view, depth in zip(detector.views, frame, strict=True)
        ]
        points = np.concatenate(points_by_view)
        other_distances = np.min([_compute_skeleton_distances(points, each) for each in others], 0)
        limits = _compute_skeleton_distances(points, joints[row, index]).clip(max=_MAX_OWNER_DISTANCE_MM)
        is_outside = np.linalg.norm(points - center, axis=1) >= CLOUD_RADIUS_MM * detector.scale
        is_foreign = is_outside | (other_distances < limits)
        clouds.put(row, center, points_by_view, np.random.default_rng(0), is_foreign=is_foreign)
    return clouds


def _compute_skeleton_distances(points: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """Return (n,) the distances of `points` (n, 3) from the bones of `joints` (21, 3) and the forearm."""
    bones, forearm = _sample_skeleton(joints)
    return np.minimum(cdist(points, bones).min(1), cdist(points, forearm).min(1) - _FOREARM_RADIUS_MM)


def _sample_skeleton(joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return points (k, 3) along the bones of `joints` (21, 3), and along the forearm."""
    parents = joints[PARENT[1:JOINT_COUNT]]
    bones = (parents + _BONE_FRACTIONS * (joints[1:] - parents)).reshape(-1, 3)
    return bones, joints[0] + _FOREARM_STEPS * (joints[0] - joints[MIDDLE])
