"""An export passes off nothing as a user label, and replaces nobody's work."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import labeltool
from labeltool import InputError, Project


@pytest.fixture
def project(empty_scene_project, make_label):
    empty_scene_project.labels.put([make_label(0)])
    return empty_scene_project


def test_export_draft_is_omitted_unless_requested(project, make_label, tmp_path):
    project.labels.put([make_label(1, state="draft")])
    for options, expected_frames in (({}, [0]), ({"drafts": True}, [0, 1])):
        table = pd.read_csv(labeltool.export(project, tmp_path / "a.csv", people_only=True, **options))
        assert table.frame.tolist() == expected_frames


@pytest.mark.parametrize(
    ("positions", "expected"), [((0, 20), 10), ((0, 200), np.nan), ((0, 4, 200), 4), ((0, 100, 200), np.nan)]
)
def test_export_joint_without_agreeing_majority_is_omitted(
    project, make_label, tmp_path, positions, expected
):
    project.labels.put(make_label(1, f"user{x}", float(x)) for x in positions)
    row = pd.read_csv(labeltool.export(project, tmp_path / "a.csv")).loc[1]
    np.testing.assert_equal((row.wrist_x, row.source == "human"), (expected, not np.isnan(expected)))


def test_export_modified_or_foreign_file_requires_overwrite(project, tmp_path):
    path = labeltool.export(project, tmp_path / "a.csv")
    exported = labeltool.export(project, path).read_bytes()
    for target, cause in ((path, "was changed"), (tmp_path / "labels.csv", "no record")):
        target.write_text("corrected")
        with pytest.raises(InputError, match=cause):
            labeltool.export(project, target)
        assert target.read_text() == "corrected"
        assert labeltool.export(project, target, overwrite=True).read_bytes() == exported


def test_export_corrected_deeplabcut_table_is_never_replaced(project, tmp_path):
    for name in ("a.csv", "b.csv"):
        labeltool.export(project, tmp_path / name, format="dlc", images=True)
    table_path = tmp_path / "labeled-data/walk@right/CollectedData_labeltool.csv"
    table_path.write_text("corrected")
    with pytest.raises(InputError, match=r"CollectedData_labeltool\.csv was changed"):
        labeltool.export(project, tmp_path / "c.csv", format="dlc", images=True, overwrite=True)
    assert (table_path.read_text(), (tmp_path / "c.csv").exists()) == ("corrected", False)


def test_overlay_onto_depth_image_raises_input_error(project, tmp_path):
    Image.fromarray(np.full((4, 4), 500, np.uint16)).save(path := tmp_path / "0.png")
    with pytest.raises(InputError, match="--overwrite"):
        labeltool.overlay(project, path)
    assert Image.open(path).getpixel((0, 0)) == 500


@pytest.mark.parametrize("name", ["project/backups/a.sqlite", "other/labels.sqlite", "other/models/a.csv"])
def test_export_into_any_project_raises_input_error(project, tmp_path, name):
    Project.create(tmp_path / "other")
    with pytest.raises(InputError, match="part of the project"):
        labeltool.export(project, tmp_path / name, format="table", overwrite=True)
