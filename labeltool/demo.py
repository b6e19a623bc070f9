"""A synthetic demo project, and the labeling loop run on it by a simulated annotator."""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import NamedTuple

import numpy as np

from labeltool.artifacts.poses import load_poses
from labeltool.store import JointLabel, Label, Project, is_project
from labeltool_datasets.errors import InputError
from labeltool_model.synthetic.recording import SyntheticSequence, generate_sequence

RECORDING_NAME = "demo"
ANNOTATOR = "simulated"
FRAME_COUNT = 240
CLICK_NOISE_MM = 2.0
"""The standard deviation of the simulated annotator's error per axis."""


class DemoRound(NamedTuple):
    labeled_count: int
    error_mm: float
    """The mean joint error on unlabeled frames."""


def performance() -> SyntheticSequence:
    """Generate the demo's hand motion.

    Returns
    -------
    SyntheticSequence
        The sequence, whose `joints` (F, 21, 3) are the ground truth in world mm.
    """
    return generate_sequence(FRAME_COUNT, seed=4)


def make_demo(folder: str | PathLike[str]) -> Project:
    """Create the demo project, two views of a procedural hand, or open it if it exists.

    Parameters
    ----------
    folder
        The project directory.

    Returns
    -------
    Project
        The demo project.
    """
    project = Project.open(folder) if is_project(folder) else Project.create(folder)
    if not project.recordings:
        project.add_recording(performance().make_source(RECORDING_NAME))
    elif (
        list(project.recordings) != [RECORDING_NAME]
        or project.recordings[RECORDING_NAME].cameras != performance().cameras
    ):
        raise InputError(f"{project.path} is not a demo project. Choose another directory for the demo.")
    return project


@contextmanager
def compile_in_background() -> Iterator[None]:
    """Compile the fitting kernels in a subprocess while the block runs.

    After an install, compiling takes as long as rendering the demo and starting napari together.
    """
    code = (
        "from labeltool.engine.fitting.interactive_fit import InteractiveFitter; InteractiveFitter.warm_up()"
    )
    # An error here is raised again, with its message, where the kernels are used.
    with subprocess.Popen([sys.executable, "-P", "-c", code], stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def simulate_clicks(truth: np.ndarray, frame: int, seed: int = 0) -> np.ndarray:
    """Return a noisy label (J, 3) of `frame`, given the true joints `truth` (F, J, 3), in world mm."""
    return truth[frame] + np.random.default_rng([frame, seed]).normal(0, CLICK_NOISE_MM, truth[frame].shape)


def simulate_labels(
    project: Project,
    recording: str,
    truth: np.ndarray,
    frames: Iterable[int],
    annotator: str = ANNOTATOR,
    seed: int = 0,
) -> None:
    """Save simulated labels of `frames`, given the true joints `truth` (F, J, 3) in world mm."""
    labels = []
    for frame in frames:
        points = simulate_clicks(truth, frame, seed).tolist()
        joints = {
            name: JointLabel(tuple(point))
            for name, point in zip(project.skeleton.joints, points, strict=True)
        }
        labels.append(Label(recording, frame, annotator, joints))
    project.labels.put(labels)


def compute_unlabeled_error(joints: np.ndarray, truth: np.ndarray, labeled_frames: Iterable[int]) -> float:
    """Return the mean error in mm of `joints` against `truth` (F, J, 3) on unlabeled frames with a pose."""
    return float(np.nanmean(np.delete(np.linalg.norm(joints - truth, axis=-1), list(labeled_frames), 0)))


def run_demo(
    project: Project, rounds: int = 2, frames_per_round: int = 5, seconds: float = 10
) -> Iterator[DemoRound]:
    """Select, label, train and propagate; yield the error before the first round and after each round."""
    from labeltool.engine.posing.propagate import propagate
    from labeltool.workflows.labeling_loop import select, train

    truth = performance().joints
    for round_index in range(rounds + 1):
        if round_index:
            simulate_labels(
                project, RECORDING_NAME, truth, [row["frame"] for row in select(project, frames_per_round)]
            )
            train(project, seconds)
        propagate(project)
        poses = load_poses(project, RECORDING_NAME)
        assert poses is not None
        labeled_frames = {label.frame for label in project.labels.list_summaries()}
        yield DemoRound(len(labeled_frames), compute_unlabeled_error(poses.joints, truth, labeled_frames))
