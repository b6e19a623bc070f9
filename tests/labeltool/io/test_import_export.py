"""Recordings and labels in, poses out, on a small real project."""

import csv
import json
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import av
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from pycocotools.coco import COCO
from scipy.spatial.transform import Rotation

import labeltool
from labeltool import Click, InputError, JointLabel, Label, Project
from labeltool.artifacts.poses import PoseRows
from labeltool_datasets.rig import Rig
from labeltool_datasets.skeleton import HAND21

JOINTS = HAND21.joints
XYZ_COLUMNS = [f"{joint}_{axis}" for joint in JOINTS for axis in "xyz"]
POSES = np.random.default_rng(0).uniform(-25, 25, (12, 21, 3)).round(2) + np.array([0, 0, 500])
EXIT_DURING_TAKE_2_SCRIPT = """
import os, sys, labeltool, labeltool.progress
with labeltool.progress.redirect(lambda what, done, _: what == "Importing take2" and done and os._exit(9)):
    labeltool.import_recording(sys.argv[1], sys.argv[2:], each=True, find_hands=False)
"""


def write_cameras(directory, rig, frames=4, depth=500, first=0):
    """Write one image directory per camera of `rig`, and their Anipose calibration, to `directory`."""
    tables = []
    for camera in rig:
        (directory / camera.name).mkdir(parents=True)
        for frame in range(frames):
            image = Image.fromarray(np.full((48, 64), depth + frame, np.uint16))
            image.save(directory / camera.name / f"depth_{first + frame:04d}.png")
        tables.append(
            f"[{camera.name}]\nsize = [64, 48]\nmatrix = [[200, 0, 31.5], [0, 200, 23.5], [0, 0, 1]]\n"
            f"distortions = [0]\ntranslation = {camera.translation.tolist()}\n"
            f"rotation = {Rotation.from_matrix(camera.rotation.copy()).as_rotvec().tolist()}\n"
        )
    (directory / "calibration.toml").write_text("".join(tables))
    return directory


def write_table(path, frames, poses):
    pd.DataFrame(poses.reshape(len(frames), -1), pd.Index(frames, name="frame"), XYZ_COLUMNS).to_csv(path)
    return path


def read_files(directory):
    return {
        path: path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and "scratch" not in path.parts
    }


def get_positions(project, frame, annotator):
    return project.labels.get("walk", frame, annotator).positions(JOINTS)


@pytest.fixture
def posed_project(empty_scene_project, write_poses):
    """Predictions on all frames but 11; a complete label on frame 1, a mixed one on 2, no hand on 3."""
    joints = POSES.copy()
    joints[11] = np.nan
    error = np.arange(12.0)[:, None] + 0 * joints[..., 0]
    write_poses(empty_scene_project, "walk", PoseRows.from_joints(0, np.nan, joints, error))
    mixed = {
        "wrist": JointLabel((1.0, 2.0, 503.0), occluded=True),
        "thumb_cmc": JointLabel((4.0, 5.0, 506.0), source="accepted"),
        "thumb_mcp": JointLabel(absent=True),
        "thumb_ip": JointLabel(clicks=(Click("left", 7, 8, True),), occluded=True),
    }
    complete = {joint: JointLabel(tuple(point + 1)) for joint, point in zip(JOINTS, POSES[1], strict=True)}
    empty_scene_project.labels.put(
        [
            Label("walk", 1, "=ann", complete),
            Label("walk", 2, "=ann", mixed),
            Label("walk", 3, "=ann", state="no_hand"),
        ]
    )
    return empty_scene_project


def test_cli_import_export_evaluate_round_trips_labels(tmp_path, stereo_cameras, run_cli):
    data = write_cameras(tmp_path / "take", stereo_cameras)
    project = tmp_path / "project"
    out = tmp_path / "out.csv"
    table = write_table(tmp_path / "labels.csv", [2], POSES[2])
    for arguments in (
        [
            "import",
            project,
            data / "left",
            data / "right",
            "--calibration",
            data / "calibration.toml",
            "--no-locate",
        ],
        ["import-labels", project, table, "--annotator", "ann"],
        ["export", project, out],
    ):
        assert run_cli(*arguments).returncode == 0
    exported = pd.read_csv(out, index_col="frame")
    assert (exported.index.tolist(), set(exported.recording)) == ([0, 1, 2, 3], {"take"})
    result = json.loads(run_cli("evaluate", out, table, "--json").stdout)
    assert (result["mean_mm"], result["fs80"], result["frames"]) == (pytest.approx(0), pytest.approx(1), 1)
    failed = run_cli("import", project, tmp_path / "nowhere", "--no-locate")
    assert failed.returncode == 1
    assert "nowhere does not exist" in failed.stderr


