"""Azure Kinect's .mkv, through PyAV. The calibration is an attachment."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from labeltool_datasets.calibration import azure_kinect
from labeltool_datasets.calibration.camera_parameters import CameraParameters
from labeltool_datasets.errors import InputError, import_optional_dependency
from labeltool_datasets.limits import check_image_size
from labeltool_datasets.readers.seekable_reader import SeekableReader
from labeltool_datasets.stream import ImageArray, Stream

_MAX_FRAME_INTERVAL_SECONDS = 0.25
"""Upper bound on the interval between two frames."""


def open_streams(path: Path) -> list[Stream]:
    if path.suffix.lower() != ".mkv":
        return []
    with _open_container(path) as container:
        tracks = {_get_metadata(track, "title").upper(): track for track in container.streams.video}
        if "DEPTH" not in tracks:
            raise InputError(f"{path} has no track named DEPTH. Record with a depth mode switched on.")
        selected_tracks = [tracks[title] for title in ("DEPTH", "COLOR", "IR") if title in tracks][:2]
        timestamps: dict[int, list[int]] = {track.index: [] for track in selected_tracks}
        for packet in container.demux(selected_tracks):
            if packet.size:
                timestamps[packet.stream.index].append(packet.pts)
        timestamps = {track_index: sorted(values) for track_index, values in timestamps.items()}
        # Adding the offset gives the device clock, which cameras on a sync cable share.
        start_seconds = float(_get_metadata(container, "K4A_START_OFFSET_NS") or 0) / 1e9
        depth, *others = (
            _build_stream(path, track, timestamps[track.index], start_seconds) for track in selected_tracks
        )
        color_stream = next((stream for stream in others if stream.item_numbers), None)
        last_frame_seconds = (
            max(timestamps[selected_tracks[0].index], default=0) * selected_tracks[0].time_base
        )
        missing_seconds = (container.duration or 0) / 1e6 - last_frame_seconds
        notes: tuple[str, ...] = ()
        if missing_seconds > _MAX_FRAME_INTERVAL_SECONDS:
            notes = (f"{path} is truncated: its last {missing_seconds:.1f} s are missing.",)
        calibration = _read_calibration(container)
        # The infrared images come from the depth camera itself.
        is_infrared = "COLOR" not in tracks
        if (
            color_stream
            and calibration
            and isinstance(calibration.color, CameraParameters)
            and not is_infrared
        ):
            color_stream = replace(color_stream, calibration=calibration.color)
        depth = replace(depth, depth_scale=1.0, calibration=calibration, notes=notes)
        return [replace(depth, color_stream=color_stream, is_color_aligned=is_infrared)]


def _open_container(path: Path) -> Any:
    # An explicit format prevents FFmpeg from treating the file as a playlist of other files or URLs.
    return import_optional_dependency("av", "kinect").open(str(path.absolute()), format="matroska")


def _get_metadata(element: Any, name: str) -> str:
    return next((str(value) for key, value in element.metadata.items() if key.lower() == name.lower()), "")


def _read_calibration(container: Any) -> CameraParameters | None:
    for attachment in container.streams.attachments:
        if attachment.name == "calibration.json":
            return azure_kinect.read(json.loads(attachment.data.rstrip(b"\0")))[0]
    return None


def _build_stream(path: Path, track: Any, timestamps: list[int], start_seconds: float) -> Stream:
    seekable_reader = SeekableReader(
        partial(_open_container, path), partial(_iterate_frames, track.index, timestamps)
    )
    times = start_seconds + np.array(timestamps) * float(track.time_base)
    return Stream(path.stem, path, range(len(timestamps)), partial(_read_image, seekable_reader), times)


def _iterate_frames(
    track_index: int, timestamps: list[int], container: Any, item: int
) -> Iterator[tuple[int, Any]]:
    """Seek to image `item` of track `track_index`, and yield each following frame with its index."""
    track = container.streams[track_index]
    check_image_size(track.cctx.height, track.cctx.width)
    container.seek(timestamps[item], stream=track)
    for frame in container.decode(track):
        yield bisect_left(timestamps, frame.pts), frame


def _read_image(seekable_reader: SeekableReader[Any], item: int) -> ImageArray:
    frame = seekable_reader(item)
    image: ImageArray = frame.to_ndarray(format=None if frame.format.name.startswith("gray") else "rgb24")
    return image
