"""Poses in the pixels of the color images, for 2D formats and overlays."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labeltool import progress
from labeltool.store import Project, Recording
from labeltool.store.color_clicks import ColorView
from labeltool_datasets.annotations import coco, cvat, deeplabcut, sleap, uvd
from labeltool_datasets.annotations.pose_sequence import PoseSequence
from labeltool_datasets.color_camera import COLOR_NAME_SUFFIX, place_in_world
from labeltool_datasets.errors import InputError

type _Clicks = Mapping[int, tuple[float, float, bool]]

_IMAGE_WRITERS = (coco.write, cvat.write, deeplabcut.write, sleap.write, uvd.write)


def check_color_format(write: object) -> None:
    """Raise InputError unless `write` is the writer of a format that refers to images."""
    if write not in _IMAGE_WRITERS:
        raise InputError("--color needs a 2D format: coco, cvat, deeplabcut, sleap or uvd. Pass --format.")


def convert_to_color(
    project: Project, sequence: PoseSequence, image_directory: Path | None = None
) -> PoseSequence:
    """Return `sequence` with each view's color camera in place of its depth camera.

    Views without one are omitted. If `image_directory` is given, the exported images are written below it.
    """
    recording = project.recordings[sequence.recording]
    views = tuple(view for view in sequence.views if recording.color_cameras[view])
    if not views:
        recording.require_color_camera(max(sequence.views, key=recording.has_images.__getitem__))
    if omitted_names := [recording.cameras[view].name for view in sequence.views if view not in views]:
        progress.show_warning(
            f"{recording.name}: {', '.join(omitted_names)} omitted, for lack of registered color images."
        )
    segments = tuple(
        tuple(
            replace(place_in_world(color, depth), name=depth.name + COLOR_NAME_SUFFIX) if color else depth
            for color, depth in zip(recording.color_cameras, cameras, strict=True)
        )
        for cameras in sequence.rig.segment_cameras
    )
    clicks = {
        (frame, view): _convert_clicks(ColorView(recording, frame, view), view_clicks, sequence.joints[frame])
        for (frame, view), view_clicks in sequence.clicks.items()
        if view in views
    }
    return replace(
        sequence,
        rig=replace(sequence.rig, segment_cameras=segments),
        views=views,
        clicks={key: view_clicks for key, view_clicks in clicks.items() if view_clicks},
        depth=partial(_read_depth, recording),
        read_color_image=partial(_read_rgb_image, recording),
        save_image=partial(_save_image, recording, image_directory) if image_directory else None,
    )


def _convert_clicks(view: ColorView, clicks: _Clicks, joints: NDArray[np.float64]) -> _Clicks:
    """Return the depth image's `clicks` that lie in the color image. `joints` is (J, 3) world mm or NaN."""
    is_known = np.isfinite(joints[:, 0])
    center = np.median(joints[is_known], axis=0) if is_known.any() else None
    converted = {}
    for joint, (u, v, occluded) in clicks.items():
        pixel = view.to_color_pixel((u, v), joints[joint] if is_known[joint] else center)
        if pixel is not None and (np.abs((pixel + 0.5) / view.camera.size - 0.5) < 0.5).all():
            converted[joint] = float(pixel[0]), float(pixel[1]), occluded
    return converted


def _read_depth(recording: Recording, frame: int, view: int) -> NDArray[np.float32]:
    """Return z (H, W) in mm at each pixel of the color image. It is all 0 if that image is missing."""
    color_view = ColorView(recording, frame, view)
    if recording.read_image(frame, view) is None:
        return np.zeros(color_view.camera.size[::-1], np.float32)
    depth = Image.fromarray(color_view.surface[0])
    return np.asarray(depth.resize(color_view.camera.size, Image.Resampling.NEAREST))


def _read_rgb_image(recording: Recording, frame: int, view: int) -> NDArray[np.uint8]:
    from labeltool.visualization.depth_rendering import convert_to_rgb

    if (image := recording.read_image(frame, view)) is None:
        return np.zeros((*recording.require_color_camera(view).size[::-1], 3), np.uint8)
    return convert_to_rgb(image)


def _save_image(recording: Recording, directory: Path, frame: int, view: int, name: str) -> None:
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(_read_rgb_image(recording, frame, view)).save(directory / name, compress_level=1)
