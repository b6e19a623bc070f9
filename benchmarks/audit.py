"""Precision and recall of the audit on injected label errors, and its estimate of an annotator's bias."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial.transform import Rotation

import labeltool
from benchmarks.context import ANNOTATOR_NOTE, RECORDING_NAME, BenchmarkContext, BenchmarkTable
from labeltool.demo import simulate_labels

LABEL_COUNT = 300
ERROR_FRACTION = 0.2
ANNOTATOR_BIAS_MM = 6.0
"""The second annotator's bias, which does not count as a label error."""
STALE_FRAME_OFFSET = 10
MIN_ERROR_MM = 12.0
"""An error is injected only if it moves a joint this far: a stale label of a static hand is correct."""

ErrorInjector = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
"""Maps the true joints (F, 21, 3) and a frame index to erroneous joints (21, 3), in world mm."""


def _sample_direction(rng: np.random.Generator) -> np.ndarray:
    return Rotation.random(rng=rng).apply([1, 0, 0])


def shift_hand(truth: np.ndarray, frame: int, rng: np.random.Generator) -> np.ndarray:
    return truth[frame] + _sample_direction(rng) * rng.uniform(MIN_ERROR_MM, 25)


def displace_joint(truth: np.ndarray, frame: int, rng: np.random.Generator) -> np.ndarray:
    joints = truth[frame].copy()
    joints[rng.integers(len(joints))] += _sample_direction(rng) * rng.uniform(20, 40)
    return joints


def swap_fingers(truth: np.ndarray, frame: int, rng: np.random.Generator) -> np.ndarray:
    joints = truth[frame].copy()
    joint_indices = rng.choice([5, 9, 13]) + np.arange(8)
    joints[joint_indices] = joints[np.roll(joint_indices, 4)]
    return joints


def copy_earlier_pose(truth: np.ndarray, frame: int, rng: np.random.Generator) -> np.ndarray:
    return truth[max(frame - STALE_FRAME_OFFSET, 0)]


ERROR_INJECTORS: dict[str, ErrorInjector] = {
    "The whole hand 12 to 25 mm off": shift_hand,
    "One joint 20 to 40 mm off": displace_joint,
    "Two adjacent fingers swapped": swap_fingers,
    f"The pose of {STALE_FRAME_OFFSET} frames earlier": copy_earlier_pose,
}


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    project = context.make_project()
    truth = context.true_joints
    rng = np.random.default_rng(0)
    frames = rng.permutation(len(truth))[:LABEL_COUNT].tolist()
    joints = truth.copy()
    injected: dict[int, str] = {}
    for frame in frames:
        error_type = list(ERROR_INJECTORS)[len(injected) % len(ERROR_INJECTORS)]
        erroneous_joints = ERROR_INJECTORS[error_type](truth, frame, rng)
        if np.linalg.norm(erroneous_joints - truth[frame], axis=1).max() >= MIN_ERROR_MM:
            joints[frame], injected[frame] = erroneous_joints, error_type
        if len(injected) >= ERROR_FRACTION * len(frames):
            break
    offset = ANNOTATOR_BIAS_MM * _sample_direction(rng)
    simulate_labels(project, RECORDING_NAME, joints, frames[::3] + frames[1::3], "plain")
    simulate_labels(project, RECORDING_NAME, joints + offset, frames[2::3], "biased")

    report = labeltool.audit(project)
    flagged = {row["frame"] for row in report["frames"] if row["flagged"]}
    groups = {
        error_type: {frame for frame in injected if injected[frame] == error_type}
        for error_type in ERROR_INJECTORS
    }
    groups["None"] = set(frames) - injected.keys()
    yield BenchmarkTable(
        f"The audit of {len(frames)} labels, without training: {context.description}",
        ["Injected error", "Labels", "Flagged"],
        [[error_type, len(group), len(group & flagged)] for error_type, group in groups.items()],
        ANNOTATOR_NOTE,
    )
    true_positive_count = len(flagged & injected.keys())
    (estimated_offset,) = (row["offset_mm"] for row in report["annotators"] if row["name"] == "biased")
    precision = true_positive_count / max(len(flagged), 1)
    recall = true_positive_count / len(injected)
    yield BenchmarkTable(
        "The same audit, overall",
        ["Precision", "Recall", f"Error in an annotator's offset of {ANNOTATOR_BIAS_MM:g} mm, mm"],
        [[precision, recall, math.dist(estimated_offset, offset)]],
    )
