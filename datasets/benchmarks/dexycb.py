"""DexYCB: the root, a subject or one sequence. The cameras are in the root's calibration directory."""

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from labeltool_datasets.benchmarks.common import glob_to_depth
from labeltool_datasets.calibration.camera_parameters import CameraParameters, parse_pose_in_meters
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.limits import check_chunk_size
from labeltool_datasets.readers.images import find_matching_stream
from labeltool_datasets.skeleton import HAND21
from labeltool_datasets.source import TrackSource
from labeltool_datasets.stream import Capture, Captures, Stream
from labeltool_datasets.structured_files import read_document

_DEPTH_STEM_PATTERN = "aligned_depth_to_color_*[0-9]"


def find_captures(path: Path) -> Captures:
    sequences = [meta.parent for meta in glob_to_depth(path, "meta.yml", 2)]
    sequences = [directory for directory in sequences if any(directory.glob(f"*/{_DEPTH_STEM_PATTERN}.*"))]
    if not sequences:
        return {}
    root = next(
        (parent for parent in sequences[0].parents[:2] if (parent / "calibration/intrinsics").is_dir()), None
    )
    if root is None:
        raise InputError(
            f"{sequences[0]} is a DexYCB sequence, but there is no calibration/intrinsics above it. "
            "Put the data set's calibration directory next to its subject directories."
        )
    return {
        directory.relative_to(root).as_posix(): partial(_open_capture, root, directory)
        for directory in sequences
    }


def _open_capture(root: Path, sequence: Path) -> Capture:
    with translate_read_errors(sequence / "meta.yml", "a DexYCB sequence"):
        meta = read_document(sequence / "meta.yml")
        serials = meta["serials"]
        extrinsics_path = root / f"calibration/extrinsics_{meta['extrinsics']}/extrinsics.yml"
    with translate_read_errors(extrinsics_path, "the extrinsics of this sequence's cameras"):
        extrinsics = read_document(extrinsics_path)["extrinsics"]
        poses = [np.linalg.inv(parse_pose_in_meters(extrinsics[serial])).astype(float) for serial in serials]
    streams = [
        _build_stream(root, sequence / serial, pose) for serial, pose in zip(serials, poses, strict=True)
    ]
    sides = meta.get("mano_sides")
    if sides not in (["left"], ["right"], *map(list, product(("left", "right"), repeat=2))):
        sides = [None]
    labels = _read_labels(streams[0], len(sides))
    first, *others = [hand_labels if np.isfinite(hand_labels).any() else None for hand_labels in labels]
    skeleton = HAND21 if np.isfinite(labels).any() else None
    return Capture(
        streams, sides[0], skeleton, first, further_tracks=list(map(TrackSource, sides[1:], others))
    )


def _build_stream(root: Path, directory: Path, pose: FloatArray) -> Stream:
    depth = find_matching_stream(directory, f"{_DEPTH_STEM_PATTERN}.png")
    depth = depth or find_matching_stream(directory, f"{_DEPTH_STEM_PATTERN}.npy")
    if depth is None:
        raise InputError(
            f"{directory} has no depth images. Restore them, or remove the serial from meta.yml."
        )
    path = root / f"calibration/intrinsics/{directory.name}_640x480.yml"
    with translate_read_errors(path, "DexYCB intrinsics"):
        # The depth is registered to the color camera, so it has that camera's intrinsics.
        fx, fy, cx, cy = (float(read_document(path)["color"][key]) for key in ("fx", "fy", "ppx", "ppy"))
    calibration = CameraParameters({None: (fx, fy, cx, cy)}, pose=pose)
    return replace(
        depth,
        depth_scale=1.0,
        calibration=calibration,
        color_stream=find_matching_stream(directory, "color_*[0-9].jpg"),
        is_color_aligned=True,
    )


def _read_labels(stream: Stream, hand_count: int) -> FloatArray:
    """Return the labels of `stream`, (hand_count, items, 21, 3) in mm in its camera's frame, or NaN."""
    labels = np.full((hand_count, len(stream.item_numbers), 21, 3), np.nan)
    for item, number in enumerate(stream.item_numbers):
        path = stream.path / f"labels_{number:06d}.npz"
        if path.is_file():
            with translate_read_errors(path, "DexYCB labels"), np.load(path, allow_pickle=False) as arrays:
                check_chunk_size(arrays.zip.getinfo("joint_3d.npy").file_size, "its keypoints")
                joints = arrays["joint_3d"].reshape(-1, 21, 3)
            is_absent = (joints == -1).all(axis=(1, 2), keepdims=True)
            if is_absent.all():
                continue
            if len(joints) != hand_count:
                raise InputError(
                    f"{path} has {len(joints)} hands, and the sequence has {hand_count}. List the handedness "
                    "of each, in order, in mano_sides of its meta.yml."
                )
            labels[:, item] = np.where(is_absent, np.nan, 1000 * joints)
    return labels
