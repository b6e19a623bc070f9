"""The commands that list, add, remove, restore and swap a recording's tracks."""

import getpass
from typing import Any

import numpy as np

from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.track_names import get_handedness, get_tracks_by_name
from labeltool.engine.pipeline import Context, apply_swap
from labeltool.io.label_import import parse_frame_range
from labeltool.store import Label, Project, ProjectLike, Recording, Track, as_project, recording_edits
from labeltool.store.evaluation_log import read_test_frames
from labeltool.store.label_log import RevertedEdit
from labeltool.store.limits import check_name
from labeltool.store.track import parse_handedness
from labeltool.store.track_log import TrackPosition, TrackPresence, TrackSwap
from labeltool_datasets.errors import InputError
from labeltool_model.detection.tracking import MATCH_DISTANCE_MM, number_segments

_MAX_INTERIOR_HINT_COUNT = 32
_MIN_SEPARATION_MM = 2 * MATCH_DISTANCE_MM
"""Detection may confuse two hands whose centers are closer."""


def list_tracks(project: ProjectLike, recording: str | None = None) -> list[dict[str, Any]]:
    """List the tracks, including removed ones.

    Parameters
    ----------
    project
        The project or its directory.
    recording
        The recording's name. Default: all recordings.

    Returns
    -------
    list[dict]
        For each track its `recording`, `id`, `name`, `hand`, number of `labelled` frames and `is_removed`.
        A removed track has no name.
    """
    project, rows = as_project(project), []
    for target in project.recordings.select(recording):
        names = {track.id: name for name, track in get_tracks_by_name(project, target).items()}
        for track_id in target.read_track_properties():
            summaries = project.labels.list_summaries(target.name, track_id)
            rows.append(
                {
                    "recording": target.name,
                    "id": track_id,
                    "name": names.get(track_id),
                    "hand": get_handedness(project, Track(target, track_id)),
                    "labelled": len({each.frame for each in summaries if each.state == "confirmed"}),
                    "is_removed": track_id not in names,
                }
            )
    return rows


def add_track(
    project: ProjectLike, hand: str | None = None, recording: str | None = None, annotator: str | None = None
) -> Track:
    """Add a track for a further hand, as one undoable edit.

    Parameters
    ----------
    project
        The project or its directory.
    hand
        "left" or "right". "auto" or None means that the handedness is detected.
    recording
        The recording's name; required if the project has several.
    annotator
        The annotator who can undo the edit. Default: the login name.

    Returns
    -------
    Track
        The new track. A location hint or a label with its `id` tells detection where the hand is.
    """
    project, handedness = as_project(project), parse_handedness(hand)
    target, author = _select_recording(project, recording), _resolve_author(project, annotator)
    track = recording_edits.add_track(target, handedness)
    project.labels.put_track_presence(TrackPresence(target.key, track.id, is_removed=False), author)
    return track


def remove_track(
    project: ProjectLike, track: str | int, recording: str | None = None, annotator: str | None = None
) -> Track:
    """Remove a track, as one undoable edit. Its labels stay in the log, and detection does not add it again.

    Parameters
    ----------
    project
        The project or its directory.
    track
        The track's name, such as "left", or its ID. It must not be the recording's only track.
    recording, annotator
        As for `add_track`.

    Returns
    -------
    Track
        The removed track, whose `id` is the argument for `restore_track`.
    """
    project = as_project(project)
    target = _find_track(project, _select_recording(project, recording), track)
    edit = TrackPresence(target.recording.key, target.id, is_removed=True)
    project.labels.put_track_presence(edit, _resolve_author(project, annotator))
    return target


