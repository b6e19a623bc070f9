"""A track: one hand, followed through one recording."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from labeltool.store.limits import MAX_TRACK_ID, MAX_TRACKS, check_name
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import Handedness

if TYPE_CHECKING:
    from labeltool.store.recording import Recording

FIRST_TRACK_ID = 0
"""The ID of the track that every recording has, in every copy of a project. It may be removed."""
REMOVED_KEY = "is_removed"
"""The key that is true in the manifest's item of a track that a user removed."""
HANDEDNESS_VALUES = ("left", "right", None)


class TrackProperties(NamedTuple):
    hand: Handedness | None
    subject: str | None


@dataclass(frozen=True)
class Track:
    """One hand in `recording`, with at most one instance per frame. It keys labels and artifacts."""

    recording: Recording
    id: int = FIRST_TRACK_ID

    @property
    def key(self) -> str:
        """A relative path that identifies the track in every copy of the project."""
        return f"{self.recording.key}/{self.id}"

    @property
    def hand(self) -> Handedness | None:
        """The stored handedness, including changes by other processes; None means that it is detected."""
        return self.recording.read_track_properties()[self.id].hand

    @property
    def subject(self) -> str | None:
        """The name of the person whose hand this is, or None if it is unknown."""
        return self.recording.read_track_properties()[self.id].subject

    @property
    def is_removed(self) -> bool:
        """Whether a user removed the track, in any process. Its labels and artifacts are then ignored."""
        return self.id in self.recording.read_removed_track_ids()


def serialize_track(track_id: int, hand: Handedness | None, subject: str | None = None) -> dict[str, Any]:
    """Return an item of "tracks" in a recording's manifest."""
    return {"id": track_id, "hand": hand, "subject": subject}


def parse_tracks(items: list[dict[str, Any]]) -> dict[int, TrackProperties]:
    """Return the properties in serialized `items` by ascending ID; raise ValueError if they are invalid."""
    for item in items:
        check_track_id(item["id"])
        if item["hand"] not in HANDEDNESS_VALUES:
            raise ValueError(f'"hand" is {item["hand"]!r}, and must be "left", "right" or null')
        if item["subject"] is not None:
            check_name(item["subject"], "a subject")
    tracks = {item["id"]: TrackProperties(item["hand"], item["subject"]) for item in items}
    current_count = len(items) - len(parse_removed_ids(items))
    if FIRST_TRACK_ID not in tracks or len(tracks) != len(items) or current_count > MAX_TRACKS:
        raise ValueError(f'"tracks" must have up to {MAX_TRACKS} distinct IDs, among them {FIRST_TRACK_ID}')
    return dict(sorted(tracks.items()))


def parse_removed_ids(items: list[dict[str, Any]]) -> frozenset[int]:
    """Return the IDs of the removed tracks in `items`. If a merge has removed all, the first one stays."""
    removed_ids = sorted(item["id"] for item in items if item.get(REMOVED_KEY))
    return frozenset(removed_ids[len(removed_ids) == len(items) :])


def parse_handedness(hand: str | None) -> Handedness | None:
    """Return "left" or "right" for a user's `hand` in any case, or None for "auto" and None."""
    handedness = hand.lower() if isinstance(hand, str) else hand
    if handedness not in (*HANDEDNESS_VALUES, "auto"):
        raise InputError(f"The handedness is {hand!r}. Pass left or right, or auto to have it detected.")
    return None if handedness == "auto" else cast(Handedness | None, handedness)


def check_track_id(track_id: object) -> None:
    if type(track_id) is not int or not 0 <= track_id <= MAX_TRACK_ID:
        raise ValueError(f"the track ID {track_id!r} is not an integer from 0 to {MAX_TRACK_ID}")
