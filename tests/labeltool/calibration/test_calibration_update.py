"""Labels, take-away copies and artifacts after a change of a recording's cameras or lags."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import sleap_io

import labeltool
from labeltool import Click, InputError, JointLabel, Project
from labeltool.artifacts.kinds import DETECTIONS, POSES, Content
from labeltool.calibration.update import format_rig_change, update_rig
from labeltool.engine.label_observations import read_observations
from labeltool.engine.pipeline import Context
from labeltool_datasets.rig import Rig

CLICKED_JOINTS = {"wrist": JointLabel((0.0, 0.0, 500.0), (Click("right", 31.5, 23.5),))}


@pytest.fixture
def project(empty_scene_project):
    return empty_scene_project


def translate_camera(camera, x):
    """Return `camera` translated by `x` mm along the world x axis."""
    return replace(camera, translation=camera.translation - camera.rotation @ [x, 0, 0])


def set_lag(project, lag):
    recording = project.recordings["walk"]
    return " ".join(format_rig_change(update_rig(project, recording, replace(recording.rig, lags=(0, lag)))))


def get_lags(project, name="walk"):
    return Project(project.path).recordings[name].rig.lags


def make_take_away(project, frame):
    project.queue.extend([("walk", frame)])
    labeltool.split(project, ["ann"])
    return labeltool.take_away(project, "ann", project.path.parent / "away")


def test_take_away_after_calibration_keeps_drafts_and_lags(tmp_path, make_source, make_label, stereo_cameras):
    project = Project.create(tmp_path / "project")
    project.add_recording(replace(make_source(), file_numbering={"patterns": ["d/"], "steps": [[1, 12]]}))
    set_lag(project, 2)
    project.labels.put([make_label(3, joints=CLICKED_JOINTS, state="draft")])
    project.set_cameras(
        "walk", Rig.from_cameras([translate_camera(camera, 50) for camera in stereo_cameras], lags=(0, 2))
    )
    take_away_copy = make_take_away(project, 3)
    (draft,) = take_away_copy.labels.all()
    assert draft.joints["wrist"].position == pytest.approx((50, 0, 500))
    assert (
        take_away_copy.recordings["walk"].read_raw_depths(0, 12, 1)[:, 0, 0].tolist()
        == [0] * 3 + [505] + [0] * 8
    )

    # File numbers start at 1, so d6.png is frame 5.
    (tmp_path / "a.xml").write_text(
        '<annotations><image name="d6.png"><points label="thumb_tip" points="30,20"/></image></annotations>'
    )
    labeltool.import_labels(take_away_copy, tmp_path / "a.xml", "ann", camera="right")
    assert labeltool.merge(project, take_away_copy).notes == []
    (label,) = project.labels.all()
    assert (label.frame, label.state) == (3, "confirmed")
    assert label.joints["wrist"].position == pytest.approx((50, 0, 500))


def test_update_rig_with_pending_assignment_or_undone_click_keeps_lags(project, make_label):
    take_away_copy = make_take_away(project, 3)
    assert "assigned frames are unfinished" in set_lag(project, 2)
    assert get_lags(project) == (0, 0)
    take_away_copy.labels.put([make_label(3)])
    labeltool.merge(project, take_away_copy)
    assert "paired again" in set_lag(project, 2) and get_lags(project) == (0, 2)
    project.labels.put([make_label(4, joints=CLICKED_JOINTS)])
    project.labels.undo("ann")
    assert "have clicked" in set_lag(project, 1) and get_lags(project) == (0, 2)


def test_merge_clicks_with_different_lags_is_rejected(project, make_label, tmp_path):
    other = Project(shutil.copytree(project.path, tmp_path / "other"))
    set_lag(project, 2)
    assert "another calibration" in labeltool.merge(project, other).notes[0]
    label = make_label(3, joints=CLICKED_JOINTS)
    other.labels.put([label])
    with pytest.raises(InputError, match="clicks in right would refer to other images"):
        labeltool.merge(project, other)
    assert project.labels.all() == []
    labeltool.calibrate(project, revert=True)
    labeltool.merge(project, other)
    assert project.labels.all() == [label]


def test_merge_separately_calibrated_copy_converts_its_labels(project, make_label, stereo_cameras, tmp_path):
    other, third = (Project(shutil.copytree(project.path, tmp_path / name)) for name in ("other", "third"))
    opened_before_merge = Project(project.path)
    other.set_cameras("walk", [translate_camera(camera, 100) for camera in stereo_cameras])
    clicks = tuple(Click(camera.name, 31.5, 23.5) for camera in stereo_cameras)
    other.labels.put(
        [make_label(0, x=130), make_label(1, joints={"wrist": JointLabel((100, 0, 500), clicks)})]
    )
    labeltool.merge(project, other)
    labeltool.merge(third, project)
    for each in (project, third, opened_before_merge):
        positions = [label.joints["wrist"].position for label in each.labels.all()]
        np.testing.assert_allclose(positions, [(30, 0, 500), (0, 0, 500)], atol=1e-6)
    assert project.recordings["walk"].previous_rig is None


def test_merge_copy_with_other_depth_scale_is_converted_or_refused(make_source, make_label, tmp_path):
    source = make_source()
    views = tuple(replace(view, depth_scale=2.0) for view in source.views[:1])
    for name, shift in (("same-cameras", 0), ("other-cameras", 100)):
        ours, other = (Project.create(tmp_path / f"{name}-{index}") for index in range(2))
        ours.add_recording(replace(source, views=source.views[:1]))
        other.add_recording(
            replace(source, views=(replace(views[0], camera=translate_camera(views[0].camera, shift)),))
        )
        other.labels.put([make_label(0, joints={"wrist": JointLabel((shift + 20.0, 0.0, 1000.0))})])
        if shift:
            labeltool.merge(ours, other)
            assert ours.labels.all()[0].joints["wrist"].position == pytest.approx((10, 0, 500))
        else:
            with pytest.raises(InputError, match="another --depth-scale"):
                labeltool.merge(ours, other)


def test_merge_clicks_of_missing_lagged_recording_is_rejected(project, make_source, make_label):
    other = Project.create(project.path.parent / "other")
    for target in (other, project):
        target.add_recording(make_source("run"))
    set_lag(project, 2)
    project.labels.put([make_label(3, joints=CLICKED_JOINTS)])
    with pytest.raises(InputError, match="Import it first"):
        labeltool.merge(other, project)


def test_revert_restores_last_posed_rig_of_one_recording(project, make_source, stereo_cameras):
    project.add_recording(make_source("run"))
    project.set_cameras("run", Rig.from_cameras(stereo_cameras, lags=(0, 2)))
    for second in (replace(stereo_cameras[1], posed=False), translate_camera(stereo_cameras[1], 5)):
        project.set_cameras("walk", [stereo_cameras[0], second])
    with pytest.raises(InputError, match="--recording"):
        labeltool.calibrate(project, revert=True)
    labeltool.calibrate(project, "walk", revert=True)
    assert project.recordings["walk"].cameras == stereo_cameras
    assert get_lags(project, "run") == (0, 2)


def test_hint_follows_moved_cameras_unless_they_disagree(project, make_label, stereo_cameras):
    in_both, in_left = (0.0, 0.0, 500.0), (0.0, 0.0, 900.0)
    project.labels.put([make_label(0, hint=in_both), make_label(1, hint=in_left)])
    for shifts, expected in (((200, 210), pytest.approx((205, 0, 500))), ((200, 0), None)):
        project.set_cameras("walk", list(map(translate_camera, stereo_cameras, shifts, strict=True)))
        assert [label.hint for label in project.labels.all()] == [
            expected,
            pytest.approx((200, 0, 900)),
        ]


def test_lag_change_invalidates_artifacts(project, make_label):
    project.labels.put([make_label(0)])
    (track,) = project.recordings["walk"].tracks
    context, other = Context(project), Project(project.path)
    before = read_observations(project, track).label_hashes
    context.write(POSES, track, Content({}, {}))
    assert POSES.read(project, track)
    with pytest.raises(InputError, match="changed the calibration"), context.open_entry(DETECTIONS, track):
        set_lag(other, 2)
    (other_track,) = other.recordings["walk"].tracks
    assert read_observations(other, other_track).label_hashes != before
    assert POSES.read(other, other_track) is None


def test_import_labels_on_source_video_applies_lag(project, tmp_path, capsys):
    set_lag(project, 2)
    video = sleap_io.Video("right.mp4", open_backend=False)
    skeleton = sleap_io.Skeleton(["wrist"])
    frames = [
        sleap_io.LabeledFrame(video, index, [sleap_io.Instance.from_numpy(np.array([[30.0, 20]]), skeleton)])
        for index in (1, 5)
    ]
    sleap_io.save_slp(sleap_io.Labels(frames), str(tmp_path / "a.slp"), verbose=False)
    labeltool.import_labels(project, tmp_path / "a.slp", "ann")
    assert "1 images were left out" in capsys.readouterr().err
    # Exported images are named by project frame, so no lag applies.
    labeltool.import_labels(project, labeltool.export(project, tmp_path / "b.xml"), "bob")
    assert [(label.frame, label.annotator) for label in project.labels.all()] == [
        (3, "ann"),
        (3, "bob"),
    ]


def test_unposed_camera_rejects_3d_import_and_export(project, make_label, stereo_cameras, tmp_path):
    project.labels.put([make_label(0)])
    project.set_cameras("walk", [stereo_cameras[0], replace(stereo_cameras[1], posed=False)])
    with pytest.raises(InputError, match="has no pose"):
        labeltool.export(project, tmp_path / "a.txt", camera="right")
    (tmp_path / "a.txt").write_text("30 20 500 " * 21)
    with pytest.raises(InputError, match="has no pose"):
        labeltool.import_labels(project, tmp_path / "a.txt", "ann", camera="right")
