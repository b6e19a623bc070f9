"""The residual translation of each view's points relative to the hand that was fitted to all views."""

import numpy as np

from labeltool_model.fitting.energy_terms import Scan, add_depth_term, unpack_scan
from labeltool_model.fitting.gauss_newton import OVERRELAXATION_FACTOR
from labeltool_model.fitting.types import HandArrays, Subject
from labeltool_model.hand.anatomy import CAPSULES
from labeltool_model.hand.kinematics import compute_spheres
from labeltool_model.point_cloud import PointClouds

MIN_INLIER_COUNT = 40
"""The number of points on the hand that a view needs for its shift to be estimated."""
MISCALIBRATION_THRESHOLD_MM = 3.0
"""The largest disagreement between views that sensor noise explains."""
SIGNIFICANCE_FACTOR = 4.0
"""A distance between views is significant from this multiple of its scatter."""
_KERNEL_SCALES = (8.0, 6.0, 4.0, 4.0, 3.5, 3.5)
_TRANSLATION_JACOBIAN = np.tile(np.eye(4, 3), (2, 1))
"""(8, 3) the derivative of a capsule's two spheres with respect to a translation of the hand."""


def compute_view_shifts(subject: Subject, clouds: PointClouds, poses: np.ndarray) -> np.ndarray:
    """Return (N, V, 3) the translation in world mm that fits the hand in `poses` (N, POSE_DIM) to each view.

    It is NaN where a view has fewer than MIN_INLIER_COUNT points on the hand.
    """
    hand = subject.arrays
    shifts = np.full(clouds.camera_centers.shape, np.nan)
    for row, spheres in enumerate(compute_spheres(poses, subject.shape)):
        for view, scan in enumerate(split_scan_by_view(clouds, row)):
            shifts[row, view] = _fit_translation(hand, scan, spheres)
    return shifts


def compute_median_shifts(subject: Subject, clouds: PointClouds, poses: np.ndarray) -> dict[int, np.ndarray]:
    """Return the median (3,) of `compute_view_shifts` over up to 40 frames, for each view that has one."""
    rows = slice(None, None, len(poses) // 40 + 1)
    shifts_by_view = compute_view_shifts(subject, clouds.take(rows), poses[rows]).swapaxes(0, 1)
    return {
        view: np.nanmedian(shifts, axis=0)
        for view, shifts in enumerate(shifts_by_view)
        if np.isfinite(shifts).any()
    }


def is_miscalibrated(distance: float, scatter: float) -> bool:
    """Return whether a view's `distance` from another is a calibration error, given its `scatter`.

    Both are in mm. In poor depth, each view errs in its own way whatever the calibration.
    """
    is_significant = scatter <= MISCALIBRATION_THRESHOLD_MM or distance > SIGNIFICANCE_FACTOR * scatter
    return bool(distance > MISCALIBRATION_THRESHOLD_MM and is_significant)


def split_scan_by_view(clouds: PointClouds, row: int) -> list[Scan]:
    """Return the points of cloud `row` as one `Scan` per view."""
    scan = unpack_scan(clouds, row)
    masks = (scan.view_indices == view for view in range(len(scan.camera_centers)))
    return [
        Scan(
            scan.points.compress(mask, 1),
            scan.rays.compress(mask, 1),
            scan.view_indices[mask],
            scan.camera_centers,
            scan.is_occluder[mask],
            scan.is_foreign[mask],
        )
        for mask in masks
    ]


def compute_depth_blocks(
    hand: HandArrays, scan: Scan, spheres: np.ndarray, kernel_scale: float
) -> tuple[np.ndarray, float]:
    """Return the depth term's blocks (P, 8, 9) for `spheres` (S, 4), and the inlier count of `scan`."""
    blocks = np.zeros((len(CAPSULES), 8, 9))
    point_count = len(scan.view_indices)
    if not point_count:
        return blocks, 0
    *_, inlier_fraction = add_depth_term(scan, point_count, spheres, hand, kernel_scale, blocks)
    return blocks, point_count * inlier_fraction


def _fit_translation(hand: HandArrays, scan: Scan, spheres: np.ndarray) -> np.ndarray:
    """Return the translation (3,) in world mm that fits `spheres` to `scan`, or NaN for too few inliers."""
    translation = np.zeros(3)
    for kernel_scale in _KERNEL_SCALES:
        blocks, inlier_count = compute_depth_blocks(hand, scan, spheres + np.r_[translation, 0], kernel_scale)
        if inlier_count < MIN_INLIER_COUNT:
            return np.full(3, np.nan)
        system = _TRANSLATION_JACOBIAN.T @ blocks.sum(0)
        hessian = system[:, :8] @ _TRANSLATION_JACOBIAN + hand.point_weight * np.eye(3)
        translation -= OVERRELAXATION_FACTOR * np.linalg.solve(hessian, system[:, 8])
    return translation
