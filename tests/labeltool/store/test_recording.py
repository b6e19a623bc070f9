import dataclasses
import json
import pickle
import shutil

import numpy as np
import pytest
import zarr

from labeltool import InputError, Project
from labeltool.artifacts.kinds import DETECTIONS, Content
from labeltool.engine.pipeline import Context
from labeltool.store import FORMAT_VERSION, limits
from labeltool_datasets.skeleton import HAND21
from labeltool_datasets.source import RecordingSource, ViewSource


def test_read_raw_depths_across_shards_matches_zarr(empty_scene_project, stereo_cameras):
    raw_depths = np.random.default_rng(0).integers(0, 65536, (200, 48, 64), np.uint16)
    gaps = {3, *range(64, 128)}
    view = ViewSource(stereo_cameras[0], 0.25, lambda frame: None if frame in gaps else raw_depths[frame])
    empty_scene_project.add_recording(RecordingSource("noise", 200, (view,), "left", np.arange(200) / 30))
    raw_depths[sorted(gaps)] = 0

    recording = Project.open(empty_scene_project.path).recordings["noise"]
    np.testing.assert_array_equal(recording.read_raw_depths(0, 999, 0), raw_depths)
    np.testing.assert_array_equal(recording.read_raw_depths(60, 131, 0), raw_depths[60:131])
    np.testing.assert_array_equal(zarr.open_array(recording.path / "depth-0.zarr")[:], raw_depths)
    np.testing.assert_array_equal(recording.depth(199, 0), raw_depths[199] / 4)
    assert recording.depth(199, 0).dtype == np.float32
    assert set(np.flatnonzero(~recording.is_present[:, 0])) == gaps
    assert (recording.hand, recording.timestamps[30], recording.cameras) == ("left", 1.0, stereo_cameras[:1])


def test_read_image_round_trips_color_and_infrared(empty_scene_project, make_source):
    source = make_source("seen")
    color = np.full((48, 64, 3), (200, 100, 50), np.uint8)
    infrared = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64) * 20
    readers = (lambda frame: color if frame else None, lambda frame: infrared)
    views = tuple(dataclasses.replace(v, read_image=r) for v, r in zip(source.views, readers, strict=True))
    recording = empty_scene_project.add_recording(dataclasses.replace(source, views=views))
    assert np.abs(recording.read_image(1, 0).astype(int) - color).max() <= 2
    np.testing.assert_array_equal(recording.read_image(1, 1), infrared)
    assert recording.read_image(0, 0) is None
    assert empty_scene_project.recordings["walk"].read_image(0, 0) is None


@pytest.mark.parametrize("name", ["../../up", "CON", "a:b\\c", "右\u3000手", "'; DROP TABLE edits", "WALK"])
def test_add_recording_special_characters_in_name_give_safe_key(
    empty_scene_project, make_source, make_label, name
):
    recording = empty_scene_project.add_recording(make_source(name, frames=2))
    label = dataclasses.replace(make_label(1, annotator=name), recording=name)
    empty_scene_project.labels.put([label])
    assert recording.path.parent == empty_scene_project.path / "recordings"
    assert recording.key.replace("-", "_").isidentifier() and recording.key.isascii()
    assert Project.open(empty_scene_project.path).labels.all() == [label]


def test_add_recording_failure_leaves_no_files(empty_scene_project, stereo_cameras):
    before = sorted(empty_scene_project.path.rglob("*"))
    view = ViewSource(
        stereo_cameras[0], 1.0, lambda frame: np.ones((48 if frame < 70 else 50, 64), np.uint16)
    )
    with pytest.raises(InputError, match=r"Frame 70 .* 64x50 .* 64x48"):
        empty_scene_project.add_recording(RecordingSource("bad", 80, (view,)))
    assert sorted(empty_scene_project.path.rglob("*")) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda view: {"name": "walk"}, "already has"),
        (lambda view: {"name": "two\nlines"}, "printable"),
        (lambda view: {"frame_count": 0}, "0 frames"),
        (lambda view: {"frame_count": 10**12}, "10,000,000"),
        (lambda view: {"views": (view,) * 9}, "9 views"),
        (lambda view: {"views": (view, view)}, "same name"),
        (lambda view: {"views": (dataclasses.replace(view, depth_scale=np.nan),)}, "depth scale"),
        (
            lambda view: {"views": (ViewSource(dataclasses.replace(view.camera, width=10**6), 1, None),)},
            "4096",
        ),
    ],
)
def test_add_recording_over_limit_is_rejected_before_reading(
    empty_scene_project, stereo_cameras, change, message
):
    view = ViewSource(stereo_cameras[0], 1.0, lambda frame: pytest.fail("it was read"))
    with pytest.raises(InputError, match=message):
        empty_scene_project.add_recording(
            dataclasses.replace(RecordingSource("new", 5, (view,)), **change(view))
        )