@pytest.mark.parametrize("existing", [True, False])
def test_import_recording_invalid_input_changes_nothing(
    tmp_path, stereo_cameras, empty_scene_project, existing
):
    data = write_cameras(tmp_path / "take", stereo_cameras)
    project = empty_scene_project.path if existing else tmp_path / "new"
    (tmp_path / "grey").mkdir()
    Image.new("L", (64, 48)).save(tmp_path / "grey/0.png")
    (data / "right").rename(data / "top")
    before, intrinsics_option = read_files(tmp_path), {"intrinsics": (200, 200, 32, 24)}
    for sources, options, cause in [
        (data / "left", {"calibration": tmp_path / "gone.toml"}, "gone.toml does not exist"),
        (tmp_path / "grey", intrinsics_option, "8-bit"),
        (data, {}, "calibration.toml does not match the cameras"),
        ([data / "left", tmp_path / "grey"], intrinsics_option | {"each": True}, "8-bit"),
        (data / "left", intrinsics_option | {"name": "two\nlines"}, "cannot name a recording"),
        (data / "left", intrinsics_option | {"skeleton": "paw"}, "neither a file nor a built-in name"),
    ]:
        with pytest.raises(InputError, match=cause):
            labeltool.import_recording(project, sources, find_hands=False, **options)
    assert (read_files(tmp_path), project.exists()) == (before, existing)


def test_import_recording_after_kill_resumes(tmp_path, stereo_cameras):
    takes = [write_cameras(tmp_path / f"take{index}", stereo_cameras, 3, 500 + index) for index in range(4)]
    subprocess.run([sys.executable, "-c", EXIT_DURING_TAKE_2_SCRIPT, tmp_path / "p", *takes], check=False)
    import_times = {
        recording.name: recording.import_time for recording in Project(tmp_path / "p").recordings.values()
    }
    assert list(import_times) == ["take0", "take1"]
    recordings = labeltool.import_recording(tmp_path / "p", takes, each=True, find_hands=False)
    assert [recording.depth(0, 1)[0, 0] for recording in recordings] == list(range(500, 504))
    assert import_times.items() < {recording.name: recording.import_time for recording in recordings}.items()
    with pytest.raises(InputError, match=r"already has a recording 'take0'.*--name"):
        labeltool.import_recording(tmp_path / "p", takes[1], name="take0", find_hands=False)


def test_import_recording_each_prefers_own_calibration_to_shared(tmp_path, stereo_cameras):
    uncalibrated = write_cameras(tmp_path / "uncalibrated", stereo_cameras, 1)
    calibrated = write_cameras(
        tmp_path / "calibrated", [stereo_cameras[0], replace(stereo_cameras[1], translation=[300, 0, 0])], 1
    )
    shared = (uncalibrated / "calibration.toml").rename(tmp_path / "shared.toml")
    recordings = labeltool.import_recording(
        tmp_path / "p", [uncalibrated, calibrated], each=True, calibration=shared, find_hands=False
    )
    assert_allclose(
        [recording.cameras[1].translation for recording in recordings],
        [stereo_cameras[1].translation, [300, 0, 0]],
    )


def test_import_labels_recording_option_replaces_one_unknown_name(tmp_path, empty_scene_project):
    table = tmp_path / "other.csv"
    table.write_text("recording,frame,wrist_x,wrist_y,wrist_z\nold,0,1,2,503\n")
    assert labeltool.import_labels(empty_scene_project, table, "ann", recording="walk") == 1
    table.write_text(table.read_text() + "older,1,1,2,503\n")
    with pytest.raises(InputError, match="no recording 'older'"):
        labeltool.import_labels(empty_scene_project, table, "ann", recording="walk")


