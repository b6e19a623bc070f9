"""Estimation of camera extrinsics: initialized from predicted joints, then refined on the depth."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from labeltool.calibration.view_observations import MIN_FRAME_COUNT, ViewObservation
from labeltool.engine.fitting.pose_estimator import make_prediction_targets
from labeltool_datasets.camera import Camera
from labeltool_datasets.geometry import fit_rigid_transform
from labeltool_model.fitting import gauss_newton
from labeltool_model.fitting.bundle_adjustment import NETWORK_WEIGHT
from labeltool_model.fitting.extrinsics_refinement import compute_extrinsics_step
from labeltool_model.fitting.frame_batch import FrameBatch, solve_inverse_kinematics
from labeltool_model.fitting.pose_fitter import FitConfig, fit_poses
from labeltool_model.fitting.types import FitResults, Subject
from labeltool_model.fitting.view_residuals import compute_view_shifts
from labeltool_model.hand.anatomy import CENTER_WEIGHTS
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS
from labeltool_model.hand.kinematics import compute_joints
from labeltool_model.hand.shape import Shape
from labeltool_model.network.inference import predict_poses
from labeltool_model.point_cloud import PointClouds

_REFINEMENT_FIT = FitConfig(gauss_newton.REFINEMENT_SCHEDULE)
_MAX_VIEW_OFFSET_MM = 25.0
"""A view whose hand is farther than this from the other views' is outside the fit's convergence range."""
_OUTLIER_RESIDUAL_MM = 60.0
"""Residuals are truncated here, since joints farther apart do not belong to the same hand."""


class Alignment(NamedTuple):
    """V views of N frames."""

    cameras: list[Camera]
    """With the estimated extrinsics. `posed` is False where none could be estimated."""
    centers: np.ndarray
    """(V, N, 3) the hand center from each view's depth, in mm in that camera's frame; NaN where unknown."""
    subject: Subject | None = None
    """The hand that was fitted with the cameras."""

    @property
    def world_centers(self) -> np.ndarray:
        return self.compute_world_centers(self.cameras)

    def compute_world_centers(self, cameras: Sequence[Camera]) -> np.ndarray:
        """Return each view's hand centers (V, N, 3) in world mm, under the extrinsics of `cameras`."""
        return np.array(
            [
                camera.to_world(view_centers)
                for camera, view_centers in zip(cameras, self.centers, strict=True)
            ]
        )


def align_cameras(
    observations: Sequence[ViewObservation], stored_cameras: Sequence[Camera], iteration_count: int
) -> Alignment:
    """Estimate all extrinsics relative to the first posed camera that sees the hand, which is fixed."""
    anchors = [
        view
        for view, observation in enumerate(observations)
        if stored_cameras[view].posed and observation.is_detected.sum() >= MIN_FRAME_COUNT
    ]
    cameras = [replace(camera, posed=[view] == anchors[:1]) for view, camera in enumerate(stored_cameras)]
    _initialize_extrinsics(observations, cameras)
    is_free = np.array([camera.posed and view != anchors[0] for view, camera in enumerate(cameras)])
    adjuster = _RigAdjuster(observations, cameras)
    if is_free.any():
        adjuster.adjust(is_free, iteration_count)
    return adjuster.compute_alignment()


def measure_alignment(observations: Sequence[ViewObservation], alignment: Alignment) -> Alignment:
    """Measure the hand centers in `observations`, keeping the cameras of `alignment` fixed."""
    adjuster = _RigAdjuster(observations, alignment.cameras)
    adjuster.subject = alignment.subject or adjuster.subject
    return adjuster.compute_alignment()


