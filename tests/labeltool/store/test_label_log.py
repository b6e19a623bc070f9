import dataclasses
import math
import shutil
import tempfile

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import labeltool
from labeltool import Click, InputError, JointLabel, Label, Project
from labeltool.store.consensus import consensus
from labeltool.store.recording_edits import add_track

ANNOTATORS = st.sampled_from(["ann", "bob"])
INSTANCES = st.tuples(st.integers(0, 2), st.sampled_from([0, 7]))
"""A frame and a track ID."""


def test_put_label_round_trips_every_field(empty_scene_project):
    clicks = (Click("left", 1.25, 2.5), Click("right", 3.0, 4.0, occluded=True))
    joints = {
        "wrist": JointLabel((0.1, -0.2, 500.3), clicks),
        "index_tip": JointLabel(None, clicks[1:], occluded=True),
        "ring_tip": JointLabel(absent=True),
        "thumb_tip": JointLabel((0.0, 0.0, 0.0), source="accepted"),
    }
    label = Label("walk", np.int64(3), "Zoë", joints, "draft", (1.0, 2.0, 3.0), 4.5)
    empty_scene_project.labels.put([label])
    assert Project.open(empty_scene_project.path).labels.get("walk", np.int64(3), "Zoë") == label
    np.testing.assert_array_equal(label.positions(["ring_tip", "wrist"]), [[np.nan] * 3, [0.1, -0.2, 500.3]])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"frame": 12}, "no frame 12"),
        ({"frame": -1}, "no frame -1"),
        ({"recording": "run"}, "no recording 'run'"),
        ({"annotator": " "}, "an annotator"),
        ({"state": "done"}, "state 'done'"),
        ({"hint": (1, 2)}, "3 finite numbers"),
        ({"joints": {"elbow": JointLabel()}}, "no keypoint 'elbow'"),
        ({"joints": {"wrist": JointLabel((math.nan, 0, 0))}}, "finite"),
        ({"joints": {"wrist": JointLabel((1e30, 0, 0))}}, "within"),
        ({"joints": {"wrist": JointLabel(clicks=(Click("top", 1, 1),))}}, "no camera 'top'"),
    ],
)
def test_put_one_invalid_label_rejects_whole_edit(empty_scene_project, make_label, fields, message):
    with pytest.raises(InputError, match=message):
        empty_scene_project.labels.put([make_label(0), dataclasses.replace(make_label(1), **fields)])
    assert (empty_scene_project.labels.all(), empty_scene_project.labels.revision) == ([], 0)


def test_label_log_random_operations_on_two_tracks_match_undo_stack_model(
    empty_scene_project, make_label, tmp_path
):
    add_track(empty_scene_project.recordings["walk"], track_id=7)

    class LabelLogMachine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            directory = tempfile.mkdtemp(dir=tmp_path)
            self.project = Project.open(
                shutil.copytree(empty_scene_project.path, directory, dirs_exist_ok=True)
            )
            self.undo_stacks = {name: [({}, [])] for name in ("ann", "bob")}
            self.redo_stacks = {name: [] for name in self.undo_stacks}
            self.edit_count = 0

        def record_edit(self, annotator, changes):
            self.undo_stacks[annotator].append(
                (
                    self.undo_stacks[annotator][-1][0] | changes,
                    list(dict.fromkeys(("walk", frame) for frame, _ in changes)),
                )
            )
            self.redo_stacks[annotator].clear()
            self.edit_count += 1

        @rule(annotator=ANNOTATORS, instances=st.lists(INSTANCES, min_size=1, unique=True))
        def put(self, annotator, instances):
            changes = {
                (frame, track): make_label(frame, annotator, self.edit_count, track=track)
                for frame, track in instances
            }
            self.project.labels.put(changes.values())
            self.record_edit(annotator, changes)

        @rule(annotator=ANNOTATORS, instance=INSTANCES)
        def delete(self, annotator, instance):
            self.project.labels.delete("walk", instance[0], annotator, track=instance[1])
            self.record_edit(annotator, {instance: None})

        @rule(annotator=ANNOTATORS, repeat_count=st.integers(1, 3))
        def undo(self, annotator, repeat_count):
            for _ in range(repeat_count):
                expected = self.undo_stacks[annotator][-1][1]
                assert self.project.labels.undo(annotator) == expected
                if expected:
                    self.redo_stacks[annotator].append(self.undo_stacks[annotator].pop())
                    self.edit_count += 1

        @rule(annotator=ANNOTATORS)
        def redo(self, annotator):
            expected = self.redo_stacks[annotator][-1][1] if self.redo_stacks[annotator] else []
            assert self.project.labels.redo(annotator) == expected
            if expected:
                self.undo_stacks[annotator].append(self.redo_stacks[annotator].pop())
                self.edit_count += 1

        @rule()
        def reopen(self):
            self.project = Project.open(self.project.path)

        @invariant()
        def check_matches_model(self):
            labels = [
                label for stack in self.undo_stacks.values() for label in stack[-1][0].values() if label
            ]
            assert self.project.labels.all() == sorted(
                labels, key=lambda label: (label.frame, label.track, label.annotator)
            )
            assert self.project.labels.revision == self.edit_count
            assert not any(row.is_forked for row in self.project.labels.list_summaries())

    run_state_machine_as_test(LabelLogMachine, settings=settings(stateful_step_count=30))


