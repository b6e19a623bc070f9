"""Clicks per frame of a simulated annotator who corrects the worst joint until all are within tolerance."""

from collections.abc import Iterator

import numpy as np

from benchmarks.context import ANNOTATOR_NOTE, BenchmarkContext, BenchmarkTable
from labeltool.demo import ANNOTATOR, CLICK_NOISE_MM
from labeltool.editor.session import Session
from labeltool.engine.posing.propagate import propagate
from labeltool.store import Project
from labeltool.store.click_resolution import find_surface_depth
from labeltool.workflows.labeling_loop import select, train

TOLERANCE_MM = 8.0
FRAME_COUNT = 50
FIRST_BATCH_SIZE = 10
BATCH_SIZE = 20
MAX_CLICKS = 42
"""The clicks per frame without assistance: 21 joints in two views."""
VISIBILITY_THRESHOLD_MM = 6.0
"""A joint is visible if the measured depth is within this distance of its expected surface."""


def correct_frame(session: Session, truth: np.ndarray, rng: np.random.Generator) -> int:
    """Click until every joint is within TOLERANCE_MM of `truth` (J, 3) in world mm; return the count."""
    cameras = session.recording.cameras
    label_editor = session.label_editor
    for click_count in range(MAX_CLICKS):
        errors = np.nan_to_num(np.linalg.norm(session.pose.joints - truth, axis=1), nan=1e6)
        if errors.max() <= TOLERANCE_MM:
            return click_count
        label_editor.select_joint(int(errors.argmax()))
        target = truth[label_editor.selected_joint] + rng.normal(0, CLICK_NOISE_MM, 3)
        occlusion_depths = [
            _compute_occlusion_depth(session, view, truth[label_editor.selected_joint])
            for view in range(len(cameras))
        ]
        joint = session.label.joints.get(label_editor.joint_name)
        clicked_views = (
            [session.recording.get_view_index(click.camera) for click in joint.clicks] if joint else []
        )
        # Use the least occluded view without a click, or else the least recently clicked view.
        unused_views = [view for view in np.argsort(occlusion_depths).tolist() if view not in clicked_views]
        view = next(iter(unused_views + clicked_views), 0)
        label_editor.preview_click(
            view, cameras[view].project(target), occluded=occlusion_depths[view] > VISIBILITY_THRESHOLD_MM
        )
        session.history.commit()
    return MAX_CLICKS


def _compute_occlusion_depth(session: Session, view: int, joint: np.ndarray) -> float:
    """Return the distance in mm between the measured and the expected surface of `joint` in `view`."""
    camera = session.recording.cameras[view]
    surface = find_surface_depth(session.recording.depth(session.frame, view), *camera.project(joint))
    if surface is None:
        return np.inf
    return abs(camera.to_camera(joint)[2] - surface - session.label_editor.surface_offset)


def count_clicks(project: Project, truth: np.ndarray, frame_count: int, train_seconds: float) -> list[int]:
    propagate(project)
    session = Session(project, ANNOTATOR)
    rng = np.random.default_rng(0)
    session.load_fitter()
    click_counts: list[int] = []
    while len(click_counts) < frame_count:
        if click_counts:
            train(project, train_seconds)
            propagate(project)
        select(
            project, min(BATCH_SIZE if click_counts else FIRST_BATCH_SIZE, frame_count - len(click_counts))
        )
        session.refresh()
        while session.navigator.pending_frames:
            session.background_thread.poll(wait=True)
            click_counts.append(correct_frame(session, truth[session.frame], rng))
            session.label_editor.confirm()
    return click_counts


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    click_counts = count_clicks(
        context.make_project(), context.true_joints, FRAME_COUNT, context.sizes.seconds
    )
    groups = {
        f"The first {FIRST_BATCH_SIZE}": click_counts[:FIRST_BATCH_SIZE],
        f"The next {FRAME_COUNT - FIRST_BATCH_SIZE}": click_counts[FIRST_BATCH_SIZE:],
    }
    yield BenchmarkTable(
        f"Clicks until every joint lies within {TOLERANCE_MM:g} mm: {context.description}",
        ["Frames", "Clicks per frame", "Frames at the click limit"],
        [[name, float(np.mean(group)), group.count(MAX_CLICKS)] for name, group in groups.items()],
        f"{ANNOTATOR_NOTE} The model trains for {context.sizes.seconds} s after the first "
        f"{FIRST_BATCH_SIZE} frames and after every {BATCH_SIZE} more. "
        f"A two-view tool without assistance needs {MAX_CLICKS} clicks per frame.",
    )
