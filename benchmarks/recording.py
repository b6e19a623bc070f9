"""A recording on disk: cam*/ directories of depth images, a calibration and a pose table of true joints."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.spatial.transform import Rotation

from labeltool_datasets.camera import Camera
from labeltool_datasets.errors import InputError
from labeltool_datasets.skeleton import HAND21
from labeltool_model.parallel import map_parallel
from labeltool_model.synthetic.recording import generate_sequence

CALIBRATION_FILENAME, TRUTH_FILENAME = "calibration.toml", "truth.csv"
_COLUMNS = [f"{joint}_{axis}" for joint in HAND21.joints for axis in "xyz"]


def render_recording(directory: Path, frame_count: int) -> Path:
    """Write `frame_count` frames of a two-view synthetic hand, different from the demo's, to `directory`."""
    sequence = generate_sequence(frame_count, seed=7)

    def save_frame(frame: int) -> None:
        for view, camera in enumerate(sequence.cameras):
            image = Image.fromarray(sequence.render_depth(view, frame))
            image.save(directory / camera.name / f"{frame:06}.png", compress_level=1)

    for camera in sequence.cameras:
        (directory / camera.name).mkdir(parents=True)
    list(map_parallel(save_frame, range(frame_count)))
    (directory / CALIBRATION_FILENAME).write_text("\n".join(map(_format_anipose_table, sequence.cameras)))
    write_poses(directory / TRUTH_FILENAME, sequence.joints)
    return directory


def find_camera_directories(directory: Path) -> list[Path]:
    return sorted(filter(Path.is_dir, directory.glob("cam*")))


def write_poses(path: Path, joints: np.ndarray) -> None:
    """Write `joints`, (F, 21, 3) in world mm, to `path` as a pose table of frames 0 to F - 1."""
    pd.DataFrame(joints.reshape(len(joints), -1), columns=_COLUMNS).to_csv(path, index_label="frame")


def read_truth(path: Path) -> np.ndarray:
    """Return the joints in the pose table `path`, (F, 21, 3) in world mm."""
    try:
        table = pd.read_csv(path, index_col="frame", usecols=["frame", *_COLUMNS]).sort_index()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. It must be a pose table of the 21 joints.") from error
    return table[_COLUMNS].to_numpy(float).reshape(len(table), -1, 3)


def _format_anipose_table(camera: Camera) -> str:
    values = {
        "name": camera.name,
        "size": [camera.width, camera.height],
        "matrix": [[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]],
        "distortions": [0] * 5,
        "rotation": Rotation.from_matrix(camera.rotation).as_rotvec().tolist(),
        "translation": camera.translation.tolist(),
    }
    return f"[cam_{camera.name[-1]}]\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in values.items()
    )
