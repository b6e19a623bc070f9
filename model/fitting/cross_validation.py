"""Calibrating one recording's estimator against labels that it has not seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labeltool_model.fitting.correction_propagation import (
    FrameFeatures,
    Kernel,
    LabelResiduals,
    compute_leave_one_out,
)

_MEAN_NORM = 1.6
"""The mean length of a 3D Gaussian vector whose axes have a standard deviation of 1."""
_PRIOR_LABEL_STD_MM = 2.0
_NETWORK_WEIGHTS = np.linspace(0, 1, 11)
_CLEAN_SINGLE_VIEW_ERROR_MM, _CLEAN_MULTI_VIEW_ERROR_MM = 9.0, 12.0
"""Up to this expected error of the network, the fit alone is the better estimate."""
_PRIOR_WEIGHT_SLOPE, _TRAINED_WEIGHT_SLOPE, _MAX_PRIOR_WEIGHT = 1.2, 3.6, 0.9
_PRIOR_FACTOR_SLOPE, _PRIOR_FACTOR_SATURATION = 1.5, 0.4
"""Without labels, the error factor rises by this slope with the network's weight, up to this weight."""
_WEIGHT_PRIOR_STRENGTH = 5.0
"""Moving the network's weight from 0 to 1 must lower the error by this many frames' worth."""
_KERNEL_GRID = ((16, 0.2, 0.65), (8, 0.9, 0.08), (16, 0.7, 0.25), (32, 0.95, 0.04), (64, 0.9, 0.08))
"""Alternatives to the default kernel: time constant, time share and embedding share."""
_KERNEL_PRIOR_STRENGTH = 0.4
"""By how many frames' worth of error an alternative kernel must beat the default."""
_MAX_SAMPLE_FACTOR = 4.0
_ERROR_PER_POSE_DISTANCE = 1.5
"""An estimate understates how far the true pose is from the nearest label, so this exceeds 1."""
_GLOBAL_WEIGHT = 0.02
"""The weight of every label in a frame's error factor, beside its squared correlation with that frame."""


class Calibration(NamedTuple):
    network_weight: float
    """The weight of the network's joints against the fit's, from 0 to 1."""
    error_factor: float = 1.0
    """The ratio of actual to expected errors."""


def estimate_label_std(keypoints: np.ndarray, edges: Sequence[tuple[int, int]]) -> float:
    """Return the labels' noise per axis in mm, from how much bone lengths vary in `keypoints` (K, J, 3).

    Bones are rigid, so this needs neither the depth nor a model. NaN marks a missing keypoint.
    """
    first, second = np.array(edges, np.int64).reshape(-1, 2).T
    lengths = np.linalg.norm(keypoints[:, first] - keypoints[:, second], axis=-1)
    rows, other_rows = np.triu_indices(len(lengths), 1)
    differences = np.abs(lengths[rows] - lengths[other_rows])
    differences = differences[np.isfinite(differences)]
    if not len(differences):
        return _PRIOR_LABEL_STD_MM
    # A difference of two lengths has 4 times the variance of one keypoint, and a median size of 0.674 std.
    measured, count = np.median(differences) / (2 * 0.674), (np.isfinite(lengths).sum(0) - 1).clip(0).sum()
    return float((max(count, 1) * measured + 10 * _PRIOR_LABEL_STD_MM) / (max(count, 1) + 10))


def get_prior_calibration(
    network_errors: np.ndarray, is_single_view: bool, is_trained: bool = False
) -> Calibration:
    """Return the calibration before labels test it, from the network's expected errors (N, 21) in mm.

    Depth that leaves the network uncertain misleads the fit even more, and also has systematic errors. A
    network that `is_trained` on labels has learned those.
    """
    threshold = _CLEAN_SINGLE_VIEW_ERROR_MM if is_single_view else _CLEAN_MULTI_VIEW_ERROR_MM
    excess = np.median(network_errors.mean(1)) / threshold - 1
    slope = _TRAINED_WEIGHT_SLOPE if is_trained else _PRIOR_WEIGHT_SLOPE
    weight = float(np.clip(slope * excess, 0, _MAX_PRIOR_WEIGHT))
    return Calibration(weight, 1 + _PRIOR_FACTOR_SLOPE * min(weight, _PRIOR_FACTOR_SATURATION))


