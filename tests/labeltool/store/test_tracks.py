import pickle
import shutil
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import pytest

import labeltool
from labeltool import InputError, Project
from labeltool.collaboration.agreement import compute_agreement
from labeltool.store import Track, atomic_io, evaluation_log
from labeltool.store.consensus import consensus
from labeltool.store.recording_edits import add_track


@pytest.fixture
def project(empty_scene_project):
    """The project with "walk", which has the tracks 0 and 1."""
    add_track(empty_scene_project.recordings["walk"], "left", "Zoë", track_id=1)
    return empty_scene_project


@pytest.fixture
def other_copy(project, tmp_path):
    return Project(shutil.copytree(project.path, tmp_path / "other"))


def describe_tracks(project):
    return [(track.id, track.hand, track.subject) for track in project.recordings["walk"].tracks]


def test_add_track_is_seen_by_open_projects_and_survives_other_changes(project, make_label):
    recording = project.recordings["walk"]
    added = add_track(Project(project.path).recordings["walk"])
    project.labels.put([make_label(0, track=added.id)])
    labeltool.set_handedness(project.path, "right", track="hand")
    project.set_cameras("walk", recording.cameras)
    assert describe_tracks(project) == [(0, "right", None), (1, "left", "Zoë"), (added.id, None, None)]
    assert recording.hand == "right" and Track(recording, 1) in set(recording.tracks)
    assert pickle.loads(pickle.dumps(Track(recording, 1))).key == f"{recording.key}/1"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"track_id": 1}, "distinct IDs"),
        ({"track_id": -1}, "track ID -1"),
        ({"track_id": "../a"}, "not an integer"),
        ({"hand": "both"}, "'both'"),
        ({"subject": " "}, "a subject"),
    ],
)
def test_add_track_invalid_field_changes_nothing(project, fields, message):
    with pytest.raises(InputError, match=message):
        add_track(project.recordings["walk"], **fields)
    assert describe_tracks(project) == [(0, None, None), (1, "left", "Zoë")]


def test_open_recording_without_first_track_raises_input_error(project):
    path = project.recordings["walk"].path / "recording.json"
    stored = atomic_io.read_json(path)
    atomic_io.write_json(path, stored | {"tracks": stored["tracks"][1:]})
    with pytest.raises(InputError, match="among them 0"):
        Project(project.path)


def test_put_and_delete_unknown_track_are_refused(project, make_label):
    with pytest.raises(InputError, match=r"no track 2\. Its tracks are 0, 1"):
        project.labels.put([make_label(0), make_label(0, track=2)])
    with pytest.raises(InputError, match="no track 2"):
        project.labels.delete("walk", 0, "ann", track=2)
    assert project.labels.revision == 0


def test_queries_two_tracks_in_one_frame_stay_apart(project, make_label):
    first, second = make_label(0, "ann", 0), make_label(0, "bob", 200, track=1)
    log = project.labels
    log.put([first, second, replace(second, annotator="cy")])
    assert (log.get("walk", 0, "bob"), log.get("walk", 0, "bob", 1)) == (None, second)
    assert list(log.read(log.list_summaries())) == log.all()
    assert [summary.track for summary in log.list_summaries()] == [0, 1, 1]
    assert [version.label for version in log.get_history("walk", 0)] == log.all(track=0) == [first]
    assert consensus(log.all()) == {("walk", 0): first}
    assert evaluation_log.get_confirmed_label(project, ("walk", 0), 1).joints == second.joints
    assert compute_agreement(project, log.list_summaries()) == {"bob": 0, "cy": 0}
    assert labeltool.conflicts(project) == []
    assert log.count_labeled_frames() == {"walk": 1}


def test_settle_conflict_of_one_track_keeps_the_other_track(project, make_label):
    first_track_labels = [make_label(0, "ann"), make_label(0, "bob")]
    project.labels.put(
        [*first_track_labels, make_label(0, "ann", track=1), make_label(0, "bob", 50, track=1)]
    )
    assert [conflict.track for conflict in labeltool.conflicts(project)] == [1]
    labeltool.settle(project, "walk", 0, "bob", track=1)
    assert project.labels.all() == [*first_track_labels, make_label(0, "bob", 50, track=1)]


