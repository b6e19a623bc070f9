"""Error by training time."""

from collections.abc import Iterator
from itertools import pairwise

import labeltool
from benchmarks.context import ANNOTATOR_NOTE, BenchmarkContext, BenchmarkTable
from labeltool.demo import compute_unlabeled_error
from labeltool.store import Project

LABEL_COUNT = 25


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    default_project = context.make_project()
    frames = context.label_frames(default_project, LABEL_COUNT)
    paper_project = context.copy_project(default_project)

    def compute_error(project: Project, fit: bool) -> float:
        return compute_unlabeled_error(context.predict_joints(project, fit), context.true_joints, frames)

    def compute_default_errors() -> list[float]:
        return [compute_error(default_project, fit) for fit in (True, False)]

    rows: list[list[float | None]] = [[0, *compute_default_errors(), None]]
    for previous_seconds, total_seconds in pairwise(sorted({0, *context.sizes.times})):
        labeltool.train(default_project, total_seconds - previous_seconds)
        labeltool.train(paper_project, total_seconds - previous_seconds, "paper")
        rows.append([total_seconds, *compute_default_errors(), compute_error(paper_project, fit=False)])
    yield BenchmarkTable(
        f"Mean joint error on unlabeled frames with {LABEL_COUNT} labels, in mm: {context.description}",
        ["Training, s", "labeltool", "Its network alone", "Paper recipe"],
        rows,
        f"{ANNOTATOR_NOTE} Each row continues from the model of the row above.",
    )
