"""Building the tracks of a recording with several hands, from its survey and the tracks' anchors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labeltool import progress
from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.survey import Survey
from labeltool.engine.detection import search
from labeltool.engine.detection.anchors import TrackRequest
from labeltool.engine.detection.frame_arrays import BuiltTrack, FrameArrays
from labeltool.engine.detection.track_builder import REINITIALIZE_FRACTION
from labeltool.engine.detection.track_ids import get_preferred_mirror
from labeltool.store import Recording
from labeltool_model.detection.association import HandPath, HandRequest, assign_hands
from labeltool_model.detection.detector import Detector
from labeltool_model.detection.tracking import MATCH_DISTANCE_MM, Anchor, Detections


class LinkedHand(NamedTuple):
    """A hand in all F frames, whether or not it has a track."""

    detectors: list[Detector]
    detections: Detections
    previous: HandDetections | None
    """As in `TrackRequest`, if the hand is still the same."""
    moving_anchors: list[Anchor]
    """The anchors that the detector did not satisfy by itself."""


def assign_tracks(
    recording: Recording, survey: Survey, requests: Sequence[TrackRequest], use_anchors: bool = True
) -> list[HandPath]:
    """Return the path of each of `requests`, followed by those of the hands that have no track."""
    hand_requests = [
        HandRequest(get_preferred_mirror(each.track, each.mirror), each.anchors if use_anchors else [])
        for each in requests
    ]
    return assign_hands(survey.observations, recording.frame_count, hand_requests)


def link_hands(recording: Recording, survey: Survey, requests: Sequence[TrackRequest]) -> list[LinkedHand]:
    """Return the hand of each of `requests` through its anchors, followed by the hands without a track."""
    paths = assign_tracks(recording, survey, requests)
    has_anchors = any(request.anchors for request in requests)
    free_paths = assign_tracks(recording, survey, requests, False) if has_anchors else paths
    hands = []
    for index, path in enumerate(paths):
        _, anchors, mirror, previous = requests[index] if index < len(requests) else (None, [], None, None)
        detections = survey.observations.get_detections(path.rows)
        free_centers = survey.observations.get_detections(free_paths[index].rows).centers
        moving_anchors = [anchor for anchor in anchors if not anchor.is_on_track(free_centers)]
        # A track that only anchors lead to is probably the other hand of the same person.
        mirror = mirror or (path.mirror if path.mean_vote or not index else -paths[0].mirror)
        if previous and previous.mirror == mirror and _is_same_hand(previous, detections):
            detectors = search.make_detectors(recording, survey.backgrounds, mirror, previous.scale)
        else:
            detectors = search.make_detectors(recording, survey.backgrounds, mirror, survey.scale)
            detectors, previous = search.adapt_scale(recording, detectors, detections), None
        hands.append(LinkedHand(detectors, detections, previous, moving_anchors))
    linkers = [
        search.make_linker(
            recording,
            hand.detectors,
            hand.detections,
            [other.detections for other in hands if other is not hand],
        )
        for hand in hands
    ]
    with progress.show_bar("Following the hands"):
        for linker, request in zip(linkers, requests, strict=False):
            linker.link_anchors(request.anchors)
        for linker in linkers:
            linker.link_segments()
    return hands


def fill_tracks(
    recording: Recording,
    requests: Sequence[TrackRequest],
    hands: Sequence[LinkedHand],
    arrays: Sequence[FrameArrays],
) -> list[BuiltTrack]:
    """Fill `arrays` for the first of `requests` and `hands`, in every frame in which one of them changed."""
    is_changed = np.zeros(recording.frame_count, bool)
    for hand, frames in zip(hands, arrays, strict=False):
        is_changed |= frames.predictions.is_changed | (frames.detections.scores != hand.detections.scores)
    for frames in arrays:
        frames.clear(np.flatnonzero(is_changed))
    all_detectors, all_detections = [hand.detectors for hand in hands], [hand.detections for hand in hands]
    for results in search.predict_hands(recording, all_detectors, all_detections, is_changed, len(arrays)):
        for index, result in results.items():
            arrays[index].put(result)
    return [
        frames.finish(
            hand.detectors,
            # The size then tells a subject that was learned from another hand.
            hand.previous.is_reinitialized if hand.previous else bool(hand.moving_anchors),
            frames.find_unmet_anchors(request.anchors) | dict.fromkeys(hand.moving_anchors, True),
        )
        for request, hand, frames in zip(requests, hands, arrays, strict=False)
    ]


def _is_same_hand(previous: HandDetections, detections: Detections) -> bool:
    has_hand = np.isfinite(detections.scores)
    distances = np.linalg.norm(detections.centers[has_hand] - previous.centers[has_hand], axis=1)
    return bool((~(distances < MATCH_DISTANCE_MM)).sum() <= REINITIALIZE_FRACTION * has_hand.sum())
