"""Adding, removing and swapping tracks, through the Python API and the commands."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import labeltool
from labeltool import InputError, JointLabel, Project
from labeltool.cli import app
from labeltool.store import evaluation_log
from labeltool.store.recording_edits import add_track


@pytest.fixture
def project(empty_scene_project, make_label):
    """The project with "walk", whose tracks are 0, "right", and 1, "left". x is 10 * track + frame."""
    project = empty_scene_project
    labeltool.set_handedness(project, "right")
    add_track(project.recordings["walk"], "left", track_id=1)
    instances = [(1, 0, "ann"), (3, 0, "ann"), (3, 1, "bob"), (4, 1, "ann"), (5, 0, "ann")]
    project.labels.put(
        make_label(frame, annotator, 10.0 * track + frame, track=track)
        for frame, track, annotator in instances
    )
    return project


def describe_labels(project):
    return [
        (label.frame, label.track, label.annotator, label.joints["wrist"].position[0])
        for label in project.labels.all()
    ]


def list_track_ids(project):
    return [track.id for track in project.recordings["walk"].tracks]


def test_remove_first_track_hides_its_labels_until_undo(project, make_label):
    original = describe_labels(project)
    labeltool.remove_track(project.path, "right", annotator="ann")
    recording = project.recordings["walk"]
    assert list_track_ids(project) == [1] and recording.read_removed_track_ids() == {0}
    assert describe_labels(project) == [(3, 1, "bob", 13), (4, 1, "ann", 14)]
    assert recording.hand == "left" and labeltool.status(project)["labelled"] == 2
    assert labeltool.check(project) == []
    with pytest.raises(InputError, match=r"Track 0 of 'walk' has been removed.*track restore"):
        project.labels.put([make_label(7)])
    project.labels.undo("ann")
    assert list_track_ids(project) == [0, 1] and describe_labels(project) == original
    project.labels.redo("ann")
    assert list_track_ids(project) == [1]
    labeltool.restore_track(project, 0, annotator="bob")
    assert describe_labels(project) == original


def test_last_track_is_never_removed(project):
    added = labeltool.add_track(project, annotator="bob")
    for name in ("left", "right"):
        labeltool.remove_track(project, name, annotator="ann")
    revision = project.labels.revision
    with pytest.raises(InputError, match="last track of 'walk'"):
        labeltool.remove_track(project, "hand", annotator="ann")
    with pytest.raises(InputError, match="last track of 'walk'"):
        labeltool.undo_track_edit(project, "bob")
    assert list_track_ids(project) == [added.id] and project.labels.revision == revision


def test_merge_applies_removal_and_restoration(project, tmp_path):
    other = Project(shutil.copytree(project.path, tmp_path / "other"))
    labeltool.remove_track(other, "left", annotator="ann")
    labeltool.merge(project, other)
    assert list_track_ids(project) == [0]
    labeltool.restore_track(project, 1, annotator="ann")
    labeltool.merge(project, other)
    assert list_track_ids(project) == [0, 1]
    labeltool.merge(other, project)
    assert list_track_ids(other) == [0, 1]


def test_merge_of_removals_of_all_tracks_keeps_the_first(project, tmp_path):
    other = Project(shutil.copytree(project.path, tmp_path / "other"))
    labeltool.remove_track(project, "right", annotator="ann")
    labeltool.remove_track(other, "left", annotator="bob")
    labeltool.merge(project, other)
    assert list_track_ids(project) == [0]


def test_swap_moves_all_annotators_labels_as_one_edit(project):
    original = describe_labels(project)
    assert labeltool.swap_tracks(project, "left", "right", "3:5", annotator="cy") == range(3, 5)
    swapped = [(1, 0, "ann", 1), (3, 0, "bob", 13), (3, 1, "ann", 3), (4, 0, "ann", 14), (5, 0, "ann", 5)]
    assert describe_labels(project) == swapped and labeltool.check(project) == []
    assert project.labels.undo("cy") == [("walk", 3), ("walk", 4)]
    assert describe_labels(project) == original
    project.labels.redo("cy")
    assert describe_labels(project) == swapped


def test_swap_is_not_undone_under_a_later_label(project, make_label):
    original = describe_labels(project)
    labeltool.swap_tracks(project, "left", "right", "3:5", annotator="ann")
    project.labels.put([make_label(4, "ann", 14.5, track=0)])
    edited = describe_labels(project)
    with pytest.raises(InputError, match=r"'ann' has since edited frame 4.*frames 3 to 4 again"):
        labeltool.undo_track_edit(project, "ann")
    assert describe_labels(project) == edited
    project.labels.undo("ann")
    project.labels.put([make_label(9, "bob", 9.0)])
    labeltool.undo_track_edit(project, "ann")
    assert describe_labels(project) == [*original, (9, 0, "bob", 9)]


def test_swap_moves_removed_keypoints_with_their_label(project, make_label):
    joints = make_label(3).joints | {"thumb_tip": JointLabel((1.0, 2.0, 500.0))}
    project.labels.put([make_label(3, joints=joints), make_label(3, x=7.0, track=1)])
    labeltool.remove_joint(project, "thumb_tip")
    labeltool.swap_tracks(project, 0, 1, annotator="ann")
    labeltool.add_joint(project, "thumb_tip")
    assert project.labels.get("walk", 3, "ann", 1) == replace(make_label(3, joints=joints), track=1)
    assert list(project.labels.get("walk", 3, "ann", 0).joints) == ["wrist"]


def test_swap_discards_prior_predictions_of_the_other_hand(project, make_label):
    detail = evaluation_log.encode_prior_prediction(project, np.ones((21, 3)))
    for frame in (8, 9):
        project.labels.put([make_label(frame)], detail=detail)
    labeltool.swap_tracks(project, 0, 1, "9:", annotator="ann")
    assert [prior.frame_id for prior in evaluation_log.read_prior_predictions(project)] == [("walk", 8)]
    assert evaluation_log.read_prior_predictions(project, 1) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("left", "left-2"), "no track 'left-2'. Its tracks are right, left"),
        (("left", 1), "the same track"),
        (("left", "right", "12:20"), "frames are 0 to 11"),
        (("left", "right", range(0, 8, 2)), "consecutive"),
        (("left", "right", "3-5"), "START:STOP"),
    ],
)
def test_swap_rejects_invalid_arguments(project, arguments, message):
    revision = project.labels.revision
    with pytest.raises(InputError, match=message):
        labeltool.swap_tracks(project, *arguments)
    assert project.labels.revision == revision


def test_status_does_not_count_location_hints_as_drafts(project, make_label):
    hints = [make_label(7, name, joints={}, state="draft", hint=(0.0, 0.0, 500.0)) for name in ("ann", "cy")]
    project.labels.put([*hints, make_label(8, state="draft")])
    rows = labeltool.status(project)["annotators"]
    assert [(row["name"], row["draft"]) for row in rows] == [("ann", 1), ("bob", 0)]


def test_read_label_without_version_reports_corruption(project):
    with project.database.open_transaction() as connection:
        connection.execute("UPDATE heads SET edit = 'missing'")
    with pytest.raises(InputError, match="do not match its history"):
        list(project.labels.read(project.labels.list_summaries()))


def test_track_commands(project):
    def run_command(name, *arguments):
        result = CliRunner().invoke(app, ["track", name, str(project.path), *arguments])
        assert result.exit_code == 0, result.output
        return result.output

    def list_rows():
        return [(row["name"], row["labelled"]) for row in json.loads(run_command("list", "--json"))]

    run_command("add", "--hand", "left")
    assert "frames 4 to 11" in run_command("swap", "left", "left-2", "--frames", "4:")
    run_command("remove", "right")
    assert list_rows() == [(None, 3), ("left", 1), ("left-2", 1)] and "(removed)" in run_command("list")
    run_command("restore", "0")
    for _ in range(4):
        run_command("undo")
    assert list_rows() == [("right", 3), ("left", 2), (None, 0)]
    with pytest.raises(InputError, match="no edit of tracks to undo"):
        labeltool.undo_track_edit(project)
