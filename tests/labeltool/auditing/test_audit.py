import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import labeltool
from labeltool import JointLabel, Label, Project
from labeltool.artifacts.kinds import KEYPOINT_DEFINITION
from labeltool.artifacts.poses import load_poses
from labeltool.auditing.online_check import check_label
from labeltool.auditing.summary import summarize_audit
from labeltool.editor.predictions import Predictions
from labeltool.engine.label_observations import FLAGGED_WEIGHT, read_observations
from labeltool_datasets.skeleton import HAND21
from labeltool_model.hand.keypoint_markers import make_default_markers
from labeltool_model.synthetic.recording import generate_sequence

FRAME_COUNT = 72
LONG_SEQUENCE = generate_sequence(126, seed=31)
SEQUENCE = replace(LONG_SEQUENCE, pose_parameters=LONG_SEQUENCE.pose_parameters[:FRAME_COUNT])
_MARKERS = make_default_markers(HAND21)
# This keypoint definition lies 4 mm towards the back of the hand, which is not a label error.
TRUE_JOINTS = _MARKERS._replace(
    local_positions=_MARKERS.local_positions + np.array([0, 0, 4])
).compute_positions(SEQUENCE.pose_parameters, SEQUENCE.shape)
ANNOTATOR_OFFSET, MARKUP_NAME = np.array([4, -3, 5.0]), "<b>$x$</b>"
DEEP_FRAME, OUTLIER_FRAME, SWAPPED_FRAME = 12, 30, 0
COPIED_FRAME, PARTIAL_FRAME, LAGGED_FRAME = 63, 42, 51


def make_full_label(frame, joints, annotator="ann"):
    placed = {
        name: JointLabel(tuple(position))
        for name, position in zip(HAND21.joints, joints.tolist(), strict=True)
        if np.isfinite(position[0])
    }
    return Label("take", frame, annotator, placed)


def simulate_clicks():
    return TRUE_JOINTS + np.random.default_rng(0).normal(0, 2, TRUE_JOINTS.shape)


@pytest.fixture(scope="module")
def located_path(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("audit") / "located")
    project.add_recording(SEQUENCE.make_source("take"))
    labeltool.locate(project)
    return project.path


@pytest.fixture(scope="module")
def audited(located_path):
    """A trained project and its audit. Five of ann's labels are faulty; the other annotator has an offset."""
    project = Project.open(shutil.copytree(located_path, located_path.with_name("audited")))
    joints = simulate_clicks()
    joints[DEEP_FRAME, :, 2] += 14
    joints[OUTLIER_FRAME, 6] += [18, 0, 18]
    joints[SWAPPED_FRAME, [*range(10, 13), *range(14, 17)]] = joints[
        SWAPPED_FRAME, [*range(14, 17), *range(10, 13)]
    ]
    joints[COPIED_FRAME] = joints[COPIED_FRAME - 3]
    joints[LAGGED_FRAME] = joints[LAGGED_FRAME - 4]
    joints[PARTIAL_FRAME, 5:] = np.nan
    project.labels.put([make_full_label(frame, joints[frame]) for frame in range(0, FRAME_COUNT, 3)])
    project.labels.put(
        [
            make_full_label(frame, joints[frame] + ANNOTATOR_OFFSET, MARKUP_NAME)
            for frame in range(1, FRAME_COUNT, 6)
        ]
    )
    labeltool.train(project, 3)
    revision = project.labels.revision
    result = labeltool.audit(project, located_path.with_name("report.html"))
    assert project.labels.revision == revision
    return project, result


@pytest.fixture(scope="module")
def propagated_project(audited):
    labeltool.propagate(audited[0])
    return audited[0]


def test_audit_injected_errors_are_flagged_with_reasons(audited):
    flagged = {row["frame"]: row for row in audited[1]["frames"] if row["flagged"]}
    assert sorted(flagged) == sorted([DEEP_FRAME, OUTLIER_FRAME, SWAPPED_FRAME, COPIED_FRAME, LAGGED_FRAME])
    assert re.fullmatch(r"1[2-6] mm behind the surface in both views", *flagged[DEEP_FRAME]["reasons"])
    assert flagged[SWAPPED_FRAME]["reasons"] == ["middle and ring finger swapped"]
    assert flagged[COPIED_FRAME]["reasons"] == ["same as the previous frame, though the hand moved"]
    assert flagged[LAGGED_FRAME]["reasons"] == ["fits the hand 4 frames earlier, not this one"]
    assert flagged[OUTLIER_FRAME]["joints"] == ["index_pip"]
    for frame, row in flagged.items():
        for name, position in row["correction"].items():
            assert np.linalg.norm(position - TRUE_JOINTS[frame, HAND21.joints.index(name)]) < 6
    valid_scores = [row["score"] for row in audited[1]["frames"] if not row["flagged"]]
    assert min(flagged[frame]["score"] for frame in (DEEP_FRAME, SWAPPED_FRAME, COPIED_FRAME)) > np.quantile(
        valid_scores, 0.95
    )


def test_audit_biased_annotator_reports_offset_and_noise(audited):
    rows = {row["name"]: row for row in json.loads(json.dumps(audited[1], allow_nan=False))["annotators"]}
    assert (
        np.abs(rows[MARKUP_NAME]["offset_mm"] - ANNOTATOR_OFFSET)
        < np.array(rows[MARKUP_NAME]["interval_mm"]) + 0.3
    ).all()
    assert rows[MARKUP_NAME]["biased"]
    assert not rows["ann"]["biased"] and not audited[1]["shared"]["biased"]
    assert rows["ann"]["noise_mm"] == pytest.approx(2, abs=0.4)
    assert not any(camera["miscalibrated"] for camera in audited[1]["cameras"])


