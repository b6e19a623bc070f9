"""HO-3D and H2O-3D: one directory per camera and sequence. Cameras with one calibration form a recording."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from labeltool_datasets.benchmarks import restricted_pickle
from labeltool_datasets.benchmarks.common import get_recording_name, glob_to_depth
from labeltool_datasets.calibration.camera_parameters import (
    CameraParameters,
    parse_intrinsics,
    parse_pose_in_meters,
)
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.filenames import list_visible_paths
from labeltool_datasets.readers.images import find_matching_stream, read_image
from labeltool_datasets.skeleton import HAND21
from labeltool_datasets.source import TrackSource
from labeltool_datasets.stream import Capture, Captures, ImageArray, Stream

_MM_PER_COUNT = 0.12498664727900177
_FROM_MANO_ORDER = [0, 13, 14, 15, 16, 1, 2, 3, 17, 4, 5, 6, 18, 10, 11, 12, 19, 7, 8, 9, 20]


def find_captures(path: Path) -> Captures:
    rigs: dict[str, dict[Path, FloatArray | None]] = {}
    for meta in glob_to_depth(path, "meta/", 2):
        directory = meta.parent
        if any(meta.glob("*.pkl")) and (directory / "depth").is_dir():
            pose, name = _read_pose(directory), get_recording_name(directory, path)
            rigs.setdefault(name if pose is None else name[:-1], {})[directory] = pose
    return {name: partial(_open_capture, cameras) for name, cameras in rigs.items()}


def _read_pose(directory: Path) -> FloatArray | None:
    """Return the (4, 4) world-to-camera pose in mm for `directory`, or None if it has no calibration.

    The last digit of the directory's name is the camera, and the rest is the sequence.
    """
    calibration = directory.parent.parent / "calibration" / directory.name[:-1] / "calibration"
    if not (calibration / "cam_orders.txt").is_file():
        return None
    with translate_read_errors(calibration, "HO-3D's calibration"):
        camera_order = [f"{number:.0f}" for number in np.loadtxt(calibration / "cam_orders.txt", ndmin=1)]
        camera_to_world = np.loadtxt(calibration / f"trans_{camera_order.index(directory.name[-1])}.txt")
        return np.linalg.inv(parse_pose_in_meters(camera_to_world.tolist())).astype(float)


def _decode_depth(path: Path) -> ImageArray:
    image = read_image(path)
    return image[..., 1].astype(np.uint16) << 8 | image[..., 0]


def _open_capture(pose_by_directory: dict[Path, FloatArray | None]) -> Capture:
    streams = [_build_stream(directory, pose) for directory, pose in pose_by_directory.items()]
    labels = _read_labels(streams[0])
    further_tracks = [TrackSource("left", labels["left"])] if "left" in labels else []
    return Capture(streams, "right", HAND21, labels["right"], further_tracks=further_tracks)


def _build_stream(directory: Path, pose: FloatArray | None) -> Stream:
    stream = find_matching_stream(directory / "depth", "*[0-9].png", _decode_depth)
    with translate_read_errors(directory / "meta", "HO-3D's annotations"):
        # Frames without annotations hold None in every field.
        matrices = (
            restricted_pickle.load_pickle(path).get("camMat")
            for path in list_visible_paths(directory / "meta", "*.pkl")
        )
        matrix = next((matrix for matrix in matrices if matrix is not None), None)
        if stream is None or matrix is None:
            raise InputError(f"{directory} has no depth images or no camMat in its meta files. Restore them.")
        calibration = CameraParameters({None: parse_intrinsics(matrix.tolist())}, pose=pose)
    color_stream = find_matching_stream(directory / "rgb", "*[0-9].*g")
    return replace(
        stream,
        name=directory.name,
        depth_scale=_MM_PER_COUNT,
        calibration=calibration,
        color_stream=color_stream,
        is_color_aligned=True,
    )


def _read_labels(stream: Stream) -> dict[str, FloatArray]:
    """Return the labels of the "right" hand and, in H2O-3D, of the "left".

    They are (items, 21, 3) in mm in the frame of the camera of `stream`; NaN if missing or marked invalid.
    """
    shape = len(stream.item_numbers), 21, 3
    labels = {"right": np.full(shape, np.nan)}
    for item, file in enumerate(stream.files or ()):
        path = (stream.path.parent / "meta" / file).with_suffix(".pkl")
        with translate_read_errors(path, "HO-3D's annotations"):
            fields = restricted_pickle.load_pickle(path) if path.is_file() else {}
            fields.setdefault("rightHandJoints3D", fields.get("handJoints3D"))
            for hand in ("right", "left"):
                if (joints := fields.get(f"{hand}HandJoints3D")) is None:
                    continue
                if hand not in labels:
                    labels[hand] = np.full(shape, np.nan)
                joints = joints.reshape(-1, 3) * [1000, -1000, -1000]  # from meters in OpenGL's axes
                if (is_valid := fields.get(f"jointValid{hand.title()}")) is not None:
                    joints[np.ravel(is_valid)[: len(joints)] == 0] = np.nan
                # Evaluation frames have only the wrist.
                labels[hand][item, : len(joints)] = joints if len(joints) == 1 else joints[_FROM_MANO_ORDER]
    return labels
