"""The IDs of the tracks that detection adds. They are the same in every copy of a project."""

from itertools import count

from labeltool.store import Recording, Track
from labeltool.store.recording_edits import add_track
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import Handedness

_DETECTED_IDS = range(10, 100)
"""Even for a hand that was detected as right, and odd for a left one."""
_DETECTED_WEIGHT, _REQUIRED_WEIGHT, _DEFAULT_WEIGHT = 4.0, 2.0, 0.5
MAX_DETECTED_TRACKS = 16


def get_preferred_mirror(track: Track, required_mirror: float | None) -> float:
    """Return `HandRequest.preferred_mirror` for `track`.

    The ID outweighs a handedness that was set, so that `set-hand` corrects a track and does not move it.
    """
    if track.id in _DETECTED_IDS:
        return _DETECTED_WEIGHT * (-1 if track.id % 2 else 1)
    return _REQUIRED_WEIGHT * required_mirror if required_mirror else _DEFAULT_WEIGHT * (track.id == 0)


def add_detected_track(recording: Recording, mirror: float, hand: Handedness | None = None) -> Track:
    """Add a track with the stored handedness `hand`, for a hand that is detected with `mirror`."""
    used_ids = recording.read_track_properties()
    track_id = next(each for each in count(_DETECTED_IDS.start + (mirror < 0), 2) if each not in used_ids)
    try:
        return add_track(recording, hand, track_id=track_id)
    except InputError:
        if track_id not in recording.read_track_properties():
            raise
        return Track(recording, track_id)  # Another process has found the same hand.
