"""The landmarks in the color images as evidence for the fit. They are never labels."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.landmarks import StoredLandmarks, get_color_cameras
from labeltool_model.color.fusion import LANDMARK_MARKERS, ColorKeypoints
from labeltool_model.color.rays import Rays
from labeltool_model.color.silhouette import discount_occluded_landmarks, find_points_outside_hand
from labeltool_model.fitting.frame_batch import solve_inverse_kinematics
from labeltool_model.fitting.label_model import KeypointDefinition
from labeltool_model.fitting.pose_fitter import PoseCandidates
from labeltool_model.fitting.types import Subject, Targets
from labeltool_model.hand.keypoint_markers import get_joint_weights
from labeltool_model.point_cloud import OCCLUDER, PointClouds

if TYPE_CHECKING:
    from labeltool_model.network.inference import Prediction

_MIN_OUTLINE_WEIGHT = 0.3
"""Below this `ColorEvidence.fit_weight`, the depth gives a better outline than the landmarks."""
_CONFIDENT_SEGMENTATION = 4
"""A point that the network assigns to the hand with these log odds stays on it."""


class ColorEvidence(NamedTuple):
    """The landmarks of N frames, aligned with the depth."""

    rays: Rays
    targets: Targets
    """The rays' intersections."""
    fit_weight: float
    """From 0 to 1. It is 0 in clean depth, where the landmarks' systematic errors would distort the fit."""

    @property
    def fit_targets(self) -> Targets:
        return self.targets.scale_information(self.fit_weight)

    def make_candidates(self, subject: Subject) -> PoseCandidates:
        """Return an initial pose for each frame that has landmarks."""
        rows = np.flatnonzero(self.rays.weights.any((1, 2)))
        poses = solve_inverse_kinematics(subject, self.targets.markers, self.targets.positions[rows])
        return PoseCandidates(rows, poses)

    def mark_occluders(self, clouds: PointClouds, prediction: Prediction) -> PointClouds:
        """Return the N `clouds` with the points beside the hand marked too, so that no finger fits them."""
        if self.fit_weight < _MIN_OUTLINE_WEIGHT:
            return clouds
        is_outside = find_points_outside_hand(clouds, self.rays) & (
            prediction.segmentation < _CONFIDENT_SEGMENTATION
        )
        return clouds.mark_occluders(is_outside | (clouds.packed[..., 3] >= OCCLUDER))

    def convert_to_keypoints(
        self, definition: KeypointDefinition, subject: Subject, poses: np.ndarray
    ) -> ColorKeypoints:
        """Return the keypoints of the fitted `poses` (N, POSE_DIM), each moved as its landmarks demand."""
        markers, positions, information = self.targets
        weights = get_joint_weights(definition.markers)
        offsets = (positions - markers.compute_positions(poses, subject.shape)) * information.any((2, 3))[
            ..., None
        ]
        return ColorKeypoints(
            definition.compute_joints(poses, subject) + weights @ offsets,
            np.einsum("jk,nkab->njab", weights, information),
            definition.markers.compute_axes(poses, subject.shape),
        )


def read_color_evidence(
    stored: StoredLandmarks, detections: HandDetections, frame_indices: np.ndarray
) -> ColorEvidence:
    landmarks, (offsets, weights) = stored.read_frames(frame_indices), stored.corrections
    rays = Rays.from_landmarks(
        landmarks._replace(pixels=landmarks.pixels - offsets[:, None]),
        get_color_cameras(detections.track.recording, frame_indices),
        detections.centers[frame_indices],
    )
    rays = discount_occluded_landmarks(rays._replace(weights=rays.weights * weights[:, None]))
    return ColorEvidence(rays, Targets(LANDMARK_MARKERS, *rays.intersect()), 1 - stored.depth_share)
