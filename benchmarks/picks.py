"""Error with selected frames, compared with up to twice as many random frames."""

from collections.abc import Iterator

import numpy as np

import labeltool
from benchmarks.codes import compute_nearest_neighbor_errors
from benchmarks.context import ANNOTATOR_NOTE, RECORDING_NAME, BenchmarkContext, BenchmarkTable
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.embeddings import load_embeddings
from labeltool.demo import simulate_labels

LABEL_BUDGETS = {"coverage": (10, 25), "random": (10, 20, 25, 50)}


def run_trial(context: BenchmarkContext, method: str, seed: int) -> Iterator[tuple[float, float, float]]:
    """Yield for each budget the fit's mean and 95th percentile frame error in mm, and the baseline's.

    The baseline copies the nearest label by embedding, and only its 95th percentile is yielded.
    """
    project = context.make_project()
    frames: list[int] = []
    detections = load_detections(project, RECORDING_NAME)
    stored = load_embeddings(project, RECORDING_NAME)
    assert detections and stored
    detected = detections.detected_frames
    offsets = context.true_joints - detections.centers[:, None]
    for budget in LABEL_BUDGETS[method]:
        new_frames = [row["frame"] for row in labeltool.select(project, budget - len(frames), method, seed)]
        simulate_labels(project, RECORDING_NAME, context.true_joints, new_frames, seed=seed)
        frames += new_frames
        distances = np.linalg.norm(context.predict_joints(project) - context.true_joints, axis=-1)
        errors = np.delete(distances.mean(1), frames)
        baseline_errors = compute_nearest_neighbor_errors(
            stored.embeddings[detected], offsets[detected], np.searchsorted(detected, frames)
        )
        yield np.nanmean(errors), np.nanquantile(errors, 0.95), np.quantile(baseline_errors, 0.95)


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    rows: list[list[str | float]] = []
    for method, budgets in LABEL_BUDGETS.items():
        trials = np.array([list(run_trial(context, method, seed)) for seed in range(context.sizes.seeds)])
        for budget, means, stds in zip(budgets, trials.mean(0), trials.std(0), strict=True):
            cells = [f"{mean:.2f} ± {std:.2f}" for mean, std in zip(means, stds, strict=True)]
            rows.append([method, budget, *cells])
    yield BenchmarkTable(
        f"Frame errors in mm, by selection method: {context.description}",
        ["Method", "Labels", "Mean", "95th percentile", "Nearest label, 95th percentile"],
        rows,
        f"{ANNOTATOR_NOTE} There is no training. "
        f"Means and standard deviations are over {context.sizes.seeds} seeds.",
    )
