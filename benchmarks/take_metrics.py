"""Comparison of a take's exported poses with its true joints."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from labeltool_datasets.skeleton import HAND21

JOINT_COLUMNS = [f"{joint}_{axis}" for joint in HAND21.joints for axis in "xyz"]
FAILURE_THRESHOLD_MM = 25.0
MISSING_POSE_ERROR_MM = 80.0
"""The error of a frame without a pose, so that omitting difficult frames does not improve the mean."""


@dataclass(frozen=True)
class Comparison:
    """Predicted and true poses of a take's N unlabeled frames."""

    frames: np.ndarray
    """(N,) frame indices."""
    true_joints: np.ndarray
    """(N, 21, 3) world mm."""
    predicted_joints: np.ndarray
    """(N, 21, 3) world mm; NaN in a frame without a pose."""
    expected_errors: np.ndarray
    """(N,) the exported `expected_error_mm`; NaN where there is none."""

    @property
    def errors(self) -> np.ndarray:
        """(N,) mean joint distance in mm; NaN in a frame without a pose."""
        return np.linalg.norm(self.predicted_joints - self.true_joints, axis=-1).mean(axis=1)

    @property
    def penalized_errors(self) -> np.ndarray:
        """(N,) `errors` in mm, with MISSING_POSE_ERROR_MM in place of NaN."""
        return np.nan_to_num(self.errors, nan=MISSING_POSE_ERROR_MM)


def compare_export(path: Path, truth: np.ndarray, labeled_frames: Sequence[int]) -> Comparison:
    """Pair the pose table at `path` with `truth` (F, 21, 3), in world mm, except on `labeled_frames`."""
    frames = np.setdiff1d(np.arange(len(truth)), np.array(labeled_frames, int))
    table = pd.read_csv(path, index_col="frame").reindex(frames)
    joints = table[JOINT_COLUMNS].to_numpy(float).reshape(len(frames), -1, 3)
    return Comparison(frames, truth[frames], joints, table["expected_error_mm"].to_numpy(float))


def compute_metrics(comparison: Comparison) -> dict[str, float]:
    """Return the metrics of `comparison` by column name (see docs/benchmarks.md); NaN if undefined."""
    actual, expected = pd.Series(comparison.errors), pd.Series(comparison.expected_errors)
    inaccurate = actual > FAILURE_THRESHOLD_MM
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "mean_mm": float(comparison.penalized_errors.mean()),
            "missing": float(actual.isna().mean()),
            "failed": float((inaccurate | actual.isna()).mean()),
            "silently_failed": float((inaccurate & (expected < actual / 2)).mean()),
            "expected_over_actual": float(expected.mean() / actual.mean()),
            "rank_correlation": float(actual.rank().corr(expected.rank(), min_periods=2)),
        }
