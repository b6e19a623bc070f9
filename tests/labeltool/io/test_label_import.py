"""Label import: frame and camera matching, plausibility, sources after a round trip, concurrency and undo."""

import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import sleap_io
from numpy.testing import assert_allclose
from PIL import Image

import labeltool
from labeltool import Click, InputError, Project
from labeltool.artifacts.poses import PoseRows
from labeltool.cli import app
from labeltool.io import label_plausibility
from labeltool.io.export_snapshots import SIDECAR_SUFFIX
from labeltool_datasets.filenames import FileNumberIndex
from labeltool_datasets.skeleton import HAND21, MSRA21

JOINTS = HAND21.joints
XYZ_COLUMNS = [f"{joint}_{axis}" for joint in JOINTS for axis in "xyz"]
POSES = np.random.default_rng(0).uniform(-40, 40, (4, 21, 3)).round(2) + np.array([0, 0, 500])
SOURCE_FRAMES = np.array([1, 2, 7, 8])
TIMESTAMPS = 1_700_000_000 + SOURCE_FRAMES / 30
DEEPLABCUT_HEADER = "scorer,me,me\nbodyparts,wrist,wrist\ncoords,x,y\n"


@pytest.fixture
def make_project(tmp_path, make_source):
    """A factory of projects with one recording of four frames, from files with the given numbers."""

    def build_project(
        name="project", source_frames=SOURCE_FRAMES, cameras=("cam0", "cam1"), recording="take"
    ):
        source = make_source(recording, len(source_frames))
        views = [
            replace(view, camera=replace(view.camera, name=camera))
            for view, camera in zip(source.views, cameras, strict=False)
        ]
        project = Project.create(tmp_path / name)
        project.add_recording(
            replace(
                source,
                views=tuple(views),
                timestamps=1_700_000_000 + source_frames / 30,
                file_numbering=FileNumberIndex.serialize(["depth_1.png"], source_frames),
            )
        )
        return project

    return build_project


@pytest.fixture
def project(make_project):
    return make_project()


@pytest.fixture
def predicted_project(project, write_poses):
    write_poses(project, "take", PoseRows.from_joints(0, np.nan, POSES, np.full(POSES.shape[:2], 2.0)))
    return project


@pytest.fixture
def import_text(tmp_path):
    def write_and_import(project, text, name="labels.csv", **options):
        (tmp_path / name).write_text(text)
        return labeltool.import_labels(project, tmp_path / name, "ann", **options)

    return write_and_import


def format_pose_table(poses):
    table = pd.DataFrame(poses.reshape(len(poses), -1), columns=XYZ_COLUMNS).rename_axis("frame")
    return table.to_csv(float_format="%.5f")


def format_click_table(pixels_by_camera):
    rows = [
        f"0,{camera},{joint},{u},{v}\n"
        for camera, pixels in pixels_by_camera.items()
        for joint, (u, v) in zip(JOINTS, pixels, strict=True)
    ]
    return "frame,camera,joint,u,v\n" + "".join(rows)


def format_coco(keypoints, width=64, height=48):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": "cam0/depth_2.png", "width": width, "height": height}],
            "categories": [{"id": 1, "keypoints": ["wrist", "thumb_tip"]}],
            "annotations": [{"image_id": 1, "category_id": 1, "keypoints": item} for item in keypoints],
        }
    )


def get_sources(project):
    return {
        (label.frame, name): joint.source
        for label in project.labels.all()
        for name, joint in label.joints.items()
    }


def get_clicks(project):
    return [(label.frame, click) for label in project.labels.all() for click in label.joints["wrist"].clicks]


def test_import_labels_during_another_import_keeps_both_cameras(
    project, import_text, stereo_cameras, monkeypatch
):
    left, right = (camera.project(POSES[0]) for camera in stereo_cameras)

    def import_other_camera(*_):
        import_text(
            Project(project.path), format_click_table({"cam1": right}), "other.csv", plausibility_check=False
        )

    # The check runs after the labels are built and before they are saved.
    monkeypatch.setattr(label_plausibility, "check_labels", import_other_camera)
    import_text(project, format_click_table({"cam0": left}))
    assert_allclose(project.labels.get("take", 0, "ann").positions(JOINTS), POSES[0], atol=1e-6)


