"""The test of each view's color registration against its images, during an import."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labeltool import progress
from labeltool_datasets.color_camera import can_be_aligned, is_aligned, make_aligned_color_camera
from labeltool_datasets.color_verification import verify_color_camera
from labeltool_datasets.source import RecordingSource, ViewSource
from labeltool_model.array_utils import sample_evenly

_SAMPLE_COUNT = 8


def check_color_cameras(source: RecordingSource) -> RecordingSource:
    """Return `source` with the alignment that its images confirm, and without any that they contradict."""
    return replace(source, views=tuple(_check_view(source, view) for view in source.views))


def describe_color(view: ViewSource) -> str:
    """Return a sentence about how the color images of `view` are registered."""
    camera = view.color_camera
    if view.is_color_unaligned:
        text = "not aligned with the depth, so only displayed"
    elif camera is None:
        text = "alignment unknown; the editor asks, or run `labeltool set-color`"
    elif is_aligned(camera, view.camera):
        text = f"{camera.width}x{camera.height}, aligned with the depth"
        text += " (confirmed by the images)" * (view.color_origin == "images")
    else:
        text = (
            f"{camera.width}x{camera.height}, fx {camera.fx:.1f}, fy {camera.fy:.1f}, cx {camera.cx:.1f}, "
            f"cy {camera.cy:.1f}, {np.linalg.norm(camera.translation):.1f} mm from the depth camera"
        )
    return f"{view.camera.name} color: {text}."


def _check_view(source: RecordingSource, view: ViewSource) -> ViewSource:
    if view.color_error:
        progress.show_warning(f"{source.name}, color of {view.camera.name}: {view.color_error}")
    frames = _read_samples(view, source.frame_count)
    if view.is_color_unaligned or (first := next(frames, None)) is None:
        return view
    size = first[1].shape[1], first[1].shape[0]
    if view.color_camera is None and not can_be_aligned(view.camera, size):
        return replace(view, is_color_unaligned=True, color_origin="images")
    camera = view.color_camera or make_aligned_color_camera(view.camera, size)
    result = verify_color_camera(chain([first], frames), view.camera, camera)
    if result.is_confirmed is False:
        alignment = "aligned" if is_aligned(camera, view.camera) else "calibrated"
        progress.show_warning(
            f"{source.name}: the color images of {view.camera.name} are not {alignment}"
            f"{' with the depth' if alignment == 'aligned' else ' correctly'}: their edges lie about "
            f"{result.offset_pixels:.0f} pixels from the depth's contours, so they are only displayed. "
            "Import it again with the color camera in --calibration, and check that color and depth are "
            f"synchronized. `labeltool set-color PROJECT {alignment}` overrides this test."
        )
        return replace(view, is_color_unaligned=True, color_origin="images")
    if view.color_camera:
        return view
    return replace(view, color_camera=camera if result.is_confirmed else None, color_origin="images")


def _read_samples(view: ViewSource, frame_count: int) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Yield the depth in mm and the color image of evenly spaced frames that have both."""
    for frame in sample_evenly(np.arange(frame_count), _SAMPLE_COUNT).tolist() if view.read_image else ():
        assert view.read_image is not None
        if (image := view.read_image(frame)) is not None and (depth := view.read(frame)) is not None:
            yield depth * np.float32(view.depth_scale), image
