"""Building the track of a recording with one hand, with the cloud and the prediction for each frame."""

from collections.abc import Sequence

import numpy as np

from labeltool import progress
from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.survey import Survey
from labeltool.engine.detection import search
from labeltool.engine.detection.anchors import AppliedAnchor, find_withdrawn_frames
from labeltool.engine.detection.frame_arrays import BuiltTrack, FrameArrays
from labeltool.store import Recording
from labeltool_model.array_utils import concatenate
from labeltool_model.detection.association import HandPath, HandRequest, assign_hands
from labeltool_model.detection.detector import Detector
from labeltool_model.detection.linking import Linker
from labeltool_model.detection.observations import Observations
from labeltool_model.detection.tracking import Anchor, number_segments

REINITIALIZE_FRACTION = 0.4
"""If anchors move this fraction of the track, the handedness and the size were those of something else."""
_CONTRADICTING_VOTE = 3.0
"""A mean vote of this size over the whole track overrides the handedness of the initialization."""


def survey_recording(recording: Recording, mirror: float | None) -> Survey:
    """Return all candidate hands of `recording`, detected with `mirror` or else the estimated handedness."""
    detectors = search.initialize_detectors(recording, mirror, None)
    results = search.detect_batches(recording, detectors, search.split_into_batches(recording), False)
    return _make_survey(concatenate(observations for observations, _ in results), detectors)


def can_repair(previous: HandDetections, anchors: Sequence[Anchor]) -> bool:
    """Return False if the background, the handedness and the size may derive from a withdrawn anchor."""
    return not (previous.is_reinitialized and find_withdrawn_frames(_get_applied(previous), anchors))


def build_track(
    frames: FrameArrays, anchors: Sequence[Anchor], mirror: float | None, previous: HandDetections | None
) -> BuiltTrack | Survey:
    """Return detections that pass through `anchors`: a repair of `previous`, or new ones.

    `frames` starts as a copy of `previous`. `mirror` is 1 for a right hand, -1 for a left hand, or None to
    detect the handedness. If a new detection contradicts one hand of the assumed side, return its survey.
    """
    recording = frames.track.recording
    batches, applied = search.split_into_batches(recording), _get_applied(previous)
    if previous:
        detectors = search.make_detectors(recording, previous.backgrounds, previous.mirror, previous.scale)
        # The segment of a withdrawn anchor is detected again. Any other anchor in it then restores it.
        withdrawn, segments = find_withdrawn_frames(applied, anchors), number_segments(previous.centers)
        is_invalid = np.isin(segments, segments[withdrawn])
        batches = [batch for batch in batches if is_invalid[batch].any()]
        applied = [each for each in applied if each.anchor.frame not in withdrawn]
    else:
        detectors = search.initialize_detectors(recording, mirror, None)
    is_unpredicted = np.zeros(recording.frame_count, bool)
    if batches:
        observations = _detect_batches(frames, detectors, batches)
        path, *other_paths = assign_hands(observations, recording.frame_count, [HandRequest(0, [])])
        is_contradicted = mirror is None and path.mean_vote * detectors[0].mirror < -_CONTRADICTING_VOTE
        if not previous and (other_paths or is_contradicted):
            return _make_survey(observations, detectors)
        is_unpredicted = _follow_path(frames, observations, path, np.concatenate(batches))

    linker = search.make_linker(recording, detectors, frames.detections)
    with progress.show_bar("Following the hand"):
        has_moved_track = _link(linker, anchors, applied, is_new=bool(batches))
    track_length = np.isfinite(frames.detections.scores).sum()
    is_reinitialized = bool(linker.is_anchored_change.sum() > REINITIALIZE_FRACTION * track_length)
    if is_reinitialized:
        known_centers = np.where(linker.is_anchored_change[:, None], frames.detections.centers, np.nan)
        detectors[:] = search.initialize_detectors(recording, mirror, None, known_centers)
        linker.follow_anchors()
        linker.is_changed[:] = True
    is_changed = linker.is_changed | is_unpredicted
    for results in search.predict_hands(recording, [detectors], [frames.detections], is_changed, 1):
        frames.put(results[0])
    is_reinitialized |= bool(previous and previous.is_reinitialized)
    return frames.finish(detectors, is_reinitialized, frames.find_unmet_anchors(anchors) | has_moved_track)


def _get_applied(previous: HandDetections | None) -> list[AppliedAnchor]:
    return list(map(AppliedAnchor.from_json, previous.fingerprint["anchors"] if previous else []))


def _make_survey(observations: Observations, detectors: Sequence[Detector]) -> Survey:
    return Survey(observations, search.get_backgrounds(detectors), detectors[0].scale)


def _detect_batches(
    frames: FrameArrays, detectors: Sequence[Detector], batches: Sequence[range]
) -> Observations:
    """Put the best path of each of `batches` into `frames`, and return all candidates."""
    frames.clear(np.concatenate(batches))
    parts = []
    for observations, result in search.detect_batches(frames.track.recording, detectors, batches, True):
        parts.append(observations)
        frames.put(result)
    return concatenate(parts)


def _follow_path(
    frames: FrameArrays, observations: Observations, path: HandPath, frame_indices: np.ndarray
) -> np.ndarray:
    """Replace the detections in `frame_indices` that differ from `path`, and return (F,) those frames."""
    detections = observations.get_detections(path.rows)
    is_changed = np.isin(np.arange(len(path.rows)), frame_indices)
    is_changed &= detections.scores != frames.detections.scores
    frames.clear(np.flatnonzero(is_changed))
    frames.detections.put(is_changed, detections.take(is_changed))
    return is_changed


def _link(
    linker: Linker, anchors: Sequence[Anchor], applied: Sequence[AppliedAnchor], is_new: bool
) -> dict[Anchor, bool]:
    """Link the track. Return, for each anchor that it did not satisfy by itself, whether that moved it."""
    has_moved_track = dict(applied)
    missed = [anchor for anchor in anchors if not anchor.is_on_track(linker.track.centers)]
    linker.link_anchors(anchors)
    if is_new:
        linker.link_segments()
    for anchor in missed:
        has_moved_track[anchor] = has_moved_track.get(anchor, False) or bool(linker.is_changed[anchor.frame])
    return has_moved_track
