"""What a project knows of the hand that a track follows: its position in each frame, and its handedness."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from labeltool.artifacts.kinds import DETECTIONS
from labeltool.artifacts.poses import load_poses
from labeltool.artifacts.track_names import get_handedness
from labeltool.store import Label, Project, Track
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.skeleton import Skeleton
from labeltool_datasets.source import Handedness
from labeltool_model.array_utils import sample_evenly

MAX_TRACK_DISTANCE_MM = 60.0
"""A pose within this `hand_instances.compute_pose_distance` of a track's lies on that track."""
SAMPLE_SIZE = 48

# On real hands, `compute_chirality` rarely has the wrong sign by over 0.15, and at worst by 0.37.
_CHIRALITY_NOISE, _CLEAR_CHIRALITY = 0.15, 0.4
_MIN_PLACED_JOINTS = 10


def sample_items[T](items: Sequence[T], count: int = SAMPLE_SIZE) -> list[T]:
    """Return up to `count` evenly spaced `items`."""
    return [items[index] for index in sample_evenly(np.arange(len(items)), count)]


def compute_handedness_scores(skeleton: Skeleton, labels: Sequence[Label]) -> FloatArray:
    """Return (N,) the evidence of each label's placed joints: 1 or more is a right hand, -1 or less left."""
    keypoints = np.full((len(labels), len(skeleton.joints), 3), np.nan)
    for row, label in enumerate(labels):
        for name, joint in label.joints.items():
            # A single click has the depth of whatever occludes the joint, which can mirror the hand's shape.
            if joint.position and joint.source == "placed" and len(joint.clicks) != 1:
                keypoints[row, skeleton.joints.index(name)] = joint.position
    if not (np.isfinite(keypoints[..., 0]).sum(1) >= _MIN_PLACED_JOINTS).any():
        return np.zeros(len(labels))  # This saves loading numba.
    from labeltool_model.fitting.chirality import compute_chirality

    log_ratios = np.nan_to_num(compute_chirality(skeleton, keypoints))
    # The slope within the noise only breaks ties.
    magnitudes = np.maximum(
        (np.abs(log_ratios) - _CHIRALITY_NOISE) / (_CLEAR_CHIRALITY - _CHIRALITY_NOISE),
        np.abs(log_ratios) / 10,
    )
    return np.asarray(np.sign(log_ratios) * magnitudes)


def find_handedness(scores: Sequence[float] | FloatArray) -> Handedness | None:
    """Return the handedness on which `scores` from `compute_handedness_scores` agree, or None."""
    total = float(np.sum(scores))
    if abs(total) < max(1, np.abs(scores).sum() / 2):
        return None
    return "right" if total > 0 else "left"


def get_opposite(hand: Handedness) -> Handedness:
    return "left" if hand == "right" else "right"


class TrackEvidence:
    """The labels and poses of `track`, which need not exist yet if `is_new`."""

    def __init__(self, project: Project, track: Track, is_new: bool = False) -> None:
        self._project, self.track, self.is_new = project, track, is_new
        self.stored_hand = None if is_new else track.hand
        self.current_hand = None if is_new else get_handedness(project, track)
        """The stored handedness, else the detected one."""
        summaries = [] if is_new else project.labels.list_summaries(track.recording.name, track.id)
        self.summaries = [summary for summary in summaries if summary.state == "confirmed"]
        self._labeled_frames = {summary.frame for summary in self.summaries}
        self._poses = None if is_new else load_poses(project, track)
        posed_frames = np.flatnonzero(np.isfinite(self._poses.frame_error)).tolist() if self._poses else []
        self.known_frames: list[int] = sorted({*posed_frames, *self._labeled_frames})
        self._joints_by_frame: dict[int, FloatArray] = {}

    @cached_property
    def labeled_hand(self) -> Handedness | None:
        """The handedness that the track's labels show, if they do."""
        instances = {summary.instance_id for summary in sample_items(self.summaries)}
        groups = self._project.labels.iterate_frame_labels(sorted(instances))
        labels = [label for group in groups for label in group if label.state == "confirmed"]
        return find_handedness(compute_handedness_scores(self._project.skeleton, labels))

    @cached_property
    def centers(self) -> FloatArray:
        """(F, 3) world mm: the detected center in each frame, else the mean predicted joint, else NaN."""
        entry = None if self.is_new else DETECTIONS.read(self._project, self.track, ["centers"])
        if entry and "centers" in entry.arrays:
            return np.array(entry.arrays["centers"], float)
        if self._poses:
            return np.asarray(np.ma.masked_invalid(self._poses.joints).mean(1).filled(np.nan), float)
        return np.full((self.track.recording.frame_count, 3), np.nan)

    def get_joints(self, frame: int) -> FloatArray:
        """Return (J, 3) in world mm the labeled joints of `frame` and predicted other ones; else NaN."""
        if frame not in self._joints_by_frame:
            shape = len(self._project.skeleton.joints), 3
            joints = np.array(self._poses.joints[frame], float) if self._poses else np.full(shape, np.nan)
            if frame not in self._labeled_frames:
                return joints
            self._joints_by_frame[frame] = joints
            for label in self._project.labels.get_frame_labels(
                self.track.recording.name, frame, self.track.id
            ):
                if label.state == "confirmed":
                    self.add_label(label)
        return self._joints_by_frame[frame]

    def get_nearest_joints(self, frame: int) -> FloatArray:
        """Return `get_joints` of the known frame that is nearest to `frame`."""
        index = bisect_left(self.known_frames, frame)
        neighbors = self.known_frames[max(index - 1, 0) : index + 1]
        return self.get_joints(min(neighbors, key=lambda other: abs(other - frame), default=frame))

    def add_label(self, label: Label) -> None:
        """Use the positions of `label` for its frame from now on."""
        positions = label.positions(self._project.skeleton.joints)
        joints = np.where(np.isnan(positions), self.get_joints(label.frame), positions)
        self._joints_by_frame[label.frame] = joints
        index = bisect_left(self.known_frames, label.frame)
        if self.known_frames[index : index + 1] != [label.frame]:
            insort(self.known_frames, label.frame)
