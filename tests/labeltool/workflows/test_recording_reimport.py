"""Source numbers, and importing a recording again or removing it while keeping its labels."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import labeltool
from labeltool import Click, InputError, JointLabel, Label, Project
from labeltool.calibration.update import update_rig
from labeltool.editor.session import Session
from labeltool.store.click_resolution import resolve_clicks
from labeltool.store.recording_edits import copy_missing_properties
from labeltool.store.recording_replacement import replace_recording
from labeltool.store.source_matching import match_source
from labeltool_datasets.color_camera import make_aligned_color_camera
from labeltool_datasets.filenames import FileNumberIndex
from labeltool_datasets.rig import Rig

POSITION = (10.0, -5.0, 505.0)


def write_images(directory, numbers, base_depth=500):
    """Write planes at `base_depth` plus each file's number."""
    directory.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        Image.fromarray(np.full((48, 64), base_depth + number, np.uint16)).save(directory / f"d{number}.png")


def import_take(tmp_path, **options):
    options = {"intrinsics": "200,200,31.5,23.5", "find_hands": False} | options
    (recording,) = labeltool.import_recording(tmp_path / "project", tmp_path / "take", **options)
    return recording


def put_label(tmp_path, frame, camera="take"):
    """Label `frame` with a click 10 mm behind the surface and a joint without clicks."""
    project = Project(tmp_path / "project")
    clicked = resolve_clicks(project.recordings["take"], frame, [Click(camera, 31.5, 23.5)], 10)
    project.labels.put([Label("take", frame, "ann", {"wrist": clicked, "thumb_tip": JointLabel(POSITION)})])
    return read_label(tmp_path)


def read_label(tmp_path):
    (label,) = Project(tmp_path / "project").labels.all()
    return label


def move_world(camera, rotation, translation):
    """Return `camera` for the world frame in which old points are at `rotation @ point + translation`."""
    new_rotation = camera.rotation @ rotation.T
    return replace(camera, rotation=new_rotation, translation=camera.translation - new_rotation @ translation)


def test_import_frames_that_every_camera_lacks_are_reported_and_numbered(tmp_path, capsys):
    write_images(tmp_path / "take", [1, 2, 3, 10, 11])
    assert import_take(tmp_path).source_numbers.tolist() == [1, 2, 3, 10, 11]
    stderr = capsys.readouterr().err
    assert "every camera lacks images before frame 3 (number 3 to 10)" in stderr
    assert "Frames 0 to 4 are the source numbers 1 to 11" in stderr


@pytest.mark.parametrize("pair_by", ["time", "start", "number", "order"])
def test_import_any_pairing_keeps_source_numbers_and_timestamps(tmp_path, capsys, pair_by):
    numbers, times = [4, 5, 6, 9], [7.0, 7.1, 7.2, 7.5]
    write_images(tmp_path / "take/depth", numbers, 5000)
    lines = (f"{time} depth/d{number}.png\n" for time, number in zip(times, numbers, strict=True))
    (tmp_path / "take/depth.txt").write_text("".join(lines))
    recording = import_take(tmp_path, pair_by=pair_by)
    assert recording.source_numbers.tolist() == numbers
    assert recording.timestamps == pytest.approx(times)
    assert FileNumberIndex(recording.file_numbering).get_frame_index("d9.png") == 3
    stderr = capsys.readouterr().err
    assert "before frame 3 (0.300 s)" in stderr and "0.2 mm per stored value (the format's default)" in stderr


def test_import_views_with_different_numbers_keeps_first_and_matches_no_file_name(tmp_path):
    write_images(tmp_path / "take/a", [5, 6, 7])
    write_images(tmp_path / "take/b", [6, 7, 8])
    recording = import_take(tmp_path, pair_by="order")
    assert recording.source_numbers.tolist() == [5, 6, 7]
    assert FileNumberIndex(recording.file_numbering).get_frame_index("d6.png") is None


def test_reimport_repaired_images_fills_gap_and_keeps_undo(tmp_path):
    write_images(tmp_path / "take", range(4))
    (tmp_path / "take/d0.png").write_bytes(b"truncated")
    assert not import_take(tmp_path).is_present[0, 0]
    label = put_label(tmp_path, 2)
    for number, base_depth in ((0, 500), (3, 700)):
        write_images(tmp_path / "take", [number], base_depth)
        assert import_take(tmp_path).depth(number, 0)[0, 0] == base_depth + number
    assert read_label(tmp_path) == label and labeltool.check(tmp_path / "project") == []
    assert Project(tmp_path / "project").labels.undo("ann") == [("take", 2)]