def test_import_recording_repeated_dataset_adds_skeleton_and_labels_once(tmp_path):
    (tmp_path / "P0").mkdir()
    (tmp_path / "P0/000000_depth.bin").write_bytes(
        np.int32([320, 240, 0, 0, 1, 1]).tobytes() + np.float32(500).tobytes()
    )
    (tmp_path / "P0/joint.txt").write_text("1\n" + " ".join(map(str, (POSES[0] * [1, -1, -1]).ravel())))
    Project.create(tmp_path / "default")
    for name in ("own", "own", "default"):
        labeltool.import_recording(tmp_path / name, tmp_path / "P0", find_hands=False)
        (label,) = Project(tmp_path / name).labels.all()
        assert_allclose(label.joints["index_mcp"].position, POSES[0, 1])
    assert (Project(tmp_path / "own").skeleton.name, Project(tmp_path / "own").labels.revision) == ("msra", 1)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0,left,wrist,5,5\n1,left,elbow,5,5", "line 3: unknown keypoint 'elbow'"),
        ("0,left,wrist,5,5\n12,left,wrist,5,5", "line 3.*no frame 12"),
        ("0,top,wrist,5,5", "no camera 'top'"),
        ("0,,wrist,5,5", "--camera"),
        ("0,left,wrist,500,5", "far outside the 64x48"),
        ("0,left,wrist,5,5\n0,left,wrist,6,5", "second position"),
        ("", "no labels"),
    ],
)
def test_import_labels_invalid_row_changes_nothing(tmp_path, empty_scene_project, rows, cause):
    (tmp_path / "clicks.csv").write_text(f"frame,camera,joint,u,v\n{rows}\n")
    with pytest.raises(InputError, match=f"clicks.csv.*{cause}"):
        labeltool.import_labels(empty_scene_project, tmp_path / "clicks.csv", "ann")
    assert empty_scene_project.labels.revision == 0


def test_import_labels_in_meters_requires_unit(tmp_path, empty_scene_project):
    table = write_table(tmp_path / "m.csv", [0], POSES[0] / 1000)
    with pytest.raises(InputError, match="--unit m"):
        labeltool.import_labels(empty_scene_project, table, "ann")
    labeltool.import_labels(empty_scene_project, table, "ann", unit="m")
    assert_allclose(get_positions(empty_scene_project, 0, "ann"), POSES[0])


def test_import_labels_clicks_in_two_files_are_triangulated(tmp_path, empty_scene_project, stereo_cameras):
    def import_click(camera, extra=""):
        u, v = camera.project([5, 6, 470])
        (tmp_path / "c.csv").write_text(
            f"frame,camera,joint,u,v,occluded\n0,{camera.name},Wrist,{u},{v},0\n{extra}"
        )
        labeltool.import_labels(empty_scene_project, tmp_path / "c.csv", "ann")
        return empty_scene_project.labels.get("walk", 0, "ann").joints

    assert 503 < import_click(stereo_cameras[0], "0,left,thumb_tip,9,9,TRUE\n")["wrist"].position[2] < 530
    joints = import_click(stereo_cameras[1])
    assert_allclose(joints["wrist"].position, [5, 6, 470])
    assert (joints["thumb_tip"].position, joints["thumb_tip"].occluded) == (None, True)


def test_import_labels_source_filenames_match_frames(tmp_path, stereo_cameras):
    for take in ("take 1", "take 1 b"):
        labeltool.import_recording(
            tmp_path / "p", write_cameras(tmp_path / take, stereo_cameras, first=1), find_hands=False
        )
    (tmp_path / "dlc.csv").write_text(
        "scorer,me,me\nbodyparts,wrist,wrist\ncoords,x,y\n"
        "take 1 b\\right\\depth_0003.png,5,6\nlabeled-data/Take_1-left/img000.png,5,6\n"
    )
    labeltool.import_labels(tmp_path / "p", tmp_path / "dlc.csv", "ann")
    targets = [
        (label.recording, label.frame, label.joints["wrist"].clicks[0].camera)
        for label in Project(tmp_path / "p").labels.all()
    ]
    assert targets == [("take 1", 0, "left"), ("take 1 b", 2, "right")]


def test_import_labels_cvat_track_keeps_only_keyframes(tmp_path, empty_scene_project):
    point = '<points frame="{}" keyframe="{}" outside="{}" occluded="1" points="5.5,6"/>'.format
    (tmp_path / "cvat.xml").write_text(
        "<annotations><meta><task><source>right.mp4</source></task></meta>"
        f'<track id="0" label="Index Tip">{point(4, 1, 0)}{point(5, 0, 0)}{point(6, 1, 1)}</track>'
        '<image name="left/7.png"><points label="wrist" keyframe="0" points="1,2"/></image></annotations>'
    )
    labeltool.import_labels(empty_scene_project, tmp_path / "cvat.xml", "ann")
    label, image_label = empty_scene_project.labels.all()
    assert (image_label.frame, image_label.joints["wrist"].clicks) == (7, (Click("left", 1, 2),))
    assert (label.frame, label.joints["index_tip"].clicks) == (4, (Click("right", 5.5, 6, True),))