def test_undo_label_import_restores_earlier_labels_and_keeps_later_edits(project, import_text, make_label):
    import_text(project, format_pose_table(POSES[:1]))
    (first,) = project.labels.all()
    import_text(project, format_pose_table(POSES[:3] + 5))
    project.labels.put([edited := replace(make_label(2), recording="take")])
    assert labeltool.undo_label_import(project, "Ann") == 2
    assert project.labels.all() == [first, edited]
    app(["undo-import-labels", str(project.path), "--annotator", "ann"], standalone_mode=False)
    assert (project.labels.all(), labeltool.check(project)) == ([edited], [])
    with pytest.raises(InputError, match="no label import of 'ann'"):
        labeltool.undo_label_import(project, "ann")


def test_import_labels_implausible_file_reports_cause(project, import_text, stereo_cameras):
    def replace_joints(value, count):
        return np.where(np.arange(21)[:, None] < count, value, POSES)

    pixels = stereo_cameras[0].project(POSES[0])
    for text, cause in [
        (format_pose_table(POSES / 10), "centimeters"),
        (format_pose_table(POSES / 25.4), "inches"),
        (format_pose_table(replace_joints(np.nan, 18) / 1000), "--unit m"),
        (format_pose_table(replace_joints(np.nan, 20) / 10), "from any surface.*centimeters"),
        (format_pose_table(POSES * [1, 1, -1]), "negate (y and )?z"),
        (format_pose_table(POSES + np.array([0, 0, 900])), "from any surface"),
        (format_pose_table(replace_joints(0, 1)), r"line 2: wrist is at \(0, 0, 0\).*placeholder"),
        (format_pose_table(replace_joints(-1, 3)), "placeholder"),
        (format_click_table({"cam0": [(-1, -1), *pixels[1:]]}), "placeholder"),
        (format_click_table({"cam0": pixels / (64, 48)}), "normalized"),
        (
            format_click_table({"cam0": pixels * (1, 0.1), "cam1": pixels * (1, 0.1) + (0, 42)}),
            "another camera",
        ),
    ]:
        with pytest.raises(InputError, match=f"labels.csv.*{cause}"):
            import_text(project, text)
    assert project.labels.revision == 0
    assert import_text(project, format_pose_table(POSES / 10), plausibility_check=False) == 4


def test_import_labels_offset_occlusion_or_one_wrong_label_is_valid(project, import_text):
    for offsets in ([0, 0, -60], [0, 0, 200], [[[0, 0, -350]], *[[[0, 0, 0]]] * 3]):
        assert import_text(project, format_pose_table(POSES + offsets)) == 4


def test_import_labels_declared_image_size_requires_rescale(project, import_text):
    text = format_coco([[40.5, 20.5, 2, 0, 0, 0]], 128, 96)
    with pytest.raises(InputError, match=r"128x96.*64x48.*--rescale"):
        import_text(project, text, "a.json")
    import_text(project, text, "a.json", rescale=True)
    assert get_clicks(project) == [(1, Click("cam0", 20, 10))]


def test_import_labels_path_of_other_camera_or_recording_is_refused(make_project, import_text):
    project = make_project(cameras=["cam0"])
    for directory, cause in [("labeled-data/cam1", "camera 'cam1'"), ("take7_cam0", "recording 'take7'")]:
        with pytest.raises(InputError, match=cause):
            import_text(project, f"{DEEPLABCUT_HEADER}{directory}/depth_2.png,5,6\n")
    for directory, options in [("video3", {}), ("take_2024/cam00", {}), ("cam1", {"camera": "cam0"})]:
        assert import_text(project, f"{DEEPLABCUT_HEADER}{directory}/depth_2.png,5,6\n", **options) == 1


