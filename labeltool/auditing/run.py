"""The audit of a whole project."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from labeltool import distributed
from labeltool.artifacts.kinds import list_tracks
from labeltool.artifacts.learned_parameters import load_keypoint_definition
from labeltool.artifacts.track_names import get_tracks_by_name
from labeltool.auditing.error_types import Tolerance
from labeltool.engine import pipeline
from labeltool.engine.fitting.pose_estimator import PoseEstimator
from labeltool.engine.label_observations import read_observations
from labeltool.io.output_files import check_replaceable, prepare_output_path
from labeltool.store import Project, ProjectLike, Track, as_project
from labeltool_model.array_utils import concatenate, sample_evenly

_RESIDUAL_SAMPLE_COUNT = 4096


def audit(
    project: ProjectLike, report: str | PathLike[str] | None = None, *, scheduler: str | None = None
) -> dict[str, Any]:
    """Check every confirmed label against the depth and the color, and measure each annotator's bias.

    The audit needs no training and changes no label.

    Parameters
    ----------
    project : ProjectLike
        A project or its directory.
    report : str or PathLike, optional
        An HTML file to write the report to.
    scheduler : str, optional
        The address of a Dask scheduler to run on.

    Returns
    -------
    dict
        `frames`, `annotators`, `shared`, `cameras` and `depth_offset_mm`. See docs/auditing.md.
    """
    project = as_project(project)
    report = None if report is None else prepare_output_path(report, overwrite=True)
    if report and report.suffix.lower() not in (".html", ".htm"):
        check_replaceable(report, "Name an .html file for the report.")
    context = pipeline.Context(project)
    with distributed.use_scheduler(scheduler):
        all_inputs = pipeline.update_detections(context)
        pipeline.update_landmarks(context, all_inputs)
        pipeline.update_parameters(context, all_inputs)
        # Score with the pretrained model: the project's model was trained on the labels under audit.
        estimators = pipeline.make_estimators(pipeline.Context(project, model_version=0), all_inputs)
        result, rows_by_track = _audit_project(project, estimators)
    pipeline.save_audit(context, result, rows_by_track)
    if report is not None:
        from labeltool.auditing.report import write_report

        write_report(project, result, report)
    return result


def _audit_project(
    project: Project, estimators: Sequence[PoseEstimator]
) -> tuple[dict[str, Any], dict[Track, list[dict[str, Any]]]]:
    """Return the result of `audit`, and its label rows by track."""
    # The editor imports this package and must not load torch.
    from labeltool.auditing import annotator_bias
    from labeltool.auditing.camera_offsets import compute_camera_reports
    from labeltool.auditing.results import evaluate_labels, make_undetected_rows
    from labeltool.auditing.scoring import score_labels

    # Earlier flags exclude faulty labels from the keypoint definition, but must not affect the scores.
    estimators_by_track = {
        each.track: replace(each, observations=replace(each.observations, flags={})) for each in estimators
    }
    scores_by_track = {track: score_labels(estimator) for track, estimator in estimators_by_track.items()}
    empty = np.empty((0, len(project.skeleton.joints)))
    # A uniform sample suffices to estimate the tolerance for all recordings.
    sampled_residuals = sample_evenly(
        np.concatenate([empty, *(scores.residuals for scores in scores_by_track.values())]),
        _RESIDUAL_SAMPLE_COUNT,
    )
    rows_by_track = {}
    cameras = []
    residuals = []
    label_counts_by_track = {each.track: len(each.observations.summaries) for each in estimators}
    # A recording's cameras and depth offset are those of its most labeled track.
    main_tracks = {
        track.recording.name: track
        for track in sorted(label_counts_by_track, key=label_counts_by_track.__getitem__)
    }
    for track in list_tracks(project):
        if estimator := estimators_by_track.get(track):
            scores = scores_by_track[track]
            rows, valid_indices, recording_residuals = evaluate_labels(
                estimator, scores, Tolerance.from_residuals(sampled_residuals, estimator.subject.noise)
            )
            residuals.append(recording_residuals)
            if len(valid_indices) and track == main_tracks[track.recording.name]:
                frame_indices = estimator.observations.frame_indices[valid_indices]
                cameras += compute_camera_reports(
                    estimator, frame_indices, scores.pose_parameters[valid_indices]
                )
        else:
            rows = make_undetected_rows(read_observations(project, track))
        names = {each: name for name, each in get_tracks_by_name(project, track.recording).items()}
        rows_by_track[track] = [row | {"track": names[track], "track_id": track.id} for row in rows]
    label_rows: list[dict[str, Any]] = [row for rows in rows_by_track.values() for row in rows]
    label_counts = Counter(row["annotator"] for row in label_rows)
    flagged_counts = Counter(row["annotator"] for row in label_rows if row["flagged"])
    annotators = []
    if residuals:
        all_residuals = concatenate(residuals)
        definition = load_keypoint_definition(project)
        annotators = [
            annotator_bias.compute_annotator_report(name, definition, all_residuals, project.skeleton.joints)
            | {"labels": label_counts[name], "flagged": flagged_counts[name]}
            for name in sorted(label_counts)
        ]
    return {
        "frames": label_rows,
        "annotators": annotators,
        "shared": annotator_bias.compute_shared_offset(annotators),
        "cameras": cameras,
        "depth_offset_mm": {
            name: (-estimators_by_track[track].subject.bias).tolist()
            for name, track in sorted(main_tracks.items())
        },
    }, rows_by_track