def estimate_rigid_transform(
    source: np.ndarray, target: np.ndarray, sample_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rotation and translation from `source` to `target` (N, 21, 3), and residuals (N,).

    Residuals are per-frame means in mm. Most frames may be outliers: the transform is initialized from the
    best of `sample_count` single frames.
    """

    def compute_residuals(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(source @ rotation.T + translation - target, axis=-1).mean(1))

    sample_rows = np.linspace(0, len(source) - 1, sample_count).astype(int)
    poses = zip(*fit_rigid_transform(source[sample_rows], target[sample_rows]), strict=True)
    best = min(poses, key=lambda pose: compute_residuals(*pose).clip(max=_OUTLIER_RESIDUAL_MM).sum())
    for _ in range(3):
        residuals = compute_residuals(*best)
        is_inlier = residuals <= 2 * np.quantile(residuals, 0.2)
        best = fit_rigid_transform(source[is_inlier].reshape(-1, 3), target[is_inlier].reshape(-1, 3))
    return best[0], best[1], compute_residuals(*best)


def _initialize_extrinsics(observations: Sequence[ViewObservation], cameras: list[Camera]) -> None:
    """Pose `cameras` in place, one at a time, from the frames shared with already posed cameras."""
    world_joints = np.full_like(observations[0].joints, np.nan)
    while True:
        for camera, observation in zip(cameras, observations, strict=True):
            if camera.posed:
                world_joints = np.where(
                    np.isnan(world_joints), camera.to_world(observation.joints), world_joints
                )
        is_shared = np.array(
            [observation.is_detected & np.isfinite(world_joints[:, 0, 0]) for observation in observations]
        )
        is_shared[[camera.posed for camera in cameras]] = False
        view = int(is_shared.sum(1).argmax())
        rows = is_shared[view]
        if rows.sum() < MIN_FRAME_COUNT:
            return
        rotation, translation, _ = estimate_rigid_transform(
            world_joints[rows], observations[view].joints[rows], rows.sum()
        )
        cameras[view] = replace(cameras[view], rotation=rotation, translation=translation, posed=True)


class _RigAdjuster:
    """Bundle adjustment over the n frames in which several posed cameras see the hand."""

    def __init__(self, observations: Sequence[ViewObservation], cameras: Sequence[Camera]) -> None:
        self.observations = observations
        self.cameras = list(cameras)
        self.detector = observations[0].detector
        is_detected = np.array(
            [
                observation.is_detected & camera.posed
                for observation, camera in zip(observations, cameras, strict=True)
            ]
        )
        self.rows = np.flatnonzero(is_detected.sum(0) > 1)
        self.is_detected = is_detected[:, self.rows]
        self.subject = Subject(Shape(self.detector.mirror < 0), noise=3.5)

    def adjust(self, is_free: np.ndarray, iteration_count: int) -> None:
        """Fit the hand's shape and the cameras selected by `is_free` (V,) to the depth."""
        reference_centers, offsets = self._get_predicted_centers()
        is_used = np.linalg.norm(offsets, axis=-1) < _MAX_VIEW_OFFSET_MM
        no_shifts = np.zeros_like(offsets)
        batch, fits = self._fit_initial(self._make_clouds(reference_centers, is_used, no_shifts))
        pivot = np.median(reference_centers, 0)
        for _ in range(iteration_count):
            self.subject, steps = compute_extrinsics_step(batch, fits, is_free, pivot)
            for view in np.flatnonzero(is_free):
                self.cameras[view] = _transform_camera(self.cameras[view], steps[view], pivot)
            batch = FrameBatch(
                self.subject, self._make_clouds(reference_centers, is_used, no_shifts), batch.targets
            )
            fits = fit_poses(batch, fits.pose_parameters, _REFINEMENT_FIT)

    def compute_alignment(self) -> Alignment:
        centers = np.full((len(self.cameras), len(self.observations[0].joints), 3), np.nan)
        if len(self.rows):
            centers[:, self.rows] = self._fit_view_centers()
        return Alignment(self.cameras, centers, self.subject)

    def _fit_view_centers(self) -> np.ndarray:
        """Return `Alignment.centers` (V, n, 3), fitting a separate shift for each view and frame."""
        reference_centers, offsets = self._get_predicted_centers()
        shifts = np.where(np.linalg.norm(offsets, axis=-1, keepdims=True) > _MAX_VIEW_OFFSET_MM, offsets, 0)
        batch, fits = self._fit_initial(self._make_clouds(reference_centers, self.is_detected, shifts))
        for _ in range(2):
            shifts += np.nan_to_num(
                compute_view_shifts(self.subject, batch.clouds, fits.pose_parameters).swapaxes(0, 1)
            )
            batch = batch._replace(clouds=self._make_clouds(reference_centers, self.is_detected, shifts))
            fits = fit_poses(batch, fits.pose_parameters, _REFINEMENT_FIT)
        shifts += compute_view_shifts(self.subject, batch.clouds, fits.pose_parameters).swapaxes(0, 1)
        world_centers = CENTER_WEIGHTS @ compute_joints(fits.pose_parameters, self.subject.shape) + shifts
        return np.array(
            [
                camera.to_camera(view_centers)
                for camera, view_centers in zip(self.cameras, world_centers, strict=True)
            ]
        )

    def _get_predicted_centers(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the most confident view's centers (n, 3) and each view's offsets (V, n, 3), world mm."""
        pairs = list(zip(self.cameras, self.observations, strict=True))
        world_centers = np.array(
            [camera.to_world(observation.centers[self.rows]) for camera, observation in pairs]
        )
        world_centers[~self.is_detected] = np.nan
        errors = np.where(
            self.is_detected,
            [observation.error[self.rows].mean(1) for observation in self.observations],
            np.inf,
        )
        reference_centers = world_centers[errors.argmin(0), np.arange(len(self.rows))]
        return reference_centers, world_centers - reference_centers

    def _make_clouds(
        self, reference_centers: np.ndarray, is_used: np.ndarray, shifts: np.ndarray
    ) -> PointClouds:
        clouds = PointClouds.empty(len(self.rows), len(self.cameras))
        clouds.camera_centers[:] = [camera.center for camera in self.cameras] - shifts.swapaxes(0, 1)
        for index, row in enumerate(self.rows):
            points = [
                camera.to_world(observation.points[row]) - shifts[view, index]
                if is_used[view, index]
                else np.empty((0, 3))
                for view, (camera, observation) in enumerate(
                    zip(self.cameras, self.observations, strict=True)
                )
            ]
            clouds.put(index, reference_centers[index], points, np.random.default_rng(0))
        return clouds

    def _fit_initial(self, clouds: PointClouds) -> tuple[FrameBatch, FitResults]:
        normalization = self.detector.normalization._replace(down=self.cameras[0].rotation[1])
        prediction = predict_poses(self.detector.network, clouds, normalization)
        batch = FrameBatch(self.subject, clouds, make_prediction_targets(prediction))
        fits = fit_poses(
            batch, solve_inverse_kinematics(self.subject, MODEL_JOINTS, prediction.joints), FitConfig()
        )
        return batch._replace(targets=batch.targets.scale_information(NETWORK_WEIGHT)), fits


def _transform_camera(camera: Camera, step: np.ndarray, pivot: np.ndarray) -> Camera:
    """Return `camera` with its points translated by `step[:3]` and rotated by `step[3:]` about `pivot`."""
    rotation = camera.rotation @ Rotation.from_rotvec(step[3:]).as_matrix().T
    return replace(
        camera, rotation=rotation, translation=camera.to_camera(pivot) - rotation @ (pivot + step[:3])
    )
