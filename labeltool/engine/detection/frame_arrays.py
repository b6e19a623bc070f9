"""The per-frame results of a track while it is built."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labeltool.artifacts.detections import ArrayAllocator, HandDetections, allocate_frame_arrays
from labeltool.engine.detection import search
from labeltool.engine.detection.anchors import AppliedAnchor
from labeltool.store import Track
from labeltool.store.memmap import release_pages
from labeltool_model.detection.detector import Detector
from labeltool_model.detection.tracking import Anchor, Detections
from labeltool_model.hand.anatomy import JOINT_COUNT
from labeltool_model.network.architecture import EMBEDDING_SIZE


class InitialPredictions(NamedTuple):
    """The pretrained network's output for those of F frames that were detected anew. NaN elsewhere."""

    is_changed: np.ndarray
    """(F,) whether the frame's detection was replaced or removed."""
    joints: np.ndarray
    """(F, 21, 3) world mm."""
    error: np.ndarray
    """(F, 21) expected error, mm."""
    embeddings: np.ndarray
    """(F, EMBEDDING_SIZE)."""


class BuiltTrack(NamedTuple):
    detections: HandDetections
    """Without a fingerprint."""
    predictions: InitialPredictions
    applied_anchors: list[AppliedAnchor]
    """The anchors that the detector did not satisfy by itself."""


class FrameArrays:
    """The clouds, detections and predictions of `track`, which start as a copy of `previous` or empty."""

    def __init__(self, track: Track, allocate_array: ArrayAllocator, previous: HandDetections | None) -> None:
        self.track = track
        self.clouds, self.detections = allocate_frame_arrays(allocate_array, track, previous)
        frame_count = track.recording.frame_count
        shapes = (JOINT_COUNT, 3), (JOINT_COUNT,), (EMBEDDING_SIZE,)
        self.predictions = InitialPredictions(
            np.zeros(frame_count, bool),
            *(np.full((frame_count, *shape), np.nan, np.float32) for shape in shapes),
        )
        if previous is None:
            self.clear(np.arange(frame_count))

    def clear(self, frame_indices: np.ndarray) -> None:
        self.detections.put(frame_indices, Detections.empty(1))
        self.clouds.counts[frame_indices], self.predictions.is_changed[frame_indices] = 0, True
        for array in self.predictions[1:]:
            array[frame_indices] = np.nan

    def put(self, result: search.DetectedFrames) -> None:
        frame_indices, detections, clouds, prediction = result
        self.detections.put(frame_indices, detections)
        new_values = *clouds, True, prediction.joints, prediction.error, prediction.embeddings
        for array, values in zip((*self.clouds, *self.predictions), new_values, strict=True):
            array[frame_indices] = values
        release_pages(self.clouds.packed)

    def finish(
        self, detectors: list[Detector], is_reinitialized: bool, has_moved_track: dict[Anchor, bool]
    ) -> BuiltTrack:
        """Return the track. `has_moved_track` has the anchors that the detector did not satisfy by itself."""
        down_direction, mirror, scale = detectors[0].normalization
        detections = HandDetections(
            self.track,
            self.clouds,
            self.detections.scores,
            self.detections.is_masked,
            search.get_backgrounds(detectors),
            "left" if mirror < 0 else "right",
            down_direction,
            scale,
            is_reinitialized,
            {},
        )
        return BuiltTrack(
            detections, self.predictions, [AppliedAnchor(*pair) for pair in has_moved_track.items()]
        )

    def find_unmet_anchors(self, anchors: Sequence[Anchor]) -> dict[Anchor, bool]:
        """Return the `anchors` that contradict others. They count as applied, and cause no more repairs."""
        return {anchor: False for anchor in anchors if not anchor.is_on_track(self.detections.centers)}