def test_import_labels_anipose_axes_are_converted_to_world(tmp_path, empty_scene_project):
    names = [f"M_{i}{j}" for i in range(3) for j in range(3)] + [f"center_{i}" for i in range(3)]
    (tmp_path / "a.csv").write_text(
        f"wrist_x,wrist_y,wrist_z,{','.join(names)},fnum\n-12,1,3,0,-1,0,1,0,0,0,0,1,10,0,500,7\n"
    )
    labeltool.import_labels(empty_scene_project, tmp_path / "a.csv", "ann")
    assert_allclose(get_positions(empty_scene_project, 7, "ann")[0], [1, 2, 503])


def test_export_csv_records_source_of_each_joint(tmp_path, posed_project):
    table = pd.read_csv(labeltool.export(posed_project, tmp_path / "out.csv"), index_col="frame")
    assert table.source.fillna("").tolist() == ["machine", "human", "human", "", *["machine"] * 7, ""]
    mixed = table.loc[2]
    assert mixed[[f"{j}_source" for j in JOINTS[:4]]].fillna("").tolist() == [
        "human",
        "accepted",
        "",
        "machine",
    ]
    assert_allclose(
        mixed[XYZ_COLUMNS[:12]].astype(float), [1, 2, 503, 4, 5, 506, *[np.nan] * 3, *POSES[2, 3]]
    )
    assert_allclose(table.expected_error_mm[:5], [0, np.nan, 2, np.nan, 4])
    assert (mixed.annotator, mixed.wrist_occluded) == ("'=ann", 1)
    refined = pd.read_csv(
        labeltool.export(posed_project, tmp_path / "out.csv", refined=True), index_col="frame"
    )
    assert refined.source.fillna("").tolist()[:4] == ["machine", "refined", "refined", ""]
    assert_allclose(refined.loc[1, XYZ_COLUMNS].astype(float), POSES[1].ravel())


def test_export_two_annotators_gives_midpoint(tmp_path, empty_scene_project, make_label):
    empty_scene_project.labels.put([make_label(0, "ann", x=2.0), make_label(0, "bob", x=6.0)])
    row = next(
        csv.DictReader(labeltool.export(empty_scene_project, tmp_path / "out.csv").read_text().splitlines())
    )
    assert (row["wrist_x"], row["annotator"]) == ("4.000", "ann + bob")


def test_export_people_only_or_max_error_omits_predictions(tmp_path, posed_project):
    with np.load(labeltool.export(posed_project, tmp_path / "out.npz", people_only=True)) as arrays:
        assert (arrays["frame"].tolist(), np.isfinite(arrays["joints"][1, :, 0]).sum()) == ([1, 2], 2)
        assert arrays["source_names"][arrays["source"][1, :3]].tolist() == ["human", "accepted", ""]
    table = pd.read_csv(labeltool.export(posed_project, tmp_path / "out.csv", max_error=5))
    assert table.frame.tolist() == [0, 1, 2, 4, 5]


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("a.csv", None),
        ("a.json", None),
        ("a.xml", None),
        ("a.slp", None),
        ("a.csv", "deeplabcut"),
        ("a.csv", "anipose"),
        ("a.txt", None),
    ],
)
def test_export_each_format_round_trips_through_import_labels(tmp_path, posed_project, name, format):
    out = labeltool.export(posed_project, tmp_path / name, format=format)
    assert labeltool.import_labels(posed_project, out, "bob", camera="left") == 2
    assert_allclose(get_positions(posed_project, 1, "bob"), POSES[1] + 1, atol=0.02)
    assert posed_project.labels.get("walk", 2, "bob").joints["thumb_cmc"].source == "accepted"
    labeltool.import_labels(posed_project, out, "cy", camera="left", include_machine=True)
    assert_allclose(get_positions(posed_project, 9, "cy"), POSES[9], atol=0.02)
    assert posed_project.labels.get("walk", 9, "cy").joints["wrist"].source == "accepted"


