"""Recognition of another hand in one camera's clicks, whose shape does not show the handedness."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labeltool.io.hand_instances import HandInstance
from labeltool.io.track_evidence import MAX_TRACK_DISTANCE_MM, TrackEvidence
from labeltool_datasets.camera import FloatArray

_MIN_OFF_TRACK_DISTANCE_MM = 1.5 * MAX_TRACK_DISTANCE_MM


class OffTrackClicks(NamedTuple):
    """The single-camera instances that are far from the detections of a track that has labels."""

    instances: frozenset[HandInstance] = frozenset()
    is_other_hand: bool = False
    """False if they may correct a track that has left its labeled hand."""


def find_off_track_clicks(track: TrackEvidence, instances: Sequence[HandInstance]) -> OffTrackClicks:
    """Compare `instances` with the detections of `track`. Those that lie on it count as its labels."""
    if not any(map(_is_single_view, instances)):
        return OffTrackClicks()
    centers = track.centers
    distances = {each: each.compute_center_distance(centers[each.target.frame]) for each in instances}
    off_track = [
        each for each in instances if _is_single_view(each) and distances[each] > _MIN_OFF_TRACK_DISTANCE_MM
    ]
    frames = {each.target.frame for each in instances if distances[each] < MAX_TRACK_DISTANCE_MM}
    frames.update(summary.frame for summary in track.summaries)
    labeled_frames = np.array(sorted(frame for frame in frames if np.isfinite(centers[frame, 0])), int)
    if not (off_track and len(labeled_frames)):
        return OffTrackClicks()
    vote_count = _count_other_hand_votes(off_track, centers, labeled_frames)
    return OffTrackClicks(frozenset(off_track), 2 * vote_count > len(off_track))


def _is_single_view(instance: HandInstance) -> bool:
    views = {target.view for target, _ in instance.matches}
    return len(views) == 1 and all(len(record.values) == 2 for _, record in instance.matches)


def _count_other_hand_votes(
    instances: Sequence[HandInstance], centers: FloatArray, labeled_frames: np.ndarray
) -> int:
    """Count the `instances` in whose frame the track at `centers`, (F, 3) world mm, is on its labeled hand.

    That holds if the track is continuous from one of `labeled_frames` (N,), or else if it is nearer than the
    instance to its position in the nearest one.
    """
    from labeltool_model.detection.tracking import number_segments

    segment_ids, count = number_segments(centers), 0
    labeled_segment_ids = set(segment_ids[labeled_frames].tolist())
    for instance in instances:
        frame = instance.target.frame
        labeled_center = centers[labeled_frames[np.abs(labeled_frames - frame).argmin()]]
        track_distance = np.linalg.norm(centers[frame] - labeled_center)
        is_nearer = track_distance < instance.compute_center_distance(labeled_center)
        count += bool(segment_ids[frame] in labeled_segment_ids or is_nearer)
    return count
