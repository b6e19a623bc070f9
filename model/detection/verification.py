"""Testing whether a detection is a hand, and which one, with more evidence than the detector's score."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from labeltool_model.detection.detector import Detector
from labeltool_model.detection.foreground import Frame, View
from labeltool_model.fitting.frame_batch import FrameBatch, solve_inverse_kinematics
from labeltool_model.fitting.types import DEPTH_ENERGY, Subject, Targets
from labeltool_model.hand.anatomy import CENTER_WEIGHTS, JOINT_COUNT, MIDDLE
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS
from labeltool_model.hand.shape import Shape
from labeltool_model.network.inference import predict_poses, predict_single_view
from labeltool_model.point_cloud import PointClouds

NO_HAND_LOG_ODDS = -5.0
_PRESENCE_WEIGHT, _DEPTH_LOSS_WEIGHT, _FOREARM_WEIGHT, _INTERCEPT = 0.7, -10.5, 2.2, -2.9
"""From a logistic regression on about 450 detections of hands, heads, bodies and desks."""
_FOREARM_DISTANCES_MM = np.array([20, 45, 70, 95, 120])
_FOREARM_ANGLES = np.radians([-50, -25, 0, 25, 50])
_FOREARM_SIDE_MM, _MIN_SIDE_GAP_MM = 55, 15
"""At this distance to each side of a forearm's axis, the scene is at least this far behind it."""
_FOREARM_LENGTH_MM = 300.0
_MAX_DUPLICATE_DISTANCE_MM = 18.0


class Evidence(NamedTuple):
    """The results for N detections."""

    hand_log_odds: np.ndarray
    """(N,) that the detection is a hand."""
    right_log_odds: np.ndarray
    """(N,) that it is a right hand, if it is a hand."""
    joints: np.ndarray
    """(N, 21, 3) world mm."""


def verify_clouds(detector: Detector, frames: Sequence[Frame], clouds: PointClouds) -> Evidence:
    """Return the evidence for a hand of either side in each of `clouds`, which are crops of `frames`.

    The hand model explains a hand's points and not those of a head or a desk, and a hand ends a thin arm.
    """
    evidence = Evidence(
        np.empty(len(frames)),
        compute_right_log_odds(detector, clouds),
        np.empty((len(frames), JOINT_COUNT, 3)),
    )
    for mirror in (1.0, -1.0):
        if not len(rows := np.flatnonzero((evidence.right_log_odds >= 0) == (mirror > 0))):
            continue
        own_clouds = clouds.take(rows)
        prediction = predict_poses(
            detector.network, own_clouds, detector.normalization._replace(mirror=mirror)
        )
        subject = Subject(Shape.from_scale(mirror < 0, detector.scale))
        targets = Targets.from_positions(MODEL_JOINTS, prediction.joints, 0.8 * prediction.error)
        fits = FrameBatch(subject, prediction.mark_occluders(own_clouds), targets).fit(
            solve_inverse_kinematics(subject, MODEL_JOINTS, prediction.joints)
        )
        forearm_scores = [
            max(
                _score_forearm(view, depth, joints, detector.scale)
                for view, depth in zip(detector.views, frames[row], strict=True)
            )
            for row, joints in zip(rows.tolist(), prediction.joints, strict=True)
        ]
        evidence.joints[rows] = prediction.joints
        evidence.hand_log_odds[rows] = (
            _PRESENCE_WEIGHT * prediction.presence
            + _DEPTH_LOSS_WEIGHT * fits.depth_statistics[:, DEPTH_ENERGY]
            + _FOREARM_WEIGHT * np.array(forearm_scores)
            + _INTERCEPT
        )
    return evidence


def compute_right_log_odds(detector: Detector, clouds: PointClouds) -> np.ndarray:
    """Return (N,) the network's log odds that each of `clouds` shows a right hand."""
    log_odds = np.zeros(len(clouds.counts))
    for mirror, is_alternate in product((1.0, -1.0), (False, True)):
        prediction = predict_single_view(
            detector.network, clouds, detector.normalization._replace(mirror=mirror), is_alternate
        )
        log_odds += mirror * (prediction.handedness - 2 * np.log(prediction.error.mean(1)))
    return log_odds.clip(-24, 24)


def is_part_of_hand(joints: np.ndarray, other_joints: np.ndarray, scale: float) -> bool:
    """Return whether the pose `joints` lies on the hand `other_joints` or on its forearm.

    Both are (21, 3) world mm, and `scale` is the hands' size relative to the mean hand.
    """
    distances = np.linalg.norm(joints[:, None] - other_joints, axis=-1).min(1)
    if np.median(distances) < _MAX_DUPLICATE_DISTANCE_MM * scale:
        return True
    axis, other_axis = _get_axis(joints), _get_axis(other_joints)
    offset = (CENTER_WEIGHTS @ joints - other_joints[0]) / scale
    behind = -offset @ other_axis
    lateral = np.linalg.norm(offset + behind * other_axis)
    is_behind = -20 < behind < _FOREARM_LENGTH_MM and lateral < 35 + 0.5 * max(behind, 0)
    return bool(is_behind and abs(axis @ other_axis) > 0.6)


def _get_axis(joints: np.ndarray) -> np.ndarray:
    """Return the unit vector (3,) from the wrist to the middle finger's base."""
    axis = joints[MIDDLE] - joints[0]
    return np.asarray(axis / (np.linalg.norm(axis) + 1e-6))


def _score_forearm(view: View, depth: np.ndarray, joints: np.ndarray, scale: float) -> float:
    """Return the fraction (0-1) of probes behind the wrist that lie on a thin band in `depth` (H, W).

    `joints` is (21, 3) world mm. The result is 0.5 if the forearm is outside the image.
    """
    camera = view.camera
    if not camera.posed or (wrist := camera.to_camera(joints[0]))[2] < 50:
        return 0.0
    wrist_pixel, arm_pixel = camera.project(np.array([joints[0], joints[0] - 25 * _get_axis(joints)])) @ [
        1,
        1j,
    ]
    steps = np.exp(1j * (np.angle(arm_pixel - wrist_pixel) + _FOREARM_ANGLES)) * scale * camera.fx / wrist[2]
    offsets = _FOREARM_DISTANCES_MM + 1j * _FOREARM_SIDE_MM * np.array([[0], [1], [-1]])
    pixels = np.nan_to_num(wrist_pixel + steps[:, None, None] * offsets)
    u, v = (np.rint(each.clip(-1, 1e5)).astype(int) for each in (pixels.real, pixels.imag))
    is_visible = ((u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)).all(1)
    readings = depth[v.clip(0, camera.height - 1), u.clip(0, camera.width - 1)] * float(view.depth_scale)
    middle, sides = readings[:, 0], np.where(readings[:, 1:] > 0, readings[:, 1:], np.inf).min(1)
    is_near = (middle > 0) & (np.abs(middle - wrist[2]) < 40 + 1.3 * _FOREARM_DISTANCES_MM)
    counts = is_visible.sum(1)
    band_counts = (is_visible & is_near & (sides - middle > _MIN_SIDE_GAP_MM)).sum(1)
    return float(np.where(counts > 0, band_counts / counts.clip(1), 0.5).max())