def restore_track(
    project: ProjectLike, track_id: int, recording: str | None = None, annotator: str | None = None
) -> Track:
    """Restore a removed track with its labels, as one undoable edit.

    Parameters
    ----------
    project
        The project or its directory.
    track_id
        The removed track's ID, as `list_tracks` gives it.
    recording, annotator
        As for `add_track`.

    Returns
    -------
    Track
        The restored track.
    """
    project = as_project(project)
    target = _select_recording(project, recording)
    if track_id not in (removed_ids := target.read_removed_track_ids()):
        raise InputError(
            f"{target.name!r} has no removed track with the ID {track_id!r}. "
            f"Its removed tracks are: {', '.join(map(str, sorted(removed_ids))) or 'none'}."
        )
    edit = TrackPresence(target.key, track_id, is_removed=False)
    project.labels.put_track_presence(edit, _resolve_author(project, annotator))
    return Track(target, track_id)


def swap_tracks(
    project: ProjectLike,
    first: str | int,
    second: str | int,
    frames: str | range | None = None,
    recording: str | None = None,
    annotator: str | None = None,
) -> range:
    """Exchange the hands of two tracks in a range of frames, as one undoable edit.

    Every annotator's labels move to the other track, and so do the stored detections and poses. Location
    hints on both sides of the range's ends keep the tracks swapped when they are detected again. Each
    track keeps its handedness, which is stored if it was only detected.

    Parameters
    ----------
    project
        The project or its directory.
    first, second
        The tracks' names, such as "left" and "right", or their IDs.
    frames
        A range of consecutive frame indices, or "START:STOP", which excludes STOP. Default: all frames.
    recording, annotator
        As for `add_track`.

    Returns
    -------
    range
        The swapped frames.
    """
    project = as_project(project)
    target, author = _select_recording(project, recording), _resolve_author(project, annotator)
    tracks = [_find_track(project, target, each) for each in (first, second)]
    if tracks[0] == tracks[1]:
        raise InputError(f"{first!r} and {second!r} are the same track. Name two different tracks.")
    requested = range(target.frame_count) if frames is None else parse_frame_range(frames)
    assert requested is not None
    start, stop = requested.start, min(requested.stop, target.frame_count)
    if requested.step != 1 or not 0 <= start < stop:
        raise InputError(
            f"{frames!r} is not a range of consecutive frames of {target.name!r}, whose frames are 0 to "
            f"{target.frame_count - 1}. Give START:STOP, which excludes STOP."
        )
    centers = {track.id: _load_centers(project, track) for track in tracks}
    first_hand, second_hand = (None if track.hand else get_handedness(project, track) for track in tracks)
    swap = TrackSwap(target.key, (tracks[0].id, tracks[1].id), start, stop, None, (first_hand, second_hand))
    swap = swap._replace(reference=_choose_reference(swap, centers))
    project.labels.put_track_swap(swap, author, lambda: _make_hints(project, target, swap, centers, author))
    apply_swap(Context(project), swap, is_active=True)
    return swap.frames


def undo_track_edit(project: ProjectLike, annotator: str | None = None) -> str:
    """Undo an annotator's latest addition, removal, restoration or swap of tracks.

    Parameters
    ----------
    project
        The project or its directory.
    annotator
        The author of the edit. Default: the login name.

    Returns
    -------
    str
        The name of the affected recording.
    """
    project = as_project(project)
    author = _resolve_author(project, annotator)
    reverted = project.labels.undo_edit(author, tracks_only=True)
    if reverted is None or reverted.track_edit is None:
        raise InputError(
            f"{author!r} has no edit of tracks to undo in {project.path}. Name its author with --annotator."
        )
    update_swapped_artifacts(project, reverted)
    key = reverted.track_edit.recording_key
    return project.recordings.get_names_by_key().get(key, key)


def update_swapped_artifacts(project: Project, reverted: RevertedEdit) -> None:
    """Make the detections and poses follow `reverted`, if it is the undo or redo of a swap."""
    if isinstance(reverted.track_edit, TrackSwap):
        apply_swap(Context(project), reverted.track_edit, reverted.is_active)


def _select_recording(project: Project, name: str | None) -> Recording:
    project.recordings.rescan()
    recordings = project.recordings.select(name)
    if len(recordings) != 1:
        raise InputError(
            f"{project.path} has {len(recordings)} recordings. Name one with --recording: "
            f"{', '.join(project.recordings) or 'none yet'}."
        )
    return recordings[0]


