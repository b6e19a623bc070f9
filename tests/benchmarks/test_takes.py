"""`python -m benchmarks.takes`: its protocol, its metrics and its contact sheet."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import labeltool
from benchmarks import contact_sheet, recording, takes
from benchmarks.take_metrics import JOINT_COLUMNS, Comparison, compare_export, compute_metrics
from labeltool import InputError
from labeltool_model.synthetic.recording import generate_sequence

FRAME_COUNT = 12


@pytest.fixture(scope="module")
def takes_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("takes")
    recording.render_recording(directory / "tiny", FRAME_COUNT)
    (directory / "not-a-take/cam0").mkdir(parents=True)
    return directory


def parse_table(markdown):
    header, *rows = (line.strip("| ").split(" | ") for line in markdown.splitlines() if line.startswith("| "))
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def find_color(image, color):
    """Return u, v (N, 2) of the pixels of `image` that have `color`."""
    return np.argwhere((np.asarray(image) == color).all(axis=-1))[:, ::-1]


def test_main_labels_in_rounds_and_scores_unlabeled_frames(takes_directory, tmp_path, monkeypatch, capsys):
    train_calls = []

    def record_train_call(project, seconds, recipe):
        train_calls.append(
            (len(list(labeltool.Project.open(project).labels.list_summaries())), seconds, recipe)
        )

    monkeypatch.setitem(vars(labeltool), "train", record_train_call)
    assert takes.main([str(takes_directory), "--budget", "3", "--output", str(tmp_path)]) == 0
    assert train_calls == [(2, 60, "default"), (3, 60, "default")]

    truth = recording.read_truth(takes_directory / "tiny/truth.csv")
    exported = pd.read_csv(tmp_path / "tiny/poses.csv")
    errors = np.linalg.norm(recording.read_truth(tmp_path / "tiny/poses.csv") - truth, axis=-1).mean(axis=1)
    is_labeled = (exported["source"] == "human").to_numpy()
    assert is_labeled.sum() == 3 and errors[is_labeled].max() < 0.1

    table = parse_table(capsys.readouterr().out)
    assert list(table) == ["tiny"]
    row = {column: float(cell) for column, cell in table["tiny"].items()}
    assert row["mean_mm"] == pytest.approx(errors[~is_labeled].mean(), abs=0.05)
    assert row["mean_mm"] < 10
    assert row["missing"] == row["failed"] == row["silently_failed"] == 0
    keyframes = [0, 6, 11]
    linear = np.apply_along_axis(lambda x: np.interp(range(FRAME_COUNT), keyframes, x[keyframes]), 0, truth)
    expected_mm = np.delete(np.linalg.norm(linear - truth, axis=-1), keyframes, axis=0).mean()
    assert row["interpolation_mm"] == pytest.approx(expected_mm, abs=0.05)

    with Image.open(tmp_path / takes.SHEET_FILENAME) as sheet:
        tiles = np.asarray(sheet)[contact_sheet.TEXT_HEIGHT :]
    for tile in np.split(tiles, 6, axis=1):
        assert len(find_color(tile, contact_sheet.PREDICTED_COLOR)) > 500


def test_metrics_count_missing_poses_and_exclude_labeled_frames(tmp_path):
    # Frame 0 is labeled, and frame 5 has no row.
    joints = np.zeros((5, 21, 3))
    joints[..., 0] = np.array([500, 10, 20, 30, 60])[:, None]
    table = pd.DataFrame(joints.reshape(5, -1), columns=JOINT_COLUMNS)
    table.assign(expected_error_mm=[0, 4, 6, 40, 10]).to_csv(tmp_path / "poses.csv", index_label="frame")
    comparison = compare_export(tmp_path / "poses.csv", np.zeros((6, 21, 3)), [0])
    assert compute_metrics(comparison) == pytest.approx(
        {
            "mean_mm": 40,
            "missing": 0.2,
            "failed": 0.6,
            "silently_failed": 0.2,
            "expected_over_actual": 0.5,
            "rank_correlation": 0.8,
        }
    )


def test_contact_sheet_captions_worst_frames_in_descending_order(empty_scene_project, monkeypatch):
    captions, format_caption = [], contact_sheet.format_caption

    def record_caption(*arguments):
        captions.append(format_caption(*arguments))
        return captions[-1]

    monkeypatch.setattr(contact_sheet, "format_caption", record_caption)
    truth = generate_sequence(7).joints
    offsets = np.array([1, 90, np.nan, 4, 5, 6, 7])[:, None, None] * [1, 0, 0]
    comparison = Comparison(np.arange(2, 9), truth, truth + offsets, np.array([*[3.0] * 6, np.nan]))
    contact_sheet.draw_worst_frames("walk", empty_scene_project.recordings["walk"], comparison)
    assert captions == [
        "frame 3: 90.0 mm, expected 3.0 mm",
        "frame 4: no pose",
        "frame 8: 7.0 mm, expected n/a",
        "frame 7: 6.0 mm, expected 3.0 mm",
        "frame 6: 5.0 mm, expected 3.0 mm",
        "frame 5: 4.0 mm, expected 3.0 mm",
    ]


def test_draw_tile_centers_on_true_joints(stereo_cameras):
    truth = np.tile([20.0, -10.0, 500.0], (21, 1))
    tile = contact_sheet.draw_tile(stereo_cameras[0], np.zeros((48, 64)), truth, truth + np.array([70, 0, 0]))
    assert find_color(tile, contact_sheet.TRUE_COLOR).mean(axis=0) == pytest.approx([140, 140], abs=1)
    assert find_color(tile, contact_sheet.PREDICTED_COLOR).mean(axis=0) == pytest.approx([210, 140], abs=1)


def test_main_with_unknown_take_or_existing_output_raises_input_error(takes_directory, tmp_path):
    with pytest.raises(InputError, match="no subdirectory with"):
        takes.main([str(tmp_path)])
    with pytest.raises(InputError, match="no take 'not-a-take', only tiny"):
        takes.main([str(takes_directory), "--takes", "tiny,not-a-take"])
    (tmp_path / "tiny").mkdir()
    with pytest.raises(InputError, match="already exists"):
        takes.main([str(takes_directory), "--output", str(tmp_path)])


def test_main_with_failed_take_prints_empty_row_and_returns_1(takes_directory, tmp_path, capsys):
    assert takes.main([str(takes_directory), "--budget", str(FRAME_COUNT), "--output", str(tmp_path)]) == 1
    assert set(parse_table(capsys.readouterr().out)["tiny"].values()) == {"-"}