def test_get_pending_frames_until_every_track_is_finished(project, make_label):
    project.queue.extend([("walk", 0), ("walk", 1)])
    project.queue.assign({("walk", 1): ["ann"]})
    project.labels.put([make_label(0), make_label(1), make_label(1, "bob", track=1)])
    assert project.queue.get_pending_frames("ann") == [("walk", 0), ("walk", 1)]
    project.labels.put([make_label(0, "bob", track=1), make_label(1, state="no_hand", track=1)])
    assert project.queue.get_pending_frames() == []


def test_merge_tracks_added_in_both_copies_keeps_all_without_conflict(project, other_copy, make_label):
    for copy, track_id in ((project, 200), (other_copy, 300)):
        add_track(copy.recordings["walk"], "right", track_id=track_id)
        copy.labels.put([make_label(0, x=track_id, track=track_id)])
    for first, second in ((project, other_copy), (other_copy, project)):
        result = labeltool.merge(first, second)
        assert (result.edits, result.conflicts, result.notes) == (1, [], [])
        assert [track.id for track in first.recordings["walk"].tracks] == [0, 1, 200, 300]
        assert first.labels.all() == [make_label(0, x=200, track=200), make_label(0, x=300, track=300)]


def test_merge_track_with_other_properties_reports_them(project, other_copy):
    add_track(project.recordings["walk"], "left", "Ann", 2)
    add_track(other_copy.recordings["walk"], "right", "Bob", 2)
    handedness_note, subject_note = labeltool.merge(project, other_copy).notes
    assert "handedness for track 2" in handedness_note and "subject for track 2" in subject_note
    assert describe_tracks(project)[2] == (2, "left", "Ann")


def test_merge_label_of_unknown_track_adds_neither_edits_nor_tracks(project, other_copy, make_label):
    add_track(other_copy.recordings["walk"], track_id=2)
    other_copy.labels.put([make_label(0)])
    with other_copy.database.open_transaction() as connection:
        connection.execute("UPDATE versions SET track = 3")
    with pytest.raises(InputError, match="neither copy has that track"):
        labeltool.merge(project, other_copy)
    assert (project.labels.revision, len(describe_tracks(project))) == (0, 2)


def test_check_reimported_recording_reports_its_lost_track(project, other_copy, make_label, make_source):
    project.labels.put([make_label(0, track=1)])
    shutil.rmtree(project.recordings["walk"].path)
    Project(project.path).add_recording(make_source())
    (problem,) = labeltool.check(project.path)
    assert "the track 1 of 'walk'" in problem
    labeltool.merge(project.path, other_copy)
    assert labeltool.check(project.path) == []


def test_take_away_copies_tracks_and_their_labels(project, make_label, tmp_path):
    project.queue.extend([("walk", 3)])
    draft = make_label(3, state="draft", track=1)
    project.labels.put([draft, make_label(3, "bob", state="draft", track=1)])
    subset = labeltool.take_away(project, "ann", tmp_path / "subset")
    assert (describe_tracks(subset), subset.labels.all()) == (describe_tracks(project), [draft])
    assert subset.labels.undo("ann") == [("walk", 3)] and subset.labels.all() == []


def test_restore_without_backup_recovers_both_tracks(project, make_label):
    labels = [make_label(0), make_label(0, x=9, track=1)]
    project.labels.put(labels)
    shutil.rmtree(project.backups.directory)
    with project.database.open_transaction() as connection:
        connection.execute("DELETE FROM heads")
    labeltool.restore(project)
    assert project.labels.all() == labels


def test_open_format_2_project_keeps_all_data(tmp_path, make_label):
    """Never regenerate the archive: add one per format instead."""
    with ZipFile(Path(__file__).parents[2] / "data" / "format-2.zip") as archive:
        archive.extractall(tmp_path)
    project = Project(tmp_path)
    recording = project.recordings["walk"]
    assert describe_tracks(project) == [(0, "right", None), (1, "left", "Zoë")]
    assert recording.color_cameras[0].translation.tolist() == [15, 0, 0]
    assert recording.read_image(2, 0).shape == (24, 32, 3)
    assert recording.rig.digest == "e64cbc09"  # Labels refer to it.
    assert project.labels.all() == [make_label(1, x=1), make_label(1, x=2, track=1)]
    assert project.queue.get_pending_frames() == [("walk", 2)]
    assert project.labels.redo("ann") == [("walk", 1)]
    assert project.labels.get("walk", 1, "ann", 1) == make_label(1, x=3, track=1)
    assert labeltool.check(project) == []
