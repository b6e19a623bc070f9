from dataclasses import replace

import numpy as np
import pytest

from labeltool_model.detection.foreground import View, crop_clouds
from labeltool_model.fitting.frame_batch import FrameBatch
from labeltool_model.fitting.types import Subject, Targets
from labeltool_model.fitting.view_residuals import compute_view_shifts
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS
from labeltool_model.synthetic.recording import generate_sequence

FRAME_INDICES = np.arange(0, 120, 10)


@pytest.fixture(scope="module")
def sequence():
    return generate_sequence(120, seed=1)


@pytest.fixture(scope="module")
def frames(sequence, render_frames):
    return render_frames(sequence, FRAME_INDICES)[0]


def fit_view_shifts(sequence, frames, camera_offset):
    """Return the view shifts after a fit with the second camera displaced by `camera_offset` world mm."""
    first, second = sequence.cameras
    second = replace(second, translation=second.translation - second.rotation @ camera_offset)
    joints = sequence.joints[FRAME_INDICES]
    views = [View.without_mask(camera, 1.0) for camera in (first, second)]
    clouds = crop_clouds(views, frames, joints.mean(1))
    subject = Subject(sequence.shape)
    batch = FrameBatch(subject, clouds, Targets.from_positions(MODEL_JOINTS, joints, 10))
    fits = batch.fit(sequence.pose_parameters[FRAME_INDICES])
    return compute_view_shifts(subject, clouds, fits.pose_parameters)


@pytest.mark.parametrize("camera_offset", [(0, 0, 0), (6, 0, 0), (0, 6, 0), (0, 0, 6)])
def test_view_shifts_displaced_camera_differ_by_its_offset(sequence, frames, camera_offset):
    shifts = fit_view_shifts(sequence, frames, camera_offset)
    estimated_offset = np.median(shifts[:, 1] - shifts[:, 0], 0)
    assert np.linalg.norm(estimated_offset - camera_offset) < 2


def test_view_shifts_view_without_points_is_nan(sequence, frames):
    frames = [[first, np.zeros_like(second)] for first, second in frames]
    shifts = fit_view_shifts(sequence, frames, np.zeros(3))
    assert np.isfinite(shifts[:, 0]).all()
    assert np.isnan(shifts[:, 1]).all()
