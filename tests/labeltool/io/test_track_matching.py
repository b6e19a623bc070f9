"""Which track an imported label goes to, and the atomicity of the tracks that an import adds."""

import numpy as np
import pandas as pd
import pytest

import labeltool
from labeltool import InputError, Project
from labeltool.io import label_import
from labeltool.store import label_log, track_changes
from labeltool_datasets.skeleton import HAND21

LEFT, RIGHT = ("left", "left"), ("right", "right")
BOTH_ROWS = [("left", "left", 0), ("right", "right", 0)]
BOTH_LABELED = {"left": [(0, "left")], "right": [(0, "right")]}


def get_track_properties(project):
    return [(track.id, track.hand) for track in project.recordings["take"].tracks]


@pytest.mark.parametrize(
    "tracks",
    [
        [],
        [RIGHT],
        [LEFT, RIGHT],
        [("right", "left")],
        [("left", "right"), ("right", "left")],
        [("left", "right"), ("right", "right")],
    ],
    ids=["undetected", "one track", "two tracks", "wrong handedness", "exchanged", "both right"],
)
@pytest.mark.parametrize("is_named", [True, False])
def test_both_hands_go_to_the_tracks_that_they_lie_on(
    make_hands_project, import_poses, describe_tracks, tracks, is_named
):
    project = make_hands_project(*tracks)
    before = get_track_properties(project)
    assert import_poses(project, *[(name if is_named else None, *row) for name, *row in BOTH_ROWS]) == 1
    labels = list(describe_tracks(project).values())
    assert sorted(labels) == [[(0, "left")], [(0, "right")]]
    assert all(labels[index] == [(0, side)] for index, (side, _) in enumerate(tracks))
    if is_named:
        assert describe_tracks(project) == BOTH_LABELED
    after = get_track_properties(project)
    assert labeltool.undo_label_import(project, "ann") == 1
    assert get_track_properties(project) == before
    project.labels.redo("ann")
    assert get_track_properties(project) == after


@pytest.mark.parametrize(
    ("tracks", "hand", "expected"),
    [
        ([("left", "right")], None, {"left": [(0, "left")]}),
        ([RIGHT], None, {"right": [], "left": [(0, "left")]}),
        ([("left", "right")], "right", {"right": [], "left": [(0, "left")]}),
        ([("right", "left"), ("left", "right")], None, {"right": [], "left": [(0, "left")]}),
        ([RIGHT, ("right", "left")], None, {"right": [], "left": [(0, "left")]}),
    ],
    ids=["wrong handedness", "other hand", "stored handedness", "exchanged", "lost hand"],
)
def test_one_named_hand(make_hands_project, import_poses, describe_tracks, tracks, hand, expected):
    project = make_hands_project(*tracks, hand=hand)
    import_poses(project, ("Left hand", "left", 0))
    assert describe_tracks(project) == expected


def test_second_hand_of_one_handedness_does_not_rename_the_first(make_hands_project, import_poses, hands):
    project = make_hands_project(LEFT)
    import_poses(project, ("right", "right", 0))
    import_poses(project, ("right-2", "right", 1), annotator="bob", plausibility_check=False)
    assert [label.track for label in project.labels.all()] == [
        t.id for t in project.recordings["take"].tracks[1:]
    ]


def test_unnamed_labels_of_one_hand_stay_together_when_the_tracks_jump(
    make_hands_project, import_poses, describe_tracks, hands
):
    first, second = (
        np.concatenate([hands[a][:2], hands[b][2:]]) for a, b in (("right", "left"), ("left", "right"))
    )
    rows, expected = [(None, "right", frame) for frame in range(4)], [(frame, "right") for frame in range(4)]
    project = make_hands_project((first, "right"), hand="right")
    import_poses(project, *rows)
    assert describe_tracks(project) == {"right": expected}
    project = make_hands_project((first, "right"), (second, "left"), name="two tracks")
    import_poses(project, *rows)
    assert describe_tracks(project) == {"right": expected, "left": []}


def test_unnamed_label_is_not_mixed_with_labels_of_the_other_hand(
    make_hands_project, import_poses, describe_tracks, hands
):
    project = make_hands_project((np.concatenate([hands["right"][:2], hands["left"][2:]]), "right"))
    import_poses(project, (None, "right", 0))
    import_poses(project, (None, "left", 3))
    import_poses(project, (None, "left", 1), (None, "right", 2))
    assert describe_tracks(project) == {
        "right": [(0, "right"), (2, "right")],
        "left": [(1, "left"), (3, "left")],
    }


def test_wrong_names_do_not_mix_the_hands(make_hands_project, import_poses, describe_tracks, capsys):
    project = make_hands_project(RIGHT)
    import_poses(project, ("right", "right", 0))
    with pytest.raises(InputError, match=r"line 2.*'right' are of a left hand.*labels of a right hand"):
        import_poses(project, ("right", "left", 1))
    import_poses(project, ("left", "right", 1))
    assert describe_tracks(project) == {"right": [(0, "right"), (1, "right")]}
    assert "belong to the track 'right'" in capsys.readouterr().err


def test_repeated_frame_of_one_hand_is_rejected(make_hands_project, import_poses, hands, monkeypatch):
    monkeypatch.setitem(hands, "moved", hands["right"] + (0, 150, 0))
    project = make_hands_project(RIGHT)
    with pytest.raises(InputError, match=r"line 3 gives frame 0 a second position.*track column"):
        import_poses(project, (None, "right", 0), (None, "moved", 0))
    assert not project.labels.all()


