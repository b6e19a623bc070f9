"""The commands that select, add, remove and swap the current recording's tracks."""

from labeltool.editor.events import SessionEvents
from labeltool.editor.navigation import Navigator
from labeltool.workflows import track_editing


class TrackEditor:
    """Each change is one edit in the annotator's history, which `EditHistory` undoes and redoes."""

    def __init__(self, navigator: Navigator, events: SessionEvents) -> None:
        self._navigator, self._events = navigator, events
        self._project, self._annotator = navigator.project, navigator.annotator

    def select_next_track(self) -> None:
        if other_ids := self._require_other_track_ids():
            active_id = self._navigator.track_id
            self._navigator.select_track(next((each for each in other_ids if each > active_id), other_ids[0]))

    def add_track(self) -> None:
        """Add a track and make it active. It has no hand yet, so the next click is its location hint."""
        navigator = self._navigator
        track = track_editing.add_track(self._project, None, navigator.recording.name, self._annotator)
        navigator.show_track_edit(navigator.frame_id, track.id)

    def remove_track(self) -> None:
        """Remove the active track."""
        navigator = self._navigator
        name = navigator.track_name
        track_editing.remove_track(
            self._project, navigator.track_id, navigator.recording.name, self._annotator
        )
        self._show_edit(f"Removed the track {name!r} with its labels. Ctrl+Z restores it.")

    def request_swap(self) -> None:
        """Ask the user for the arguments of `swap_tracks`."""
        if self._require_other_track_ids():
            self._events.track_swap_requested.emit()

    def swap_tracks(self, recording_name: str, track_ids: tuple[int, int], frames: range) -> None:
        """Exchange the hands of the tracks `track_ids` in `frames`."""
        swapped = track_editing.swap_tracks(
            self._project, *track_ids, frames, recording_name, self._annotator
        )
        self._show_edit(f"Swapped the tracks in frames {swapped[0]} to {swapped[-1]}. Ctrl+Z undoes it.")

    def _require_other_track_ids(self) -> list[int]:
        """Return the IDs of the inactive tracks, and post a message if there is none."""
        other_ids = [hand.track_id for hand in self._navigator.other_hands]
        if not other_ids:
            self._events.message_posted.emit("This recording has one track. Ctrl+I adds another.")
        return other_ids

    def _show_edit(self, message: str) -> None:
        self._navigator.show_track_edit(self._navigator.frame_id)
        self._events.tracks_edited.emit()
        self._events.message_posted.emit(message)
