"""Writes a session's edits to the label log, and undoes and redoes them."""

from collections.abc import Sequence

from labeltool.editor.background_thread import BackgroundThread
from labeltool.editor.events import SessionEvents
from labeltool.editor.navigation import Navigator
from labeltool.store import Label, evaluation_log
from labeltool.store.label import LabelState
from labeltool.store.label_log import RevertedEdit
from labeltool.store.track_log import TrackEdit, TrackSwap
from labeltool.workflows.track_editing import update_swapped_artifacts
from labeltool_datasets.errors import InputError


class EditHistory:
    """The only component that edits labels. Each edit is stored before a signal announces it.

    The exception is a drag: `preview_edit` displays each step, and `commit` stores the result as one edit.
    If storing fails, InputError is raised and the previous state is restored.
    """

    def __init__(
        self, navigator: Navigator, background_thread: BackgroundThread, events: SessionEvents
    ) -> None:
        self._navigator, self._background_thread, self._events = navigator, background_thread, events
        self._project, self._annotator = navigator.project, navigator.annotator

    def preview_edit(self, label: Label, refit: bool = False) -> None:
        """Display `label` without storing it. With `refit`, the fitter updates the unplaced joints."""
        self._set_label(label, refit)
        self._events.pose_changed.emit()

    def apply_edit(self, label: Label, refit: bool = False) -> None:
        """Display and store `label`. With `refit`, the fitter updates the unplaced joints."""
        self._set_label(label, refit)
        self.commit()

    def commit(self) -> None:
        """Store the previewed edit, if there is one."""
        frame_state = self._navigator.frame_state
        if not frame_state.has_unsaved_edit:
            return
        previous_state, label = frame_state.saved_label.state, frame_state.get_timed_label()
        prior_prediction = None
        if label.state == "confirmed" and previous_state != "confirmed":
            prior_prediction = evaluation_log.encode_prior_prediction(
                self._project, frame_state.predicted_joints
            )
        try:
            if self._navigator.recording.is_outdated:
                raise InputError(
                    f"Another program has removed {label.recording!r} or imported it again, so this edit was "
                    "not saved. Earlier edits are kept."
                )
            stored_label = self._project.labels.put_if_unchanged(
                label, self._navigator.stored_label, self._annotator, prior_prediction
            )
        except BaseException:
            self.discard_preview()
            raise
        if stored_label is None:
            self._navigator.reload_label()
            self._events.pose_changed.emit()
            raise InputError(
                f"This edit was not saved: another program has changed the label of frame {label.frame}. "
                "The new label is displayed; repeat the edit."
            )
        self._navigator.stored_label = stored_label
        frame_state.mark_saved(label)
        self._navigator.register_label_edit(previous_state)
        self._propagate_change(previous_state)
        self._events.pose_changed.emit()

    def discard_preview(self) -> None:
        """Display the stored label again."""
        frame_state = self._navigator.frame_state
        frame_state.load_label(frame_state.saved_label, self._navigator.is_assisting)
        self._events.pose_changed.emit()

    def store_labels(self, labels: Sequence[Label]) -> None:
        """Store `labels`, which may belong to any frame and annotator, as one edit."""
        self._project.labels.put(labels, author=self._annotator)
        self._navigator.register_edit(label.instance_id for label in labels)
        self._navigator.open_frame(self._navigator.frame_id)
        self._events.training_labels_changed.emit()

    def resolve_conflict(self, kept_label: Label) -> None:
        """Make `kept_label` the only label of the active track in the current frame."""
        self._project.labels.resolve_conflict(kept_label, self._annotator)
        self._navigator.register_edit([self._navigator.instance_id])
        self._events.training_labels_changed.emit()

    def undo(self) -> None:
        self._display_reverted_edit(self._project.labels.undo_edit(self._annotator), "undo")

    def redo(self) -> None:
        self._display_reverted_edit(self._project.labels.redo_edit(self._annotator), "redo")

    def _set_label(self, label: Label, refit: bool) -> None:
        self._navigator.awaits_suggestion = False
        self._navigator.frame_state.preview_label(label, refit and self._navigator.is_assisting)

    def _propagate_change(self, previous_state: LabelState) -> None:
        """Update the predictions that depend on the current label, whose state was `previous_state`."""
        frame_state, predictions = self._navigator.frame_state, self._navigator.predictions
        if frame_state.is_test_frame:
            return
        label = frame_state.label
        if label.state == "confirmed" and label.joints:
            self._background_thread.propagate_label(predictions, label)
        elif previous_state == "confirmed":
            self._background_thread.revert_propagation(predictions, label.frame)
        if {previous_state, label.state} & {"confirmed", "no_hand"}:
            self._events.training_labels_changed.emit()

    def _display_reverted_edit(self, edit: RevertedEdit | None, operation_name: str) -> None:
        """Display the current label if an undo or redo changed it, else another one that it changed."""
        navigator = self._navigator
        if edit and edit.track_edit:
            update_swapped_artifacts(self._project, edit)
            self._display_track_edit(edit.track_edit)
            return
        if not (edit and edit.instances):
            self._events.message_posted.emit(f"There is nothing to {operation_name}.")
            return
        navigator.register_edit(edit.instances)
        current_id = navigator.instance_id
        if current_id in edit.instances and not navigator.review_queue.get_flag(current_id):
            previous_state = navigator.frame_state.label.state
            navigator.reload_label()
        else:
            # The previous state is unknown here, so assume that the label was used for training.
            previous_state = "confirmed"
            name, frame, track_id = current_id if current_id in edit.instances else edit.instances[0]
            navigator.open_frame((name, frame), track_id)
            if navigator.track_id != track_id:
                self._events.message_posted.emit(f"The {operation_name} changed a label of a removed track.")
        self._propagate_change(previous_state)
        self._events.history_restored.emit()
        self._events.pose_changed.emit()

    def _display_track_edit(self, edit: TrackEdit) -> None:
        """Display a track that `edit` added or restored, or a frame that it swapped."""
        navigator = self._navigator
        name = self._project.recordings.get_names_by_key().get(edit.recording_key, navigator.recording.name)
        frame = navigator.frame if name == navigator.recording.name else 0
        if isinstance(edit, TrackSwap):
            track_id = navigator.track_id if navigator.track_id in edit.tracks else edit.tracks[0]
            navigator.show_track_edit((name, frame if frame in edit.frames else edit.start), track_id)
        else:
            navigator.show_track_edit((name, frame), edit.track)
        self._events.tracks_edited.emit()
