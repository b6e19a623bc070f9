"""Selects the current frame, track and label, and follows the queue and the review list."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from labeltool.artifacts.kinds import AUDIT
from labeltool.editor.background_thread import BackgroundThread
from labeltool.editor.displayed_pose import compute_box_center
from labeltool.editor.events import SessionEvents
from labeltool.editor.frame_state import FrameState
from labeltool.editor.predictions import Predictions
from labeltool.editor.recording_tracks import RecordingTracks, TrackCache
from labeltool.editor.review import ReviewFlag, ReviewItems, ReviewQueue, find_review_items
from labeltool.editor.settings import LabelingSettings
from labeltool.store import Label, Project, Recording, evaluation_log
from labeltool.store.label import FrameId, InstanceId, LabelState
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError


class FrameLayout(NamedTuple):
    """The inputs that determine a frame's tiles."""

    predictions: Predictions
    frame: int
    focus: FloatArray | None
    """(3,) world mm."""
    joints: FloatArray
    """(J, 3) world mm."""
    error: FloatArray
    """(J,) expected error in mm."""


class OtherHand(NamedTuple):
    """An inactive track in the current frame."""

    track_id: int
    name: str
    joints: FloatArray
    """(J, 3) world mm; NaN where there is nothing to draw."""
    center: FloatArray | None
    """(3,) world mm; None if the track has no hand in this frame."""