def test_export_coco_loads_in_pycocotools_with_images(tmp_path, posed_project, stereo_cameras):
    coco = COCO(labeltool.export(posed_project, tmp_path / "new/coco.json", camera="left", images=True))
    points = {
        coco.imgs[a["image_id"]]["frame"]: np.reshape(a["keypoints"], (21, 3)) for a in coco.anns.values()
    }
    assert_allclose(points[5][:, :2], stereo_cameras[0].project(POSES[5]), atol=1e-3)
    assert points[2][:4, 2].tolist() == [1, 2, 0, 1]
    assert points[2][3, :2].tolist() == [7, 8]
    assert (coco.cats[1]["keypoints"], coco.cats[1]["skeleton"][0]) == (list(JOINTS), [1, 2])
    assert {Image.open(tmp_path / "new" / image["file_name"]).size for image in coco.imgs.values()} == {
        (64, 48)
    }


def test_export_cvat_joint_behind_surface_is_occluded(tmp_path, empty_scene_project):
    joints = {"wrist": JointLabel((0.0, 0.0, 510.0)), "thumb_cmc": JointLabel((0.0, 0.0, 540.0))}
    empty_scene_project.labels.put([Label("walk", 0, "ann", joints)])
    points = ElementTree.parse(labeltool.export(empty_scene_project, tmp_path / "a.xml")).findall(
        "image/skeleton/points"
    )
    assert [(p.get("occluded"), p.get("outside")) for p in points[:3]] == [("0", "0"), ("1", "0"), ("0", "1")]


def test_export_deeplabcut_has_three_header_rows(tmp_path, posed_project, stereo_cameras):
    table = pd.read_csv(
        labeltool.export(posed_project, tmp_path / "a.csv", format="dlc", images=True),
        header=[0, 1, 2],
        index_col=0,
    )
    assert table.columns.names == ["scorer", "bodyparts", "coords"]
    row = table.loc["labeled-data/walk@right/labeltool_000005.png"]
    assert_allclose(row["labeltool", "pinky_tip"], stereo_cameras[1].project(POSES[5, 20]), atol=1e-3)
    camera_table_path = tmp_path / "labeled-data/walk@right/CollectedData_labeltool.csv"
    assert pd.read_csv(camera_table_path, header=[0, 1, 2], index_col=0).equals(
        table.filter(like="@right", axis=0)
    )


def test_export_sleap_loads_in_sleap_io(tmp_path, posed_project, stereo_cameras):
    import sleap_io

    labels = sleap_io.load_slp(str(labeltool.export(posed_project, tmp_path / "a.slp", images=True)))
    assert_allclose(
        labels.find(labels.videos[1], 5)[0].predicted_instances[0].numpy(),
        stereo_cameras[1].project(POSES[5]),
        atol=1e-4,  # poses are stored as float32
    )
    assert (labels.skeleton.edge_inds, labels.videos[0][11].shape[:2]) == (list(HAND21.edges), (48, 64))


def test_export_invalid_option_keeps_existing_file(tmp_path, posed_project, make_source):
    posed_project.add_recording(make_source("run"))
    (tmp_path / "out.csv").write_text("old")
    for out, options, cause in [
        (tmp_path / "out.csv", {"format": "anipose"}, "--recording"),
        (tmp_path / "out.csv", {"refined": True}, "'run' has no fitted poses"),
        (tmp_path / "out.csv", {"format": "excel"}, "no format 'excel'"),
        (tmp_path / "out.xlsx", {}, "--format"),
        (posed_project.path / "labeltool.json", {}, "part of the project"),
    ]:
        with pytest.raises(InputError, match=cause):
            labeltool.export(posed_project, out, overwrite=True, **options)
    assert [path.read_text() for path in tmp_path.iterdir() if path.is_file()] == ["old"]


def test_evaluate_missing_predictions_count_as_failures(tmp_path):
    predicted = POSES[[1, 0, 5]] + [0, 0, 8]
    predicted[0, 4] += [0, 0, 32]
    files = (
        write_table(tmp_path / "predicted.csv", [1, 0, 5], predicted),
        write_table(tmp_path / "t.csv", [0, 1, 2], POSES[:3]),
    )
    (tmp_path / "curves.png").write_text("another file")
    with pytest.raises(InputError, match="--overwrite"):
        labeltool.evaluate(*files, plot=tmp_path / "curves.png")
    result = labeltool.evaluate(*files, plot=tmp_path / "curves.png", overwrite=True)
    assert result["mean_mm"] == pytest.approx((41 * 8 + 40) / 42)
    assert result["js80"] == pytest.approx((41 * 0.9 + 0.5) / 63)
    assert (result["fs80"], result["missing"]) == (pytest.approx((0.9 + 0.5) / 3), pytest.approx(1 / 3))
    assert result["per_joint_mm"]["thumb_tip"] == pytest.approx(24)
    assert Image.open(tmp_path / "curves.png").format == "PNG"


