"""Error by the number of labeled frames."""

from collections.abc import Iterator

import numpy as np
from scipy.interpolate import make_interp_spline

import labeltool
from benchmarks.codes import compute_nearest_neighbor_errors
from benchmarks.context import ANNOTATOR_NOTE, RECORDING_NAME, BenchmarkContext, BenchmarkTable
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.embeddings import load_embeddings
from labeltool.demo import compute_unlabeled_error
from labeltool.store import Project


def compute_interpolation_error(truth: np.ndarray, label_count: int) -> float:
    """Return the mean error in mm of linear interpolation between `label_count` evenly spaced frames."""
    frames = np.linspace(0, len(truth) - 1, max(label_count, 2)).round().astype(int)
    spline = make_interp_spline(frames, truth[frames], k=1)
    return compute_unlabeled_error(spline(np.arange(len(truth))), truth, frames)


def compute_nearest_label_error(project: Project, truth: np.ndarray, frames: list[int]) -> float:
    """Return the mean error in mm if each frame copies the nearest of `frames` by embedding."""
    stored = load_embeddings(project, RECORDING_NAME)
    detections = load_detections(project, RECORDING_NAME)
    assert stored and detections
    detected = detections.detected_frames
    offsets = (truth - detections.centers[:, None])[detected]
    labeled_indices = np.searchsorted(detected, frames)
    return float(
        compute_nearest_neighbor_errors(stored.embeddings[detected], offsets, labeled_indices).mean()
    )


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    truth, seconds = context.true_joints, context.sizes.seconds
    untrained_project = context.make_project()
    network_error = compute_unlabeled_error(context.predict_joints(untrained_project, fit=False), truth, [])
    fitted_error = compute_unlabeled_error(context.predict_joints(untrained_project, fit=True), truth, [])
    rows: list[list[float | None]] = [[0, fitted_error, network_error, None, None, None]]
    for label_count in context.sizes.labels:
        project = context.make_project()
        frames = context.label_frames(project, label_count)
        baseline_errors = (
            compute_nearest_label_error(project, truth, frames),
            compute_interpolation_error(truth, label_count),
        )
        paper_project = context.copy_project(project)
        labeltool.train(project, seconds)
        labeltool.train(paper_project, seconds, "paper")
        predictions = (
            context.predict_joints(project),
            context.predict_joints(project, fit=False),
            context.predict_joints(paper_project, fit=False),
        )
        errors = [compute_unlabeled_error(joints, truth, frames) for joints in predictions]
        rows.append([label_count, *errors, *baseline_errors])
    yield BenchmarkTable(
        f"Mean joint error on unlabeled frames, in mm: {context.description}",
        ["Labels", "labeltool", "Its network alone", "Paper recipe", "Nearest label", "Interpolated"],
        rows,
        f"{ANNOTATOR_NOTE} Each recipe trains for {seconds} s on the frames that `select` returns; the "
        "row without labels has no training. The two baselines use exact labels: the nearest by embedding, "
        "and evenly spaced ones for interpolation in time.",
    )
