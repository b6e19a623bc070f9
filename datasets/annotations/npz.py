"""NumPy arrays with a row per frame and track. They load without pickle."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from labeltool_datasets.annotations.pose_sequence import SOURCE_NAMES, PoseSequence, group_by_recording

SUFFIX = ".npz"


def write(path: Path, sequences: Iterable[PoseSequence]) -> None:
    sequence_arrays, cameras, color_cameras = [], {}, {}
    for tracks in group_by_recording(sequences):
        sequence, recording_arrays = tracks[0], _concatenate_arrays(list(map(_build_arrays, tracks)))
        order = np.argsort(recording_arrays["frame"], kind="stable")
        sequence_arrays.append({key: array[order] for key, array in recording_arrays.items()})
        cameras[sequence.recording] = sequence.rig.to_dict()["stands"]
        color_cameras[sequence.recording] = [each and each.to_dict() for each in sequence.color_cameras]
    with path.open("wb") as file:
        np.savez_compressed(
            file,
            **_concatenate_arrays(sequence_arrays),
            joint_names=sequence.skeleton.joints,
            edges=np.reshape(sequence.skeleton.edges, (-1, 2)),
            source_names=SOURCE_NAMES,
            cameras=json.dumps(cameras),
            color_cameras=json.dumps(color_cameras),
            unit="mm",
        )


def _concatenate_arrays(parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _build_arrays(sequence: PoseSequence) -> dict[str, Any]:
    frames = sequence.frame_indices
    timestamps = np.full(len(frames), np.nan) if sequence.timestamps is None else sequence.timestamps[frames]
    return {
        "recording": np.full(len(frames), sequence.recording),
        "frame": frames,
        "track": np.full(len(frames), sequence.track),
        "source_frame": np.full(len(frames), -1)
        if sequence.source_frames is None
        else sequence.source_frames[frames],
        "timestamp_s": timestamps,
        "time": timestamps,
        "joints": sequence.joints[frames].astype(np.float32),
        "source": sequence.sources[frames],
        "annotator": np.array([sequence.annotators.get(frame, "") for frame in frames.tolist()], str),
        "occluded": sequence.occluded[frames],
        "expected_error_mm": sequence.frame_error[frames].astype(np.float32),
        "joint_error_mm": sequence.error[frames].astype(np.float32),
    }
