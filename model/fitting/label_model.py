"""User labels as arrays for the fit, and the keypoint definition that relates them to the hand model."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from labeltool_model.fitting.types import Subject, Targets
from labeltool_model.hand.keypoint_markers import Markers


class LabelArrays(NamedTuple):
    """N labels of J joints. A row with zero information is an unlabeled frame."""

    positions: np.ndarray
    """(N, J, 3) world mm; any point on the ray if only a ray is known."""
    information: np.ndarray
    """(N, J, 3, 3) inverse covariances, relative to a precise 3D label's; zero for an unlabeled joint."""
    annotators: np.ndarray
    """(N,) names."""
    is_accepted: np.ndarray
    """(N, J) whether the joint is an accepted prediction, to which the annotator's offset does not apply."""

    @classmethod
    def empty(cls, frame_count: int, joint_count: int) -> "LabelArrays":
        return cls(
            np.zeros((frame_count, joint_count, 3)),
            np.zeros((frame_count, joint_count, 3, 3)),
            np.full(frame_count, "", object),
            np.zeros((frame_count, joint_count), bool),
        )

    def take(self, rows: np.ndarray) -> "LabelArrays":
        return LabelArrays(*(part[rows] for part in self))

    @property
    def is_labeled(self) -> np.ndarray:
        """(N, J) whether the joint has a label of any kind."""
        return np.asarray(self.information.any((-1, -2)))

    @property
    def is_reliable(self) -> np.ndarray:
        """(N, J) whether the joint has a label that has not been down-weighted as unreliable."""
        return np.asarray(np.trace(self.information, axis1=-2, axis2=-1) > 0.1)

    @property
    def constrained_positions(self) -> np.ndarray:
        """(N, J, 3) the positions that are constrained in all three directions, NaN elsewhere."""
        return np.where((np.linalg.det(self.information) > 1e-7)[..., None], self.positions, np.nan)

    def normalize_information(self) -> "LabelArrays":
        """Return the labels scaled so that residuals are in mm, or less for a manual label of low weight."""
        max_eigenvalues = np.linalg.eigvalsh(self.information)[..., -1:, None]
        scale = np.where(
            self.is_accepted[..., None, None], max_eigenvalues.clip(1e-9), max_eigenvalues.clip(1)
        )
        return self._replace(information=self.information / scale)

    def compute_residuals(self, joints: np.ndarray) -> np.ndarray:
        """Return (N, J) the information-weighted mm from `joints` (N, J, 3) to the labels, or NaN."""
        differences = self.positions - joints
        squared_distances = np.einsum("nji,njik,njk->nj", differences, self.information, differences)
        return np.where(self.is_labeled, np.sqrt(squared_distances.clip(0)), np.nan)


@dataclass(frozen=True, eq=False)
class KeypointDefinition:
    """A project's markers, which rotate with the hand, and its annotators' offsets, which do not."""

    markers: Markers
    variance: np.ndarray
    """(J,) the expected squared error of each marker's local position, mm²."""
    noise: float = 3.0
    """The standard deviation of labels around the markers, per axis in mm."""
    offsets: dict[str, np.ndarray] = field(default_factory=dict)
    """(3,) world mm per annotator: the systematic difference of their labels from the markers."""
    offset_covariances: dict[str, np.ndarray] = field(default_factory=dict)
    """(3, 3) mm² for each offset."""

    def compute_joints(self, poses: np.ndarray, subject: Subject) -> np.ndarray:
        """Return the keypoints (..., J, 3) in world mm for `poses` (..., POSE_DIM) fitted to the depth."""
        return self.markers.compute_positions(poses, subject.shape) + subject.bias

    def remove_offsets(self, labels: LabelArrays, subject: Subject) -> LabelArrays:
        """Return `labels` aligned with the depth data, minus annotator offsets and `subject.bias`."""
        offsets = np.reshape([self.offsets.get(name, np.zeros(3)) for name in labels.annotators], (-1, 1, 3))
        return labels._replace(
            positions=labels.positions - subject.bias - offsets * ~labels.is_accepted[..., None]
        )

    def make_targets(self, unbiased_labels: LabelArrays) -> Targets:
        """Return fit targets for `unbiased_labels`, a result of `remove_offsets`."""
        is_known = np.isfinite(self.markers.local_positions[:, 0])
        targets = Targets(self.markers, unbiased_labels.positions, unbiased_labels.information)
        return targets.scale_information(is_known / self.noise**2)