def test_import_labels_two_videos_for_one_camera_require_selection(make_project, tmp_path):
    project, skeleton = make_project(cameras=["cam0"]), sleap_io.Skeleton(["wrist"])
    frames = [
        sleap_io.LabeledFrame(
            sleap_io.Video(name, open_backend=False),
            index,
            [sleap_io.Instance.from_numpy(np.array([[5.0, 6]]), skeleton)],
        )
        for index, name in enumerate(["desk.mp4", "ceiling.mp4"])
    ]
    sleap_io.save_slp(sleap_io.Labels(frames), str(tmp_path / "a.slp"), verbose=False)
    with pytest.raises(InputError, match="cannot both be the video"):
        labeltool.import_labels(project, tmp_path / "a.slp", "ann")
    labeltool.import_labels(project, tmp_path / "a.slp", "ann", cameras="ceiling=cam0")
    assert get_clicks(project) == [(1, Click("cam0", 5, 6))]


def test_import_labels_number_cut_at_end_of_file_is_refused(make_project, import_text):
    project = make_project(cameras=["cam0"])
    uvd_text = " ".join(f"{u}.25 20.25 505.63" for u in range(10, 52, 2))
    for name, text in [
        ("a.csv", format_pose_table(POSES).rstrip()[:-7]),
        ("a.csv", format_pose_table(POSES[:1]).rstrip()[:-7]),
        ("a.csv", "frame,wrist_x,wrist_y,wrist_z\n0,1,2,503\n1,1,2,50"),
        ("a.txt", uvd_text[:-4]),
    ]:
        with pytest.raises(InputError, match="truncated: the file ends in"):
            import_text(project, text, name)
    assert import_text(project, format_pose_table(POSES).rstrip()) == 4
    assert import_text(project, "frame,wrist_x,wrist_y,wrist_z\n0,1.5,2,503.5\n1,1,2,499") == 2
    assert import_text(project, uvd_text, "a.txt") == 1


def test_import_labels_two_hands_with_distinct_joints_are_not_joined(project, import_text):
    text = (
        "scorer,me,me,me,me\nindividuals,a,a,b,b\nbodyparts,thumb_tip,thumb_tip,wrist,wrist\n"
        "coords,x,y,x,y\ncam0/depth_2.png,5,6,7,8\n"
    )
    import_text(project, text)
    assert sorted(list(label.joints) for label in project.labels.all()) == [["thumb_tip"], ["wrist"]]
    labeltool.undo_label_import(project, "ann")
    with pytest.raises(InputError, match=r"individuals: a, b.*--individual"):
        import_text(project, text, individual="c")
    with pytest.raises(InputError, match="second hand"):
        import_text(project, format_coco([[5, 6, 2, 0, 0, 0], [0, 0, 0, 7, 8, 2]]), "a.json")
    import_text(project, text, individual="b")
    assert get_sources(project) == {(1, "wrist"): "placed"}


def test_import_labels_cvat_project_maps_tasks_frames_and_joints(
    make_project, import_text, stereo_cameras, tmp_path
):
    serials = ["140122073562", "141122079464", "141722075121"]
    project = make_project(cameras=serials[:2], recording="20221001_171108")
    tasks = [f"<task><id>{i}</id><name>{name}</name><size>6</size></task>" for i, name in enumerate(serials)]
    pixels = [stereo_cameras[task % 2].project(POSES[1]) for task in range(3)]
    tracks = [
        f'<track label="{number:02d}" source="manual" task_id="{task}">'
        + "".join(f'<points frame="{6 * task + frame}" keyframe="1" points="{u},{v}"/>' for frame in (1, 5))
        + "</track>"
        for task in range(3)
        for number, joint in enumerate(MSRA21.joints)
        for u, v in [pixels[task][JOINTS.index(joint)]]
    ]
    meta = f"<meta><project><tasks>{''.join(tasks)}</tasks></project></meta>"
    text = f"<annotations>{meta}{''.join(tracks)}</annotations>"
    options = {"joint_order": "msra", "cameras": serials[:2], "frames": "0:4"}
    for option in options:
        with pytest.raises(InputError, match=f"--{option.replace('_', '-')}"):
            import_text(project, text, "a.xml", **options | {option: None})
    (tmp_path / "order.yaml").write_text("".join(f"{i}: {joint}\n" for i, joint in enumerate(MSRA21.joints)))
    for joint_order in ("msra", tmp_path / "order.yaml"):
        assert import_text(project, text, "a.xml", **options | {"joint_order": joint_order}) == 1
        assert [label.frame for label in project.labels.all()] == [1]
        assert_allclose(project.labels.all()[0].positions(JOINTS), POSES[1], atol=1e-6)


