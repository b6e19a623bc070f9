"""A project as a torch Dataset, for training custom models. Importing this module imports torch."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from labeltool.io.pose_assembly import (
    load_pose_sequence,
    select_recordings,
    select_tracks,
    update_stale_poses,
)
from labeltool.store import ProjectLike, as_project


class HandDataset(Dataset[dict[str, Any]]):
    """A torch Dataset with one sample per view of each hand that has a pose in a frame.

    Poses are updated if stale and read when the dataset is created. A sample contains:

    - `depth` (1, H, W) float32 mm, 0 = no reading
    - `joints` (J, 3) mm in the camera frame, and `pixels` (J, 2); NaN where a joint has no position
    - `source` (J,) uint8: 0 none, 1 machine (a prediction), 2 refined, 3 accepted, 4 human (a user label)
    - `intrinsics` (4,) fx, fy, cx, cy, `distortion` (8,), and `distortion_model`, "rational" or "fisheye"
    - `recording`, `camera`, `frame`, and `track`, a name such as "left"

    Parameters
    ----------
    project
        The project or its directory.
    recording
        Use only this recording.
    track
        Use only the tracks of this name.
    refined
        Use the fitted pose on labeled frames too.
    people_only
        Omit predictions.
    max_error
        Omit predictions whose expected error in mm is greater.
    drafts
        Include unconfirmed labels, on frames without a finished label.
    """

    def __init__(
        self,
        project: ProjectLike,
        *,
        recording: str | None = None,
        track: str | None = None,
        refined: bool = False,
        people_only: bool = False,
        max_error: float | None = None,
        drafts: bool = False,
    ) -> None:
        project = as_project(project)
        self.skeleton = project.skeleton
        recordings = select_recordings(project, recording)
        if refined or not people_only:
            project = update_stale_poses(project, recordings)
        self._tracks = select_tracks(project, recordings, track)
        self._joints, self._sources, samples = [], [], []
        for index, (name, source) in enumerate(self._tracks):
            sequence = load_pose_sequence(
                project,
                name,
                source,
                refined=refined,
                people_only=people_only,
                max_error=max_error,
                drafts=drafts,
            )
            self._joints.append(sequence.joints.astype(np.float32))
            self._sources.append(sequence.sources)
            has_extrinsics = [camera.posed for camera in source.recording.cameras]
            frames, views = np.nonzero(
                source.recording.is_present
                & has_extrinsics
                & (sequence.sources.max(axis=1, keepdims=True) > 0)
            )
            samples.append(np.column_stack([np.full(len(frames), index), frames, views]))
        self._samples = np.concatenate(samples)

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        track_index, frame, view = self._samples[index].tolist()
        track_name, track = self._tracks[track_index]
        recording, joints = track.recording, self._joints[track_index][frame]
        camera = recording.cameras_at(frame)[view]
        arrays = {
            "depth": recording.depth(frame, view)[None],
            "joints": camera.to_camera(joints),
            "pixels": camera.project(joints),
            "intrinsics": [camera.fx, camera.fy, camera.cx, camera.cy],
            "distortion": camera.distortion,
        }
        return {
            **{key: torch.tensor(value, dtype=torch.float32) for key, value in arrays.items()},
            "source": torch.tensor(self._sources[track_index][frame]),
            "distortion_model": camera.distortion_model,
            "recording": recording.name,
            "track": track_name,
            "camera": camera.name,
            "frame": frame,
        }
