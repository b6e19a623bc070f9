"""Keeping the poses up to date, by fitting only the frames that a change affects."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from labeltool.artifacts.embeddings import load_embeddings, make_empty_neighbors
from labeltool.artifacts.fingerprint import read_fingerprint
from labeltool.artifacts.kinds import DETECTIONS, POSE_PATCHES, POSES, list_tracks
from labeltool.artifacts.learned_parameters import load_keypoint_definition, load_subject, read_subject_entry
from labeltool.artifacts.poses import PosePatch, StoredPoses, fingerprint_patch, load_patch, load_poses
from labeltool.artifacts.staleness import hash_definition
from labeltool.engine import invalidation
from labeltool.engine.fitting import batches
from labeltool.engine.fitting.parameter_estimation import QUICK_BUDGET
from labeltool.engine.invalidation import TrackInputs
from labeltool.engine.pipeline.context import Context
from labeltool.engine.pipeline.detections import load_track_inputs, update_detections
from labeltool.engine.pipeline.embeddings import load_current_embeddings, update_embeddings, update_neighbors
from labeltool.engine.pipeline.landmarks import load_current_landmarks, update_landmarks
from labeltool.engine.pipeline.parameters import make_estimators, update_parameters
from labeltool.store import Recording
from labeltool.store.evaluation_log import list_training_summaries

_PATCH_MARGIN_FRAMES = 2


def update_poses(context: Context, fit: bool = True) -> None:
    """Update every stage up to the poses. Without `fit`, they are the model's raw predictions."""
    previous_digests, all_inputs = None, update_detections(context)
    # A location hint that is added meanwhile changes the detections again.
    while previous_digests != (digests := [inputs.detections.digest for inputs in all_inputs]):
        update_landmarks(context, all_inputs)
        update_parameters(context, all_inputs)
        for inputs in all_inputs:
            _update_track_poses(context, inputs, fit)
        previous_digests = digests
        if context.has_new_results:
            all_inputs = update_detections(context)


def patch_poses(context: Context, frames_by_recording: Mapping[Recording, Sequence[int]]) -> None:
    """Refit a few frames of the tracks that have poses, without detection and with a quick update."""
    project, tracks = context.project, list_tracks(context.project)
    all_inputs = load_track_inputs(context, tracks)
    # The labels of a track without detections would count as deleted, and reset the keypoint definition.
    if all(
        DETECTIONS.read(project, each, []) or not list_training_summaries(project, each) for each in tracks
    ):
        update_parameters(context, all_inputs, QUICK_BUDGET)
    selected = [inputs for inputs in all_inputs if inputs.detections.track.recording in frames_by_recording]
    for estimator in make_estimators(context, selected):
        track = estimator.track
        # Read the version first: if `propagate` replaces the poses meanwhile, the patch must not apply.
        fingerprint = fingerprint_patch(project, POSES.get_version(project, track))
        if (poses := load_poses(project, track)) is None:
            continue
        frames, embeddings = np.unique(frames_by_recording[track.recording]), load_embeddings(project, track)
        neighbors = embeddings.neighbors if embeddings else make_empty_neighbors(len(poses.joints))
        history = context.checkpoint.get_history(track)
        batches.fit_frames(estimator, history, poses.rows, frames, neighbors, _PATCH_MARGIN_FRAMES)
        poses.rows.clear(estimator.observations.no_hand_frames)
        patch = PosePatch(frames, poses.rows.take(frames))
        if previous := load_patch(project, track, fingerprint):
            patch = previous.merge(patch)
        context.write(POSE_PATCHES, track, patch.serialize(), fingerprint.get_values())


def _update_track_poses(context: Context, inputs: TrackInputs, fit: bool) -> None:
    project, (detections, observations, _), track = context.project, inputs, inputs.detections.track
    # Only `are_poses_stale` compares it. Here, the input "parameters" covers it.
    definition_hash = hash_definition(project)
    fingerprint = invalidation.fingerprint_poses(
        inputs,
        load_subject(project, detections),
        read_fingerprint(read_subject_entry(project, detections)),
        load_keypoint_definition(project),
        context.model_version,
        fit,
    )
    poses, embeddings = load_poses(project, track), load_current_embeddings(context, detections)
    stored = poses.fingerprint if poses else {}
    fingerprint |= invalidation.fingerprint_color(load_current_landmarks(context, detections), stored)
    changes = fingerprint.find_changes(stored)
    neighbors = embeddings.neighbors if embeddings and embeddings.has_neighbors else None
    if poses and poses.is_final.all() and not changes and neighbors is not None:
        return
    (estimator,), history = make_estimators(context, [inputs]), context.checkpoint.get_history(track)
    search_neighbors = partial(update_neighbors, context, detections)
    if poses and fit and not changes & invalidation.WHOLE_TRACK_INPUTS:
        values = fingerprint.get_values(poses.fingerprint)
        if changes & invalidation.KEYPOINT_INPUTS:
            batches.recompute_keypoints(estimator, poses.rows)
        if neighbors is None:
            neighbors = search_neighbors(update_embeddings(context, detections, detections.detected_frames))
        is_stale = invalidation.find_stale_frames(poses, fingerprint, observations, neighbors)
        poses.rows.clear(is_stale)
        batches.fit_frames(estimator, history, poses.rows, np.flatnonzero(is_stale), neighbors)
    else:
        values, poses = fingerprint.get_values(), StoredPoses.empty(project, track)
        if fit:
            batches.fit_frames(estimator, history, poses.rows, detections.detected_frames, search_neighbors)
        else:
            search_neighbors(batches.predict_frames(estimator, poses.rows))
    poses.rows.clear(observations.no_hand_frames)
    poses.is_final[:] = True
    context.write(POSES, track, poses.serialize(project), values | {"definition": definition_hash})