def test_undo_after_clock_went_back_undoes_latest_edit(empty_scene_project, make_label, monkeypatch):
    empty_scene_project.labels.put([make_label(0, x=1)])
    monkeypatch.setattr("time.time_ns", lambda: 0)
    empty_scene_project.labels.put([make_label(0, x=2)])
    assert empty_scene_project.labels.undo("ann") == [("walk", 0)]
    assert empty_scene_project.labels.all() == [make_label(0, x=1)]


def test_get_history_includes_undone_and_deleted_labels(empty_scene_project, make_label):
    log = empty_scene_project.labels
    log.put([make_label(0, x=1)])
    log.put([make_label(0, x=2)], author="reviewer")
    log.undo("reviewer")
    log.delete("walk", 0, "ann")
    assert [(version.author, version.label, version.undone) for version in log.get_history("walk", 0)] == [
        ("ann", make_label(0, x=1), False),
        ("reviewer", make_label(0, x=2), True),
        ("ann", None, False),
    ]


def test_undo_after_resolve_conflict_does_not_restore_rejected_label(empty_scene_project, make_label):
    log = empty_scene_project.labels
    for x in (1, 2, 3):
        log.put([make_label(0, "cy", x)])
    log.resolve_conflict(make_label(0, "bob"), "bob")
    for _ in range(2):
        log.undo("cy")
        assert log.all() == [make_label(0, "bob")]
    log.undo("bob")
    assert log.all() == [make_label(0, "cy", 1)]


def test_get_pending_frames_keeps_order_and_omits_finished_frames(empty_scene_project, make_label):
    empty_scene_project.queue.extend([("walk", 7), ("walk", 2), ("walk", 9)])
    empty_scene_project.queue.extend([("walk", 1), ("walk", 7)])
    empty_scene_project.labels.put([make_label(2, state="draft"), make_label(9, state="skipped")])
    assert [frame for _, frame in empty_scene_project.queue.get_pending_frames("bob")] == [7, 2, 1]
    empty_scene_project.labels.undo("ann")
    assert [frame for _, frame in empty_scene_project.queue.get_pending_frames()] == [7, 2, 9, 1]


def test_skeleton_edits_after_labeling_keep_labels(empty_scene_project, make_label):
    wrist, tip, elbow = (JointLabel((float(x), 0.0, 0.0)) for x in range(3))
    empty_scene_project.labels.put([make_label(0, joints={"wrist": wrist, "ring_tip": tip})])
    stale = Project.open(empty_scene_project.path)

    labeltool.rename_joint(empty_scene_project, "Wrist", "carpus")
    labeltool.add_joint(empty_scene_project, "wrist", links=["carpus"])
    labeltool.remove_joint(empty_scene_project, "ring_tip")
    empty_scene_project.labels.put([make_label(1, joints={"wrist": elbow})])
    stale.labels.put([make_label(2, joints={"wrist": wrist})])

    project = Project.open(empty_scene_project.path)
    assert [label.joints for label in project.labels.all()] == [
        {"carpus": wrist},
        {"wrist": elbow},
        {"carpus": wrist},
    ]
    assert len(project.skeleton.joints) == len(project.skeleton.anchors) == 21
    assert (0, 20) in project.skeleton.edges

    labeltool.add_joint(project, "ring_tip")
    assert project.labels.get("walk", 0, "ann").joints == {"carpus": wrist, "ring_tip": tip}
    with pytest.raises(InputError, match="already has a keypoint"):
        labeltool.rename_joint(project, "carpus", "Ring Tip")


def test_consensus_mixed_labels_follow_documented_precedence(make_label):
    def get_consensus_wrist(*labels):
        result = consensus(labels)
        assert result == consensus(labels[::-1])
        return result["walk", 0].joints.get("wrist")

    accepted = make_label(0, "dan", joints={"wrist": JointLabel((50.0, 0.0, 500.0), source="accepted")})
    absent = make_label(0, "eve", joints={"wrist": JointLabel(absent=True)})
    no_hand = make_label(0, "fay", state="no_hand")
    ann, bob, cy = make_label(0, "ann", 1), make_label(0, "bob", 3), make_label(0, "cy", 90)
    assert get_consensus_wrist(ann, bob).position == (2, 0, 500)
    assert get_consensus_wrist(ann, bob, cy).position == (3, 0, 500)
    assert (
        get_consensus_wrist(ann, accepted)
        == get_consensus_wrist(ann, absent)
        == get_consensus_wrist(ann, no_hand)
        == ann.joints["wrist"]
    )
    assert get_consensus_wrist(accepted, make_label(0, state="draft")).source == "accepted"
    assert get_consensus_wrist(make_label(0, x=4, state="draft")).position == (4, 0, 500)
    assert get_consensus_wrist(accepted, absent).absent
    assert get_consensus_wrist(ann, no_hand, make_label(0, "gus", state="no_hand")) is None
    assert consensus([make_label(0, state="skipped"), make_label(1, state="draft", joints={})]) == {}