def test_import_labels_joint_numbers_count_from_0_or_1(project, import_text):
    header = "frame,camera,joint,u,v\n"
    with pytest.raises(InputError, match="from 0 or 1"):
        import_text(project, f"{header}0,cam0,4,5,6\n", joint_order="default")
    import_text(project, f"{header}0,cam0,1,5,6\n0,cam0,21,7,8\n", joint_order="default")
    assert list(get_sources(project)) == [(0, "wrist"), (0, "pinky_tip")]


def test_import_labels_click_table_with_unknown_cameras_imports_selection(project, import_text):
    text = "frame,camera,joint,u,v\n0,cam0,wrist,5,6\n1,top,wrist,7,8\n"
    for options, cause in [
        ({}, "no camera 'top'.*--cameras"),
        ({"cameras": "cam1"}, "no labels of the camera"),
    ]:
        with pytest.raises(InputError, match=cause):
            import_text(project, text, **options)
    for options in ({"camera": "cam0"}, {"cameras": "cam0"}, {"cameras": "top=cam1"}):
        assert import_text(project, text, **options) == 1
    assert get_clicks(project) == [(0, Click("cam0", 5, 6)), (1, Click("cam1", 7, 8))]


def test_import_labels_source_frame_or_timestamp_selects_frame(project, import_text):
    for columns, cells, options in [
        ("frame,source_frame", "0,7", {}),
        ("timestamp_s", TIMESTAMPS[2] + 0.004, {}),
        ("frame", 7, {"numbering": "source"}),
        ("frame", 7, {}),
        ("frame", 2, {}),
    ]:
        import_text(project, f"{columns},camera,joint,u,v\n{cells},cam0,wrist,5,6\n", **options)
        assert get_clicks(project) == [(2, Click("cam0", 5, 6))]
    for column, value in [("frame", 5), ("source_frame", 4), ("timestamp_s", TIMESTAMPS[0] - 1)]:
        with pytest.raises(InputError, match=r"has no (frame 5|source file|frame at)"):
            import_text(project, f"{column},camera,joint,u,v\n{value},cam0,wrist,5,6\n")


def test_import_labels_ambiguous_image_number_requires_numbering(project, import_text):
    text = f"{DEEPLABCUT_HEADER}cam0/img000002.png,5,6\n"
    with pytest.raises(InputError, match="--numbering"):
        import_text(project, text)
    import_text(project, text, numbering="source")
    import_text(project, text.replace("2.png", "8.png"))
    assert [frame for frame, _ in get_clicks(project)] == [1, 3]


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.xml", "a.slp"])
def test_export_source_frames_match_recording_with_other_gaps(
    project, make_project, import_text, tmp_path, name
):
    import_text(project, format_pose_table(POSES), frames=range(2, 3))
    other_project = make_project("other", np.arange(9))
    labeltool.import_labels(other_project, labeltool.export(project, tmp_path / name), "ann")
    (label,) = other_project.labels.all()
    assert label.frame == 7
    assert_allclose(label.positions(JOINTS), POSES[2], atol=0.02)