def test_reimport_with_lost_image_is_refused(tmp_path):
    write_images(tmp_path / "take", range(4))
    import_take(tmp_path)
    (tmp_path / "take/d1.png").write_bytes(b"truncated")
    with pytest.raises(InputError, match="lacks 1 images of take"):
        import_take(tmp_path, depth_scale=2)
    assert Project(tmp_path / "project").recordings["take"].depth(1, 0)[0, 0] == 501


@pytest.mark.parametrize("is_float", [False, True])
def test_reimport_corrected_depth_scale_rescales_labels(tmp_path, is_float):
    if is_float:
        (tmp_path / "take").mkdir()
        np.save(tmp_path / "take/0.npy", np.full((48, 64), 500, np.float32))
    else:
        write_images(tmp_path / "take", [0])
    import_take(tmp_path, depth_scale=1)
    original = put_label(tmp_path, 0)
    assert import_take(tmp_path, depth_scale=2).depth(0, 0)[0, 0] == 1000
    joints = read_label(tmp_path).joints
    assert joints["wrist"].position == pytest.approx((0, 0, 1010))
    assert joints["thumb_tip"].position == pytest.approx(2 * np.array(POSITION))
    import_take(tmp_path, depth_scale=1)
    assert read_label(tmp_path) == original


def test_reimport_restored_files_moves_labels_and_queue_with_their_images(tmp_path):
    write_images(tmp_path / "take", [0, 1, 4, 5])
    import_take(tmp_path)
    label = put_label(tmp_path, 2)
    Project(tmp_path / "project").queue.extend([("take", 3)])
    write_images(tmp_path / "take", [2, 3])
    assert import_take(tmp_path).frame_count == 6
    assert read_label(tmp_path) == replace(label, frame=4)
    assert Project(tmp_path / "project").queue.get_pending_frames() == [("take", 5)]
    assert labeltool.check(tmp_path / "project") == []


def test_reimport_restored_files_keeps_later_calibration(tmp_path):
    write_images(tmp_path / "take", [0, 1, 5, 6])
    camera = replace(import_take(tmp_path).cameras[0], fx=210)
    Project(tmp_path / "project").set_cameras("take", [camera])
    label = put_label(tmp_path, 2)
    write_images(tmp_path / "take", [2, 3, 4])
    for _ in range(2):
        assert import_take(tmp_path).cameras == (camera,)
        assert read_label(tmp_path) == replace(label, frame=5)


@pytest.mark.parametrize("format", ["deeplabcut", "anipose", "coco"])
def test_import_labels_export_from_before_renumbering_never_labels_another_image(tmp_path, format):
    write_images(tmp_path / "take", [0, 1, 5, 6])
    import_take(tmp_path)
    put_label(tmp_path, 2)
    project_path, suffix = tmp_path / "project", ".json" if format == "coco" else ".csv"
    old_path = labeltool.export(project_path, tmp_path / f"old{suffix}", format=format, people_only=True)
    write_images(tmp_path / "take", [2, 3, 4])
    import_take(tmp_path)
    new_path = labeltool.export(project_path, tmp_path / f"new{suffix}", format=format, people_only=True)
    if format == "coco":
        labeltool.import_labels(project_path, old_path, "bob")
    else:
        with pytest.raises(InputError, match="frame 2 of 'take' was another image"):
            labeltool.import_labels(project_path, old_path, "bob")
    labeltool.import_labels(project_path, new_path, "bob")
    assert {label.frame for label in Project(project_path).labels.all()} == {5}


def test_unaligned_color_survives_reimport_and_merge(tmp_path, make_source):
    source = make_source("take", 2)
    views = tuple(
        replace(
            view,
            read_image=lambda _, view=view: np.zeros((view.camera.height, view.camera.width, 3), np.uint8),
            color_camera=make_aligned_color_camera(view.camera),
        )
        for view in source.views
    )
    source = replace(source, views=views)
    project, other = (Project.create(tmp_path / name) for name in ("project", "other"))
    recording, aligned = project.add_recording(source), other.add_recording(source)
    labeltool.set_color_alignment(project, "unaligned")
    recording = replace_recording(project, recording, match_source(recording, source))
    assert not any(recording.color_cameras)
    copy_missing_properties(aligned, recording)
    assert not any(recording.color_cameras) and all(recording.is_color_unaligned)


