"""MV-hands (Poier et al. 2018): two time-of-flight cameras, whose calibration is published separately."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from labeltool_datasets.benchmarks.common import match_labels_to_files, read_label_lines
from labeltool_datasets.calibration.camera_parameters import CameraParameters
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.errors import InputError
from labeltool_datasets.filenames import get_natural_sort_key, list_visible_paths
from labeltool_datasets.readers.images import make_file_stream
from labeltool_datasets.skeleton import MVHANDS24
from labeltool_datasets.stream import Capture, Captures, ImageArray, Stream

_CAMERA_PREFIX = "Cam_0005-1207-0034-"
_DEPTH_DIRECTORY, _INFRARED_DIRECTORY = "DepthImagesDistorted", "GrayImagesDistorted"
_DEPTH_RANGE_MM = (50, 900)
_MIN_INFRARED_INTENSITY = 50

# By camera: f, cx, cy, then the distortion.
_INTRINSICS = {
    "1221": "212.608 109.897 85.4924 .0611 -2.4763 -.0018 .0001 4.5695",
    "1819": "214.06 110.942 83.7219 .0762 -2.6375 -.0025 -.0012 4.8022",
    "0819": "212.153 112.334 81.9783 .0615624 -2.42574 -.00294761 .00162537 4.42566",
    "1617": "212.759 103.019 85.055 .0883007 -2.63266 -.00239052 -.00121125 4.78867",
}
# By date and camera: the rows of R, then t, from the camera to a mirrored world.
_EXTRINSICS = {
    "20161003": {
        "1221": "-.4988 -.3732 -.7692 -.8544 .1844 .4645 .0318 -.898 .415 362.0231 -196.0407 21.0797",
        "1819": ".5271 -.4205 .7356 -.8453 -.2006 .491 .059 .8824 .4622 -364.3528 -199.2263 20.1097",
    },
    "20161116": {
        "1819": "-.502 -.3819 -.7698 -.8582 .1765 .472 .0446 -.9019 .4184 363.6122 -198.0264 20.2497",
        "1221": ".5131 -.3871 .7586 -.8502 -.1819 .4823 .049 .8976 .4249 -363.3488 -197.8591 20.6216",
    },
    "20170112": {
        "1819": "-.5056 -.2714 -.7991 -.8438 .1832 .4716 -.0187 -.9277 .3269 360.0161 -194.8982 22.5124",
        "1221": ".5359 -.2883 .7789 -.8305 -.1912 .5006 -.0046 .9259 .3459 -361.2894 -196.4836 21.7624",
    },
    "20170206": {
        "0819": "-.4919 -.2992 -.8008 -.8548 .1687 .4621 .0032 -.9245 .3435 360.7592 -195.5137 21.9947",
        "1617": ".5068 -.2581 .8069 -.8471 -.1547 .4827 -.0002 .9402 .3009 -360.9835 -196.2289 22.2417",
    },
}


def find_captures(root: Path) -> Captures:
    listed_files = [
        _get_relative_path(line.partition(f" {_CAMERA_PREFIX}")[0])
        for list_path in list_visible_paths(root, "Gener8_*/all_valid_files.txt")
        for line in list_path.read_text(encoding="utf-8-sig").splitlines()
        if line.strip()
    ]
    if not listed_files:
        return {}
    poses = {
        _get_relative_path(image): uvd
        for file in list_visible_paths(root, "Annotation/Selection01/*.txt")
        for image, uvd in zip(*read_label_lines(file, MVHANDS24), strict=True)
    }
    sequences = defaultdict(list)
    for file in sorted({*listed_files, *poses}, key=get_natural_sort_key):
        name = re.sub(rf"/({_CAMERA_PREFIX}\d+|{_DEPTH_DIRECTORY})(?=/|$)", "", file.rpartition("/")[0])
        sequences[name].append(file)
    return {name: partial(_open_capture, root, files, poses) for name, files in sequences.items()}


def _get_relative_path(path: str) -> str:
    """Return `path`, an absolute path on the authors' computer, relative to the data set's root."""
    return path.rpartition("HandPose/IGT")[2].strip().lstrip("/")


def _open_capture(root: Path, files: list[str], poses: dict[str, FloatArray]) -> Capture:
    rig = next((rig for date, rig in _EXTRINSICS.items() if date in files[0]), None)
    if rig is None:
        raise InputError(
            f"{root / files[0]} contains none of MV-hands' dates: {', '.join(_EXTRINSICS)}. "
            "Restore the directory names."
        )
    first, second = rig
    to_world = [np.array(rig[camera].split(), float) for camera in rig]
    (r1, t1), (r2, t2) = ((values[:9].reshape(3, 3), values[9:]) for values in to_world)
    # Only the relative pose is usable, because the published matrices are mirrored and not orthonormal.
    relative_pose = np.linalg.solve(r2, np.column_stack([r1, t1 - t2]))
    second_files = [file.replace(_CAMERA_PREFIX + first, _CAMERA_PREFIX + second) for file in files]
    streams = [
        _build_stream(root, first, files, np.eye(4)),
        _build_stream(root, second, second_files, relative_pose),
    ]
    f, cx, cy, *distortion = map(float, _INTRINSICS[first].split())
    uvd = match_labels_to_files(streams[0], poses, MVHANDS24)
    labels = Camera(first, 0, 0, f, f, cx, cy, np.array(distortion)).unproject(uvd[..., :2], uvd[..., 2])
    return Capture(streams, skeleton=MVHANDS24, labels=labels)


def _build_stream(root: Path, camera: str, files: list[str], pose: FloatArray) -> Stream:
    f, cx, cy, *distortion = map(float, _INTRINSICS[camera].split())
    infrared = make_file_stream(
        camera, root, [file.replace(_DEPTH_DIRECTORY, _INFRARED_DIRECTORY) for file in files]
    )
    depth = make_file_stream(camera, root, files)

    def read(item: int) -> ImageArray:
        image = depth.read(item)
        in_range = (image >= _DEPTH_RANGE_MM[0]) & (image <= _DEPTH_RANGE_MM[1])
        valid = in_range & (infrared.read(item) >= _MIN_INFRARED_INTENSITY)
        return np.where(valid, image, 0)

    return replace(
        depth,
        read=read,
        calibration=CameraParameters({None: (f, f, cx, cy)}, distortion, pose),
        color_stream=infrared,
    )