def test_export_has_source_frames_and_timestamps(predicted_project, tmp_path):
    table = pd.read_csv(labeltool.export(predicted_project, tmp_path / "a.csv"))
    with np.load(labeltool.export(predicted_project, tmp_path / "a.npz")) as arrays:
        for exported in (table, arrays):
            assert exported["source_frame"].tolist() == SOURCE_FRAMES.tolist()
            assert_allclose(exported["timestamp_s"], TIMESTAMPS, rtol=0, atol=1e-5)
    for column in ("source_frame", "timestamp_s"):
        table.loc[2:, [column, *XYZ_COLUMNS]].assign(frame=[0, 1]).to_csv(tmp_path / "truth.csv")
        assert labeltool.evaluate(tmp_path / "a.csv", tmp_path / "truth.csv")["mean_mm"] == 0


def move_table_cell(path, line_index, cell_index, separator=","):
    lines = [line.split(separator) for line in path.read_text().splitlines()]
    lines[line_index][cell_index] = str(float(lines[line_index][cell_index]) + 3)
    path.write_text("".join(separator.join(cells) + "\n" for cells in lines))


def move_coco_point(path):
    document = json.loads(path.read_text())
    document["annotations"][1]["keypoints"][0] += 3
    path.write_text(json.dumps(document))


def move_cvat_point(path):
    """Edit as CVAT does: it rounds to 2 decimals, and overwrites the sources of whole skeletons."""
    tree = ElementTree.parse(path)
    for index, skeleton in enumerate(tree.iter("skeleton")):
        for element in skeleton.iter():
            element.set("source", "manual" if index == 1 else "file")
        for point in skeleton:
            u, v = map(float, point.get("points").split(","))
            point.set("points", f"{u + 3 * (index == 1 and point.get('label') == 'wrist'):.2f},{v:.2f}")
    tree.write(path)


def move_sleap_point(path):
    labels = sleap_io.load_slp(str(path), open_videos=False)
    (predicted,) = labels[1].instances
    points = predicted.numpy()
    points[0, 0] += 3
    labels[1].instances.append(
        sleap_io.Instance.from_numpy(points, labels.skeleton, from_predicted=predicted)
    )
    sleap_io.save_slp(labels, str(path), verbose=False)


@pytest.mark.parametrize(
    ("name", "format", "move_wrist"),
    [
        ("a.csv", "table", lambda path: move_table_cell(path, 2, 1)),
        ("a.csv", "anipose", lambda path: move_table_cell(path, 2, 0)),
        ("a.csv", "deeplabcut", lambda path: move_table_cell(path, 4, 1)),
        ("a.txt", "uvd", lambda path: move_table_cell(path, 1, 0, " ")),
        ("a.json", "coco", move_coco_point),
        ("a.xml", "cvat", move_cvat_point),
        ("a.slp", "sleap", move_sleap_point),
    ],
)
def test_import_labels_edited_export_gives_only_moved_joint(
    predicted_project, make_project, tmp_path, name, format, move_wrist
):
    path = labeltool.export(predicted_project, tmp_path / name, format=format)
    for project in (predicted_project, make_project("other")):
        with pytest.raises(InputError, match="only predictions"):
            labeltool.import_labels(project, path, "ann", camera="cam0")
    move_wrist(path)
    # The project's own snapshot must suffice: the predictions and the sidecar are gone.
    shutil.rmtree(predicted_project.path / "derived")
    path.with_name(name + SIDECAR_SUFFIX).unlink(missing_ok=True)
    labeltool.import_labels(predicted_project, path, "ann", camera="cam0")
    assert get_sources(predicted_project) == {(1, "wrist"): "placed"}
    labeltool.import_labels(predicted_project, path, "ann", camera="cam0", include_machine=True)
    assert [key for key, source in get_sources(predicted_project).items() if source == "placed"] == [
        (1, "wrist")
    ]


