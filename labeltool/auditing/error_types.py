"""Classification of label errors. A new error type is a function listed in ERROR_DETECTORS."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from labeltool_datasets.skeleton import FINGERS, Skeleton
from labeltool_model.fitting.label_model import LabelArrays


class Tolerance(NamedTuple):
    """The maximum distance of a valid label from the fit, in mm."""

    joint: float
    """For any one joint."""
    frame: float
    """For the median joint."""

    @classmethod
    def from_residuals(cls, residuals: np.ndarray, sensor_noise: float) -> Tolerance:
        """Estimate from `residuals` (N, J) in mm, most of which may be outliers, and `sensor_noise`."""
        expected = 2.5 + 1.2 * sensor_noise
        medians, maxima = (
            np.ma.filled(reduce(np.ma.masked_invalid(residuals), axis=1), np.inf)
            for reduce in (np.ma.median, np.ma.max)
        )
        is_valid = medians < 1.8 * min(
            np.quantile(np.r_[medians.clip(max=1e6), [expected] * 3], 0.3), expected
        )
        # Few labels give a poor estimate, so the expected value is added as three pseudo-observations.
        typical_median = np.median(np.r_[medians[is_valid], [expected] * 3])
        typical_maximum = np.median(np.r_[maxima[is_valid], [2 * expected] * 3])
        return cls(float(max(2.2 * typical_maximum, 10)), float(max(1.9 * typical_median, 5)))


@dataclass(frozen=True)
class AuditCase:
    """One label and the hand fitted to the depth, in world mm without the annotator's offset."""

    skeleton: Skeleton
    label: LabelArrays
    """A single row."""
    fitted_joints: np.ndarray
    """(J, 3)."""
    tolerance: Tolerance
    camera_centers: np.ndarray
    """(V, 3) the centers of the cameras that see the hand."""
    nearby_joints: Mapping[int, np.ndarray] = field(default_factory=dict)
    """The joints (J, 3) of nearby frames, by frame offset."""
    previous: tuple[np.ndarray, float] | None = None
    """The annotator's previous label (J, 3), and the hand's maximum displacement since that frame."""

    def compute_residuals(self, joints: np.ndarray) -> np.ndarray:
        """Return the distances (J,) in mm from the label to `joints`; 0 where either is missing."""
        return np.asarray(np.nan_to_num(self.label.compute_residuals(joints[None])[0]))

    def compute_median_residual(self, joints: np.ndarray) -> float:
        return float(np.median(self.compute_residuals(joints)[self.label.is_labeled[0]]))

    @property
    def is_outlier(self) -> np.ndarray:
        """(J,) whether each joint's residual exceeds the tolerance."""
        if self.compute_median_residual(self.fitted_joints) > self.tolerance.frame:
            return np.asarray(self.label.is_labeled[0])
        return self.compute_residuals(self.fitted_joints) > self.tolerance.joint

    @property
    def repeats_previous(self) -> bool:
        """Whether the label is closer to the previous one than independent labels can be."""
        return (
            self.previous is not None
            and self.compute_median_residual(self.previous[0]) < self.tolerance.frame / 2
        )

    def get_joint_names(self, joint_mask: np.ndarray) -> list[str]:
        """Return the names of the joints selected by `joint_mask` (J,)."""
        return [
            name for name, is_selected in zip(self.skeleton.joints, joint_mask, strict=True) if is_selected
        ]


class LabelDiagnosis(NamedTuple):
    reason: str
    joints: np.ndarray
    """(J,) mask of the affected joints."""


def _detect_copied_label(case: AuditCase) -> LabelDiagnosis | None:
    if case.previous is None or not case.repeats_previous:
        return None
    label, displacement = case.previous
    if displacement > max(0.6 * case.tolerance.frame, 4 * case.compute_median_residual(label)):
        return LabelDiagnosis("same as the previous frame, though the hand moved", case.label.is_labeled[0])
    return None


