"""Making the stored detections and poses of two tracks follow a swap of their identities."""

from dataclasses import replace

import numpy as np

from labeltool.artifacts.detections import HandDetections, allocate_frame_arrays, load_detections
from labeltool.artifacts.fingerprint import fill_entry
from labeltool.artifacts.kinds import DETECTIONS, POSES
from labeltool.artifacts.poses import StoredPoses, load_poses
from labeltool.engine.detection.anchors import AppliedAnchor
from labeltool.engine.pipeline.context import Context
from labeltool.store import Track
from labeltool.store.evaluation_log import list_training_summaries
from labeltool.store.memmap import release_pages
from labeltool.store.track_log import TrackSwap
from labeltool_model.detection.tracking import Anchor, Detections

_COPY_CHUNK_FRAMES = 4096


def apply_swap(context: Context, swap: TrackSwap, is_active: bool) -> None:
    """Exchange the frames of `swap` between its tracks' artifacts, unless they already agree with it.

    `is_active` is False after an undo. The exchanged poses are refitted by the next `propagate`.
    """
    project = context.project
    name = project.recordings.get_names_by_key().get(swap.recording_key)
    if name is None or swap.reference is None:
        return
    recording = project.recordings[name]
    # A swap from another copy of the project may have track IDs that the merge has replaced.
    if swap.stop > recording.frame_count or set(swap.tracks) - recording.read_track_properties().keys():
        return
    tracks = [Track(recording, track_id) for track_id in swap.tracks]
    detections = [load_detections(project, track) for track in tracks]
    if not any(detections) or _is_swapped(swap, detections) == is_active:
        return
    frames = slice(swap.start, swap.stop)
    poses = [load_poses(project, track) or StoredPoses.empty(project, track) for track in tracks]
    first_rows, second_rows = (each.rows.take(np.r_[frames]) for each in poses)
    for track, track_poses, rows in zip(tracks, poses, (second_rows, first_rows), strict=True):
        track_poses.rows.put(frames, rows)
        track_poses.is_final[frames] = False
        context.write(POSES, track, track_poses.serialize(project), track_poses.fingerprint)
    for track, own, other in zip(tracks, detections, detections[::-1], strict=True):
        _write_detections(context, track, own, other, swap.frames)


def _is_swapped(swap: TrackSwap, detections: list[HandDetections | None]) -> bool:
    """Return whether the reference of `swap` is nearer to its own track than to the other."""
    assert swap.reference
    track_id, frame, center = swap.reference
    distances = {
        each.track.id: np.nan_to_num(np.linalg.norm(each.centers[frame] - center), nan=np.inf)
        for each in filter(None, detections)
    }
    return bool(distances.get(track_id, np.inf) < distances.get(swap.get_other_track(track_id), np.inf))


def _write_detections(
    context: Context, track: Track, own: HandDetections | None, other: HandDetections | None, frames: range
) -> None:
    """Store `own` with the `frames` of `other`. None is a track in which detection has not run."""
    if own is None:
        assert other
        # The empty fingerprint makes the next update detect the whole track.
        content = replace(other, handedness=track.hand or other.handedness).serialize()
        values = {}
    else:
        content, values = own.serialize(), {**own.fingerprint}
        if "anchors" in values:
            applied = map(AppliedAnchor.from_json, values["anchors"])
            outside = [each for each in applied if each.anchor.frame not in frames]
            values["anchors"] = [each.to_json() for each in (*outside, *_list_hints(context, track, frames))]
    with context.open_entry(DETECTIONS, track) as builder:
        clouds, detections = allocate_frame_arrays(builder.allocate_array, track, own)
        for rows, source in ((slice(None), own), (slice(frames.start, frames.stop), other)):
            if source is None:
                detections.put(rows, Detections.empty(1))
                clouds.counts[rows] = 0
        if other:
            targets = *clouds, detections.scores, detections.is_masked
            for target, array in zip(targets, (*other.clouds, other.scores, other.is_masked), strict=True):
                for start in frames[::_COPY_CHUNK_FRAMES]:
                    chunk = slice(start, min(start + _COPY_CHUNK_FRAMES, frames.stop))
                    target[chunk] = array[chunk]
                    release_pages(target)
                    release_pages(array)
        fill_entry(builder, track, content, values)


def _list_hints(context: Context, track: Track, frames: range) -> list[AppliedAnchor]:
    """Return the location hints in `frames` as having moved `track`, so that deleting one repairs it."""
    summaries = list_training_summaries(context.project, track)
    drafts = [each for each in summaries if each.frame in frames and each.state == "draft"]
    return [
        AppliedAnchor(Anchor(label.frame, label.hint, True), True)
        for label in context.project.labels.read(drafts)
        if label.hint
    ]
