"""The names and predictions of all tracks of a recording, and a cache of them."""

from labeltool.artifacts.track_names import get_tracks_by_name
from labeltool.editor.background_thread import BackgroundThread
from labeltool.editor.predictions import Predictions
from labeltool.store import Project, Recording

CACHE_SIZE = 4
"""The number of recordings whose predictions stay loaded, since the queue alternates between recordings."""


class RecordingTracks:
    """A snapshot of the tracks of `recording`. It shares the current predictions of `previous`."""

    def __init__(self, project: Project, recording: Recording, previous: RecordingTracks | None) -> None:
        self.recording, self._rig_key = recording, recording.rig_key
        self.names: dict[int, str] = {}
        """The name of each track, by ascending ID."""
        self.predictions: dict[int, Predictions] = {}
        is_same_rig = previous is not None and previous._rig_key == self._rig_key
        for name, track in get_tracks_by_name(project, recording).items():
            predictions = previous.predictions.get(track.id) if previous else None
            if predictions is None or predictions.is_stale or not is_same_rig:
                predictions = Predictions(project, track, predictions)
            self.names[track.id], self.predictions[track.id] = name, predictions

    @property
    def is_stale(self) -> bool:
        """Whether a track has been added or removed, or has new predictions."""
        return [track.id for track in self.recording.tracks] != list(self.names) or any(
            predictions.is_stale for predictions in self.predictions.values()
        )

    @property
    def first_id(self) -> int:
        return next(iter(self.names))

    @property
    def has_several(self) -> bool:
        return len(self.names) > 1

    @property
    def has_detections(self) -> bool:
        """Whether detection has run on any of the tracks."""
        return any(predictions.detections for predictions in self.predictions.values())


class TrackCache:
    """A least-recently-used cache of `RecordingTracks`, by recording name."""

    def __init__(self, project: Project, background_thread: BackgroundThread) -> None:
        self._project, self._background_thread = project, background_thread
        self._entries: dict[str, RecordingTracks] = {}

    @property
    def recordings(self) -> list[Recording]:
        return [tracks.recording for tracks in self._entries.values()]

    def load_tracks(self, recording_name: str) -> RecordingTracks:
        """Return the current tracks of `recording_name`."""
        tracks = self._entries.pop(recording_name, None)
        if tracks is None or tracks.is_stale:
            recording = self._project.recordings[recording_name]
            recording.reload()  # New artifacts may be for a calibration that another process has stored.
            tracks = RecordingTracks(self._project, recording, tracks)
            for predictions in tracks.predictions.values():
                self._background_thread.preload_fitter(predictions)
        self._entries[recording_name] = tracks
        if len(self._entries) > CACHE_SIZE:
            del self._entries[next(iter(self._entries))]
        return tracks

    def clear(self) -> None:
        self._entries.clear()
