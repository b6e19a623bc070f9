"""The names of a recording's tracks, which follow their stored or detected handedness."""

from labeltool.artifacts.kinds import DETECTIONS
from labeltool.store import Project, Recording, Track
from labeltool_datasets.source import Handedness

_UNKNOWN_HANDEDNESS_NAME = "hand"


def get_handedness(project: Project, track: Track) -> Handedness | None:
    """Return the stored handedness of `track`, else the detected one, else None."""
    if handedness := track.hand:
        return handedness
    entry = DETECTIONS.read(project, track, array_names=())
    return entry.meta["handedness"] if entry else None


def get_tracks_by_name(project: Project, recording: Recording) -> dict[str, Track]:
    """Return the tracks of `recording` by ascending ID, named "left", "right", "left-2" and so on."""
    tracks = recording.tracks
    names = build_track_names([get_handedness(project, track) for track in tracks])
    return dict(zip(names, tracks, strict=True))


def build_track_names(hands: list[Handedness | None]) -> list[str]:
    """Return the names that tracks with the handedness `hands`, in the order of their IDs, would have."""
    stems = [hand or _UNKNOWN_HANDEDNESS_NAME for hand in hands]
    numbers = [stems[: index + 1].count(stem) for index, stem in enumerate(stems)]
    return [stem if number == 1 else f"{stem}-{number}" for stem, number in zip(stems, numbers, strict=True)]
