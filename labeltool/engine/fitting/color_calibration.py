"""Learning the landmarks' keypoint definition and weight from a recording's labels."""

from dataclasses import replace

import numpy as np

from labeltool.engine.fitting.pose_estimator import PoseEstimate
from labeltool.engine.fitting.refinement import Refiner, compute_label_offsets
from labeltool_model.fitting.correction_propagation import Kernel
from labeltool_model.fitting.label_model import LabelArrays

_COLOR_KERNEL = Kernel(time_constant=16, time_share=0.7, embedding_share=0.25)
"""The prior where the landmarks dominate, because their errors last longer than those from depth."""
_MIN_DEPTH_WEIGHT, _MAX_DOMINATED_DEPTH_WEIGHT = 0.08, 0.3
_CROSSOVER_OCTAVES = np.array([-3, -2, -1, 0, 1, 1.5, 2, 2.5, 3, 3.5, 4, 6])
"""The candidates for `ColorCalibration.crossover_error`, as base 2 logarithms of a factor on the default."""
_CROSSOVER_PRIOR_STRENGTH = 0.1
"""Each octave from the default must lower the error by this many frames' worth."""


def apply_color_prior(refiner: Refiner) -> Refiner:
    """Return `refiner` with the weights that apply before labels test them.

    In poor depth, the expected errors from depth are too low. There, a network that has learned no labels
    is also worse than a fit that has the color.
    """
    estimator, calibration = refiner.estimator, refiner.calibration
    if estimator.landmarks is None:
        return refiner
    if not estimator.predictor.has_learned_keypoints:
        weight = calibration.network_weight * estimator.subject.depth_share**0.5
        calibration = calibration._replace(network_weight=weight)
    depth_weight = max(estimator.subject.depth_weight, _MIN_DEPTH_WEIGHT)
    color = refiner.color._replace(crossover_error=depth_weight * refiner.color.crossover_error)
    kernel = _COLOR_KERNEL if depth_weight < _MAX_DOMINATED_DEPTH_WEIGHT else refiner.kernel
    return replace(refiner, calibration=calibration, color=color, kernel=kernel)


def learn_landmark_definition(
    refiner: Refiner, estimate: PoseEstimate, labels: LabelArrays
) -> tuple[Refiner, np.ndarray]:
    """Return `refiner` with the offsets from the landmarks to `labels`, one for each frame of `estimate`.

    The second result (N, J, 3) is, for each frame, the offsets that the other frames give.
    """
    if (color := refiner.estimator.read_color_keypoints(estimate)) is None:
        return refiner, np.zeros_like(labels.positions)
    offsets, held_out = color.estimate_local_offsets(*compute_label_offsets(labels, color.positions))
    return replace(refiner, color=refiner.color._replace(local_offsets=offsets)), held_out


def choose_color_weight(refiner: Refiner, estimate: PoseEstimate, labels: LabelArrays) -> Refiner:
    """Return `refiner` with the crossover error at which it predicts `labels` best from `estimate`."""
    if refiner.estimator.landmarks is None:
        return refiner
    default, costs = refiner.color.crossover_error, _CROSSOVER_PRIOR_STRENGTH * np.abs(_CROSSOVER_OCTAVES)
    refiners = [
        replace(refiner, color=refiner.color._replace(crossover_error=default * 2**octaves))
        for octaves in _CROSSOVER_OCTAVES.tolist()
    ]
    for index, candidate in enumerate(refiners):
        offsets, weights = compute_label_offsets(labels, candidate.blend(estimate).joints)
        errors = np.linalg.norm(offsets, axis=-1).sum(1) / (weights > 0).sum(1).clip(1)
        costs[index] += np.log(errors + 1).sum()
    return refiners[costs.argmin()]
