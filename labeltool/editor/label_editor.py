"""The selected joint, and the commands that edit or finish the current frame's label."""

from dataclasses import replace

import numpy as np

from labeltool.editor import edits
from labeltool.editor.background_thread import BackgroundThread
from labeltool.editor.displayed_pose import get_wrist_and_fingertips
from labeltool.editor.edit_history import EditHistory
from labeltool.editor.events import SessionEvents
from labeltool.editor.frame_state import MAX_HAND_RADIUS_MM, FrameState
from labeltool.editor.navigation import Navigator
from labeltool.editor.settings import LabelingMode, LabelingSettings
from labeltool.store import Click, JointLabel, Label, Track
from labeltool.store.label import LabelState
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.skeleton import FINGERS


class LabelEditor:
    """The `preview_` methods display a drag, which `EditHistory.commit` stores. Other edits store at once."""

    def __init__(
        self,
        navigator: Navigator,
        history: EditHistory,
        settings: LabelingSettings,
        background_thread: BackgroundThread,
        events: SessionEvents,
    ) -> None:
        self._navigator, self._history, self._settings = navigator, history, settings
        self._background_thread, self._events = background_thread, events
        self._skeleton = navigator.project.skeleton
        self.selected_joint = 0
        self.is_swapping = False
        self._last_clicked_view = 0
        self._clipboard: dict[str, JointLabel] = {}
        self._clipboard_track: Track | None = None
        # The higher priority updates the selection before any widget draws it.
        events.frame_changed.connect(self._on_frame_changed, priority=1)
        events.history_restored.connect(self._restart_sequence, priority=1)
        self._restart_sequence()

    @property
    def mode(self) -> LabelingMode:
        """The effective mode. Test frames always use `EVERY_JOINT`."""
        return LabelingMode.EVERY_JOINT if self._frame_state.is_test_frame else self._settings.mode

    @property
    def joint_name(self) -> str:
        return self._skeleton.joints[self.selected_joint]

    @property
    def surface_offset(self) -> float:
        """The distance from the skin to the selected joint, in mm."""
        return float(self._background_thread.surface_offsets[self.selected_joint])

    @property
    def joint_sequence(self) -> list[int]:
        """The indices of the joints that the mode steps through."""
        if self.mode is LabelingMode.SIX_CLICKS:
            return get_wrist_and_fingertips(self._skeleton)
        return list(range(len(self._skeleton.joints)))

    @property
    def unplaced_joints(self) -> list[int]:
        """The joints of `joint_sequence` that the user has not placed."""
        placed_joints = edits.keep_placed_joints(self._frame_state.saved_label).joints
        return [joint for joint in self.joint_sequence if self._skeleton.joints[joint] not in placed_joints]

    @property
    def missing_test_joints(self) -> list[str]:
        """The joints of a test frame that are neither placed in 3D nor absent.

        Confirming requires all of them, since a subset chosen by the user would bias the test error.
        """
        if not self._frame_state.is_test_frame:
            return []
        placed_joints = edits.keep_placed_joints(self._frame_state.saved_label).joints
        complete_names = {name for name, joint in placed_joints.items() if joint.position or joint.absent}
        return [name for name in self._skeleton.joints if name not in complete_names]

    @property
    def _frame_state(self) -> FrameState:
        return self._navigator.frame_state

    @property
    def _editable_label(self) -> Label:
        return self._frame_state.editable_label

    def select_joint(self, joint: int) -> None:
        """Select `joint`. After `start_swap`, also swap its finger with the previously selected finger."""
        first, second = self._skeleton.fingers[self.selected_joint], self._skeleton.fingers[joint]
        should_swap = self.is_swapping and first != second and second in FINGERS
        self.selected_joint, self.is_swapping = joint, False
        if should_swap:
            joints = self._frame_state.pose.joints
            label = edits.swap_fingers(self._editable_label, self._skeleton, joints, first, second)
            self._history.apply_edit(label)
        else:
            self._events.pose_changed.emit()

    def step_joint(self, offset: int) -> None:
        """Move the selection by `offset` in `joint_sequence`, wrapping around."""
        self.is_swapping = False
        sequence = self.joint_sequence
        index = sequence.index(self.selected_joint) + offset if self.selected_joint in sequence else 0
        self.select_joint(sequence[index % len(sequence)])

    def select_next_unplaced(self) -> None:
        """In the guided modes, select the next joint of `unplaced_joints`."""
        if self.mode is not LabelingMode.FIX_JOINTS and (joints := self.unplaced_joints):
            self.select_joint(next((joint for joint in joints if joint >= self.selected_joint), joints[0]))

    def set_mode(self, mode: LabelingMode) -> None:
        self._settings.mode = mode
        self._restart_sequence()
        self._events.pose_changed.emit()

    def set_assisted(self, is_enabled: bool) -> None:
        self._settings.assistance_enabled = is_enabled
        self._events.pose_changed.emit()

    def preview_click(self, view: int, uv: FloatArray, occluded: bool = False) -> None:
        """Place the selected joint at pixel `uv` (2,) of the full image of `view`."""
        self._last_clicked_view = view
        recording, hand_points = self._navigator.recording, self._frame_state.hand_points
        click = Click(recording.cameras[view].name, float(uv[0]), float(uv[1]), occluded)
        label = edits.apply_click(
            self._editable_label, recording, self.joint_name, click, self.surface_offset, hand_points
        )
        self._history.preview_edit(label, refit=True)

    def preview_position(self, position: FloatArray) -> None:
        """Place the selected joint at `position`, (3,) world mm."""
        label = edits.move_joint(self._editable_label, self.joint_name, position)
        self._history.preview_edit(label, refit=True)

    def preview_shift(self, shift: FloatArray) -> None:
        """Translate the stored pose by `shift`, (3,) world mm."""
        joints = self._frame_state.saved_pose.joints
        self._history.preview_edit(edits.translate_hand(self._editable_label, self._skeleton, joints, shift))

    def cancel(self) -> None:
        """Cancel a drag or a finger swap in progress."""
        self.is_swapping = False
        self._history.discard_preview()

    def nudge_joint(self, distance_mm: float) -> None:
        """Move the selected joint `distance_mm` away from the camera of its last click, or of any joint's."""
        position = self._require_selected_position()
        if position is None:
            return
        recording, label = self._navigator.recording, self._editable_label
        joint = label.joints.get(self.joint_name)
        clicks = joint.clicks[-1:] if joint else ()
        if clicks:
            view = recording.get_view_index(clicks[0].camera)
        else:
            view = self._last_clicked_view % len(recording.cameras)
        ray = position - recording.cameras_at(label.frame)[view].center
        new_position = position + distance_mm * ray / np.linalg.norm(ray)
        self._history.apply_edit(edits.move_joint(label, self.joint_name, new_position, clicks), refit=True)

    def toggle_occluded(self) -> None:
        position = self._require_selected_position()
        if position is not None:
            label = edits.toggle_occluded(
                self._editable_label,
                self._navigator.recording,
                self.joint_name,
                position,
                self.surface_offset,
            )
            self._history.apply_edit(label, refit=bool(label.joints[self.joint_name].clicks))

    def toggle_absent(self) -> None:
        self._history.apply_edit(edits.toggle_absent(self._editable_label, self.joint_name))
        self.select_next_unplaced()

    def clear_joint(self) -> None:
        if self.joint_name in self._frame_state.label.joints:
            label = edits.update_joints(self._editable_label, {self.joint_name: None})
            self._history.apply_edit(label, refit=True)

    def clear_pose(self) -> None:
        if self._frame_state.label.joints or self._frame_state.label.state != "draft":
            self._history.apply_edit(replace(self._editable_label, joints={}, state="draft"))
            self._navigator.update_focus()

    def start_swap(self) -> None:
        """Start or cancel a swap of the selected joint's finger with the next selected finger."""
        is_on_finger = self._skeleton.fingers[self.selected_joint] in FINGERS
        self.is_swapping = is_on_finger and not self.is_swapping
        if not is_on_finger:
            self._events.message_posted.emit("To swap two fingers, first select a keypoint on one of them.")
        self._events.pose_changed.emit()

    def copy_pose(self) -> None:
        state = self._frame_state
        # A zero translation adds the displayed predictions to the label.
        label = edits.translate_hand(state.label, self._skeleton, state.pose.joints, np.zeros(3))
        if joints := edits.copy_as_accepted(label):
            self._clipboard, self._clipboard_track = joints, self._navigator.predictions.track

    def paste_pose(self) -> None:
        if self._frame_state.is_test_frame:
            self._events.message_posted.emit("Cannot paste on a test frame: place every keypoint manually.")
        elif not self._clipboard:
            self._events.message_posted.emit("There is no pose to paste. Copy one with Ctrl+C.")
        else:
            focus = self._navigator.focus
            label = edits.paste_joints(self._editable_label, self._skeleton, self._get_pasted_joints(), focus)
            self._history.apply_edit(label)
            if focus is None:
                self._navigator.update_focus()

    def set_location_hint(self, position: FloatArray) -> None:
        """Store `position`, (3,) world mm, as the hand's location, unless it is on the displayed hand."""
        focus = self._navigator.focus
        is_new_location = focus is None or np.linalg.norm(position - focus) > MAX_HAND_RADIUS_MM
        if is_new_location and self._frame_state.label.joints and focus is not None:
            self._events.message_posted.emit(
                "This frame already has a user label. If the hand is elsewhere, press Ctrl+Backspace first."
            )
        elif is_new_location:
            hint = edits.as_point(position)
            self._history.apply_edit(replace(self._editable_label, joints={}, state="draft", hint=hint))
            self._events.hint_added.emit()
        self._navigator.update_focus()

    def confirm(self) -> None:
        """Accept the displayed pose and open the next hand or frame. A finished label is left unchanged."""
        state, flag = self._frame_state, self._navigator.open_flag
        if flag and flag.conflicting_label:
            self._history.resolve_conflict(state.saved_label)
            self._navigator.go_to_next_suggestion()
        elif not state.has_unsaved_edit and state.label.state in ("confirmed", "no_hand"):
            self._go_to_next_hand(self._navigator.queue_index or 0)
        elif missing_names := self.missing_test_joints:
            self._events.message_posted.emit(
                f"A test frame needs every keypoint. Missing: {len(missing_names)}, first {missing_names[0]}."
            )
        elif state.pose.center is None and not state.label.joints:
            self._events.message_posted.emit(
                "There is no pose to confirm. Place a keypoint, or press N if there is no hand."
            )
        else:
            label = edits.accept_joints(self._editable_label, self._skeleton, state.pose.joints, fill=True)
            self._finish_frame(label, "confirmed")

    def mark_no_hand(self) -> None:
        self._finish_frame(replace(self._editable_label, joints={}, hint=None), "no_hand")

    def skip(self) -> None:
        if self._frame_state.label.state == "draft":
            self._finish_frame(self._editable_label, "skipped")
        else:
            self._go_to_next_hand(self._navigator.queue_index or 0)

    def accept_correction(self) -> None:
        """Apply the open flag's correction or conflicting label, and open the next flag."""
        flag = self._navigator.open_flag
        if flag and flag.conflicting_label:
            self._history.resolve_conflict(flag.conflicting_label)
            self._navigator.go_to_next_suggestion()
        elif flag and flag.correction:
            self._history.apply_edit(edits.apply_correction(self._editable_label, flag.correction))
            self._navigator.go_to_next_suggestion()

    def accept_all_corrections(self) -> None:
        """Apply all corrections that the audit proposes, as one edit."""
        corrected_labels = []
        for flag in self._navigator.review_queue.open_flags:
            if flag.correction and not flag.conflicting_label:
                label = self._navigator.project.labels.get(*flag.label_key)
                if label:
                    corrected_labels.append(edits.apply_correction(label, flag.correction))
        if corrected_labels:
            self._history.store_labels(corrected_labels)
        self._events.message_posted.emit(f"Corrected {len(corrected_labels)} labels. Ctrl+Z undoes all.")

    def _finish_frame(self, label: Label, state: LabelState) -> None:
        """Store `label` with `state`, and open the next hand to label."""
        navigator = self._navigator
        queue_index = navigator.queue_index or 0  # Storing removes the frame from the queue.
        with self._events.pose_changed.blocked():  # Only the next frame needs drawing.
            self._history.apply_edit(replace(label, state=state))
        if state == "confirmed" and not self._frame_state.is_test_frame:
            track_name = f" ({navigator.track_name})" if navigator.tracks.has_several else ""
            self._background_thread.check_label(
                navigator.predictions,
                self._frame_state.label,
                lambda reason: self._events.label_flagged.emit(
                    f"Check frame {label.frame}{track_name}: {reason}. Ctrl+Z returns to it."
                ),
            )
        self._go_to_next_hand(queue_index)
        self._events.frame_finished.emit()

    def _go_to_next_hand(self, queue_index: int) -> None:
        """Open the next flagged label, else this frame's next hand, else the frame at `queue_index`."""
        navigator = self._navigator
        if navigator.flag:
            navigator.go_to_next_suggestion()
        elif (track_id := navigator.find_unfinished_track()) is not None:
            navigator.select_track(track_id)
        else:
            navigator.go_to_queued_frame(queue_index)

    def _get_pasted_joints(self) -> dict[str, JointLabel]:
        """Return the clipboard, mirrored if it is from this recording's hand of the opposite side."""
        navigator, source = self._navigator, self._clipboard_track
        sides = {
            each.handedness
            for each in navigator.tracks.predictions.values()
            if each.track in (source, navigator.predictions.track)
        }
        if sides != {"left", "right"}:
            return self._clipboard
        # The first camera's x axis separates two hands that are side by side in its image.
        return edits.mirror_joints(
            self._clipboard, navigator.recording.cameras_at(navigator.frame)[0].rotation[0]
        )

    def _on_frame_changed(self) -> None:
        self.is_swapping = False
        self._restart_sequence()

    def _restart_sequence(self) -> None:
        if self.mode is not LabelingMode.FIX_JOINTS:
            self.selected_joint = (self.unplaced_joints or self.joint_sequence)[0]

    def _require_selected_position(self) -> FloatArray | None:
        """Return the selected joint's position, (3,) world mm, or post a message and return None."""
        position: FloatArray = self._frame_state.pose.joints[self.selected_joint]
        if np.isfinite(position).all():
            return position
        self._events.message_posted.emit(f"Place {self.joint_name} first, with a click.")
        return None
