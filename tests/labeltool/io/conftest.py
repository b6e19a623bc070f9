"""A recording with room for two hands, and simulated poses of both."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import labeltool
from labeltool.artifacts.kinds import DETECTIONS, POSES, Content
from labeltool.artifacts.poses import PoseRows, StoredPoses
from labeltool.artifacts.track_names import get_tracks_by_name
from labeltool.engine import pipeline
from labeltool.io import overlay_export, pose_export
from labeltool.store import Project
from labeltool.store.recording_edits import add_track
from labeltool_datasets.skeleton import HAND21
from labeltool_datasets.source import RecordingSource, ViewSource
from labeltool_model.fitting.chirality import compute_chirality

FRAME_COUNT = 4


@pytest.fixture(scope="session")
def hands(true_joints):
    """(4, 21, 3) world mm by handedness: poses whose handedness is clear, about 240 mm apart."""
    candidates = true_joints[::20]
    poses = candidates[np.argsort(-compute_chirality(HAND21, candidates))[:FRAME_COUNT]]
    right = (poses - poses.mean(axis=1, keepdims=True) + (120, 0, 500)).round(2)
    return {"right": right, "left": right[::-1] * (-1, 1, 1)}


@pytest.fixture
def make_hands_project(tmp_path, stereo_cameras, hands, monkeypatch):
    """A factory of projects with the recording "take", and a track for each (poses, detected handedness).

    The poses are a key of `hands` or an array. Exports do not update them.
    """
    for module in (pose_export, overlay_export):
        monkeypatch.setattr(module, "update_stale_poses", lambda project, _: project)

    def build_project(*tracks, hand=None, name="project"):
        views = tuple(
            ViewSource(
                replace(camera, name=f"cam{view}", fx=40, fy=40),
                1.0,
                lambda _: np.full((48, 64), 480, np.uint16),
            )
            for view, camera in enumerate(stereo_cameras)
        )
        project = Project.create(tmp_path / name)
        recording = project.add_recording(RecordingSource("take", FRAME_COUNT, views, hand))
        context = pipeline.Context(project)
        for track_id, (poses, detected_hand) in enumerate(tracks):
            track = add_track(recording, track_id=track_id) if track_id else recording.tracks[0]
            joints = hands[poses] if isinstance(poses, str) else poses
            stored = StoredPoses.empty(project, track)
            stored.rows.put(
                slice(None), PoseRows.from_joints(0, np.nan, joints, np.full((FRAME_COUNT, 21), 2.0))
            )
            context.write(POSES, track, stored.serialize(project), {"model": 0, "is_fitted": True})
            context.write(DETECTIONS, track, Content({}, {"handedness": detected_hand}), {})
        return project

    return build_project


@pytest.fixture
def import_poses(tmp_path, hands):
    """A function that imports a pose table with a row for each (track name, key of `hands`, frame)."""

    def write_and_import(project, *rows, annotator="ann", **options):
        columns = [f"{joint}_{axis}" for joint in HAND21.joints for axis in "xyz"]
        table = pd.DataFrame([hands[side][frame].ravel() for _, side, frame in rows], columns=columns)
        table["frame"] = [frame for *_, frame in rows]
        if any(name for name, *_ in rows):
            table["track"] = [name for name, *_ in rows]
        table.to_csv(tmp_path / "poses.csv", index=False)
        return labeltool.import_labels(project, tmp_path / "poses.csv", annotator, **options)

    return write_and_import


@pytest.fixture(scope="session")
def describe_tracks():
    """A function that returns, by track name, the frame and the key of `hands` of each label."""

    def describe(project):
        def get_side(label):
            return "right" if np.nanmean(label.positions(HAND21.joints)[:, 0]) > 0 else "left"

        return {
            name: [(label.frame, get_side(label)) for label in project.labels.all("take", track.id)]
            for name, track in get_tracks_by_name(project, project.recordings["take"]).items()
        }

    return describe