class Navigator:
    """Owns the current frame and the active track. It reads the project and never writes to it."""

    tracks: RecordingTracks
    track_id: int
    """The active track, which edits apply to."""
    frame_state: FrameState
    other_hands: list[OtherHand]
    stored_label: Label | None
    """The stored label that the next edit replaces, as this session last read or wrote it."""
    focus: FloatArray | None
    """The center of the views, (3,) world mm; None if the hand's position is unknown."""
    flag: ReviewFlag | None
    """The review flag that the current frame was opened with."""
    pending_frames: list[FrameId]
    """This annotator's queued frames, test frames first."""
    test_frames: set[FrameId]
    label_states_by_track: dict[int, dict[int, LabelState]]
    """The state of each labeled frame of the current recording, by track ID and frame."""

    def __init__(
        self,
        project: Project,
        annotator: str,
        settings: LabelingSettings,
        background_thread: BackgroundThread,
        events: SessionEvents,
    ) -> None:
        self.project, self.annotator = project, annotator
        self._settings, self._background_thread, self._events = settings, background_thread, events
        self.review_queue = ReviewQueue(project)
        self._label_revision = project.labels.revision
        self._load_queue()
        name = self.pending_frames[0][0] if self.pending_frames else next(iter(project.recordings))
        self._track_cache = TrackCache(project, background_thread)
        self._load_tracks(name, None)
        self._load_review_items()
        if self.pending_frames:
            self.open_queued_frame(self.pending_frames[0])
        else:
            self.open_frame((name, self.predictions.find_first_detection()))
        self.awaits_suggestion = not self.pending_frames
        """Whether to open the next suggested frame as soon as one exists."""

    @property
    def recording(self) -> Recording:
        return self.tracks.recording

    @property
    def predictions(self) -> Predictions:
        return self.tracks.predictions[self.track_id]

    @property
    def track_name(self) -> str:
        return self.tracks.names[self.track_id]

    @property
    def label_states(self) -> dict[int, LabelState]:
        """The state of each labeled frame of the active track."""
        return self.label_states_by_track[self.track_id]

    @property
    def frame(self) -> int:
        return self.frame_state.label.frame

    @property
    def frame_id(self) -> FrameId:
        return self.frame_state.label.recording, self.frame

    @property
    def instance_id(self) -> InstanceId:
        return self.frame_state.label.instance_id

    @property
    def queue_index(self) -> int | None:
        """The index of the current frame in `pending_frames`, or None."""
        return self.pending_frames.index(self.frame_id) if self.frame_id in self.pending_frames else None

    @property
    def frame_layout(self) -> FrameLayout:
        state = self.frame_state
        return FrameLayout(self.predictions, self.frame, self.focus, state.pose.joints, state.error)

    @property
    def open_flag(self) -> ReviewFlag | None:
        """The current frame's flag, unless an edit has resolved it."""
        if self.flag is None:
            return None
        return next((flag for flag in self.review_queue.open_flags if flag.key == self.flag.key), None)

    @property
    def is_assisting(self) -> bool:
        """Whether the fitter completes a label that lacks joints."""
        return self._background_thread.is_ready and self._settings.needs_fitter

    def go_to(self, frame: int, recording: str | None = None) -> None:
        """Open `frame`, clamped to the frame range, of `recording` or the current recording."""
        name = recording or self.recording.name
        self.open_frame((name, min(max(frame, 0), self.project.recordings[name].frame_count - 1)))

    def step_frames(self, offset: int) -> None:
        self.go_to(self.frame + offset)

    def select_track(self, track_id: int) -> None:
        self.open_frame(self.frame_id, track_id)

    def find_unfinished_track(self) -> int | None:
        """Return the next inactive track to label in the current frame, or None."""
        return next(
            (each for each in self._list_unfinished_tracks(self.frame_id) if each != self.track_id), None
        )

    def go_to_next_suggestion(self) -> None:
        """Open the next flagged label during a review, else the next queued frame."""
        if self.flag:
            self.review_flag(self.review_queue.get_next_flag(self.flag))
        else:
            self.go_to_queued_frame(self.queue_index or 0)

    def go_to_queued_frame(self, start_index: int) -> None:
        """Open the first other queued frame from `start_index` on, or reopen the current one."""
        frame_ids = self._list_other_queued_frames(start_index)
        if frame_ids:
            self.open_queued_frame(frame_ids[0])
        else:
            self.open_frame(self.frame_id)
        self.awaits_suggestion = not self.pending_frames
        self._events.pose_changed.emit()

    def get_upcoming_frames(self, count: int) -> list[FrameId]:
        """Return up to `count` queued frames, in the order in which confirming opens them."""
        return self._list_other_queued_frames(self.queue_index or 0)[:count]

    def list_upcoming_instances(self) -> list[InstanceId]:
        """Return the instances that confirming opens next, in this frame and in the next queued one."""
        track_id = self.find_unfinished_track()
        return ([] if track_id is None else [(*self.frame_id, track_id)]) + [
            (*frame_id, self._choose_queued_track(frame_id)) for frame_id in self.get_upcoming_frames(1)
        ]

    def go_to_test_frame(self) -> None:
        """Open the first pending test frame, unless one is displayed or a drag is in progress."""
        frame_ids = [frame_id for frame_id in self.pending_frames if frame_id in self.test_frames]
        if frame_ids and self.frame_id not in frame_ids and not self.frame_state.has_unsaved_edit:
            self.open_queued_frame(frame_ids[0])

    def start_review(self) -> None:
        self.review_flag(self.review_queue.get_next_flag(None))

    def review_flag(self, flag: ReviewFlag | None) -> None:
        """Open the label of `flag`, or end the review if `flag` is None."""
        if flag:
            self._display_frame(flag.instance_id, flag)
        else:
            self._events.message_posted.emit("There is nothing more to review.")
            self.end_review()

    def end_review(self) -> None:
        if self.flag:
            self._display_frame(self.instance_id, None)

    def open_frame(self, frame_id: FrameId, track_id: int | None = None) -> None:
        """Display `track_id` in `frame_id`, with its review flag unless the frame is queued.

        The default is the active track, or the first one of another recording.
        """
        if frame_id[0] != self.recording.name:
            self._load_tracks(frame_id[0], track_id)
        instance_id = *frame_id, self.track_id if track_id is None else track_id
        is_queued = frame_id in self.pending_frames
        self._display_frame(instance_id, None if is_queued else self.review_queue.get_flag(instance_id))

    def open_queued_frame(self, frame_id: FrameId) -> None:
        """Display the first track that is unfinished in `frame_id`."""
        self.open_frame(frame_id, self._choose_queued_track(frame_id))

    def reload_label(self) -> None:
        """Read the current frame's label from the store again, keeping the frame's prediction."""
        self.awaits_suggestion = False
        state, previous_label = self.frame_state, self.frame_state.label
        label, self.stored_label = self._read_label(self.instance_id, state.owner)
        state.load_label(label, self.is_assisting)
        if previous_label.hint != label.hint or "no_hand" in (previous_label.state, label.state):
            self.update_focus()

    def update_focus(self) -> None:
        """Center the views on the displayed pose, else the location hint, else the detection."""
        has_no_hand = self.frame_state.label.state == "no_hand" and not self.flag
        self.focus = None if has_no_hand else self.frame_state.find_hand_center(self.predictions)
        self._events.frame_changed.emit()

    def predict_frame_layout(self, instance_id: InstanceId) -> FrameLayout:
        """Return the `frame_layout` that `instance_id` would have without a label."""
        name, frame, track_id = instance_id
        predictions = self._get_tracks(name).predictions[track_id]
        joints, error = predictions.get_displayed_joints(
            frame, is_test_frame=(name, frame) in self.test_frames
        )
        center = compute_box_center(joints)
        return FrameLayout(
            predictions, frame, predictions.get_center(frame) if center is None else center, joints, error
        )

    def refresh(self) -> None:
        """Load new predictions, tracks, suggestions and other processes' edits.

        The displayed pose changes only with its stored label, and in the cases that
        `FrameState.is_superseded_by` and `FrameState.has_lost_hand` list.
        """
        outdated_names = self._find_outdated_recordings()
        if outdated_names or self.predictions.track not in self.recording.tracks:
            # A drag must not continue on another frame or track. `EditHistory.commit` ends it first.
            if self.frame_state.has_unsaved_edit:
                return
            if outdated_names:
                self._reload_recordings(outdated_names)
                return
        previous_tracks, rig_key = self.tracks, self.recording.rig_key
        are_tracks_stale = previous_tracks.is_stale
        previous_revision, self._label_revision = self._label_revision, self.project.labels.revision
        have_labels_changed = self._label_revision != previous_revision
        previous_queue = self.pending_frames
        self._load_queue()
        if have_labels_changed or self.audit_version != AUDIT.get_version(self.project):
            self._load_review_items()
        if are_tracks_stale or have_labels_changed or self.pending_frames != previous_queue:
            self._load_tracks(self.recording.name, self.track_id)
        if self.instance_id[2] != self.track_id:
            self.open_frame(self.frame_id)
        if have_labels_changed:
            self._events.training_labels_changed.emit()
            self._reload_changed_label()
        if self.awaits_suggestion and self.pending_frames:
            self.open_queued_frame(self.pending_frames[0])
        elif self.tracks is not previous_tracks and (
            rig_key != self.recording.rig_key
            or self.frame_state.is_superseded_by(self.predictions)
            or self.frame_state.has_lost_hand(self.tracks.predictions)
        ):
            was_awaiting = self.awaits_suggestion
            is_empty = self.frame_state.pose.center is None and self.frame not in self.label_states
            self.go_to(self.predictions.find_first_detection() if was_awaiting and is_empty else self.frame)
            self.awaits_suggestion = was_awaiting
        elif (self.tracks is not previous_tracks or have_labels_changed) and (
            self.other_hands or self.tracks.has_several
        ):
            self._load_other_hands()
            self._events.other_hands_changed.emit()
        self._report_changed_tracks(previous_tracks)

    def register_edit(self, instance_ids: Iterable[InstanceId]) -> None:
        """Update the queue, review list and label states after this session edited `instance_ids`."""
        self._label_revision += 1
        self.review_queue.update(instance_ids)
        self._load_queue()
        self._load_label_states()

    def show_track_edit(self, frame_id: FrameId, track_id: int | None = None) -> None:
        """Open `frame_id` after this session edited its recording's tracks, on `track_id` if that exists."""
        self._label_revision += 1
        # The other frames' flags follow when the review items have been loaded.
        flags = self.review_queue.open_flags
        self.review_queue.update(flag.instance_id for flag in flags if flag.frame_id == frame_id)
        self._load_review_items()
        self._load_queue()
        self._load_tracks(frame_id[0], self.track_id if track_id is None else track_id)
        self.open_frame(frame_id)

    def register_label_edit(self, previous_state: LabelState) -> None:
        """Call `register_edit` for the current label, unless the frame was a draft and still is."""
        states = {
            previous_state,
            self.frame_state.label.state,
            self.label_states.setdefault(self.frame, "draft"),
        }
        # Most edits leave the overview unchanged, and reloading it takes time linear in the label count.
        if states == {"draft"} and not self.flag:
            self._label_revision += 1
        else:
            self.register_edit([self.instance_id])

    def _reload_changed_label(self) -> None:
        """Display another process's change of the label. In a drag, `EditHistory.commit` detects it."""
        state = self.frame_state
        stored_label = self.project.labels.get(*self.frame_id, state.owner, self.track_id)
        if not state.has_unsaved_edit and self.stored_label != stored_label:
            self.reload_label()
            self._events.history_restored.emit()
            self._events.pose_changed.emit()

    def _report_changed_tracks(self, previous: RecordingTracks) -> None:
        """Post a message for each track that a job or another process has added or removed."""
        if previous.recording is self.recording:
            for track_id in self.tracks.names.keys() - previous.names.keys():
                name = self.tracks.names[track_id]
                self._events.message_posted.emit(f"The track {name!r} was added. Tab switches to it.")
            for track_id in previous.names.keys() - self.tracks.names.keys():
                name = previous.names[track_id]
                self._events.message_posted.emit(f"Another program has removed the track {name!r}.")

    def _find_outdated_recordings(self) -> list[str]:
        """Return the names of the loaded recordings that another process has removed or imported again."""
        recordings = self.project.recordings
        loaded = {*recordings.values(), *self._track_cache.recordings}
        return sorted({each.name for each in loaded if each.name not in recordings or each.is_outdated})

    def _reload_recordings(self, outdated_names: list[str]) -> None:
        """Report `outdated_names`, and reopen the current frame, or another if its index is obsolete."""
        recordings, (name, frame), key = self.project.recordings, self.frame_id, self.recording.key
        recordings.rescan()
        message = " ".join(
            f"Another program has imported {each!r} again, so it was reloaded."
            if each in recordings
            else f"Another program has removed {each!r}. `labeltool remove --undo` restores it."
            for each in outdated_names
        )
        if not recordings:
            raise InputError(message)
        self._track_cache.clear()
        self.review_queue = ReviewQueue(self.project)
        self._load_queue()
        self._load_tracks(name if name in recordings else next(iter(recordings)), self.track_id)
        self._load_review_items()
        self.go_to(frame if self.recording.key == key else self.predictions.find_first_detection())
        self._events.message_posted.emit(message)

    def _list_other_queued_frames(self, start_index: int) -> list[FrameId]:
        """Return `pending_frames` rotated to `start_index`, without the current frame."""
        rotated = self.pending_frames[start_index:] + self.pending_frames[:start_index]
        return [frame_id for frame_id in rotated if frame_id != self.frame_id]

    def _choose_queued_track(self, frame_id: FrameId) -> int:
        return next(iter(self._list_unfinished_tracks(frame_id)), self._get_tracks(frame_id[0]).first_id)

    def _list_unfinished_tracks(self, frame_id: FrameId) -> list[int]:
        """Return the tracks to label in `frame_id`; [] if its recording has only one.

        Those that no annotator has finished come first, and among them those with a detection. A track
        without a detection is included only in a queued frame, which stays queued until it is finished.
        """
        tracks, ranks = self._get_tracks(frame_id[0]), {}
        for track_id, predictions in tracks.predictions.items() if tracks.has_several else ():
            labels = self.project.labels.get_frame_labels(*frame_id, track_id)
            annotators = {label.annotator for label in labels if label.state != "draft"}
            is_missing = predictions.get_center(frame_id[1]) is None
            is_queued = frame_id in self.pending_frames
            if self.annotator not in annotators and (is_queued or not (annotators or is_missing)):
                ranks[track_id] = bool(annotators), is_missing
        return sorted(ranks, key=ranks.__getitem__)

    def _display_frame(self, instance_id: InstanceId, flag: ReviewFlag | None) -> None:
        name, frame, track_id = instance_id
        if name != self.recording.name or track_id not in self.tracks.names:
            self._load_tracks(name, track_id)
            if self.track_id != track_id:  # It has just been removed.
                instance_id, flag = (name, frame, self.track_id), None
        is_other_track, self.track_id = instance_id[2] != self.track_id, instance_id[2]
        owner = flag.annotator if flag else self.annotator
        label, self.stored_label = self._read_label(instance_id, owner)
        is_test_frame = (name, frame) in self.test_frames
        self.frame_state = FrameState(self.predictions, label, owner, self.is_assisting, is_test_frame)
        self.flag, self.awaits_suggestion = flag, False
        self._load_other_hands()
        self.update_focus()
        if is_other_track:
            self._events.overview_changed.emit()

    def _read_label(self, instance_id: InstanceId, owner: str) -> tuple[Label, Label | None]:
        """Return the label to display, and `owner`'s stored label or None.

        The former is `owner`'s, else another annotator's finished one, else a new draft.
        """
        labels = self.project.labels.get_frame_labels(*instance_id)
        candidates = [label for label in labels if label.annotator == owner]
        stored_label = candidates[0] if candidates else None
        name, frame, track_id = instance_id
        # Showing another annotator's label on a frame assigned to both would bias the agreement measure.
        if (name, frame) not in self.pending_frames:
            candidates += [label for label in labels if label.state in ("confirmed", "no_hand")]
        draft = Label(name, frame, owner, state="draft", track=track_id)
        return candidates[0] if candidates else draft, stored_label

    def _load_other_hands(self) -> None:
        self.other_hands = []
        for track_id, predictions in self.tracks.predictions.items():
            if track_id != self.track_id:
                label, _ = self._read_label((*self.frame_id, track_id), self.annotator)
                state = FrameState(predictions, label, self.annotator, False, self.frame_state.is_test_frame)
                center = None if label.state == "no_hand" else state.find_hand_center(predictions)
                name = self.tracks.names[track_id]
                self.other_hands.append(OtherHand(track_id, name, state.pose.joints, center))

    def _get_tracks(self, recording_name: str) -> RecordingTracks:
        is_current = recording_name == self.recording.name
        return self.tracks if is_current else self._track_cache.load_tracks(recording_name)

    def _load_tracks(self, recording_name: str, track_id: int | None) -> None:
        """Make `recording_name` current, with the active track `track_id` if it exists, else the first."""
        self.tracks = self._track_cache.load_tracks(recording_name)
        self.track_id = track_id if track_id in self.tracks.names else self.tracks.first_id
        self._load_label_states()

    def _load_review_items(self) -> None:
        def on_loaded(items: ReviewItems) -> None:
            self.review_queue.set_items(items)
            self._events.overview_changed.emit()

        self.audit_version = AUDIT.get_version(self.project)
        self._background_thread.run_task(lambda: find_review_items(self.project), on_loaded)

    def _load_queue(self) -> None:
        self.test_frames = set(evaluation_log.read_test_frames(self.project))
        frame_ids = self.project.queue.get_pending_frames(self.annotator)
        self.pending_frames = sorted(frame_ids, key=lambda frame_id: frame_id not in self.test_frames)

    def _load_label_states(self) -> None:
        summaries = self.project.labels.list_summaries(self.recording.name)
        self.label_states_by_track = defaultdict(dict)
        # Confirmed labels sort last, so they take precedence on a frame with several labels.
        for summary in sorted(summaries, key=lambda summary: summary.state == "confirmed"):
            self.label_states_by_track[summary.track][summary.frame] = summary.state
        self._events.overview_changed.emit()