def test_put_label_after_reimport_by_another_program_is_refused(tmp_path):
    write_images(tmp_path / "take", [0, 1, 5, 6])
    import_take(tmp_path)
    outdated_project = Project(tmp_path / "project")
    write_images(tmp_path / "take", [2, 3, 4])
    import_take(tmp_path)
    with pytest.raises(InputError, match="imported it again"):
        outdated_project.labels.put([Label("take", 2, "ann", {"wrist": JointLabel(POSITION)})])


def test_reimport_swapped_camera_names_moves_clicks_with_their_images(tmp_path):
    write_images(tmp_path / "take/a", range(3))
    write_images(tmp_path / "take/b", range(3), 600)
    import_take(tmp_path)
    put_label(tmp_path, 1, "a")
    import_take(tmp_path, cameras="b,a")
    assert read_label(tmp_path).joints["wrist"] == JointLabel((0, 0, 511), (Click("b", 31.5, 23.5),))


def test_reimport_other_pairing_of_clicked_view_is_refused(tmp_path):
    write_images(tmp_path / "take/a", range(4))
    write_images(tmp_path / "take/b", range(1, 5), 600)
    import_take(tmp_path)
    label = put_label(tmp_path, 2, "b")
    with pytest.raises(InputError, match="clicks in b"):
        import_take(tmp_path, pair_by="order")
    assert read_label(tmp_path) == label


def test_reimport_corrected_hand_applies_it(tmp_path):
    write_images(tmp_path / "take", range(2))
    import_take(tmp_path, hand="right")
    assert import_take(tmp_path, hand="left").hand == "left"


def test_reimport_new_world_origin_exports_transformed_labels(tmp_path, capsys):
    write_images(tmp_path / "take", range(2))
    for x in (0, 100):
        matrix = json.dumps([[200, 0, 31.5], [0, 200, 23.5], [0, 0, 1]])
        (tmp_path / "rig.toml").write_text(
            f'[cam_0]\nname = "take"\nmatrix = {matrix}\ndistortions = [0]\nrotation = [0, 0, 0]\n'
            f"translation = [{x}, 0, 0]"
        )
        import_take(tmp_path, intrinsics=None, calibration=tmp_path / "rig.toml")
        if x == 0:
            put_label(tmp_path, 0)
    assert "1 keypoints without clicks were transformed" in capsys.readouterr().err
    table = pd.read_csv(labeltool.export(tmp_path / "project", tmp_path / "out.csv", people_only=True))
    assert (table.wrist_x[0], table.thumb_tip_x[0]) == pytest.approx((-100, -90))


def test_update_rig_transforms_keeps_or_omits_joints_without_clicks(
    empty_scene_project, make_label, stereo_cameras
):
    project, (left, right) = empty_scene_project, stereo_cameras
    project.labels.put([make_label(0, joints={"wrist": JointLabel(POSITION)})])
    rotation, shift = Rotation.from_euler("z", 90, degrees=True).as_matrix(), np.array([0, 0, 100.0])

    def apply_cameras(*cameras):
        change = update_rig(project, project.recordings["walk"], Rig.from_cameras(cameras))
        return change, project.labels.get("walk", 0, "ann").joints

    change, joints = apply_cameras(*(move_world(camera, rotation, shift) for camera in stereo_cameras))
    assert change["joints_transformed"] == 1 and joints["wrist"].position == pytest.approx((5, 10, 605))
    change, joints = apply_cameras(move_world(left, rotation, shift), move_world(right, rotation, -shift))
    assert (change["joints_omitted"], joints) == (1, {})
    _, joints = apply_cameras(left, move_world(right, rotation, shift))
    assert joints["wrist"].position == POSITION


def test_remove_recording_is_reverted_by_restore_or_import(tmp_path):
    write_images(tmp_path / "take", range(2))
    import_take(tmp_path)
    label, project = put_label(tmp_path, 0), Project(tmp_path / "project")
    project.queue.extend([("take", 1)])
    labeltool.remove_recording(project, "take")
    status = labeltool.status(project)
    assert (status["recordings"], status["labelled"], status["queued"]) == ([], 0, 0)
    assert labeltool.check(project) == []
    labeltool.restore_recording(project, "take")
    assert read_label(tmp_path) == label
    labeltool.remove_recording(project, "take")
    import_take(tmp_path, depth_scale=2)
    assert read_label(tmp_path).joints["wrist"].position == pytest.approx((0, 0, 1010))