def test_report_is_self_contained_and_escapes_names(audited):
    page = audited[0].path.with_name("report.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == 6
    assert MARKUP_NAME not in page
    assert "&lt;b&gt;$x$&lt;/b&gt; has an offset of" in page


def test_propagate_flagged_labels_follows_depth(propagated_project):
    error = np.linalg.norm(load_poses(propagated_project, "take").joints - TRUE_JOINTS, axis=-1).mean(1)
    assert max(error.mean(), *error[[DEEP_FRAME, OUTLIER_FRAME, SWAPPED_FRAME, COPIED_FRAME]]) < 2.5


def test_audit_flag_survives_joint_rename_until_label_is_saved(audited, tmp_path):
    project = Project.open(shutil.copytree(audited[0].path, tmp_path / "project"))
    recording = project.recordings["take"]

    def get_joint_weight():
        observations = read_observations(project, recording.tracks[0])
        return observations.read_rows(np.flatnonzero(observations.frame_indices == OUTLIER_FRAME)).weights[
            0, 6
        ]

    assert get_joint_weight() == FLAGGED_WEIGHT
    labeltool.rename_joint(project.path, "index_pip", "index_middle")
    project.reload_skeleton()
    assert get_joint_weight() == FLAGGED_WEIGHT
    labeltool.rename_joint(project.path, "index_middle", "index_pip")
    project.reload_skeleton()
    project.labels.put([replace(project.labels.get("take", OUTLIER_FRAME, "ann"), seconds=1.0)])
    assert get_joint_weight() == 1


def test_check_label_flags_only_label_behind_surface(propagated_project):
    fitter = Predictions(propagated_project, propagated_project.recordings["take"]).fitter
    joints = simulate_clicks()
    reasons = [
        check_label(fitter, make_full_label(frame, joints[frame]))
        for frame in [*range(2, FRAME_COUNT, 6), 5, 35]
    ]
    assert reasons == [None] * 14
    assert "behind the surface" in check_label(fitter, make_full_label(20, joints[20] + [0, 0, 15]))


def test_audit_repeated_keeps_flags_and_keypoint_definition(audited, tmp_path):
    project = Project.open(shutil.copytree(audited[0].path, tmp_path / "again"))
    second_result = labeltool.audit(project)
    definition_version = KEYPOINT_DEFINITION.get_version(project)
    assert [row["flagged"] for row in second_result["frames"]] == [
        row["flagged"] for row in audited[1]["frames"]
    ]
    labeltool.audit(project)
    assert definition_version and KEYPOINT_DEFINITION.get_version(project) == definition_version


def test_check_label_before_first_fit_returns_none(located_path):
    project = Project.open(located_path)
    fitter = Predictions(project, project.recordings["take"]).fitter
    assert check_label(fitter, make_full_label(20, TRUE_JOINTS[20] + [0, 0, 25])) is None


def test_audit_untrained_project_reports_shared_offset_and_joint_bias(located_path, tmp_path):
    project = Project.open(shutil.copytree(located_path, tmp_path / "project"))
    joints = simulate_clicks() + np.array([0, 0, 11])
    biased_joints = joints.copy()
    biased_joints[:, 8] += 0.3 * (TRUE_JOINTS[:, 7] - TRUE_JOINTS[:, 8])
    for first_frame, name, clicks in ((0, "ann", joints), (1, "bo", joints), (2, "cy", biased_joints)):
        project.labels.put(
            [make_full_label(frame, clicks[frame], name) for frame in range(first_frame, FRAME_COUNT, 4)]
        )
    result = labeltool.audit(project)
    assert np.linalg.norm(np.subtract(result["shared"]["offset_mm"], [0, 0, 11])) < 2
    assert any(
        re.match(r"cy puts index_tip [\d.]+ mm towards the wrist", line) for line in summarize_audit(result)
    )


def test_audit_miscalibrated_camera_is_not_attributed_to_annotator(tmp_path):
    sequence = generate_sequence(60, view_count=3, seed=31)
    sequence = replace(sequence, pose_parameters=sequence.pose_parameters[::3])
    source = sequence.make_source("take")
    miscalibrated = replace(
        source.views[2].camera, translation=source.views[2].camera.translation + np.array([7, 0, 0])
    )
    project = Project.create(tmp_path / "project")
    project.add_recording(
        replace(source, views=(*source.views[:2], replace(source.views[2], camera=miscalibrated)))
    )
    project.add_recording(replace(source, name="calibrated", frame_count=6))
    noise = np.random.default_rng(0).normal(0, 2, sequence.joints.shape)
    project.labels.put(
        [make_full_label(frame, (sequence.joints + noise)[frame]) for frame in range(len(noise))]
    )
    result = labeltool.audit(project)
    assert [camera["name"] for camera in result["cameras"] if camera["miscalibrated"]] == ["cam2"]
    assert not result["annotators"][0]["biased"]
    assert not np.any(result["depth_offset_mm"]["calibrated"])


def test_audit_without_labels_or_hand_reports_reason(empty_scene_project, make_label):
    assert summarize_audit(labeltool.audit(empty_scene_project)) == [
        "There are no confirmed labels to audit."
    ]
    empty_scene_project.labels.put([make_label(3)])
    assert [row["reasons"] for row in labeltool.audit(empty_scene_project)["frames"]] == [
        ["no hand can be seen in this frame"]
    ]
