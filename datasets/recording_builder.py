"""Construction of a calibrated recording with synchronized views from a capture and import options."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from labeltool_datasets.calibration import load_view_calibrations
from labeltool_datasets.calibration.camera_parameters import CameraParameters, ImageSize
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.color_calibration import (
    ColorChoice,
    choose_color_camera,
    find_image_shape,
    read_image_of_shape,
)
from labeltool_datasets.depth import open_depth
from labeltool_datasets.errors import InputError
from labeltool_datasets.filenames import FileNumberIndex, parse_last_number, remove_common_parts
from labeltool_datasets.limits import MAX_COORDINATE_MM, MAX_VIEWS
from labeltool_datasets.rig import Cameras
from labeltool_datasets.source import RecordingSource, ViewSource
from labeltool_datasets.stream import Capture, ImageArray, Stream
from labeltool_datasets.synchronization import Indices, pair_color_images, pair_streams

_TIMESTAMP_NAME = re.compile(r"(\d\.\d+|[1-9]\d{9})\D*$")


@dataclass(frozen=True)
class ImportOptions:
    """Options described in docs/importing.md. Per-camera lists follow the order of the sources."""

    calibration: Sequence[Path] = ()
    calibration_unit: str | None = None
    intrinsics: Sequence[float] = ()
    depth_scale: Sequence[float] = ()
    cameras: Sequence[str] = ()
    topics: Sequence[str] = ()
    pair_by: str | None = None
    time_offsets: Sequence[float] = ()
    include_color_images: bool = True

    def __post_init__(self) -> None:
        if self.intrinsics and self.calibration:
            raise InputError("--intrinsics and --calibration both describe the cameras. Pass only one.")
        if len(self.intrinsics) not in (0, 4):
            raise InputError(
                f"--intrinsics takes four numbers: FX,FY,CX,CY, in pixels; got {len(self.intrinsics)}."
            )
        if not all(0 < scale < np.inf for scale in self.depth_scale):
            raise InputError(
                f"--depth-scale must be a positive number of millimeters; got {list(self.depth_scale)}."
            )


def build_recording_source(name: str, capture: Capture, options: ImportOptions) -> RecordingSource:
    """Validate `capture` and `options` without reading every image, and return the recording `name`."""
    if options.topics:
        capture = replace(capture, streams=_select_topics(capture.streams, options.topics))
    streams = capture.streams
    if len(streams) > MAX_VIEWS:
        raise InputError(
            f"{name} has {len(streams)} views, and the limit is {MAX_VIEWS}. Pass fewer cameras, or add "
            "--each if these are separate recordings."
        )
    scales = _broadcast_to_views(options.depth_scale, len(streams), "--depth-scale")
    file_entries = _load_calibration_files(capture, options)
    file_scales = [entry.depth_scale for entry in file_entries]
    readers = [open_depth(*arguments) for arguments in zip_longest(streams, scales, file_scales)]
    cameras = _build_cameras(capture, [reader.size for reader in readers], options)
    pairing = pair_streams(
        streams, options.pair_by, _broadcast_to_views(options.time_offsets, len(streams), "--time-offsets")
    )
    notes = [*capture.notes, *(note for stream in streams for note in stream.notes)]
    views, calibration_names = [], ", ".join(map(str, options.calibration or capture.calibration))
    file_colors = [entry.color for entry in file_entries] or [None] * len(streams)
    for camera, reader, items, file_color in zip(cameras, readers, pairing.items, file_colors, strict=True):
        stream, read_color_image, color = reader.stream, None, ColorChoice()
        duplicate_count = len(stream.item_numbers) - int((items >= 0).sum())
        if duplicate_count:
            notes.append(
                f"{stream.path}: {duplicate_count} images repeat an earlier timestamp and were skipped."
            )
        if stream.color_stream and options.include_color_images:
            color_items = np.where(items >= 0, pair_color_images(stream, stream.color_stream)[items], -1)
            read_item = stream.color_stream.read
            if shape := find_image_shape(stream.color_stream):
                read_item = partial(read_image_of_shape, stream.color_stream, shape)
                color = choose_color_camera(stream, camera, shape, file_color)
            read_color_image = _make_frame_reader(stream.color_stream, read_item, color_items, notes)
        read_depth = _make_frame_reader(stream, reader.read, items, notes)
        views.append(
            ViewSource(
                camera,
                reader.mm_per_count,
                read_depth,
                read_color_image,
                color_camera=color.camera,
                is_color_unaligned=color.is_unaligned,
                color_error=color.error,
                mm_per_value=reader.mm_per_value,
                unit_origin=reader.unit_origin,
                intrinsics_origin="--intrinsics" if options.intrinsics else calibration_names or None,
            )
        )
    convert_labels = partial(_convert_labels, streams[0], cameras[0], pairing.items[0])
    overrides_calibration = bool(options.calibration or options.intrinsics)
    return RecordingSource(
        name,
        pairing.items.shape[1],
        tuple(views),
        hand=capture.hand,
        timestamps=pairing.times,
        skeleton=capture.skeleton,
        labels=convert_labels(capture.labels),
        further_tracks=tuple(
            track._replace(labels=convert_labels(track.labels)) for track in capture.further_tracks
        ),
        notes=notes,
        file_numbering=_serialize_file_numbering(streams, pairing.items),
        pairing=pairing.method,
        later_segments={}
        if overrides_calibration
        else _build_later_segments(capture, cameras, pairing.items[0]),
    )


def _build_later_segments(capture: Capture, cameras: Sequence[Camera], items: Indices) -> dict[int, Cameras]:
    """Return `capture.segment_poses` as cameras by start frame. `items` (frames,) indexes stream 0."""
    return {
        int(np.argmax(items >= item)): tuple(
            replace(camera, rotation=pose[:3, :3], translation=pose[:3, 3])
            for camera, pose in zip(cameras, poses, strict=True)
        )
        for item, poses in capture.segment_poses.items()
    }


def _convert_labels(
    stream: Stream, camera: Camera, items: Indices, labels: FloatArray | None
) -> FloatArray | None:
    """Return `Capture.labels` as `RecordingSource.labels`. `items` (frames,) indexes `stream`."""
    if labels is None:
        return None
    invalid_items = np.flatnonzero((np.abs(labels) > MAX_COORDINATE_MM).any(axis=(1, 2)))
    if invalid_items.size:
        raise InputError(
            f"The label of {stream.describe_item(int(invalid_items[0]))} has a coordinate beyond "
            f"{MAX_COORDINATE_MM:,.0f} mm. Restore the data set's original label file."
        )
    return np.where((items >= 0)[:, None, None], camera.to_world(labels)[items], np.nan)


def _select_topics(streams: Sequence[Stream], topics: Sequence[str]) -> list[Stream]:
    """Return the `streams` on `topics`, in the order of `topics`."""
    available_topics = [stream.topic for stream in streams if stream.topic]
    if unknown_topics := [topic for topic in topics if topic not in available_topics]:
        raise InputError(
            f"{streams[0].path} has no depth topic {unknown_topics[0]}. "
            f"Pass --topics with some of: {', '.join(available_topics) or 'none, as it is not a bag'}."
        )
    return [stream for topic in topics for stream in streams if stream.topic == topic]


def _serialize_file_numbering(streams: Sequence[Stream], items: Indices) -> dict[str, Any] | None:
    """Return the serialized FileNumberIndex of `streams`, or None if they have neither files nor numbers.

    `items` is `Pairing.items`. A frame has the source number of the first view that has it.
    """
    example_names = [
        Path(part.describe_item(-1)).name
        for stream in streams
        for part in (stream, stream.color_stream)
        if part and part.files
    ]
    numbers, is_ambiguous = np.full(items.shape[1], -1), False
    for stream, view_items in zip(streams, items, strict=True):
        stream_numbers = _get_source_numbers(stream)
        for part in (stream, stream.color_stream):
            if part and part.files:
                # Color images are paired with depth images by timestamp if both have one.
                is_paired_by_time = part is not stream and part.times is not None and stream.times is not None
                part_numbers = stream_numbers if part is stream else _get_source_numbers(part)
                is_ambiguous |= (
                    is_paired_by_time
                    or part_numbers is None
                    or parse_last_number(Path(part.files[-1]).name) != int(part_numbers[-1])
                )
        if stream_numbers is not None:
            view_numbers = np.where(view_items >= 0, stream_numbers[view_items], -1)
            numbers = np.where(numbers < 0, view_numbers, numbers)
            is_ambiguous |= bool((view_numbers != numbers)[view_items >= 0].any())
    if (numbers < 0).any():
        return FileNumberIndex.serialize(example_names, None) if example_names else None
    return FileNumberIndex.serialize(
        example_names, numbers, is_ambiguous or len(np.unique(numbers)) < len(numbers)
    )


def _get_source_numbers(stream: Stream) -> Indices | None:
    """Return the number (items,) that the source gives each image of `stream`, or None if it gives none."""
    if not isinstance(stream.item_numbers, range):
        return np.asarray(stream.item_numbers, np.int64)
    names = [file.rpartition("/")[2] for file in stream.files or ()]
    if not names or _TIMESTAMP_NAME.search(names[0]):
        return None
    numbers = [number for number in map(parse_last_number, names) if number is not None and number < 2**63]
    return np.array(numbers) if len(set(numbers)) == len(names) else None


def _broadcast_to_views[T](values: Sequence[T], view_count: int, option: str) -> list[T]:
    """Return `values` of the flag `option`, with a single value repeated `view_count` times."""
    if len(values) not in (0, 1, view_count):
        raise InputError(f"{option} has {len(values)} values for {view_count} cameras. Give one per camera.")
    return list(values) * view_count if len(values) == 1 else list(values)


def _make_frame_reader(
    stream: Stream, read: Callable[[int], ImageArray], items: Indices, notes: list[str]
) -> Callable[[int], Any]:
    """Return a function that calls `read(items[frame])`, or returns None and logs a failure in `notes`."""

    def read_frame(frame: int) -> ImageArray | None:
        item = int(items[frame])
        try:
            return read(item) if item >= 0 else None
        except Exception as error:  # decoders have no more specific common exception type
            notes.append(
                f"{stream.describe_item(item)} is unusable, so frame {frame} has a gap there: {error}."
            )
            return None

    return read_frame


def _get_view_names(streams: Sequence[Stream], requested_names: Sequence[str]) -> list[str]:
    """Return a unique name for each of `streams`: `requested_names`, or else one derived from the stream."""
    names = _broadcast_to_views(requested_names, len(streams), "--cameras")
    names = names or [stream.name for stream in streams]
    if len(set(names)) < len(names) and not requested_names:
        if len({(stream.path, stream.name) for stream in streams}) < len(streams):
            raise InputError(
                f"{streams[0].path} has several depth topics for one camera. Choose one for each with "
                f"--topics, from: {', '.join(stream.topic or stream.name for stream in streams)}."
            )
        # For paths such as left/depth and right/depth, use the first component that differs.
        names = [(*parts, "")[0] for parts in remove_common_parts([stream.path for stream in streams])]
    if len(set(names)) < len(names) or not all(names):
        raise InputError(f"The cameras of {streams[0].path} need distinct names. Pass --cameras NAME,NAME.")
    return names


def _build_cameras(capture: Capture, sizes: Sequence[ImageSize], options: ImportOptions) -> list[Camera]:
    """Return a camera for each stream of `capture`, whose image sizes are `sizes`."""
    streams = capture.streams
    names = _get_view_names(streams, options.cameras)
    calibration_paths = options.calibration or capture.calibration
    if options.intrinsics:
        fx, fy, cx, cy = options.intrinsics
        # The stored distortion belongs to the images, whatever the focal lengths and principal point.
        parameters = [
            replace(
                stream.calibration or CameraParameters({}), intrinsics={None: (fx, fy, cx, cy)}, pose=None
            )
            for stream in streams
        ]
        origins = ["--intrinsics"] * len(streams)
    elif calibration_paths:
        parameters = _load_calibration_files(capture, options)
        origins = [", ".join(map(str, calibration_paths))] * len(streams)
    else:
        parameters = [_require_stream_calibration(stream) for stream in streams]
        origins = [f"The calibration of {stream.path}" for stream in streams]
    cameras = list(map(CameraParameters.make_camera, parameters, names, sizes, origins))
    if not any(camera.posed for camera in cameras):
        cameras[0] = replace(cameras[0], posed=True)
    return cameras


def _load_calibration_files(capture: Capture, options: ImportOptions) -> list[CameraParameters]:
    """Return each stream's camera in the calibration files, or an empty list if no file applies."""
    paths = options.calibration or capture.calibration
    if options.intrinsics or not paths:
        return []
    names = _get_view_names(capture.streams, options.cameras)
    view_aliases = [(name, stream.topic or name) for name, stream in zip(names, capture.streams, strict=True)]
    color_topics = [stream.color_stream.topic if stream.color_stream else None for stream in capture.streams]
    return load_view_calibrations(paths, view_aliases, options.calibration_unit, color_topics)


def _require_stream_calibration(stream: Stream) -> CameraParameters:
    """Return the calibration stored with `stream`; raise InputError if there is none."""
    if stream.calibration_error:
        raise InputError(
            f"{stream.path} has an unusable calibration: {stream.calibration_error}. Pass --calibration FILE."
        )
    if stream.calibration is None:
        raise InputError(
            f"{stream.path} does not contain the camera's intrinsics. "
            "Pass --calibration FILE, or --intrinsics FX,FY,CX,CY."
        )
    return stream.calibration
