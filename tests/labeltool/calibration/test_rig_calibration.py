import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import labeltool
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.reports import load_rig_report
from labeltool.calibration.time_offsets import estimate_lag
from labeltool.store import Click, JointLabel, Label, Project
from labeltool.store.click_resolution import resolve_clicks
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import RecordingSource, ViewSource
from labeltool_model.point_cloud import OCCLUDER
from labeltool_model.synthetic.recording import generate_sequence

FRAME_COUNT = 60
SEQUENCE = generate_sequence(FRAME_COUNT + 8, view_count=3, seed=2)
FIRST, SECOND, THIRD = SEQUENCE.cameras
HAND_CENTER = SEQUENCE.joints.mean((0, 1))
render_depth = cache(lambda view, frame: SEQUENCE.render_depth(view, frame))


def make_project(directory, cameras=(FIRST, SECOND), scales=(1, 1, 1), read_depth=render_depth, step=5):
    views = tuple(
        ViewSource(camera, scales[view], lambda frame, view=view: read_depth(view, frame * step))
        for view, camera in enumerate(cameras)
    )
    project = Project.create(directory / "project")
    project.add_recording(RecordingSource("take", FRAME_COUNT // step, views, "right"))
    return project


def perturb_camera(camera, shift, degrees=0):
    rotation = Rotation.from_euler("x", degrees, degrees=True).as_matrix() @ camera.rotation
    return replace(
        camera, rotation=rotation, translation=camera.to_camera(HAND_CENTER) - rotation @ HAND_CENTER + shift
    )


def assert_pose_close(actual, expected):
    assert np.linalg.norm(actual.to_camera(HAND_CENTER) - expected.to_camera(HAND_CENTER)) < 3
    assert Rotation.from_matrix(actual.rotation @ expected.rotation.T).magnitude() < np.radians(1)


def get_single_finding(project):
    (report,) = labeltool.check_rig(project)
    (finding,) = report["findings"]
    return finding


def test_check_rig_small_offset_reports_distances_without_finding(tmp_path):
    (report,) = labeltool.check_rig(make_project(tmp_path, (FIRST, SECOND, perturb_camera(THIRD, [0, 8, 0]))))
    assert [row["distance_mm"] for row in report["cameras"]] == pytest.approx([0, 0, 8], abs=1.5)
    assert not report["findings"] and "differ a little" in report["summary"]


@pytest.mark.parametrize(
    ("second", "kind", "message_fragment"),
    [
        (replace(SECOND, translation=SECOND.translation / 1000), "unit", "--calibration-unit m,"),
        (replace(SECOND, translation=SECOND.translation / 10), "unit", "--calibration-unit cm,"),
        (
            replace(SECOND, rotation=SECOND.rotation.T, translation=SECOND.center),
            "inverted",
            "camera to world",
        ),
        (perturb_camera(SECOND, [0, 60, 0]), "calibration", "labeltool calibrate"),
    ],
)
def test_check_rig_wrong_extrinsics_reports_cause(tmp_path, second, kind, message_fragment):
    finding = get_single_finding(make_project(tmp_path, (FIRST, second), step=8))
    assert finding["kind"] == kind and message_fragment in finding["message"]


@pytest.mark.parametrize("scale", [4, 1.1])
def test_check_rig_wrong_depth_scale_reports_correct_scale(tmp_path, scale):
    finding = get_single_finding(make_project(tmp_path, scales=(1, scale), step=8))
    assert (finding["kind"], finding["camera"]) == ("depth_scale", "cam1")
    advised_scales = finding["message"].split("--depth-scale ")[1].split()[0].split(",")
    assert list(map(float, advised_scales)) == pytest.approx([1, 1], abs=0.01)


def test_calibrate_moved_camera_estimates_pose_per_segment(tmp_path):
    moved_sequence = replace(SEQUENCE, cameras=(perturb_camera(FIRST, [12, 0, 0], 1), SECOND, THIRD))

    def read_depth(view, frame):
        return (
            moved_sequence.render_depth(view, frame)
            if view == 0 and frame >= 36
            else render_depth(view, frame)
        )

    project = make_project(tmp_path, SEQUENCE.cameras, read_depth=cache(read_depth), step=3)
    finding = get_single_finding(project)
    assert (finding["kind"], finding["camera"]) == ("bump", "cam0")
    before, after = map(int, re.search(r"frames (\d+) and (\d+)", finding["message"]).groups())
    assert 9 <= before < 12 <= after <= 14

    (change,) = labeltool.calibrate(project)
    assert [row["moves"] for row in change["cameras"]] == [[12], [], []]
    recording = Project(project.path).recordings["take"]
    for frame, truth in ((11, SEQUENCE.cameras), (12, moved_sequence.cameras)):
        for actual, expected in zip(recording.cameras_at(frame), truth, strict=True):
            assert_pose_close(actual, expected)
    labeltool.locate(project)
    for frame in (11, 12):
        assert load_detections(project, "take").clouds.camera_centers[frame, 0] == pytest.approx(
            recording.cameras_at(frame)[0].center
        )


def test_calibrate_without_hand_is_rejected(tmp_path, make_source, stereo_cameras):
    project = Project.create(tmp_path / "project")
    project.add_recording(make_source(frames=8))
    assert get_single_finding(project)["kind"] == "unchecked"
    project.set_cameras("walk", [stereo_cameras[0], replace(stereo_cameras[1], posed=False)])
    with pytest.raises(InputError, match="seldom show the same hand"):
        labeltool.calibrate(project)


def test_import_without_extrinsics_estimates_pose_and_lag_once(tmp_path, capsys):
    frame_count = 40
    for view, lead in enumerate((0, 5)):
        directory = tmp_path / "take" / f"cam{view}"
        directory.mkdir(parents=True)
        for frame in range(frame_count):
            Image.fromarray(render_depth(view, frame + lead)).save(
                directory / f"{2 * frame}.png", compress_level=1
            )
    options = {"intrinsics": (400, 400, 199.5, 149.5), "hand": "right"}
    (recording,) = labeltool.import_recording(tmp_path / "p", tmp_path / "take", **options)
    stderr = capsys.readouterr().err
    assert "cam1 runs 5 frames early" in stderr and "the views agree" in stderr

    project = Project(tmp_path / "p")
    assert_pose_close(recording.cameras[1], SECOND)
    assert recording.frame_count == frame_count
    assert recording.is_present[:, 1].tolist() == [False] * 5 + [True] * (frame_count - 5)
    assert (recording.read_raw_depths(20, 21, 1)[0] == render_depth(1, 20)).all()
    clouds = load_detections(project, "take").clouds
    assert set(clouds.packed[20, : clouds.counts[20], 3] % OCCLUDER) == {0, 1}
    assert not load_rig_report(project, recording)["findings"]

    (reimported,) = labeltool.import_recording(project, tmp_path / "take", **options)
    assert reimported.rigs == recording.rigs and "already in the project" in capsys.readouterr().err


@pytest.mark.parametrize("lag", [-20, -1, 0, 1, 7])
def test_estimate_lag_noisy_tracks_returns_lag(lag):
    rng = np.random.default_rng(0)
    joints = generate_sequence(240, seed=3).joints
    first = joints[20:212]
    other = SECOND.to_camera(joints[20 - lag : 212 - lag])
    assert estimate_lag(first + rng.normal(0, 5, first.shape), other + rng.normal(0, 5, first.shape)) == lag


def test_estimate_lag_static_hand_returns_zero():
    first, other = SEQUENCE.joints[0] + np.random.default_rng(0).normal(0, 5, (2, 100, 21, 3))
    assert estimate_lag(first, other) == 0


def test_calibrate_recomputes_clicked_joints_across_undo_and_revert(tmp_path):
    miscalibrated = perturb_camera(SECOND, [6, -8, 4], 2)
    project = make_project(tmp_path, (FIRST, miscalibrated), step=3)
    recording, truth = project.recordings["take"], SEQUENCE.joints[0, 0]
    clicks = [Click(camera.name, *camera.project(truth)) for camera in (FIRST, SECOND)]
    joints = {
        "wrist": resolve_clicks(recording, 0, clicks, 0),
        "thumb_cmc": JointLabel(tuple(miscalibrated.to_world(SECOND.to_camera(truth))), (clicks[1],)),
        "thumb_tip": JointLabel((1, 2, 600), source="accepted"),
    }
    project.labels.put([Label("take", 0, "ann", joints)])
    before = project.labels.get("take", 0, "ann")
    assert np.linalg.norm(before.joints["wrist"].position - truth) > 5
    project.labels.put([Label("take", 0, "ann", joints, "draft")])

    (change,) = labeltool.calibrate(project)
    assert (change["joints_moved"], change["joints_without_clicks"]) == (2, 1)
    assert recording.cameras[0] == FIRST
    assert_pose_close(recording.cameras[1], SECOND)
    project.labels.undo("ann")
    after = project.labels.get("take", 0, "ann")
    assert after.state == "confirmed" and after.joints["thumb_tip"] == before.joints["thumb_tip"]
    for name in ("wrist", "thumb_cmc"):
        assert np.linalg.norm(after.joints[name].position - truth) < 2
        assert after.joints[name].clicks == before.joints[name].clicks

    labeltool.calibrate(project, revert=True)
    assert Project(project.path).recordings["take"].cameras == (FIRST, miscalibrated)
    assert project.labels.get("take", 0, "ann") == before
