"""Changing a recording's handedness through the API and the command line."""

import errno
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

import labeltool
from labeltool import InputError, Project
from labeltool.store import atomic_io


def stub_detected_handedness(monkeypatch, hand):
    entry = hand and SimpleNamespace(meta={"handedness": hand})
    monkeypatch.setattr(
        "labeltool.artifacts.track_names.DETECTIONS", SimpleNamespace(read=lambda *_, **__: entry)
    )


def get_handedness(project):
    return {name: recording.hand for name, recording in project.recordings.items()}


@pytest.mark.parametrize(
    ("hand", "expected"), [("left", "left"), ("RIGHT", "right"), ("auto", None), (None, None)]
)
def test_set_handedness_valid_value_is_stored(empty_scene_project, hand, expected):
    labeltool.set_handedness(empty_scene_project, "right" if expected == "left" else "left")
    assert labeltool.set_handedness(empty_scene_project, hand) == ["walk"]
    assert (
        get_handedness(empty_scene_project)
        == get_handedness(Project(empty_scene_project.path))
        == {"walk": expected}
    )
    assert labeltool.status(empty_scene_project)["recordings"][0]["hand"] == expected
    assert labeltool.check(empty_scene_project) == []


def test_set_handedness_named_recording_leaves_the_others(empty_scene_project, make_source):
    empty_scene_project.add_recording(make_source("run"))
    labeltool.set_handedness(empty_scene_project, "left", "run")
    assert get_handedness(empty_scene_project) == {"walk": None, "run": "left"}


def test_set_handedness_no_recording_name_includes_new_imports(empty_scene_project, make_source):
    Project(empty_scene_project.path).add_recording(make_source("run"))
    labeltool.set_handedness(empty_scene_project, "right")
    assert get_handedness(empty_scene_project) == {"walk": "right", "run": "right"}


@pytest.mark.parametrize(
    ("hand", "recording", "message"),
    [
        ("both", None, "'both'. Pass left or right, or auto"),
        ("", None, "Pass left or right"),
        (True, None, "Pass left or right"),
        ("left", "run", "no recording 'run'. It has: walk"),
    ],
)
def test_set_handedness_bad_input_raises_input_error(empty_scene_project, hand, recording, message):
    with pytest.raises(InputError, match=message):
        labeltool.set_handedness(empty_scene_project, hand, recording)
    assert get_handedness(empty_scene_project) == {"walk": None}


def test_set_handedness_empty_project_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="Import one first"):
        labeltool.set_handedness(Project.create(tmp_path), "left")