def _detect_time_lag(case: AuditCase) -> LabelDiagnosis | None:
    if not case.is_outlier.any() or not case.nearby_joints:
        return None
    lag = min(case.nearby_joints, key=lambda lag: case.compute_residuals(case.nearby_joints[lag]).sum())
    lagged_residuals = case.compute_residuals(case.nearby_joints[lag])
    # Poses of other frames may be raw network predictions, so their tolerance is larger.
    if (
        lagged_residuals.sum() > 0.4 * case.compute_residuals(case.fitted_joints).sum()
        or np.median(lagged_residuals) > 1.5 * case.tolerance.frame
    ):
        return None
    lag_text = f"{abs(lag)} frame{'s' * (abs(lag) > 1)} {'later' if lag > 0 else 'earlier'}"
    return LabelDiagnosis(f"fits the hand {lag_text}, not this one", case.label.is_labeled[0])


def _detect_swapped_fingers(case: AuditCase) -> LabelDiagnosis | None:
    fingers = np.array(case.skeleton.fingers)
    residuals = case.compute_residuals(case.fitted_joints)
    for first_finger, second_finger in combinations(FINGERS, 2):
        first = np.flatnonzero(fingers == first_finger)
        second = np.flatnonzero(fingers == second_finger)
        if len(first) == len(second) and case.is_outlier[first].any() and case.is_outlier[second].any():
            swapped_joints = case.fitted_joints.copy()
            swapped_joints[np.r_[first, second]] = case.fitted_joints[np.r_[second, first]]
            # A swap often excludes the knuckles.
            swapped_residuals = np.minimum(case.compute_residuals(swapped_joints), residuals)
            if (
                swapped_residuals.max() < case.tolerance.joint
                and swapped_residuals.sum() < 0.75 * residuals.sum()
            ):
                return LabelDiagnosis(
                    f"{first_finger} and {second_finger} finger swapped", swapped_residuals < residuals
                )
    return None


def _detect_shifted_hand(case: AuditCase) -> LabelDiagnosis | None:
    differences = case.label.constrained_positions[0] - case.fitted_joints
    if case.is_outlier.sum() < max(case.label.is_labeled.sum(), 3) or not np.isfinite(differences).any():
        return None
    shift = np.nanmedian(differences, axis=0)
    distance = float(np.linalg.norm(shift))
    if case.compute_median_residual(case.fitted_joints + shift) > 0.6 * distance:
        return LabelDiagnosis(
            f"{case.compute_median_residual(case.fitted_joints):.0f} mm from the hand, and in another pose",
            case.is_outlier,
        )
    rays = np.nanmean(case.fitted_joints, axis=0) - case.camera_centers
    ray_cosines = rays @ shift / np.linalg.norm(rays, axis=1) / distance
    for sign, direction in ((1, "behind"), (-1, "in front of")):
        if (sign * ray_cosines > 0.7).any():
            count = int((sign * ray_cosines > 0.35).sum())
            if len(rays) == 1:
                views = ""
            elif count == len(rays) == 2:
                views = " in both views"
            else:
                views = f" in {count} of {len(rays)} views"
            return LabelDiagnosis(f"{distance:.0f} mm {direction} the surface{views}", case.is_outlier)
    return LabelDiagnosis(f"{distance:.0f} mm beside the hand", case.is_outlier)


def _detect_outlier_joints(case: AuditCase) -> LabelDiagnosis | None:
    if not case.is_outlier.any():
        return None
    names = case.get_joint_names(case.is_outlier)
    max_residual = case.compute_residuals(case.fitted_joints).max()
    if len(names) == 1:
        return LabelDiagnosis(
            f"{names[0]} is {max_residual:.0f} mm from the fit to the depth", case.is_outlier
        )
    listed = ", ".join(names) if len(names) <= 3 else f"{len(names)} joints"
    return LabelDiagnosis(
        f"{listed} are up to {max_residual:.0f} mm from the fit to the depth", case.is_outlier
    )


ERROR_DETECTORS: list[Callable[[AuditCase], LabelDiagnosis | None]] = [
    _detect_copied_label,
    _detect_swapped_fingers,
    _detect_time_lag,
    _detect_shifted_hand,
    _detect_outlier_joints,
]
"""The most specific first."""


def diagnose_label(case: AuditCase) -> LabelDiagnosis | None:
    """Return the first error type that matches `case`, or None if the label is valid."""
    for detect_error in ERROR_DETECTORS:
        if diagnosis := detect_error(case):
            return diagnosis
    return None