def test_import_labels_table_with_newer_predictions_stays_predicted(predicted_project, write_poses, tmp_path):
    labeltool.export(predicted_project, tmp_path / "old.csv", format="anipose")
    poses = POSES + 2 * (np.arange(21) == 0)[:, None]
    write_poses(predicted_project, "take", PoseRows.from_joints(0, np.nan, poses, np.ones(POSES.shape[:2])))
    with pytest.raises(InputError, match="only predictions"):
        labeltool.import_labels(
            predicted_project, labeltool.export(predicted_project, tmp_path / "new.csv"), "ann"
        )


def test_export_stores_each_pose_in_one_snapshot(predicted_project, write_poses, tmp_path):
    project, directory = predicted_project, predicted_project.path / "exports"
    paths = [labeltool.export(project, tmp_path / "a.json")]
    paths.append(labeltool.export(project, tmp_path / "a.txt", format="uvd", camera="cam1"))
    poses = POSES + 2 * (np.arange(4) == 3)[:, None, None]
    write_poses(project, "take", PoseRows.from_joints(0, np.nan, poses, np.ones(POSES.shape[:2])))
    paths.append(labeltool.export(project, tmp_path / "b.txt", format="uvd", camera="cam1"))
    stored_frames = [dict(np.load(path))["frames_0"].tolist() for path in directory.iterdir()]
    assert sorted(stored_frames) == [[0, 1, 2, 3], [3]]
    for path in paths[1:]:
        path.with_name(path.name + SIDECAR_SUFFIX).unlink()
        with pytest.raises(InputError, match="only predictions"):
            labeltool.import_labels(project, path, "ann", camera="cam1")


def test_import_labels_ignores_user_files_among_snapshots(predicted_project, import_text):
    labeltool.export(predicted_project, predicted_project.path / "exports" / "poses.npz")
    import_text(predicted_project, "frame,camera,joint,u,v\n0,cam0,wrist,30,20\n", plausibility_check=False)
    assert get_sources(predicted_project) == {(0, "wrist"): "placed"}


def test_import_labels_rounded_export_stays_predicted(predicted_project, tmp_path):
    path = labeltool.export(predicted_project, tmp_path / "a.csv")
    pd.read_csv(path).round(dict.fromkeys(XYZ_COLUMNS, 0)).to_csv(path)
    with pytest.raises(InputError, match="only predictions"):
        labeltool.import_labels(predicted_project, path, "ann")


def test_export_cvat_image_id_is_frame_or_matches_no_frame(project, import_text, tmp_path):
    import_text(project, format_pose_table(POSES), frames="2:")
    single_ids, multiple_ids = (
        [int(image.get("id")) for image in ElementTree.parse(path).iter("image")]
        for path in (
            labeltool.export(project, tmp_path / "a.xml", camera="cam1"),
            labeltool.export(project, tmp_path / "b.xml"),
        )
    )
    assert single_ids == [2, 3]
    assert min(multiple_ids) >= 10**9 and len(set(multiple_ids)) == 4


@pytest.mark.parametrize("embed_count", [0, 2])
def test_import_labels_sleap_crop_gives_pixels_of_original(project, tmp_path, embed_count):
    (tmp_path / "cam1").mkdir()
    files = [str(tmp_path / f"cam1/depth_{number}.png") for number in SOURCE_FRAMES]
    for file in files:
        Image.new("L", (64, 48)).save(file)
    video = sleap_io.Video.from_filename(files).crop((4, 2, 60, 46)).crop((6, 3, 40, 30))
    instance = sleap_io.Instance.from_numpy(np.array([[5.0, 6]]), sleap_io.Skeleton(["wrist"]))
    path = str(tmp_path / "a.slp")
    sleap_io.save_slp(sleap_io.Labels([sleap_io.LabeledFrame(video, 2, [instance])]), path, verbose=False)
    for index in range(embed_count):
        labels, path = sleap_io.load_slp(path), str(tmp_path / f"{index}.pkg.slp")
        sleap_io.save_slp(labels, path, embed="user", verbose=False)
    labeltool.import_labels(project, path, "ann")
    assert get_clicks(project) == [(2, Click("cam1", 15, 11))]