def test_import_after_permanent_removal_shows_no_label_of_unknown_calibration(tmp_path):
    write_images(tmp_path / "take", range(2))
    import_take(tmp_path)
    put_label(tmp_path, 0)
    shutil.rmtree(labeltool.remove_recording(tmp_path / "project", "take"))
    with pytest.raises(InputError, match="has no recording 'take'"):
        labeltool.restore_recording(tmp_path / "project", "take")
    import_take(tmp_path, depth_scale=2)
    assert Project(tmp_path / "project").labels.all() == [] == labeltool.check(tmp_path / "project")


def test_reimport_new_timestamps_or_source_numbers_stores_them(tmp_path, capsys):
    for numbers, times in (([0, 1], [7.0, 7.1]), ([0, 1], [8.0, 8.5]), ([4, 5], [8.0, 8.5])):
        write_images(tmp_path / "take/depth", numbers, 5000 - numbers[0])
        lines = (f"{time} depth/d{number}.png\n" for time, number in zip(times, numbers, strict=True))
        (tmp_path / "take/depth.txt").write_text("".join(lines))
        recording = import_take(tmp_path)
        assert (recording.source_numbers.tolist(), recording.timestamps.tolist()) == (numbers, times)
    assert "already in the project" not in capsys.readouterr().err
    import_take(tmp_path)
    assert "already in the project" in capsys.readouterr().err


def test_match_source_repaired_color_image_is_a_change(tmp_path, make_source):
    source = make_source("take", 2)

    def add_color(*values):
        images = [value and np.full((8, 8, 3), value, np.uint8) for value in values]
        return replace(source, views=tuple(replace(v, read_image=images.__getitem__) for v in source.views))

    recording = Project.create(tmp_path / "project").add_recording(add_color(50, None))
    assert match_source(recording, add_color(50, None)).is_unchanged(compare_all_frames=True)
    assert not match_source(recording, add_color(50, 60)).is_unchanged(compare_all_frames=False)
    assert not match_source(recording, add_color(90, None)).is_unchanged(compare_all_frames=True)


def test_undo_label_import_of_removed_or_renumbered_recording_changes_nothing(tmp_path):
    write_images(tmp_path / "take", [0, 1, 5, 6])
    import_take(tmp_path)
    project = Project(tmp_path / "project")
    project.labels.put_import("ann", lambda: [Label("take", 2, "ann", {"wrist": JointLabel(POSITION)})])
    labeltool.remove_recording(project, "take")
    for new_numbers, frame in (([], 2), ([2, 3, 4], 5)):
        if new_numbers:
            write_images(tmp_path / "take", new_numbers)
            import_take(tmp_path)
        revision = project.labels.revision
        with pytest.raises(InputError, match="has been removed, or imported again"):
            labeltool.undo_label_import(project.path, "ann")
        assert project.labels.revision == revision
        import_take(tmp_path)
        assert read_label(tmp_path).frame == frame


@pytest.mark.parametrize("new_numbers", [[1], [2, 3, 4], []], ids=["repaired", "renumbered", "removed"])
def test_session_recording_changed_by_another_program_is_reported_and_keeps_labels(tmp_path, new_numbers):
    write_images(tmp_path / "take", [0, 1, 5, 6])
    import_take(tmp_path)
    label, session, messages = put_label(tmp_path, 2), Session(Project(tmp_path / "project"), "ann"), []
    session.events.message_posted.connect(messages.append)
    session.navigator.go_to(2)
    if new_numbers:
        write_images(tmp_path / "take", new_numbers, 700)
        import_take(tmp_path)
    else:
        labeltool.remove_recording(tmp_path / "project", "take")
        with pytest.raises(InputError, match="has removed 'take'"):
            session.refresh()
        assert len(session.recording.tracks) == 1  # The widgets read them to repaint.
    session.project.recordings.rescan()
    with pytest.raises(InputError, match="this edit was not saved"):
        session.label_editor.mark_no_hand()
    import_take(tmp_path)
    for _ in range(2):
        session.refresh()
    assert len(messages) == 1 and "imported 'take' again" in messages[0]
    assert all(session.recording.depth(number, 0)[0, 0] == 700 + number for number in new_numbers)
    session.navigator.go_to(read_label(tmp_path).frame)
    assert session.label.joints == label.joints
    session.label_editor.mark_no_hand()
    assert read_label(tmp_path).state == "no_hand"
    session.background_thread.close()
