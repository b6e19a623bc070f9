"""Setting the handedness of tracks."""

from labeltool.artifacts.track_names import get_handedness, get_tracks_by_name
from labeltool.engine.detection.track_ids import add_detected_track
from labeltool.store import Project, Recording
from labeltool.store.project import ProjectLike, as_project
from labeltool.store.recording_edits import set_track_handedness
from labeltool.store.track import parse_handedness
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import Handedness

_MIRROR_BY_HAND: dict[Handedness, float] = {"right": 1.0, "left": -1.0}


def set_handedness(
    project: ProjectLike, hand: str | None, recording: str | None = None, track: str | None = None
) -> list[str]:
    """Set the handedness of a track.

    Labels are unchanged. The next `locate`, `select`, `train` or `propagate` recomputes the detections that
    used another handedness.

    Parameters
    ----------
    project
        The project or its directory.
    hand
        "left" or "right". "auto" or None clears the value, so that the handedness is detected.
    recording
        The recording's name. Default: all recordings, or all that have `track`.
    track
        The track's name, such as "left" or "right-2". Default: the first track.

    Returns
    -------
    list[str]
        The names of the recordings that now have this value.
    """
    handedness = parse_handedness(hand)
    project = as_project(project)
    project.recordings.rescan()
    if not (recordings := project.recordings.select(recording)):
        raise InputError(f"{project.path} has no recording yet. Import one first.")
    targets, all_names = [], set[str]()
    for each in recordings:
        tracks_by_name = get_tracks_by_name(project, each)
        all_names.update(tracks_by_name)
        targets += [target for name, target in tracks_by_name.items() if track in (None, name)][:1]
    if not targets:
        raise InputError(f"There is no track {track!r}. Pass one of: {', '.join(sorted(all_names))}.")
    for target in targets:
        set_track_handedness(target, handedness)
    return list(dict.fromkeys(target.recording.name for target in targets))


def request_both_hands(project: Project, recording: Recording) -> None:
    """Give `recording` a track that is set to each side, using its existing tracks where they fit."""
    for hand, mirror in _MIRROR_BY_HAND.items():
        matches = [track for track in recording.tracks if get_handedness(project, track) == hand]
        if matches := matches or [each for each in recording.tracks if not get_handedness(project, each)]:
            set_track_handedness(matches[0], hand)
        else:
            add_detected_track(recording, mirror, hand)
