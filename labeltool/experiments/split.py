"""The training and test split of a project's frames for the experiments."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.engine import pipeline
from labeltool.store import Project
from labeltool_datasets.errors import InputError
from labeltool_model.array_utils import sample_evenly

MIN_TRAINING_LABEL_COUNT = 10


class RecordingSubset(NamedTuple):
    """N frames of one recording."""

    detections: HandDetections
    frame_indices: np.ndarray
    joints: np.ndarray
    """(N, J, 3) user labels in world mm; NaN where there is none."""

    @property
    def is_labeled(self) -> np.ndarray:
        """(N,) whether the frame has a label."""
        return np.asarray(np.isfinite(self.joints[..., 0]).any(1))

    def take(self, rows: np.ndarray) -> RecordingSubset:
        return self._replace(frame_indices=self.frame_indices[rows], joints=self.joints[rows])


def split_train_test(
    project: Project, test_names: Sequence[str]
) -> tuple[list[RecordingSubset], list[RecordingSubset]]:
    """Return the training frames, labeled or not, and the labeled test frames.

    The test frames are those of the recordings in `test_names`, else of those with "test" in their name, else
    the last fifth of each recording's labels. The split is never random, because adjacent frames are similar.
    """
    names = [project.recordings[name].name for name in test_names]
    names = names or [name for name in project.recordings if re.search(r"(?<![a-z])test", name.lower())]
    names = names if test_names or len(names) < len(project.recordings) else []
    training_subsets, test_subsets = [], []
    for detections, observations, _ in pipeline.update_detections(pipeline.Context(project)):
        frame_indices = observations.get_frames_with_hand(detections)
        subset = RecordingSubset(
            detections, frame_indices, observations.get_reliable_positions(frame_indices)
        )
        labeled_rows = np.flatnonzero(subset.is_labeled)
        last_fifth = labeled_rows[len(labeled_rows) - len(labeled_rows) // 5 :]
        if observations.recording.name in names:
            first_test_row = 0
        elif names or not len(last_fifth):
            first_test_row = len(frame_indices)
        else:
            first_test_row = last_fifth[0]
        training_subsets.append(subset.take(np.arange(first_test_row)))
        test_subsets.append(subset.take(labeled_rows[labeled_rows >= first_test_row]))
    counts = [
        sum(int(subset.is_labeled.sum()) for subset in subsets)
        for subsets in (training_subsets, test_subsets)
    ]
    if counts[0] < MIN_TRAINING_LABEL_COUNT or not counts[1]:
        raise InputError(
            f"{project.path} has {counts[0]} labelled training frames and {counts[1]} test frames. "
            f"The experiments need at least {MIN_TRAINING_LABEL_COUNT} and 1. "
            "Label more frames, or pass other recordings as --test."
        )
    return (
        [subset for subset in training_subsets if len(subset.frame_indices)],
        [subset for subset in test_subsets if len(subset.frame_indices)],
    )


def subsample_frames(subsets: Sequence[RecordingSubset], max_count: int) -> list[RecordingSubset]:
    """Return about `max_count` labeled and `max_count` unlabeled frames at most, evenly spaced."""

    def sample_rows(subset: RecordingSubset, is_labeled: bool) -> np.ndarray:
        group_rows = np.flatnonzero(subset.is_labeled == is_labeled)
        return sample_evenly(group_rows, math.ceil(max_count * len(group_rows) / max(totals[is_labeled], 1)))

    totals = [
        sum(int((subset.is_labeled == is_labeled).sum()) for subset in subsets)
        for is_labeled in (False, True)
    ]
    return [
        subset.take(np.union1d(sample_rows(subset, False), sample_rows(subset, True))) for subset in subsets
    ]


def keep_labels(joints: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return `joints` (N, J, 3) with all but `count` random labels NaN. One `seed` gives nested subsets."""
    labeled_rows = np.flatnonzero(np.isfinite(joints[..., 0]).any(1))
    kept_rows = np.random.default_rng(seed).permutation(labeled_rows)[:count]
    kept_joints = np.full_like(joints, np.nan)
    kept_joints[kept_rows] = joints[kept_rows]
    return kept_joints
