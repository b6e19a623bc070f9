"""The state of one frame's label during editing."""

import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from labeltool.editor import edits
from labeltool.editor.displayed_pose import DisplayedPose, compose_pose, compute_box_center
from labeltool.editor.predictions import Predictions
from labeltool.store import Label
from labeltool_datasets.camera import FloatArray

MAX_HAND_RADIUS_MM = 120.0
"""A point farther than this from a hand's center is not on the hand."""
MAX_IDLE_SECONDS = 60.0
"""The maximum that the interval between two edits adds to a frame's labeling time."""


class FrameState:
    """A label and its displayed pose, based on the prediction from when the frame was opened.

    `saved_label` is the stored label; `label` and `pose` differ from it during a drag. A test frame displays
    no output of the network or the fitter.
    """

    saved_label: Label
    saved_pose: DisplayedPose
    label: Label
    pose: DisplayedPose
    _refit_start: FloatArray

    def __init__(
        self, predictions: Predictions, label: Label, owner: str, is_assisting: bool, is_test_frame: bool
    ) -> None:
        self.is_test_frame = is_test_frame
        self.owner = owner
        """The annotator whose label an edit writes. Before the first edit, `label` may be another's."""
        self._predictions = predictions
        self._skeleton = predictions.project.skeleton
        self.predicted_joints, self.error = predictions.get_displayed_joints(label.frame, is_test_frame)
        self._estimate_history: list[tuple[Label, FloatArray]] = []
        self._estimate = self.predicted_joints
        self._last_edit_time = time.monotonic()
        self.load_label(label, is_assisting)
        self.opened_joints = self.pose.joints
        """The displayed pose when the frame was opened, (J, 3) world mm."""

    @property
    def has_unsaved_edit(self) -> bool:
        return self.label is not self.saved_label

    @property
    def editable_label(self) -> Label:
        """The base for the next edit: the stored label, or a draft copy if it is not `owner`'s."""
        saved_label = self.saved_label
        if saved_label.annotator == self.owner:
            return saved_label
        joints = edits.copy_as_accepted(saved_label)
        return replace(saved_label, annotator=self.owner, joints=joints, state="draft", seconds=0.0)

    @property
    def hand_points(self) -> FloatArray:
        """Points on the hand, (N, 3) world mm, for distinguishing it from the background."""
        return (
            self._predictions.get_cloud(self.label.frame)
            if self.is_test_frame and not self.label.hint
            else self.saved_pose.joints
        )

    def find_hand_center(self, predictions: Predictions) -> FloatArray | None:
        """Return (3,) world mm: the pose's center, else the location hint, else that of `predictions`."""
        candidates = (
            # A test frame may have only a few joints, so the detection locates the hand better.
            None if self.is_test_frame else self.pose.center,
            None if self.label.hint is None else np.array(self.label.hint),
            predictions.get_center(self.label.frame),
        )
        return next((candidate for candidate in candidates if candidate is not None), None)

    def has_lost_hand(self, all_predictions: Mapping[int, Predictions]) -> bool:
        """Return whether `all_predictions`, by track ID, give the displayed hand to another track."""
        frame = self.label.frame
        if self.has_unsaved_edit or (center := self._predictions.get_center(frame)) is None:
            return False
        distances = {
            track_id: float(np.linalg.norm(new_center - center))
            for track_id, predictions in all_predictions.items()
            if (new_center := predictions.get_center(frame)) is not None
        }
        own_distance = distances.pop(self.label.track, np.inf)
        return min(distances.values(), default=np.inf) < min(own_distance, MAX_HAND_RADIUS_MM)

    def is_superseded_by(self, new_predictions: Predictions) -> bool:
        """Return whether `new_predictions` should replace the displayed pose.

        They replace a missing pose, an unfitted and unedited pose, and a pose of the opposite handedness.
        """
        if self.is_test_frame or self.has_unsaved_edit:
            return False
        # The detections and the poses are separate entries, so the side can change before the pose does.
        if {self._predictions.detected_handedness, new_predictions.detected_handedness} == {"left", "right"}:
            return not np.array_equal(
                self.predicted_joints, new_predictions.get_joints(self.label.frame), equal_nan=True
            )
        is_unedited = self.label.state == "draft" and not self.label.joints
        return self.pose.center is None or (
            is_unedited and new_predictions.is_refinement_of(self._predictions)
        )

    def load_label(self, label: Label, is_assisting: bool) -> None:
        """Display the stored `label`. After an undo, restore exactly the pose that it had before."""
        history = reversed(self._estimate_history)
        estimate = next((joints for old_label, joints in history if _have_same_pose(old_label, label)), None)
        if estimate is None:
            estimate = self._get_prediction_for(label)
            if is_assisting and np.isnan(label.positions(self._skeleton.joints)).any():
                estimate = self._refit_joints(label, estimate)
        self._set_displayed_label(label, estimate)
        self.mark_saved()

    def preview_label(self, label: Label, refit: bool) -> None:
        """Display `label`, an edit of `editable_label`. With `refit`, refit the unplaced joints."""
        cleared_names = self.saved_label.joints.keys() - label.joints.keys()
        estimate = (
            self._get_prediction_for(label)
            if cleared_names or label.hint != self.saved_label.hint
            else self._refit_start
        )
        if refit:
            estimate = self._refit_joints(edits.keep_placed_joints(label), estimate)
            if edits.keep_placed_joints(label).joints:
                label = edits.accept_joints(label, self._skeleton, estimate, fill=False)
        self._set_displayed_label(label, estimate)
        if not self.is_test_frame:
            self.label = edits.fill_visible_positions(label, self._skeleton, self.pose.joints)

    def get_timed_label(self) -> Label:
        """Return the displayed label, with the time since the last edit added to its `seconds`."""
        elapsed_seconds = min(time.monotonic() - self._last_edit_time, MAX_IDLE_SECONDS)
        return replace(self.label, seconds=self.label.seconds + elapsed_seconds)

    def mark_saved(self, stored_label: Label | None = None) -> None:
        """Record that the displayed label is in the store, as `stored_label` if that is given."""
        self.saved_label = self.label = stored_label or self.label
        self.saved_pose = self.pose
        self._refit_start = np.where(np.isnan(self.pose.joints), self._estimate, self.pose.joints)
        self._estimate_history.append((self.saved_label, self._estimate))
        self._last_edit_time = time.monotonic()

    def _set_displayed_label(self, label: Label, estimate: FloatArray) -> None:
        if self.is_test_frame and (center := self._predictions.get_center(label.frame)) is not None:
            # A joint that has only a ray is drawn at the point of the ray nearest to the detection.
            estimate = np.array(
                [center if name in label.joints else [np.nan] * 3 for name in self._skeleton.joints]
            )
        self.label, self._estimate = label, estimate
        self.pose = compose_pose(label, self._skeleton, self._predictions.recording, estimate, self.error)

    def _get_prediction_for(self, label: Label) -> FloatArray:
        """Return the prediction, (J, 3) world mm; NaN if `label` has no hand or its hint is elsewhere."""
        center = compute_box_center(self.predicted_joints)
        is_hint_elsewhere = (
            center is not None and label.hint and np.linalg.norm(center - label.hint) > MAX_HAND_RADIUS_MM
        )
        if is_hint_elsewhere or label.state == "no_hand":
            return np.full_like(self.predicted_joints, np.nan)
        return self.predicted_joints

    def _refit_joints(self, label: Label, initial_joints: FloatArray) -> FloatArray:
        if self.is_test_frame or not any(joint.position or joint.clicks for joint in label.joints.values()):
            return initial_joints
        return self._predictions.fitter.refit(
            label, initial_joints if np.isfinite(initial_joints).all() else None
        )


def _have_same_pose(first: Label, second: Label) -> bool:
    same_presence = (first.state == "no_hand") == (second.state == "no_hand")
    return first.joints == second.joints and first.hint == second.hint and same_presence
