import dataclasses
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labeltool
from labeltool import InputError, JointLabel, Project
from labeltool_datasets.skeleton import MSRA21, NYU14


def copy_project(project):
    directory = tempfile.mkdtemp(dir=project.path.parent)
    return Project.open(shutil.copytree(project.path, directory, dirs_exist_ok=True))


def read_project_state(project):
    history = [project.labels.get_history("walk", frame) for frame in range(3)]
    queue = list(project.queue.get_assignments().items())
    return project.skeleton, project.labels.all(), history, queue, labeltool.conflicts(project)


def test_merge_any_order_or_repetition_gives_same_state(empty_scene_project, make_label):
    empty_scene_project.labels.put([make_label(0)])
    operations = st.sampled_from(["put", "put", "delete", "undo", "redo", "queue", "rename", "add", "remove"])
    steps = st.tuples(st.integers(0, 2), operations, st.sampled_from(["ann", "bob"]), st.integers(0, 2))

    def apply_operation(project, operation, annotator, frame, x):
        joint = project.skeleton.joints[frame]
        if operation == "put":
            project.labels.put([make_label(frame, annotator, joints={joint: JointLabel((x, 0.0, 0.0))})])
        elif operation == "delete":
            project.labels.delete("walk", frame, annotator)
        elif operation in ("undo", "redo"):
            getattr(project.labels, operation)(annotator)
        elif operation == "queue":
            project.queue.extend([("walk", frame)])
            project.queue.assign({("walk", frame): [annotator]})
        elif operation == "remove":
            labeltool.remove_joint(project, joint)
        elif annotator in project.skeleton.joints:
            return
        elif operation == "add":
            labeltool.add_joint(project, annotator)
        else:
            labeltool.rename_joint(project, joint, annotator)

    @settings(max_examples=settings().max_examples // 3)
    @given(st.lists(steps, min_size=10, max_size=20))
    def check_property(script):
        copies = [copy_project(empty_scene_project) for _ in range(3)]
        for number, (copy_index, *step) in enumerate(script):
            apply_operation(copies[copy_index], *step, 15.0 * number)
        states = []
        for first, *rest in permutations(copies):
            merged = copy_project(first)
            for other in rest:
                labeltool.merge(merged, other)
            states.append(read_project_state(merged))
        assert labeltool.merge(merged, copies[1]).edits == 0
        assert states == [read_project_state(merged)] * 6
        assert len(set(merged.skeleton.joints)) == len(merged.skeleton.joints)
        versions = sum(operation in ("put", "delete") for _, operation, _, _ in script)
        assert sum(map(len, states[0][2])) == 1 + versions

    check_property()


def test_merge_diverged_labels_lists_conflicts_that_settle_resolves(empty_scene_project, make_label):
    empty_scene_project.labels.put([make_label(frame) for frame in range(7)])
    other = copy_project(empty_scene_project)
    other.labels.put(
        [make_label(0, "bob", 5), make_label(1, "bob", 40), make_label(2, "bob", state="no_hand")]
    )
    other.labels.put([make_label(3, x=50), make_label(4, x=1), make_label(5, x=7), make_label(6, x=8)])
    empty_scene_project.labels.put([make_label(4, x=2), make_label(5, x=7)])
    empty_scene_project.labels.delete("walk", 6, "ann")

    conflicts = labeltool.merge(empty_scene_project, other.path).conflicts
    assert [(conflict.frame, conflict.reason) for conflict in conflicts] == [
        (1, "ann and bob are up to 40 mm apart"),
        (2, "ann and bob disagree on whether there is a hand"),
        (4, "ann changed this frame in two copies; the newer version counts"),
    ]
    labels = [empty_scene_project.labels.get("walk", frame, "ann") for frame in (3, 4, 6)]
    assert [label.joints["wrist"].position[0] for label in labels] == [50, 2, 8]

    labeltool.settle(empty_scene_project, "walk", 1, "bob")
    labeltool.settle(empty_scene_project, "walk", 4, "ann", older=True)
    empty_scene_project.labels.put([make_label(2, state="no_hand")])
    assert labeltool.merge(other, empty_scene_project).conflicts == []
    assert other.labels.get_frame_labels("walk", 1) == [make_label(1, "bob", 40)]
    assert other.labels.get_frame_labels("walk", 4) == [make_label(4, x=1)]


def test_merge_different_recording_and_joint_order_keeps_label_targets(
    empty_scene_project, make_source, make_label, tmp_path
):
    other = Project.create(tmp_path / "other", MSRA21)
    other.add_recording(make_source("run"))
    other.add_recording(make_source("walk"))
    label = make_label(1, joints={"thumb_tip": JointLabel((1.0, 2.0, 3.0))})
    label_of_missing_recording = dataclasses.replace(label, recording="run", frame=5)
    other.labels.put([label, label_of_missing_recording])

    assert "'run' is only in" in labeltool.merge(empty_scene_project, other).notes[0]
    assert empty_scene_project.labels.all() == [label]
    empty_scene_project.add_recording(make_source("run"))
    assert empty_scene_project.labels.all() == [label, label_of_missing_recording]


@pytest.mark.parametrize(
    ("skeleton", "source", "message"),
    [
        (NYU14, {}, "other keypoints"),
        (MSRA21, {"name": "run"}, "shares no"),
        (MSRA21, {"frames": 9}, "different frames"),
    ],
)
def test_merge_unrelated_project_raises_input_error(
    empty_scene_project, make_source, tmp_path, skeleton, source, message
):
    Project.create(tmp_path / "other", skeleton).add_recording(make_source(**source))
    with pytest.raises(InputError, match=message):
        labeltool.merge(empty_scene_project, tmp_path / "other")


@pytest.mark.parametrize(
    "damage",
    [
        "body = '{'",
        "body = replace(body, '500.0', 'NaN')",
        "frame = 99",
        "track = 7",
        "track = 'x'",
        "parents = '[1]'",
    ],
)
def test_merge_corrupt_copy_adds_no_edit(empty_scene_project, make_label, damage):
    other = copy_project(empty_scene_project)
    other.labels.put([make_label(0), make_label(1)])
    with closing(sqlite3.connect(other.database.path)) as connection, connection:
        connection.execute(f"UPDATE versions SET {damage} WHERE frame = 1")
    with pytest.raises(InputError):
        labeltool.merge(empty_scene_project, other)
    assert empty_scene_project.labels.revision == 0


def test_split_any_overlap_is_balanced_with_requested_overlap(empty_scene_project, make_source):
    empty_scene_project.add_recording(make_source("long", frames=60))

    @given(st.integers(1, 5), st.floats(0, 1))
    def check_property(annotator_count, overlap):
        assignments = labeltool.split(empty_scene_project, list("abcde"[:annotator_count]), overlap)
        frame_counts = Counter(Counter(frame for frames in assignments.values() for frame in frames).values())
        overlap_count = round(60 * overlap) if annotator_count > 1 else 0
        assert (frame_counts[1], frame_counts[2]) == (60 - overlap_count, overlap_count)
        assert np.ptp([len(frames) for frames in assignments.values()]) <= 1
        assert assignments == {
            name: empty_scene_project.queue.get_pending_frames(name) for name in assignments
        }

    with pytest.raises(InputError, match="labeltool select"):
        labeltool.split(empty_scene_project, ["a"])
    empty_scene_project.queue.extend(("long", frame) for frame in range(60))
    check_property()


def test_take_away_and_merge_two_annotators_round_trip_labels(empty_scene_project, make_label, tmp_path):
    empty_scene_project.queue.extend(("walk", frame) for frame in (9, 1, 5, 3, 7, 11))
    assignments = labeltool.split(empty_scene_project, ["ann", "bob"], overlap=1 / 3)
    empty_scene_project.labels.put([make_label(9, "ann", state="draft"), make_label(0, "lead")])
    for number in (2, 10):
        empty_scene_project.models.write(
            f"networks/{number}", {"weights": np.arange(number)}, {"recipe": "default"}
        )
    copies = {name: labeltool.take_away(empty_scene_project, name, tmp_path / name) for name in assignments}
    labeltool.rename_joint(empty_scene_project, "wrist", "carpus")

    assert copies["ann"].labels.all() == [make_label(9, "ann", state="draft")]
    for (name, subset), x in zip(copies.items(), (0, 3), strict=True):
        frames = [frame for _, frame in assignments[name]]
        assert subset.queue.get_pending_frames(subset.annotator) == assignments[name]
        assert subset.models.list_names() == ["inherited-definition", "networks/10", "registry"]
        depths = subset.recordings["walk"].read_raw_depths(0, 12, 1)[:, 0, 0]
        assert depths.tolist() == [500 + frame if frame in frames else 0 for frame in range(12)]
        subset.labels.put([make_label(frame, name, x, seconds=4.0 + x) for frame in frames])

    assert labeltool.merge(empty_scene_project, copies["ann"]).conflicts == []
    assert empty_scene_project.queue.get_pending_frames() == assignments["bob"]
    assert labeltool.merge(empty_scene_project, copies["bob"]).conflicts == []
    assert {joint for label in empty_scene_project.labels.all() for joint in label.joints} == {"carpus"}

    report = labeltool.status(empty_scene_project)
    assert (report["labelled"], report["queued"]) == (7, 0)
    keys = ("name", "confirmed", "assigned", "remaining", "seconds_per_frame", "agreement_mm")
    assert [tuple(row[key] for key in keys) for row in report["annotators"]] == [
        ("ann", 4, 4, 0, 4, 3),
        ("bob", 4, 4, 0, 7, 3),
        ("lead", 1, 0, 0, None, None),
    ]


def test_merge_subsets_of_different_recordings_forwards_labels(
    empty_scene_project, make_source, make_label, tmp_path
):
    empty_scene_project.add_recording(make_source("run"))
    empty_scene_project.queue.extend([("walk", 1), ("run", 2)])
    labeltool.split(empty_scene_project, ["ann", "bob"], overlap=0)
    ann, bob = (labeltool.take_away(empty_scene_project, name, tmp_path / name) for name in ("ann", "bob"))
    bob.labels.put([label := dataclasses.replace(make_label(2, "bob"), recording="run")])
    labeltool.merge(ann, bob)
    assert labeltool.check(ann) == []
    labeltool.merge(empty_scene_project, ann)
    assert empty_scene_project.labels.all() == [label]


def test_annotator_name_with_other_case_or_encoding_matches_existing(empty_scene_project, tmp_path):
    empty_scene_project.queue.extend([("walk", 1)])
    labeltool.split(empty_scene_project, ["Zoë Li"])
    subset = labeltool.take_away(empty_scene_project, "zoe\u0308  li ", tmp_path / "away")
    (tmp_path / "poses.csv").write_text("frame,wrist_x,wrist_y,wrist_z\n1,0,0,500\n")
    labeltool.import_labels(subset, tmp_path / "poses.csv", annotator="ZOË LI")
    assert [(row["name"], row["remaining"]) for row in labeltool.status(subset)["annotators"]] == [
        ("Zoë Li", 0)
    ]


def test_status_imports_no_heavy_library(empty_scene_project):
    code = "import sys, labeltool; labeltool.status(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code, empty_scene_project.path], text=True
    ).split()
    assert not {"scipy", "numba", "pandas", "torch", "zarr", "dask"} & set(loaded)


def test_agreement_annotator_with_few_labels_is_sampled(empty_scene_project, make_label, monkeypatch):
    monkeypatch.setattr("labeltool.collaboration.agreement.MAX_INSTANCES", 3)
    empty_scene_project.labels.put(make_label(frame, name) for frame in range(12) for name in ("ann", "bob"))
    empty_scene_project.labels.put([make_label(5, "cy", 7)])
    assert labeltool.status(empty_scene_project)["annotators"][2]["agreement_mm"] == 7


def test_take_away_keeps_file_numbering(tmp_path, make_source):
    numbering = {"patterns": ["depth_/"], "steps": [[5, 12]]}
    project = Project.create(tmp_path / "project")
    project.add_recording(dataclasses.replace(make_source(), file_numbering=numbering))
    project.queue.extend([("walk", 3)])
    labeltool.split(project, ["ann"])
    subset = labeltool.take_away(project, "ann", tmp_path / "ann")
    assert subset.recordings["walk"].file_numbering == numbering
