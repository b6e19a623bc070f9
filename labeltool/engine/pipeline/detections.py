"""Keeping each track in agreement with its labels, location hints and handedness."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from labeltool.artifacts.detections import HandDetections, load_detections
from labeltool.artifacts.embeddings import StoredEmbeddings, load_embeddings, make_empty_neighbors
from labeltool.artifacts.fingerprint import fill_entry, read_fingerprint
from labeltool.artifacts.kinds import DETECTIONS, EMBEDDINGS, LABEL_INDEX, POSES, SURVEY, list_tracks
from labeltool.artifacts.label_index import StoredLabelIndex, load_inherited_anchors
from labeltool.artifacts.learned_parameters import load_keypoint_definition, load_subject
from labeltool.artifacts.poses import StoredPoses, load_poses
from labeltool.artifacts.staleness import hash_summaries
from labeltool.artifacts.survey import Survey
from labeltool.engine import invalidation
from labeltool.engine.detection.anchors import TrackRequest, add_inherited_anchors, index_labels
from labeltool.engine.detection.track_ids import MAX_DETECTED_TRACKS, add_detected_track
from labeltool.engine.fitting.batches import convert_initial_predictions
from labeltool.engine.invalidation import TrackInputs
from labeltool.engine.label_observations import read_observations
from labeltool.engine.pipeline.context import Context
from labeltool.store import Recording, Track
from labeltool.store.array_store import EntryBuilder
from labeltool.store.evaluation_log import list_training_summaries
from labeltool.store.label_log import LabelSummary
from labeltool_model.detection.tracking import MATCH_DISTANCE_MM

if TYPE_CHECKING:
    from labeltool.engine.detection.frame_arrays import BuiltTrack, FrameArrays, InitialPredictions


def update_detections(context: Context, recording_name: str | None = None) -> list[TrackInputs]:
    """Detect or repair the tracks of one recording or of all, and return those that have a hand."""
    for recording in context.project.recordings.select(recording_name):
        _update_recording(context, recording)
    return load_track_inputs(context, list_tracks(context.project, recording_name))


def load_track_inputs(context: Context, tracks: Iterable[Track]) -> list[TrackInputs]:
    """Return the stored detections and the current labels of those `tracks` that have a hand."""
    project, all_inputs = context.project, []
    for track in tracks:
        if (detections := load_detections(project, track)) and len(detections.detected_frames):
            summaries = list_training_summaries(project, track)
            is_confirmed = np.array([each.state == "confirmed" for each in summaries], bool)
            is_labeled = _update_label_index(context, track, summaries).rows.is_labeled[is_confirmed]
            all_inputs.append(
                TrackInputs(detections, read_observations(project, track, summaries), is_labeled)
            )
    return all_inputs


def _update_label_index(
    context: Context, track: Track, summaries: Sequence[LabelSummary]
) -> StoredLabelIndex:
    entry = LABEL_INDEX.read(context.project, track)
    fingerprint = invalidation.fingerprint_label_index(context.project, hash_summaries(summaries))
    changes = fingerprint.find_changes(read_fingerprint(entry))
    index = StoredLabelIndex.from_entry(entry) if entry and "joints" not in changes else None
    if changes or index is None:
        index = index_labels(context.project, summaries, index.rows if index else None)
        context.write(LABEL_INDEX, track, index.serialize(), fingerprint.get_values())
    return index


def _make_request(context: Context, track: Track) -> tuple[TrackRequest, bool]:
    """Return the inputs of the detections of `track`, and whether the stored ones differ from them."""
    project = context.project
    index = _update_label_index(context, track, list_training_summaries(project, track))
    anchors = add_inherited_anchors(index.rows.get_anchors(), load_inherited_anchors(project, track))
    mirror, stored = invalidation.get_required_mirror(track, index.mirror), load_detections(project, track)
    fingerprint = invalidation.fingerprint_detections(track.recording, stored, mirror, anchors)
    changes = fingerprint.find_changes(stored.fingerprint if stored else {})
    return TrackRequest(track, anchors, mirror, stored if changes <= {"anchors"} else None), bool(changes)


def _update_recording(context: Context, recording: Recording) -> None:
    requests, is_stale = zip(*(_make_request(context, track) for track in recording.tracks), strict=True)
    if not any(is_stale):
        return
    from labeltool.engine.detection import track_builder
    from labeltool.engine.detection.frame_arrays import BuiltTrack, FrameArrays

    entry, fingerprint = SURVEY.read(context.project, recording), invalidation.fingerprint_survey(recording)
    survey = (
        Survey.from_entry(entry) if entry and not fingerprint.find_changes(read_fingerprint(entry)) else None
    )
    with ExitStack() as stack:
        opened: dict[Track, tuple[EntryBuilder, FrameArrays]] = {}

        def open_track(track: Track, previous: HandDetections | None) -> tuple[EntryBuilder, FrameArrays]:
            if track not in opened:
                builder = stack.enter_context(context.open_entry(DETECTIONS, track))
                opened[track] = builder, FrameArrays(track, builder.allocate_array, previous)
            return opened[track]

        if survey is None:
            track, anchors, mirror, previous = requests[0]
            if len(recording.read_track_properties()) > 1:
                survey = track_builder.survey_recording(recording, mirror)
            else:
                previous = previous if previous and track_builder.can_repair(previous, anchors) else None
                builder, frames = open_track(track, previous)
                result = track_builder.build_track(frames, anchors, mirror, previous)
                if isinstance(result, BuiltTrack):
                    _write_track(context, builder, requests[0], result, previous)
                    return
                survey = result
            # The search may have downloaded the color models, so `fingerprint` is out of date.
            values = invalidation.fingerprint_survey(recording).get_values()
            context.write(SURVEY, recording, survey.serialize(), values)
            requests = tuple(each._replace(previous=None) for each in requests)
        _build_tracks(context, recording, survey, list(requests), open_track)


def _build_tracks(
    context: Context,
    recording: Recording,
    survey: Survey,
    requests: list[TrackRequest],
    open_track: Callable[[Track, HandDetections | None], tuple[EntryBuilder, FrameArrays]],
) -> None:
    """Write the tracks of `requests`, and a new one for each other hand in `survey`."""
    from labeltool.engine.detection.multi_track_builder import assign_tracks, fill_tracks, link_hands

    # A removed track keeps its hand, so that the hand gets no new track.
    removed_ids = recording.read_track_properties().keys() - {each.track.id for each in requests}
    removed = [
        TrackRequest(track, [], invalidation.get_required_mirror(track, None), None)
        for track in (Track(recording, track_id) for track_id in sorted(removed_ids))
    ]
    if recording.imported_hand is None:
        paths = assign_tracks(recording, survey, requests + removed)[:MAX_DETECTED_TRACKS]
        for path in paths[len(requests + removed) :]:
            requests.append(_make_request(context, add_detected_track(recording, path.mirror))[0])
    hands = link_hands(recording, survey, requests + removed)
    builders, arrays = zip(
        *(open_track(request.track, hand.previous) for request, hand in zip(requests, hands, strict=False)),
        strict=True,
    )
    for index, built in enumerate(fill_tracks(recording, requests, hands, arrays)):
        _write_track(context, builders[index], requests[index], built, hands[index].previous)


def _write_track(
    context: Context,
    builder: EntryBuilder,
    request: TrackRequest,
    built: BuiltTrack,
    previous: HandDetections | None,
) -> None:
    """Write `built`, whose unchanged frames are those of `previous`, with initial poses and embeddings."""
    (detections, predictions, applied), stored = built, load_detections(context.project, request.track)
    fingerprint = invalidation.fingerprint_detections(
        request.track.recording, stored, request.mirror, request.anchors
    )
    previous = None if predictions.is_changed.all() else previous  # Nothing of it was retained.
    values = fingerprint.get_values(previous.fingerprint if previous else None)
    detections = replace(detections, fingerprint=values | {"anchors": [each.to_json() for each in applied]})
    if predictions.is_changed.any():
        _write_initial_poses(context, detections, predictions, stored)
        _write_initial_embeddings(context, detections, predictions, previous)
    fill_entry(builder, request.track, detections.serialize(), detections.fingerprint)


def _write_initial_poses(
    context: Context,
    detections: HandDetections,
    predictions: InitialPredictions,
    previous: HandDetections | None,
) -> None:
    """Store the pretrained network's poses for the changed frames, and mark those frames for the next fit.

    A fitted pose is kept where the same hand is still detected at the position in `previous`.
    """
    project, track, is_replaced = context.project, detections.track, predictions.is_changed
    poses = load_poses(project, track)
    if not (poses and previous and previous.handedness == detections.handedness):
        poses = StoredPoses.empty(project, track)
    elif poses.is_fitted:
        is_unmoved = np.linalg.norm(detections.centers - previous.centers, axis=1) < MATCH_DISTANCE_MM
        is_replaced = is_replaced & ~(is_unmoved & np.isfinite(poses.frame_error))
    poses.rows.clear(is_replaced)
    poses.is_final[predictions.is_changed] = False
    frames = np.flatnonzero(is_replaced & np.isfinite(detections.scores))
    definition, subject = load_keypoint_definition(project), load_subject(project, detections)
    poses.rows.put(
        frames,
        convert_initial_predictions(
            definition, subject, predictions.joints[frames], predictions.error[frames]
        ),
    )
    context.write(POSES, track, poses.serialize(project), poses.fingerprint)


def _write_initial_embeddings(
    context: Context,
    detections: HandDetections,
    predictions: InitialPredictions,
    previous: HandDetections | None,
) -> None:
    embeddings, stored = predictions.embeddings, load_embeddings(context.project, detections.track)
    is_pretrained = previous is None
    if previous and stored and stored.embeddings.shape == embeddings.shape:
        embeddings[~predictions.is_changed] = stored.embeddings[~predictions.is_changed]
        is_pretrained = not invalidation.fingerprint_embeddings(previous, 0).find_changes(stored.fingerprint)
    # A mixture with the embeddings of a trained model belongs to no model version.
    values = invalidation.fingerprint_embeddings(detections, 0 if is_pretrained else None).get_values()
    content = StoredEmbeddings(embeddings, make_empty_neighbors(len(embeddings)), values).serialize()
    context.write(EMBEDDINGS, detections.track, content, values)