def test_track_option_and_individual_option(make_hands_project, import_poses, describe_tracks):
    project = make_hands_project(RIGHT)
    with pytest.raises(InputError, match=r"left, right.*--individual"):
        import_poses(project, *BOTH_ROWS, track="left")
    with pytest.raises(InputError, match="--track is 'both'"):
        import_poses(project, *BOTH_ROWS, track="both")
    import_poses(project, ("a", "left", 0), ("b", "right", 0), individual="a", track="left")
    assert describe_tracks(project) == {"right": [], "left": [(0, "left")]}


@pytest.mark.parametrize("has_track_column", [True, False])
def test_single_clicks_go_to_their_tracks(
    make_hands_project, describe_tracks, hands, tmp_path, has_track_column
):
    project = make_hands_project(LEFT, RIGHT)
    table = pd.DataFrame(
        [
            (frame, camera.name, HAND21.joints[8], *camera.project(hands[side][frame, 8]), side)
            for frame, side in enumerate(["right", "left"])
            for camera in project.recordings["take"].cameras
        ],
        columns=["frame", "camera", "joint", "u", "v", "track"],
    )
    table.iloc[:, : 5 + has_track_column].to_csv(tmp_path / "clicks.csv", index=False)
    labeltool.import_labels(project, tmp_path / "clicks.csv", "ann")
    assert describe_tracks(project) == {"left": [(1, "left")], "right": [(0, "right")]}


@pytest.fixture
def import_single_view_clicks(hands, tmp_path):
    """A function that imports one camera's unnamed clicks on all joints of each (key of `hands`, frame)."""

    def write_and_import(project, *instances):
        camera = project.recordings["take"].cameras[0]
        rows = [
            (frame, camera.name, joint, *camera.project(position))
            for side, frame in instances
            for joint, position in zip(HAND21.joints, hands[side][frame], strict=True)
        ]
        table = pd.DataFrame(rows, columns=["frame", "camera", "joint", "u", "v"])
        table.to_csv(tmp_path / "clicks.csv", index=False)
        labeltool.import_labels(project, tmp_path / "clicks.csv", "ann")

    return write_and_import


@pytest.mark.parametrize(
    "files",
    [
        [[("right", 0)], [("left", 1), ("left", 2)], [("left", 3)]],
        [[("right", 0), *[("left", i) for i in (1, 2, 3)]]],
    ],
    ids=["separate files", "one file"],
)
def test_single_view_clicks_on_the_other_hand_get_a_new_track(
    make_hands_project, import_single_view_clicks, describe_tracks, files
):
    project = make_hands_project(RIGHT)
    for instances in files:
        import_single_view_clicks(project, *instances)
    assert list(describe_tracks(project).values()) == [
        [(0, "right")],
        [(1, "left"), (2, "left"), (3, "left")],
    ]


def test_single_view_clicks_correct_a_track_that_jumps(
    make_hands_project, import_single_view_clicks, describe_tracks, hands, capsys
):
    project = make_hands_project((np.concatenate([hands["right"][:2], hands["left"][2:]]), "right"))
    import_single_view_clicks(project, ("right", 0), ("right", 3))
    assert describe_tracks(project) == {"right": [(0, "right"), (3, "right")]}
    assert "lie on no track" in " ".join(capsys.readouterr().err.split())


def test_failed_import_adds_no_track(make_hands_project, import_poses, monkeypatch):
    def write_journal_and_fail(journal, connection):
        write_journal(journal, connection)
        raise KeyboardInterrupt

    project, write_journal = make_hands_project(("right", "left")), track_changes.TrackJournal._write_journal
    monkeypatch.setattr(track_changes.TrackJournal, "_write_journal", write_journal_and_fail)
    with pytest.raises(KeyboardInterrupt):
        import_poses(project, *BOTH_ROWS)
    assert get_track_properties(project) == [(0, None)]
    assert not project.labels.all()
    assert not (project.path / track_changes.JOURNAL_FILENAME).exists()


def test_opening_completes_an_import_that_stopped_after_its_commit(
    make_hands_project, import_poses, describe_tracks, monkeypatch
):
    project = make_hands_project(("right", "left"))
    with monkeypatch.context() as patch:
        patch.setattr(label_log.TrackJournal, "_apply_pending_edit", lambda *_: None)
        import_poses(project, *BOTH_ROWS)
    assert get_track_properties(project) == [(0, None)]
    assert describe_tracks(Project(project.path)) == BOTH_LABELED


def test_concurrent_imports_add_one_track(make_hands_project, import_poses, describe_tracks, monkeypatch):
    def import_during_check(*_):
        monkeypatch.setattr(label_import.label_plausibility, "check_labels", lambda *_: None)
        import_poses(Project(project.path), ("left", "left", 1))

    project = make_hands_project(RIGHT)
    monkeypatch.setattr(label_import.label_plausibility, "check_labels", import_during_check)
    import_poses(project, ("left", "left", 0))
    assert describe_tracks(project) == {"right": [], "left": [(0, "left"), (1, "left")]}


def test_undo_keeps_a_track_with_later_labels(make_hands_project, import_poses, describe_tracks):
    project = make_hands_project(RIGHT)
    import_poses(project, ("left", "left", 0))
    import_poses(project, ("left", "left", 1), annotator="bob")
    labeltool.undo_label_import(project, "ann")
    assert describe_tracks(project) == {"right": [], "left": [(1, "left")]}
