"""The tracks and labels that come with a data set's recording."""

import numpy as np

from labeltool import progress
from labeltool.artifacts.track_names import get_handedness
from labeltool.store import JointLabel, Label, Project, Recording, Track
from labeltool.store.recording_edits import add_track
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.source import RecordingSource

DATASET_ANNOTATOR = "dataset"

_LABELS_PER_EDIT = 10_000


def add_dataset_tracks(project: Project, recording: Recording, source: RecordingSource) -> list[Track]:
    """Return the track of each hand in `source`, adding those that an earlier import has not."""
    tracks = [Track(recording)]
    for track_id, (hand, _) in enumerate(source.further_tracks, 1):
        existing = (
            each for each in recording.tracks if each not in tracks and get_handedness(project, each) == hand
        )
        is_id_used = track_id in recording.read_track_properties()
        tracks.append(
            next(existing, None) or add_track(recording, hand, track_id=None if is_id_used else track_id)
        )
    return tracks


def add_dataset_labels(
    project: Project, source: RecordingSource, tracks: list[Track], overwrite: bool
) -> None:
    """Add the labels of `source`. With `overwrite`, replace earlier ones: they must not follow the depth."""
    all_labels = [source.labels, *(track.labels for track in source.further_tracks)]
    if source.skeleton is None or all(labels is None for labels in all_labels):
        return
    if not set(source.skeleton.joints) <= set(project.skeleton.joints):
        progress.show_warning(
            f"The labels of {source.name} were left out: they use the skeleton {source.skeleton.name!r}, "
            f"and the project uses {project.skeleton.name!r}."
        )
        return
    for track, labels in zip(tracks, all_labels, strict=True):
        if labels is not None and track in track.recording.tracks:
            _add_track_labels(project, track, source.skeleton.joints, labels, overwrite)


def _add_track_labels(
    project: Project, track: Track, names: tuple[str, ...], poses: FloatArray, overwrite: bool
) -> None:
    """Add `poses`, (frames, joints, 3) in world mm or NaN, whose joints have the `names`."""
    recording = track.recording.name
    labeled_frames = {
        label.frame
        for label in project.labels.list_summaries(recording, track.id)
        if label.annotator == DATASET_ANNOTATOR and not overwrite
    }
    frames = [
        frame
        for frame in np.flatnonzero(np.isfinite(poses).any(axis=(1, 2))).tolist()
        if frame not in labeled_frames
    ]
    # One edit for all of a million-frame dataset would have to fit in memory.
    for start in progress.track(range(0, len(frames), _LABELS_PER_EDIT), f"Adding the labels of {recording}"):
        labels = []
        for frame in frames[start : start + _LABELS_PER_EDIT]:
            points = zip(names, poses[frame].tolist(), strict=True)
            joints = {name: JointLabel((x, y, z)) for name, (x, y, z) in points if not np.isnan(x + y + z)}
            labels.append(Label(recording, frame, DATASET_ANNOTATOR, joints, track=track.id))
        project.labels.put(labels)