def test_create_too_many_joints_raises_input_error(tmp_path):
    skeleton = dataclasses.replace(HAND21, joints=tuple(map(str, range(limits.MAX_JOINTS + 1))))
    with pytest.raises(InputError, match="257 keypoints"):
        Project.create(tmp_path / "new", skeleton)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("damage", ["delete", "truncate", "flip"])
def test_read_raw_depths_corrupt_shard_raises_input_error(empty_scene_project, damage):
    recording = empty_scene_project.recordings["walk"]
    shard = recording.path / "depth-1.zarr" / "c.0.0.0"
    data = bytearray(shard.read_bytes())
    data[20] ^= 1
    shard.unlink()
    if damage != "delete":
        shard.write_bytes(data[:30] if damage == "truncate" else data)
    with pytest.raises(InputError, match=r"c\.0\.0\.0 is missing or damaged"):
        recording.read_raw_depths(0, 12, 1)


def test_project_moved_opens_and_contains_no_absolute_path(empty_scene_project, make_label, tmp_path):
    empty_scene_project.labels.put([make_label(2)])
    empty_scene_project.derived.write("poses/x", {"a": np.ones(2)})
    moved = Project.open(shutil.move(empty_scene_project.path, tmp_path / "né w #1?%20"))
    assert moved.labels.all() == [make_label(2)]
    assert moved.recordings["walk"].depth(2, 1)[0, 0] == 502
    assert pickle.loads(pickle.dumps(moved)).derived.read("poses/x").arrays["a"].sum() == 2
    for file in filter(lambda path: path.is_file(), moved.path.rglob("*")):
        assert tmp_path.name.encode() not in file.read_bytes()
        relative = file.relative_to(moved.path).as_posix()
        assert relative.isascii() and relative.islower() and not set(relative) & set('<>:"\\|?* ')


def test_open_newer_format_advises_upgrade(empty_scene_project):
    (empty_scene_project.path / "labeltool.json").write_text(
        json.dumps({"format_version": FORMAT_VERSION + 1})
    )
    with pytest.raises(InputError, match="Upgrade labeltool"):
        Project.open(empty_scene_project.path)


@pytest.mark.parametrize("text", ["", "[]", '{"format_version": 1}', "[" * 100_000])
def test_open_corrupt_manifest_names_file(empty_scene_project, text):
    (empty_scene_project.path / "labeltool.json").write_text(text)
    with pytest.raises(InputError, match=r"labeltool\.json cannot be read"):
        Project.open(empty_scene_project.path)


def test_create_in_nonempty_directory_raises_input_error(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="holds other files"):
        Project.create(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_set_cameras_invalidates_only_that_recordings_artifacts(
    empty_scene_project, stereo_cameras, make_source
):
    recording = empty_scene_project.recordings["walk"]
    owners = [*recording.tracks, *empty_scene_project.add_recording(make_source("other")).tracks, None]
    for owner in owners:
        Context(empty_scene_project).write(DETECTIONS, owner, Content({}, {}))
    cameras = (stereo_cameras[0], dataclasses.replace(stereo_cameras[1], translation=[1, 2, 3]))
    empty_scene_project.set_cameras(recording, cameras)
    assert recording.cameras == Project.open(empty_scene_project.path).recordings["walk"].cameras == cameras
    assert [DETECTIONS.read(empty_scene_project, owner) is None for owner in owners] == [True, False, False]
    with pytest.raises(InputError, match="left, right"):
        empty_scene_project.set_cameras("walk", stereo_cameras[::-1])


def test_recordings_lookup_finds_recording_added_by_other_process(empty_scene_project, make_source):
    Project.open(empty_scene_project.path).add_recording(make_source("later", frames=3))
    assert empty_scene_project.recordings["later"].frame_count == 3
    with pytest.raises(InputError, match="It has: walk, later"):
        empty_scene_project.recordings["never"]