def test_set_handedness_failed_write_keeps_the_manifest(empty_scene_project, monkeypatch):
    def raise_disk_full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    directory = empty_scene_project.recordings["walk"].path
    expected_files = set(directory.iterdir())
    monkeypatch.setattr(atomic_io, "sync_file", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        labeltool.set_handedness(empty_scene_project, "left")
    assert get_handedness(empty_scene_project) == {"walk": None}
    assert set(directory.iterdir()) == expected_files


def test_set_handedness_released_project_keeps_the_other_fields(tmp_path):
    with ZipFile(Path(__file__).parents[2] / "data" / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    manifest = Project(tmp_path).recordings["walk"].path / "recording.json"
    expected = json.loads(manifest.read_text()) | {"tracks": [{"id": 0, "hand": "left", "subject": None}]}
    del expected["hand"]
    expected["views"] = [view | {"color_camera": None} for view in expected["views"]]
    labeltool.set_handedness(tmp_path, "left")
    assert json.loads(manifest.read_text()) == expected
    assert labeltool.check(tmp_path) == []


def test_set_handedness_interleaved_with_set_cameras_keeps_both(empty_scene_project, stereo_cameras):
    other = Project(empty_scene_project.path)
    labeltool.set_handedness(empty_scene_project, "right")
    other.set_cameras(
        "walk", [stereo_cameras[0], replace(stereo_cameras[1], translation=stereo_cameras[1].translation + 5)]
    )
    assert get_handedness(empty_scene_project) == {"walk": "right"}
    labeltool.set_handedness(empty_scene_project, "left")
    recording = Project(empty_scene_project.path).recordings["walk"]
    assert (recording.hand, len(recording.rigs)) == ("left", 2)


def test_recording_hand_unchanged_mtime_gives_the_present_value(empty_scene_project):
    recording = empty_scene_project.recordings["walk"]
    for hand in ("left", "right", None, "right", "left", None):
        labeltool.set_handedness(empty_scene_project.path, hand)
        os.utime(recording.path / "recording.json", (0, 0))
        assert recording.hand == hand


def test_check_invalid_stored_hand_names_the_field(empty_scene_project):
    manifest = empty_scene_project.recordings["walk"].path / "recording.json"
    atomic_io.write_json(
        manifest, atomic_io.read_json(manifest) | {"tracks": [{"id": 0, "hand": "both", "subject": None}]}
    )
    (problem,) = labeltool.check(empty_scene_project)
    assert "recording.json" in problem and "\"hand\" is 'both'" in problem


def test_set_hand_command_other_process_updates_an_open_project(empty_scene_project, run_cli):
    recording = empty_scene_project.recordings["walk"]
    assert recording.hand is None
    result = run_cli("set-hand", empty_scene_project.path, "left", "--recording", "walk")
    assert (result.returncode, recording.hand) == (0, "left")
    assert "walk: handedness is left" in result.stdout
    result = run_cli("set-hand", empty_scene_project.path, "both")
    assert (result.returncode, recording.hand) == (1, "left")
    assert run_cli("set-hand", empty_scene_project.path, "auto").returncode == 0
    assert recording.hand is None


def test_restore_earlier_backup_keeps_the_handedness(empty_scene_project):
    backup = empty_scene_project.backups.make()
    labeltool.set_handedness(empty_scene_project, "left")
    labeltool.restore(empty_scene_project, backup)
    assert get_handedness(empty_scene_project) == {"walk": "left"}


@pytest.mark.parametrize(
    ("project_hand", "detected_side", "copy_hand", "note_count"),
    [
        ("left", None, "right", 1),
        (None, "left", "right", 1),
        (None, "right", "right", 0),
        ("left", "right", "left", 0),
        ("left", None, None, 0),
    ],
)
def test_merge_any_handedness_adds_labels_and_keeps_the_projects_value(
    empty_scene_project, make_label, tmp_path, monkeypatch, project_hand, detected_side, copy_hand, note_count
):
    stub_detected_handedness(monkeypatch, detected_side)
    copy = Project(shutil.copytree(empty_scene_project.path, tmp_path / "copy"))
    copy.labels.put([make_label(3)])
    labeltool.set_handedness(empty_scene_project, project_hand)
    labeltool.set_handedness(copy, copy_hand)
    merged = labeltool.merge(empty_scene_project, copy)
    assert empty_scene_project.labels.all() == [make_label(3)]
    assert get_handedness(empty_scene_project) == {"walk": project_hand}
    assert ["set-hand" in note for note in merged.notes] == [True] * note_count


@pytest.mark.parametrize(("hand", "expected"), [("left", "left"), (None, "right")])
def test_take_away_detected_right_hand_prefers_the_stored_handedness(
    empty_scene_project, tmp_path, monkeypatch, hand, expected
):
    detections = SimpleNamespace(handedness="right", detected_frames=np.array([2]), centers=np.zeros((12, 3)))
    (detections.track,) = empty_scene_project.recordings["walk"].tracks
    detections.identity = None
    stub_detected_handedness(monkeypatch, "right")
    monkeypatch.setattr("labeltool.collaboration.subset_export.load_detections", lambda *_: detections)
    empty_scene_project.queue.extend([("walk", 2)])
    labeltool.set_handedness(empty_scene_project, hand)
    assert get_handedness(labeltool.take_away(empty_scene_project, "bob", tmp_path / "copy")) == {
        "walk": expected
    }


def test_import_recording_repeated_after_a_change_keeps_the_handedness(tmp_path, capsys):
    (source := tmp_path / "take").mkdir()
    for frame in range(2):
        Image.fromarray(np.full((48, 64), 500, np.uint16)).save(source / f"{frame}.png")
    options = {"intrinsics": "200,200,31.5,23.5", "hand": "right", "find_hands": False}
    labeltool.import_recording(tmp_path / "project", source, **options)
    labeltool.set_handedness(tmp_path / "project", "left")
    labeltool.import_recording(tmp_path / "project", source, **options)
    assert get_handedness(Project(tmp_path / "project")) == {"take": "left"}
    assert "keeps its handedness, left" in capsys.readouterr().err
