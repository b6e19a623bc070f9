"""The steps of `fit_poses` that a `FitConfig` selects."""

import numpy as np
import pytest

from labeltool_model.detection.foreground import crop_clouds
from labeltool_model.fitting import gauss_newton
from labeltool_model.fitting.frame_batch import FrameBatch, solve_inverse_kinematics
from labeltool_model.fitting.pose_fitter import FitConfig, PoseCandidates, fit_poses
from labeltool_model.fitting.types import Subject, Targets
from labeltool_model.hand.anatomy import CENTER_WEIGHTS
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS
from labeltool_model.hand.kinematics import compute_joints
from labeltool_model.synthetic.recording import generate_sequence

FRAME_INDICES, WRONG_ROW = np.arange(8), 4
SEQUENCE = generate_sequence(len(FRAME_INDICES), seed=11)


@pytest.fixture(scope="module")
def batch(render_frames):
    """Consecutive frames, with noisy joints as the predictions."""
    frames, views = render_frames(SEQUENCE, FRAME_INDICES)
    predictions = SEQUENCE.joints + np.random.default_rng(0).normal(0, 4, SEQUENCE.joints.shape)
    return FrameBatch(
        Subject(SEQUENCE.shape, noise=1.2),
        crop_clouds(views, frames, CENTER_WEIGHTS @ SEQUENCE.joints),
        Targets.from_positions(MODEL_JOINTS, predictions, 6.0),
    )


@pytest.fixture(scope="module")
def initial_poses(batch):
    return solve_inverse_kinematics(batch.subject, MODEL_JOINTS, batch.targets.positions)


@pytest.fixture
def wrong_fits(batch, initial_poses):
    """A fit in which WRONG_ROW is 100 mm off."""
    fits = batch.fit(initial_poses)
    fits.pose_parameters[WRONG_ROW, 0] += 100
    fits.energy[WRONG_ROW] *= 100
    return fits


def compute_errors(fits):
    """Return (N,) each frame's mean joint error in mm."""
    joints = compute_joints(fits.pose_parameters, SEQUENCE.shape)
    return np.linalg.norm(joints - SEQUENCE.joints, axis=-1).mean(1)


def test_fit_poses_runs_the_schedule_then_the_refinement(batch, initial_poses):
    schedule = gauss_newton.SEARCH_SCHEDULE[:1]
    expected = batch.fit(initial_poses, schedule)
    np.testing.assert_equal(fit_poses(batch, initial_poses, FitConfig(schedule)), expected)
    expected = batch.fit(expected.pose_parameters, gauss_newton.REFINEMENT_SCHEDULE)
    np.testing.assert_equal(fit_poses(batch, initial_poses, FitConfig(schedule, is_refined=True)), expected)


def test_fit_poses_candidate_corrects_its_row_and_keeps_the_initial_fits(batch, wrong_fits):
    candidates = PoseCandidates(np.array([WRONG_ROW]), SEQUENCE.pose_parameters[[WRONG_ROW]])
    errors = compute_errors(fit_poses(batch, wrong_fits, FitConfig(), [candidates]))
    initial_errors = compute_errors(wrong_fits)
    assert np.flatnonzero(errors != initial_errors).tolist() == [WRONG_ROW]
    assert errors[WRONG_ROW] < 3 and initial_errors[WRONG_ROW] > 90


@pytest.mark.parametrize(
    ("fraction", "frame_indices", "expected"),
    [
        (1, FRAME_INDICES, True),
        (0.25, FRAME_INDICES, True),
        (0, FRAME_INDICES, False),
        (1, 10 * FRAME_INDICES, False),
        (1, None, False),
    ],
)
def test_fit_poses_only_adjacent_frames_correct_a_wrong_pose(
    batch, wrong_fits, fraction, frame_indices, expected
):
    fits = fit_poses(batch, wrong_fits, FitConfig(adjacent_frame_fraction=fraction), (), frame_indices)
    assert (compute_errors(fits)[WRONG_ROW] < 3) == expected


def test_fit_poses_finger_swaps_try_the_worst_frames(batch, wrong_fits, monkeypatch):
    tried_rows = []
    monkeypatch.setattr(FrameBatch, "try_finger_swaps", lambda self, fits, rows: tried_rows.append(rows))
    wrong_fits.depth_statistics[WRONG_ROW] *= 100
    for fraction in (0, 0.3):
        fit_poses(batch, wrong_fits, FitConfig(finger_swap_fraction=fraction))
    (rows,) = tried_rows
    assert len(rows) == 3 and rows[0] == WRONG_ROW


def test_fit_poses_temporal_term_reduces_jitter(batch, initial_poses):
    jitters_mm = []
    for config in (FitConfig(is_refined=True), FitConfig(is_temporal=True)):
        fits = fit_poses(batch, initial_poses, config, (), FRAME_INDICES)
        joints = compute_joints(fits.pose_parameters, SEQUENCE.shape)
        jitters_mm.append(np.linalg.norm(np.diff(joints, 2, axis=0), axis=-1).mean())
        assert compute_errors(fits).max() < 3
    assert jitters_mm[1] < jitters_mm[0]