def _resolve_author(project: Project, annotator: str | None) -> str:
    author = project.resolve_annotator(annotator or project.annotator or getpass.getuser())
    check_name(author, "an annotator")
    return author


def _find_track(project: Project, recording: Recording, name_or_id: str | int) -> Track:
    tracks = get_tracks_by_name(project, recording)
    for name, track in tracks.items():
        if str(name_or_id).lower() in (name, str(track.id)):
            return track
    raise InputError(f"{recording.name!r} has no track {name_or_id!r}. Its tracks are {', '.join(tracks)}.")


def _load_centers(project: Project, track: Track) -> np.ndarray:
    """Return the detected centers of `track`, (F, 3) world mm; NaN where there is none."""
    detections = load_detections(project, track)
    return np.array(detections.centers) if detections else np.full((track.recording.frame_count, 3), np.nan)


def _choose_reference(swap: TrackSwap, centers: dict[int, np.ndarray]) -> TrackPosition | None:
    """Return the detection in `swap` that is farthest from the other track's, with its new track.

    `centers` has each track's detections before the swap, (F, 3) world mm.
    """
    first, second = (centers[track_id][swap.start : swap.stop] for track_id in swap.tracks)
    has_first, has_second = np.isfinite(first[:, 0]), np.isfinite(second[:, 0])
    if not (has_first | has_second).any():
        return None
    distances = np.nan_to_num(np.linalg.norm(first - second, axis=1), nan=0)
    row = int(np.argmax(np.where(has_first | has_second, distances, -1)))
    track_id, frame = swap.tracks[not has_first[row]], swap.start + row
    return TrackPosition(swap.get_other_track(track_id), frame, tuple(centers[track_id][frame].tolist()))


def _make_hints(
    project: Project, recording: Recording, swap: TrackSwap, centers: dict[int, np.ndarray], author: str
) -> list[Label]:
    """Return location hints for both tracks, on either side of each end of `swap`, and within it.

    `centers` has each track's detections before the swap, (F, 3) world mm. Frames with a label get no hint,
    so that no label changes. Test frames get none, because detection ignores their labels.
    """
    test_frames = [frame for name, frame in read_test_frames(project) if name == recording.name]
    hints = []
    for track_id, track_centers in centers.items():
        is_available = np.isfinite(track_centers[:, 0])
        is_available[[each.frame for each in project.labels.list_summaries(recording.name, track_id)]] = False
        is_available[test_frames] = False
        before, inside, after = np.split(
            frames := np.flatnonzero(is_available), np.searchsorted(frames, [swap.start, swap.stop])
        )
        interior = _choose_interior_frames(inside, track_centers, centers[swap.get_other_track(track_id)])
        for frame in np.unique(np.r_[before[-1:], inside[:1], interior, inside[-1:], after[:1]]).tolist():
            owner_id = swap.get_other_track(track_id) if frame in swap.frames else track_id
            hint = tuple(track_centers[frame].round(1).tolist())
            hints.append(Label(recording.name, frame, author, state="draft", hint=hint, track=owner_id))
    return hints


def _choose_interior_frames(frames: np.ndarray, centers: np.ndarray, other_centers: np.ndarray) -> np.ndarray:
    """Return one of `frames` (N,) in each of their longest segments, except the first and the last.

    A hint identifies a hand only until it leaves or meets the other hand, so those events end a segment.
    `centers` and `other_centers` are the two hands' detections, (F, 3) world mm.
    """
    is_close = np.linalg.norm(centers - other_centers, axis=1) < _MIN_SEPARATION_MM
    segment_ids = number_segments(np.where(is_close[:, None], np.nan, centers))[frames]
    _, starts, lengths = np.unique(segment_ids, return_index=True, return_counts=True)
    middles, lengths = frames[starts + lengths // 2][1:-1], lengths[1:-1]
    longest = middles[np.argsort(-lengths, kind="stable")[:_MAX_INTERIOR_HINT_COUNT]]
    return np.asarray(longest[~is_close[longest]])
