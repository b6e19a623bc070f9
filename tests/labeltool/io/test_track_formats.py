"""Two hands in each file format, in evaluation and in merges."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import sleap_io
from numpy.testing import assert_allclose
from PIL import Image
from pycocotools.coco import COCO

import labeltool
from labeltool import InputError, Project
from labeltool.calibration import analysis
from labeltool.cli import app
from labeltool.store.track_log import TrackPosition, TrackSwap, read_track_edits
from labeltool.workflows import recording_import, recording_update
from labeltool_datasets.skeleton import HAND21
from labeltool_datasets.source import TrackSource

LEFT, RIGHT = ("left", "left"), ("right", "right")
XYZ_COLUMNS = [f"{joint}_{axis}" for joint in HAND21.joints for axis in "xyz"]
FILE_NAMES = {"table": "a.csv", "coco": "a.json", "cvat": "a.xml", "sleap": "a.slp", "deeplabcut": "a.csv"}
LABELS = {"right": [(2, "right")], "left": [(1, "left")]}


@pytest.fixture
def project(make_hands_project, import_poses):
    """Predictions of both hands in four frames, and the `LABELS`."""
    project = make_hands_project(RIGHT, LEFT)
    import_poses(project, ("left", "left", 1), ("right", "right", 2))
    return project


@pytest.fixture
def pixels(project, hands):
    """(4, 21, 2) pixels in cam1 by track name."""
    return {name: project.recordings["take"].cameras[1].project(poses) for name, poses in hands.items()}


def test_table_and_npz_have_a_row_per_frame_and_track(project, hands, tmp_path):
    table = pd.read_csv(labeltool.export(project, tmp_path / "a.csv"))
    arrays = np.load(labeltool.export(project, tmp_path / "a.npz"))
    assert table.frame.tolist() == arrays["frame"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert table.track.tolist() == arrays["track"].tolist() == ["right", "left"] * 4
    assert table.index[table.source == "human"].tolist() == [3, 4]
    assert_allclose(arrays["joints"][1::2], hands["left"], atol=1e-3)
    app(["export", str(project.path), str(tmp_path / "b.csv"), "--track", "left"], standalone_mode=False)
    assert_allclose(pd.read_csv(tmp_path / "b.csv")[XYZ_COLUMNS], hands["left"].reshape(4, -1), atol=1e-3)
    with pytest.raises(InputError, match=r"no track 'left-2'.*left, right"):
        labeltool.export(project, tmp_path / "c.csv", track="left-2")


def test_coco_has_an_annotation_per_hand(project, pixels, tmp_path):
    coco = COCO(labeltool.export(project, tmp_path / "a.json", camera="cam1", images=True))
    assert (len(coco.imgs), len(coco.anns), len(list(tmp_path.glob("labeled-data/*/*.png")))) == (4, 8, 4)
    for image in coco.imgs.values():
        points = {
            each["track"]: np.reshape(each["keypoints"], (-1, 3))[:, :2]
            for each in coco.imgToAnns[image["id"]]
        }
        for name in pixels:
            assert_allclose(points[name], pixels[name][image["frame"]], atol=1e-3)


def test_sleap_has_a_track_per_hand(project, pixels, tmp_path):
    labels = sleap_io.load_slp(
        str(labeltool.export(project, tmp_path / "a.slp", camera="cam1")), open_videos=False
    )
    assert [track.name for track in labels.tracks] == ["left", "right"]
    assert [[each.track.name for each in frame.user_instances] for frame in labels] == [
        [],
        ["left"],
        ["right"],
        [],
    ]
    assert_allclose(labels.numpy(), np.stack([pixels["left"], pixels["right"]], axis=1), atol=1e-3)


def test_deeplabcut_has_an_individual_per_hand(project, pixels, tmp_path):
    labeltool.export(project, tmp_path / "a.csv", format="dlc", images=True)
    table = pd.read_csv(
        tmp_path / "labeled-data/take@cam1/CollectedData_labeltool.csv", header=[0, 1, 2, 3], index_col=0
    )
    assert table.columns.names == ["scorer", "individuals", "bodyparts", "coords"]
    for name in pixels:
        assert_allclose(table["labeltool"][name], pixels[name].reshape(4, -1), atol=1e-3)
    path = labeltool.export(project, tmp_path / "b.csv", format="dlc", track="left")
    assert "individuals" not in path.read_text()


@pytest.mark.parametrize("format", FILE_NAMES)
def test_round_trip_keeps_tracks_and_skips_predictions(
    project, make_hands_project, describe_tracks, tmp_path, format
):
    path = labeltool.export(project, tmp_path / FILE_NAMES[format], format=format)
    other = make_hands_project(name="other")
    labeltool.import_labels(other, path, "bob")
    assert describe_tracks(other) == LABELS
    labeltool.import_labels(project, path, "bob", include_machine=True)
    for name, labels in describe_tracks(project).items():
        assert labels == sorted([*LABELS[name], *((frame, name) for frame in range(4))])
    placed = [label for label in project.labels.all() if label.joints["wrist"].source == "placed"]
    assert [label.frame for label in placed] == [1, 1, 2, 2]


def test_moved_point_of_one_hand_is_the_only_new_label(project, describe_tracks, tmp_path):
    path = labeltool.export(project, tmp_path / "a.xml")
    document = ElementTree.parse(path)
    document.find("image/skeleton[attribute='left']/points").set("points", "22,24")
    # A CVAT task without the attribute drops it.
    for skeleton in document.iter("skeleton"):
        skeleton.remove(skeleton.find("attribute"))
    document.write(path)
    labeltool.import_labels(project, path, "bob", frames="0:1")
    assert describe_tracks(project) == LABELS | {"left": [(0, "left"), (1, "left")]}
    assert list(project.labels.get("take", 0, "bob", 1).joints) == ["wrist"]


@pytest.mark.parametrize("tracks", [[], [RIGHT, LEFT]], ids=["undetected", "detected"])
def test_unnamed_coco_instances_are_paired_across_views(project, make_hands_project, hands, tmp_path, tracks):
    path = labeltool.export(project, tmp_path / "a.json")
    document = json.loads(path.read_text())
    for annotation in document["annotations"]:
        del annotation["track"]
        annotation["keypoint_sources"] = ["human"] * 21
    np.random.default_rng(0).shuffle(document["annotations"])
    path.write_text(json.dumps(document))
    other = make_hands_project(*tracks, name="other")
    labeltool.import_labels(other, path, "bob")
    poses = [
        [label.positions(HAND21.joints) for label in other.labels.all("take", track.id)]
        for track in other.recordings["take"].tracks
    ]
    assert_allclose(sorted(poses, key=np.mean), [hands["left"], hands["right"]], atol=0.2)


@pytest.mark.parametrize(("format", "name"), [("anipose", "a.csv"), ("uvd", "a.txt")])
def test_format_of_one_hand_needs_a_track(project, describe_tracks, tmp_path, format, name):
    with pytest.raises(InputError, match=r"right, left.*--track"):
        labeltool.export(project, tmp_path / name, format=format)
    path = labeltool.export(project, tmp_path / name, format=format, track="left")
    labeltool.import_labels(project, path, "bob", camera="cam0")
    assert describe_tracks(project) == LABELS | {"left": [(1, "left")] * 2}


def test_overlay_and_torch_dataset_have_both_hands(project, hands, tmp_path):
    with Image.open(labeltool.overlay(project, tmp_path / "a.png", frames=1)) as image:
        assert image.size == (400, 400)
    samples = labeltool.HandDataset(project, people_only=True)
    assert [(sample["frame"], sample["track"]) for sample in samples][::2] == [(2, "right"), (1, "left")]
    assert_allclose(
        labeltool.HandDataset(project, people_only=True, track="left")[0]["joints"],
        hands["left"][1],
        atol=1e-3,
    )


def test_evaluate_pairs_tracks_by_name_or_distance(project, tmp_path):
    predicted = labeltool.export(project, tmp_path / "a.csv")
    table = pd.read_csv(predicted)
    table["wrist_x"] += 21

    def evaluate(*truth):
        for index, part in enumerate(truth):
            part.to_csv(tmp_path / f"truth{index}.csv")
        result = labeltool.evaluate(
            predicted, [tmp_path / f"truth{index}.csv" for index in range(len(truth))]
        )
        return round(result["mean_mm"], 3), result["frames"], result["missing"]

    assert evaluate(table) == evaluate(table.replace({"track": {"left": "a", "right": "b"}})) == (1, 8, 0)
    assert evaluate(*(part.drop(columns="track") for _, part in table.groupby("track"))) == (1, 8, 0)
    assert evaluate(table.replace({"track": {"left": "right", "right": "left"}}))[0] > 200
    labeltool.export(project, predicted, track="left")
    assert evaluate(table) == (1, 8, 0.5)


def test_dataset_with_two_hands_imports_both_once(make_source, hands, describe_tracks, tmp_path, monkeypatch):
    source = replace(
        make_source("take", 4),
        hand="right",
        skeleton=HAND21,
        labels=hands["right"],
        further_tracks=(TrackSource("left", hands["left"]),),
    )
    monkeypatch.setattr(recording_import, "open_sources", lambda *_, **__: [source])
    for _ in range(2):
        labeltool.import_recording(tmp_path / "project", "dataset", find_hands=False)
        project = Project(tmp_path / "project")
        assert describe_tracks(project) == {name: [(frame, name) for frame in range(4)] for name in hands}
        assert project.labels.revision == 2


@pytest.mark.parametrize(
    ("our_tracks", "their_tracks", "our_rows"),
    [
        ([RIGHT], [RIGHT], [("left", "left", 1), ("right", "right", 2)]),
        ([RIGHT, LEFT], [LEFT, RIGHT], [("left", "left", 1), ("right", "right", 2)]),
        ([RIGHT, LEFT], [LEFT, RIGHT], []),
        ([RIGHT], [LEFT], [("right", "right", 2)]),
    ],
    ids=["added in both", "exchanged", "exchanged without labels", "one ID for two hands"],
)
def test_merge_joins_the_tracks_of_one_hand(
    make_hands_project, import_poses, describe_tracks, our_tracks, their_tracks, our_rows
):
    ours, theirs = make_hands_project(*our_tracks), make_hands_project(*their_tracks, name="other")
    if our_rows:
        import_poses(ours, *our_rows)
    import_poses(theirs, ("left", "left", 1), annotator="bob")
    expected = {
        name: [(frame, name) for row_name, _, frame in [*our_rows, ("left", "left", 1)] if row_name == name]
        for name in LABELS
    }
    assert [labeltool.merge(ours, theirs).edits for _ in range(2)] == [1, 0]
    assert describe_tracks(ours) == expected
    labeltool.merge(theirs, ours)
    assert describe_tracks(theirs) == expected
    labeltool.undo_label_import(theirs, "bob")
    labeltool.merge(ours, theirs)
    assert describe_tracks(ours) == expected | {"left": expected["left"][:-1]}


@pytest.mark.parametrize("our_tracks", [[RIGHT, LEFT], [RIGHT]], ids=["exchanged", "one ID for two hands"])
def test_merge_removes_the_track_of_the_same_hand(make_hands_project, our_tracks):
    ours, theirs = make_hands_project(*our_tracks), make_hands_project(LEFT, RIGHT, name="other")
    labeltool.remove_track(theirs, "left", annotator="bob")
    for target, source in ((ours, theirs), (ours, theirs), (theirs, ours)):
        labeltool.merge(target, source)
        assert [row["name"] for row in labeltool.list_tracks(ours)] == ["right", None]
        assert [row["name"] for row in labeltool.list_tracks(theirs)] == [None, "right"]
    labeltool.undo_track_edit(theirs, "bob")
    labeltool.merge(ours, theirs)
    assert [row["is_removed"] for row in labeltool.list_tracks(ours)] == [False, False]


def test_merge_maps_the_track_ids_of_swaps_and_imports(make_hands_project, import_poses):
    ours, theirs = make_hands_project(RIGHT, LEFT), make_hands_project(LEFT, RIGHT, name="other")
    import_poses(theirs, ("left", "left", 0), annotator="bob")
    reference = TrackPosition(0, 3, (1.0, 2.0, 3.0))
    swap = TrackSwap(theirs.recordings["take"].key, (0, 1), 3, 4, reference, (None, "right"))
    theirs.labels.put_track_swap(swap, "cy", list)
    labeltool.merge(ours, theirs)
    with ours.database.connect() as connection:
        (logged,) = read_track_edits(connection)
    assert logged.edit == swap._replace(tracks=(1, 0), reference=reference._replace(track=1))
    labeltool.set_handedness(ours, "left", track="right")
    labeltool.undo_label_import(ours, "bob")
    assert ours.recordings["take"].tracks[0].hand == "left"


def test_merge_after_an_undone_import_adds_no_track(
    make_hands_project, import_poses, describe_tracks, tmp_path
):
    ours = make_hands_project(RIGHT)
    theirs = Project(shutil.copytree(ours.path, tmp_path / "copy"))
    import_poses(theirs, ("left", "left", 1))
    labeltool.undo_label_import(theirs, "ann")
    assert labeltool.merge(ours, theirs).edits == 2
    assert describe_tracks(ours) == {"right": []}
    assert labeltool.check(ours) == []


def test_split_and_settle_consider_each_track(project, import_poses, hands, monkeypatch):
    project.queue.extend([("take", 1)])
    assert labeltool.split(project, ["bob"]) == {"bob": [("take", 1)]}
    import_poses(project, ("right", "right", 1))
    for name in ("left", "right"):
        monkeypatch.setitem(hands, name, hands[name] + (0, 30, 0))
    import_poses(project, ("left", "left", 1), ("right", "right", 1), annotator="bob")
    assert [conflict.track_name for conflict in labeltool.conflicts(project)] == ["right", "left"]
    with pytest.raises(InputError, match="--track with one of: right, left"):
        labeltool.settle(project, "take", 1, "ann")
    labeltool.settle(project, "take", 1, "ann", track="right")
    labeltool.settle(project, "take", 1, "bob")
    assert [label.annotator for label in project.labels.all() if label.frame == 1] == ["ann", "bob"]


def test_import_again_with_the_other_tracks_handedness_changes_no_track(make_hands_project):
    project = make_hands_project(RIGHT, LEFT)
    recording = project.recordings["take"]
    recording_update._update_handedness(project, recording, SimpleNamespace(name="take", hand="left"))
    assert [row["name"] for row in labeltool.list_tracks(project)] == ["right", "left"]


def test_rig_check_uses_the_track_with_most_detections_in_a_segment(make_hands_project, monkeypatch):
    project = make_hands_project(RIGHT, LEFT)
    scores = np.array([[5, np.nan, np.nan, np.nan], [np.nan, 5, 5, 5]])
    monkeypatch.setattr(
        analysis, "load_detections", lambda _, each: SimpleNamespace(track=each, scores=scores[each.id])
    )
    for frame_range, expected_id in ((range(4), 1), (range(1), 0)):
        detections = analysis.load_segment_detections(project, project.recordings["take"], frame_range)
        assert detections.track.id == expected_id
