"""The diagnosis of swapped cameras, from exact hand positions."""

from types import SimpleNamespace

import numpy as np
import pytest

from labeltool.calibration.diagnosis import _diagnose_extrinsics
from labeltool.calibration.extrinsics import Alignment
from labeltool_model.synthetic.recording import generate_sequence


@pytest.mark.parametrize(
    ("order", "kind", "expected_option"),
    [((1, 0), "inverted", "--cameras cam1,cam0."), ((0, 2, 1), "swapped", "--cameras cam0,cam2,cam1.")],
)
def test_diagnose_extrinsics_swapped_sources_reports_camera_order(order, kind, expected_option):
    sequence = generate_sequence(12, view_count=len(order), seed=2)
    actual_cameras = [sequence.cameras[view] for view in order]
    centers = np.array([camera.to_camera(sequence.joints.mean(1)) for camera in actual_cameras])
    analysis = SimpleNamespace(
        stored_cameras=sequence.cameras,
        alignment=Alignment(actual_cameras, centers),
        is_supported=np.ones(len(order), bool),
    )
    (finding,) = _diagnose_extrinsics(None, analysis, is_explained=False)
    assert (
        finding.kind == kind and f"probably swapped. Import again with {expected_option}" in finding.message
    )