def choose_network_weight(fitted: np.ndarray, predicted: np.ndarray, prior_weight: float) -> float:
    """Return the blend with the least error, given the offsets (K, J, 3) of labels from both estimates.

    Offsets are in mm, and NaN for a missing keypoint.
    """
    weights = _NETWORK_WEIGHTS[:, None, None, None]
    errors = np.nanmean(np.linalg.norm((1 - weights) * fitted + weights * predicted, axis=-1), -1)
    costs = np.log(errors + 1).sum(1) + _WEIGHT_PRIOR_STRENGTH * (_NETWORK_WEIGHTS - prior_weight) ** 2
    return float(_NETWORK_WEIGHTS[costs.argmin()])


def choose_kernel(labels: LabelResiduals, prior: Kernel) -> Kernel:
    """Return the kernel under which each of `labels` is best corrected by the others."""
    kernels = [prior] + [
        prior._replace(time_constant=time_constant, time_share=time_share, embedding_share=embedding_share)
        for time_constant, time_share, embedding_share in _KERNEL_GRID
    ]
    costs = np.array([np.log(compute_leave_one_out(labels, kernel)[0] + 1).sum() for kernel in kernels])
    costs[0] -= _KERNEL_PRIOR_STRENGTH
    return kernels[costs.argmin()]


def estimate_error_factor(labels: LabelResiduals, kernel: Kernel, label_std: float) -> float:
    """Return the ratio of actual to expected errors, predicting each of `labels` from the others."""
    squared_factors, weights = _measure_error_factors(labels, kernel, label_std)
    factor = np.sqrt(max(weights @ squared_factors, 0) / weights.sum())
    return float((weights.sum() * factor + 1.5) / (weights.sum() + 1.5))


def estimate_median_error_factor(labels: LabelResiduals, kernel: Kernel, label_std: float) -> float:
    """Return the median over `labels` of the ratio in `estimate_error_factor`, shrunk toward 1."""
    squared_factors, weights = _measure_error_factors(labels, kernel, label_std)
    median = np.quantile(squared_factors.clip(0), 0.5, weights=weights, method="inverted_cdf")
    return float((weights.sum() * np.sqrt(median) + 0.5) / (weights.sum() + 0.5))


def estimate_generalization_errors(joints: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
    """Return (N,) the error in mm to expect of `joints` (N, J, 3), were it zero at `keypoints` (K, J, 3).

    It grows with the distance to the most similar label, apart from translation. Both are in world mm, and
    NaN where missing. It is infinite unless some label has over half of the keypoints.
    """
    differences = joints[:, None] - keypoints
    is_known = np.isfinite(differences[..., 0])
    counts = is_known.sum(-1).clip(1)
    centered = differences - np.nansum(differences, 2, keepdims=True) / counts[..., None, None]
    distances = np.nansum(np.linalg.norm(centered, axis=-1), -1) / counts
    is_comparable = 2 * counts > np.isfinite(joints[..., 0]).sum(1, keepdims=True).clip(2)
    return np.asarray(_ERROR_PER_POSE_DISTANCE * distances.min(1, where=is_comparable, initial=np.inf))


def estimate_local_error_factors(
    labels: LabelResiduals, frames: FrameFeatures, kernel: Kernel, label_std: float
) -> np.ndarray:
    """Return (N,) the error factor of the `labels` near each of `frames`, relative to that of all labels."""
    squared_factors, weights = _measure_error_factors(labels, kernel, label_std)
    squared_factors = squared_factors.clip(0.01)
    # A noisy label counts as one with the mean factor.
    relative = 1 + weights * (squared_factors / np.average(squared_factors, weights=weights) - 1)
    proximity = kernel.compute_correlations(frames, labels.features) ** 2 + _GLOBAL_WEIGHT
    return np.asarray(np.sqrt(proximity @ relative / proximity.sum(1)))


def _measure_error_factors(
    labels: LabelResiduals, kernel: Kernel, label_std: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's squared ratio (K,) of leave-one-out to expected error, and its weight (K,)."""
    actual, remaining = compute_leave_one_out(labels, kernel)
    count, expected = len(actual), labels.features.errors * remaining
    # The keypoint definition was fitted to these labels, which hides about one label's worth of error.
    actual *= np.sqrt((count + 1) / count)
    label_error = _MEAN_NORM * label_std
    squared_factors = ((actual**2 - label_error**2) / expected**2).clip(-1, _MAX_SAMPLE_FACTOR**2)
    # Labels that are noisier than the estimate say little about its error.
    return squared_factors, 1 / (1 + (label_error / expected) ** 2) ** 2
