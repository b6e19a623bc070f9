"""Systematic label errors: each annotator's offset, per-joint bias and noise."""

from typing import Any, NamedTuple

import numpy as np

from labeltool_model.fitting.label_model import KeypointDefinition

_Z_95_PERCENT = 1.96
_MIN_BIAS_MM = 2.0
"""Smaller offsets and per-joint biases are within the error of the hand model."""
_MODEL_BIAS_MM = 0.4
"""The fit's bias per axis, which does not decrease with the number of labels."""


class AnnotatorResiduals(NamedTuple):
    """N valid labels minus the fitted hand and the annotator's offset, in mm. NaN without a 3D label."""

    annotators: np.ndarray
    world: np.ndarray
    """(N, J, 3) in the world frame."""
    bone_local: np.ndarray
    """(N, J, 3) in each joint's bone frame: towards the little finger, the tip and the back of the hand."""


def compute_annotator_report(
    name: str, definition: KeypointDefinition, residuals: AnnotatorResiduals, joint_names: tuple[str, ...]
) -> dict[str, Any]:
    """Return the offset with its 95% interval, the per-joint biases and the noise of annotator `name`."""
    world, bone_local = (np.ma.masked_invalid(array[residuals.annotators == name]) for array in residuals[1:])
    offset = definition.offsets.get(name, np.zeros(3))
    variance = np.diag(definition.offset_covariances.get(name, np.eye(3) * 100)) + _MODEL_BIAS_MM**2
    joint_biases, noise = {}, None
    if world.count() > 3:
        # The errors of one frame's joints are correlated, so the sample size is the frame count.
        variance = variance + world.mean(1).var(0).filled(0) / len(world)
        mean = bone_local.mean(0).filled(0)
        count = bone_local.count(0)[:, 0]
        noise = float(np.sqrt(np.square(bone_local - mean * (count[:, None] > 4)).mean()))
        magnitude = np.linalg.norm(mean, axis=1)
        is_significant = (
            (magnitude > _MIN_BIAS_MM) & (magnitude > 4.5 * noise / np.sqrt(count.clip(1))) & (count > 4)
        )
        joint_biases = {joint_names[joint]: mean[joint].tolist() for joint in np.flatnonzero(is_significant)}
    return {
        "name": name,
        **_make_offset_report(offset, variance),
        "noise_mm": noise,
        "habits_mm": joint_biases,
    }


def compute_shared_offset(annotators: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the offset common to all `annotators`: per axis, the smallest if all have the same sign."""
    offsets = np.array([row["offset_mm"] for row in annotators]).reshape(-1, 3)
    if not len(offsets):
        return _make_offset_report(np.zeros(3), np.zeros(3))
    smallest = np.abs(offsets).argmin(0), range(3)
    has_same_sign = (offsets > 0).all(0) | (offsets < 0).all(0)
    return _make_offset_report(
        offsets[smallest] * has_same_sign,
        (np.array([row["interval_mm"] for row in annotators])[smallest] / _Z_95_PERCENT) ** 2,
    )


def _make_offset_report(offset: np.ndarray, variance: np.ndarray) -> dict[str, Any]:
    interval = _Z_95_PERCENT * np.sqrt(variance)
    is_biased = np.linalg.norm(offset) > _MIN_BIAS_MM and (np.abs(offset) > interval).any()
    return {"offset_mm": offset.tolist(), "interval_mm": interval.tolist(), "biased": bool(is_biased)}
