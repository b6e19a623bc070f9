"""Propagation of the residuals between labels and estimates to frames close in time or embedding space.

A Gaussian process regresses the residuals. Where the depth is accurate they are only label noise, and the
predicted corrections are near zero.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

_MAX_ERROR_RATIO = 1.5


class FrameFeatures(NamedTuple):
    """The inputs of the Gaussian process's kernel for N frames."""

    frame_indices: np.ndarray
    """(N,) ascending."""
    segments: np.ndarray
    """(N,) frames are related in time only within one continuous segment."""
    embeddings: np.ndarray
    """(N, D)."""
    errors: np.ndarray
    """(N,) the expected mean error of each frame's estimate, mm."""

    def take(self, rows: np.ndarray) -> "FrameFeatures":
        return FrameFeatures(*(field[rows] for field in self))


class LabelResiduals(NamedTuple):
    """K labels minus the estimates of their frames."""

    features: FrameFeatures
    offsets: np.ndarray
    """(K, J, 3) world mm."""
    noise: np.ndarray
    """(K, J) the expected squared length of each label's own error, mm²; infinite for a missing keypoint."""

    def take(self, rows: np.ndarray) -> "LabelResiduals":
        return LabelResiduals(self.features.take(rows), self.offsets[rows], self.noise[rows])


class Kernel(NamedTuple):
    """How the errors of two frames are correlated."""

    embedding_radius: float = 10.0
    """The distance between embeddings at which their correlation falls to 1/e."""
    time_constant: float = 6.0
    """The length scale of the Matérn 3/2 kernel in time, in frames."""
    time_share: float = 0.5
    embedding_share: float = 0.4
    """The shares of the error variance that are correlated in time and in embedding space."""

    def compute_correlations(self, first: FrameFeatures, second: FrameFeatures) -> np.ndarray:
        """Return (N, M) the correlations between two sets of frames."""
        lags = np.sqrt(3) * np.abs(first.frame_indices[:, None] - second.frame_indices) / self.time_constant
        in_time = (1 + lags) * np.exp(-lags) * (first.segments[:, None] == second.segments)
        in_embedding = np.exp(-cdist(first.embeddings, second.embeddings) / self.embedding_radius)
        return np.where(lags == 0, 1, self.time_share * in_time + self.embedding_share * in_embedding)

    def invert_covariances(self, labels: LabelResiduals) -> np.ndarray:
        """Return (J, K, K) each keypoint's inverse covariance over `labels`, relative to their errors."""
        covariance = self.compute_correlations(labels.features, labels.features)
        relative_noise = (labels.noise / labels.features.errors[:, None] ** 2).clip(max=1e9).T
        return np.linalg.inv(covariance + relative_noise[..., None] * np.eye(len(covariance)))


def regress_residuals(
    labels: LabelResiduals, frames: FrameFeatures, kernel: Kernel
) -> tuple[np.ndarray, np.ndarray]:
    """Return the corrections (N, J, 3) of `frames` in world mm, and their remaining error fractions (N,)."""
    correlations = kernel.compute_correlations(frames, labels.features)
    weights = correlations @ kernel.invert_covariances(labels)
    explained_variance = (weights * correlations).sum(-1).mean(0)
    # Scale down the residual of a label whose expected error exceeds _MAX_ERROR_RATIO times the frame's.
    weights *= (_MAX_ERROR_RATIO * frames.errors[:, None] / labels.features.errors).clip(max=1)
    offsets = (weights @ labels.offsets.transpose(1, 0, 2)).transpose(1, 0, 2)
    return offsets, np.sqrt(1 - explained_variance.clip(0, 1))


def compute_leave_one_out(labels: LabelResiduals, kernel: Kernel) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels' mean leave-one-out errors (K,) in mm, and their remaining error fractions (K,)."""
    inverse = kernel.invert_covariances(labels)
    diagonal = np.diagonal(inverse, axis1=1, axis2=2)
    errors = np.linalg.norm(inverse @ labels.offsets.transpose(1, 0, 2), axis=-1) / diagonal
    is_labeled = np.isfinite(labels.noise).T
    variances = 1 / diagonal - np.where(is_labeled, labels.noise.T, 0) / labels.features.errors**2
    return errors.mean(0, where=is_labeled), np.sqrt(variances.mean(0, where=is_labeled).clip(0.01, 1))
