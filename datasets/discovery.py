"""Discovery of the recordings in the paths that a user passes."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from labeltool_datasets import benchmarks, structured_files
from labeltool_datasets.calibration import open3d
from labeltool_datasets.calibration.camera_parameters import parse_depth_scale
from labeltool_datasets.depth import contains_depth
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.filenames import count_common_parts, list_visible_paths, remove_common_parts
from labeltool_datasets.readers import open_streams
from labeltool_datasets.stream import Capture, Captures, Stream

_GENERIC_NAME = re.compile(r"(depth|cam(era)?|view|images?|frames?)[\W_]?\d*", re.IGNORECASE)
_MAX_DIRECTORY_ENTRIES = 100
# Device clocks whose host offsets differ by less are synchronized, and more accurate than arrival times.
_MAX_LATENCY_DIFFERENCE_SECONDS = 0.05
_CALIBRATION_NAME = re.compile(r"calib|camchain", re.IGNORECASE)


def find_captures(sources: Sequence[str | Path], each: bool = False) -> Captures:
    """Return the recordings in `sources`, by name.

    `sources` is one path per camera of a recording, one directory that contains them, or one data set. If
    `each` is True, every source is a separate recording or data set.
    """
    if not sources:
        raise InputError("No source was given. Pass each camera's directory or file, or a data set's root.")
    # Do not resolve symbolic links: the calibration refers to a camera by the name of the link.
    paths = [Path(os.path.normpath(Path(source).absolute())) for source in sources]
    for source, path in zip(sources, paths, strict=True):
        if not path.exists():
            raise InputError(f"{source} does not exist. Check the path.")
        if paths.count(path) > 1:
            raise InputError(f"{source} is given twice. Pass each source once.")
    if not each:
        source_captures = benchmarks.find_captures(paths[0]) if len(paths) == 1 and paths[0].is_dir() else {}
        return source_captures or {_get_recording_name(paths): partial(_open_capture, paths)}
    captures: Captures = {}
    for path, name in zip(paths, _get_unique_names(paths), strict=True):
        source_captures = find_captures([path])
        captures |= {
            name if len(source_captures) == 1 else f"{name}/{capture_name}": source_captures[capture_name]
            for capture_name in source_captures
        }
    return captures


def _get_unique_names(paths: Sequence[Path]) -> list[str]:
    """Return the base names of `paths`, or their paths relative to the common parent if those collide."""
    names = [path.stem if path.is_file() else path.name for path in paths]
    if len(set(names)) == len(names):
        return names
    return ["/".join(parts) or "." for parts in remove_common_parts(paths)]


def _get_recording_name(paths: Sequence[Path]) -> str:
    """Return the name of the common path of `paths`, or its parent's if that is generic, such as "depth"."""
    path = Path(*paths[0].parts[: count_common_parts(paths)])
    name = path.stem if path.is_file() else path.name
    return (path.parent.name if _GENERIC_NAME.fullmatch(name) else name) or "recording"


def _open_capture(paths: Sequence[Path]) -> Capture:
    """Open `paths`, which is one path per camera or one directory that contains the cameras."""
    capture = _find_streams(paths)
    return replace(capture, streams=_align_clocks(list(map(_attach_open3d_metadata, capture.streams))))


def _attach_open3d_metadata(stream: Stream) -> Stream:
    """Return `stream` with the intrinsics and depth unit that Open3D saves next to a depth directory."""
    path = stream.path.parent / "intrinsic.json"
    if stream.path.name.lower() != "depth" or not path.is_file():
        return stream
    # Other tools use this file name too. Their files do not prevent an import with another calibration.
    with suppress(InputError), translate_read_errors(path, "a calibration"):
        document = structured_files.read_document(path)
        stream = replace(stream, depth_scale=parse_depth_scale(document))
        for calibration in open3d.read(document)[:1]:
            stream = replace(stream, calibration=replace(calibration, pose=None))
    return stream


def _align_clocks(streams: list[Stream]) -> list[Stream]:
    """Return `streams` on the recording computer's clock if their devices' clocks are unrelated."""
    offsets = [stream.host_clock_offset for stream in streams if stream.host_clock_offset is not None]
    if len(offsets) < len(streams) or max(offsets) - min(offsets) < _MAX_LATENCY_DIFFERENCE_SECONDS:
        return streams
    return list(map(_shift_times, streams, offsets))


def _shift_times(stream: Stream, seconds: float) -> Stream:
    return replace(
        stream,
        times=None if stream.times is None else stream.times + seconds,
        color_stream=stream.color_stream and _shift_times(stream.color_stream, seconds),
        host_clock_offset=0.0,
    )


def _find_streams(paths: Sequence[Path]) -> Capture:
    if len(paths) > 1 or not paths[0].is_dir():
        return Capture([stream for path in paths for stream in _require_streams(path)])
    children = list_visible_paths(paths[0])
    calibration_paths = [
        path
        for path in children
        if path.suffix.lower() in structured_files.SUFFIXES and _CALIBRATION_NAME.search(path.stem)
    ]
    root_streams = open_streams(paths[0])
    # Neither a single image next to camera directories nor one stack per camera is a frame sequence.
    if (
        root_streams
        and contains_depth(root_streams[0])
        and (
            len(root_streams[0].item_numbers) > 1
            or root_streams[0].default_depth_scale  # a list or a bag
            or (root_streams[0].color_stream and root_streams[0].path != paths[0])  # depth/ and color/
            or not any(map(Path.is_dir, children))
        )
    ):
        return Capture(root_streams, calibration=calibration_paths)
    camera_streams, notes = [], []
    for path in (path for path in children[:_MAX_DIRECTORY_ENTRIES] if path.suffix.lower() != ".txt"):
        for stream in open_streams(path):
            if not path.is_dir() and len(stream.item_numbers) == 1:
                continue
            if contains_depth(stream):
                camera_streams.append(stream)
            else:
                notes.append(f"{stream.path} holds no usable depth, and was skipped.")
    if not camera_streams:
        # Use the first image directory, so that `open_depth` reports why its images are invalid.
        subdirectories = filter(Path.is_dir, children)
        camera_streams = (
            root_streams or [stream for path in subdirectories for stream in open_streams(path)][:1]
        )
    return Capture(camera_streams or _require_streams(paths[0]), calibration=calibration_paths, notes=notes)


def _require_streams(path: Path) -> list[Stream]:
    """Return the depth streams in `path`; raise InputError if there are none."""
    if streams := open_streams(path):
        return streams
    raise InputError(
        f"{path} holds no depth recording in a known format. Pass a directory of 16-bit PNG, TIFF or .npy "
        "images, a stack, a .bag, .mcap or .mkv file, or a data set's root. For several recordings, "
        "pass their directories with --each."
    )
