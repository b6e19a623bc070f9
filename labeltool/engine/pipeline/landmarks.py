"""Keeping the landmarks in the color images up to date with each track."""

from collections.abc import Iterable, Sequence

import numpy as np

from labeltool import progress
from labeltool.artifacts.detections import HandDetections, load_detections
from labeltool.artifacts.fingerprint import fill_entry
from labeltool.artifacts.kinds import LANDMARKS
from labeltool.artifacts.landmarks import (
    BLOCK_FRAMES,
    StoredLandmarks,
    list_color_views,
    load_landmarks,
    serialize_corrections,
)
from labeltool.distributed import map_distributed
from labeltool.engine import invalidation
from labeltool.engine.color_models import load_hand_landmarker
from labeltool.engine.fitting.landmark_assessment import assess_landmarks
from labeltool.engine.fitting.landmark_search import LandmarkSearch, TrackedFrames
from labeltool.engine.invalidation import TrackInputs
from labeltool.engine.pipeline.context import Context
from labeltool.store.memmap import release_pages
from labeltool_model.color.types import ViewLandmarks


def load_current_landmarks(context: Context, detections: HandDetections) -> StoredLandmarks | None:
    """Return the stored landmarks, or None if they are missing, stale or unusable in every view."""
    stored = load_landmarks(context.project, detections.track)
    if stored is None or not stored.corrections.weights.any():
        return None
    fingerprint = invalidation.fingerprint_landmarks(detections, _load_other_tracks(context, detections))
    return None if fingerprint.find_changes(stored.fingerprint) else stored


def update_landmarks(context: Context, all_inputs: Iterable[TrackInputs]) -> None:
    """Find each track's hand in the color images. Without color or without the models, do nothing."""
    for inputs in all_inputs:
        if list_color_views(inputs.detections.track.recording):
            _update_track(context, inputs.detections)


def _update_track(context: Context, detections: HandDetections) -> None:
    track, recording = detections.track, detections.track.recording
    stored, others = load_landmarks(context.project, track), _load_other_tracks(context, detections)
    fingerprint = invalidation.fingerprint_landmarks(detections, others)
    changes = fingerprint.find_changes(stored.fingerprint if stored else {})
    if not changes or (landmarker := load_hand_landmarker()) is None:
        return
    hashes, retained = fingerprint["blocks"].value, stored if changes == {"blocks"} else None
    is_stale = hashes != retained.fingerprint["blocks"] if retained else np.ones(len(hashes), bool)
    blocks = np.split(
        np.arange(recording.frame_count), range(BLOCK_FRAMES, recording.frame_count, BLOCK_FRAMES)
    )
    results = map_distributed(
        LandmarkSearch(landmarker, recording, detections.handedness == "left", detections.scale),
        (
            TrackedFrames.from_detections(blocks[index], detections, others)
            for index in np.flatnonzero(is_stale)
        ),
    )
    with (
        context.open_entry(LANDMARKS, track) as builder,
        progress.show_bar(f"Finding the hand in the color of {recording.name}", is_stale.sum()) as advance,
    ):
        is_used = recording.is_present.max(1)  # A project subset has only a few frames.
        landmarks = ViewLandmarks(
            *(
                builder.allocate_array(key, (recording.frame_count, *row.shape), row.dtype, is_used)
                for key, row in ViewLandmarks.empty(len(recording.cameras))._asdict().items()
            )
        )
        is_found = np.zeros((recording.frame_count, len(recording.cameras)), bool)
        for block, is_block_stale in zip(blocks, is_stale, strict=True):
            found = retained.read_frames(block) if retained and not is_block_stale else next(results)
            landmarks.put(block[is_used[block]], found.take(is_used[block]))
            is_found[block] = found.is_found
            for array in landmarks:
                release_pages(array)
            advance(int(is_block_stale))
        next(results, None)  # Exhausting the map ends its threads.
        pretrained = Context(context.project, model_version=0).checkpoint.predictor
        content = serialize_corrections(*assess_landmarks(pretrained, detections, landmarks, is_found))
        fill_entry(builder, track, content, fingerprint.get_values())


def _load_other_tracks(context: Context, detections: HandDetections) -> Sequence[HandDetections]:
    tracks = (track for track in detections.track.recording.tracks if track != detections.track)
    return list(filter(None, (load_detections(context.project, track) for track in tracks)))