def test_overlay_draws_joint_at_projected_position(tmp_path, empty_scene_project, make_label):
    joints = {"wrist": JointLabel((-35.0, 0.0, 500.0)), "index_tip": JointLabel((35.0, 0.0, 500.0))}
    empty_scene_project.labels.put([make_label(4, joints=joints)])
    contact_sheet = np.asarray(
        Image.open(labeltool.overlay(empty_scene_project, tmp_path / "a.png", frames=[4])), int
    )
    rows, columns = np.nonzero(np.ptp(contact_sheet[:, :200], axis=-1) > 60)
    # A tile of 200 pixels spans 280 mm around the hand's center.
    assert (contact_sheet.shape, rows.mean(), columns.mean()) == (
        (200, 400, 3),
        pytest.approx(99.5, abs=1),
        pytest.approx(124.5, abs=1),
    )
    with av.open(labeltool.overlay(empty_scene_project, tmp_path / "a.mp4")) as video:
        assert [frame.width for frame in video.decode(video=0)] == [640] * 12


def test_import_and_export_moved_camera_use_per_frame_extrinsics(
    tmp_path, empty_scene_project, stereo_cameras
):
    moved = [
        stereo_cameras[0],
        replace(stereo_cameras[1], translation=stereo_cameras[1].translation + np.array([30, 0, 0])),
    ]
    empty_scene_project.set_cameras("walk", Rig.from_cameras(stereo_cameras, {6: moved}))
    point, cameras_by_frame = np.array([10.0, 5, 500]), {5: stereo_cameras, 6: moved}
    rows = [
        (frame, c.name, "wrist", *c.project(point))
        for frame, cameras in cameras_by_frame.items()
        for c in cameras
    ]
    pd.DataFrame(rows, columns=["frame", "camera", "joint", "u", "v"]).to_csv(tmp_path / "clicks.csv")
    labeltool.import_labels(empty_scene_project, tmp_path / "clicks.csv", "ann")
    pixels = np.loadtxt(labeltool.export(empty_scene_project, tmp_path / "a.txt", camera="right"))
    samples = [s for s in labeltool.HandDataset(empty_scene_project) if s["camera"] == "right"]
    for (frame, cameras), sample in zip(cameras_by_frame.items(), samples, strict=True):
        assert_allclose(get_positions(empty_scene_project, frame, "ann")[0], point, atol=1e-6)
        assert_allclose(pixels[frame, :2], cameras[1].project(point), atol=1e-3)
        assert_allclose(sample["pixels"][0], cameras[1].project(point), atol=1e-3)


def test_import_recording_repeated_applies_only_changed_calibration(tmp_path, stereo_cameras):
    options = {"sources": write_cameras(tmp_path / "take", stereo_cameras), "find_hands": False}
    labeltool.import_recording(tmp_path / "p", **options)
    (recording,) = labeltool.import_recording(tmp_path / "p", calibration_unit="cm", **options)
    assert_allclose(recording.cameras[1].translation, 10 * stereo_cameras[1].translation)
    refined = (stereo_cameras[0], replace(stereo_cameras[1], translation=[-1, 2, 3]))
    Project(tmp_path / "p").set_cameras("take", refined)
    assert labeltool.import_recording(tmp_path / "p", calibration_unit="cm", **options)[0].cameras == refined
    assert_allclose(
        labeltool.import_recording(tmp_path / "p", **options)[0].cameras[1].translation,
        stereo_cameras[1].translation,
    )


def test_hand_dataset_in_data_loader_gives_batches(posed_project, stereo_cameras):
    from torch.utils.data import DataLoader

    batch = next(iter(DataLoader(labeltool.HandDataset(posed_project, people_only=True), batch_size=9)))
    assert (batch["frame"].tolist(), batch["camera"]) == ([1, 1, 2, 2], ["left", "right"] * 2)
    assert (batch["depth"].shape, batch["depth"][2].max()) == ((4, 1, 48, 64), 502)
    assert_allclose(batch["joints"][1], stereo_cameras[1].to_camera(POSES[1] + 1), atol=1e-3)
