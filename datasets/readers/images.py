"""A directory of numbered PNG, TIFF or .npy files, which may include color, infrared and other files."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import PIL.Image
import PIL.ImageFile

from labeltool_datasets.depth import contains_depth
from labeltool_datasets.errors import InputError
from labeltool_datasets.filenames import get_name_pattern, list_visible_paths
from labeltool_datasets.limits import check_image_size
from labeltool_datasets.stream import ImageArray, Stream

SUFFIXES = (".png", ".tif", ".tiff", ".npy", ".pgm", ".jpg", ".jpeg")

_MAX_BYTES_PER_PIXEL = 32
_COLOR_OR_INFRARED_NAME = re.compile(
    r"(?<![a-z])(colou?r|rgb|ir|infrared|infra|gr[ae]y)(?![a-z])", re.IGNORECASE
)
# By digit count: Unix times in milliseconds, microseconds and nanoseconds.
_TICKS_PER_SECOND = {13: 1e3, 16: 1e6, 19: 1e9}


def open_streams(path: Path) -> list[Stream]:
    if not path.is_dir():
        return []
    if streams := _find_image_streams(path):
        return [_select_depth_stream(path, streams)]
    directories = {child.name.lower(): child for child in list_visible_paths(path) if child.is_dir()}
    if "depth" not in directories or not (streams := _find_image_streams(directories["depth"])):
        return []
    color_streams = [
        stream
        for name in directories
        if _COLOR_OR_INFRARED_NAME.fullmatch(name)
        for stream in _find_image_streams(directories[name])
    ]
    depth = _select_depth_stream(directories["depth"], streams)
    return [
        replace(depth, name=path.name, color_stream=color_streams[0] if color_streams else depth.color_stream)
    ]


def read_image(path: Path) -> ImageArray:
    """Return the image or .npy array at `path`, with its bit depth unchanged."""
    if path.suffix.lower() == ".npy":
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        check_image_size(*(*array.shape, 1, 1)[:2])
        if math.prod(array.shape[2:]) * array.itemsize > _MAX_BYTES_PER_PIXEL:
            raise ValueError(f"it is an array of shape {array.shape}, not one image")
        return np.array(array)
    return decode_image(path)


def decode_image(file: Path | IO[bytes]) -> ImageArray:
    """Decode the PNG, TIFF, PGM or JPEG `file`, with its bit depth unchanged."""
    with PIL.Image.open(file, formats=("PNG", "TIFF", "PPM", "JPEG")) as image:
        check_image_size(image.height, image.width)
        if image.format == "PPM" and image.mode == "I":
            _disable_pgm_rescaling(image)
        pixels = np.asarray(image)
        if image.format == "TIFF" and getattr(image, "is_animated", False):
            image.seek(1)
            # A smaller second page is a thumbnail.
            if pixels.shape[:2] == (image.height, image.width):
                raise ValueError("it is a stack, not one image")
        return pixels


def _disable_pgm_rescaling(image: PIL.ImageFile.ImageFile) -> None:
    """Make the 16-bit PGM `image` load its stored values, which Pillow would scale by 65535 / maxval."""
    (tile,) = image.tile
    if tile.codec_name == "ppm_plain":
        image.tile = [tile._replace(args=("L", 65535))]
    else:
        image.tile = [tile._replace(codec_name="raw", args="I;16B")]


def make_file_stream(
    name: str, directory: Path, files: Sequence[str], decode: Callable[[Path], ImageArray] = read_image
) -> Stream:
    """Return a stream of `files` in `directory`, in the given order and numbered by index."""
    return Stream(
        name, directory, range(len(files)), lambda item: decode(directory / files[item]), files=files
    )


def _build_numbered_stream(
    directory: Path, files: Sequence[str], decode: Callable[[Path], ImageArray]
) -> Stream:
    """Return a stream of `files`, whose names differ only in digits that encode numbers or timestamps."""
    stream = make_file_stream(directory.name, directory, files, decode)
    stems = [file.rpartition(".")[0] for file in files]
    fields = list(zip(*(re.findall(r"\d+", stem) for stem in stems), strict=True))
    varying_indices = [index for index, field in enumerate(fields) if len(set(field)) > 1]
    if not fields:
        return stream
    last_index = varying_indices[-1] if varying_indices else len(fields) - 1

    # A decimal timestamp, such as 1305031102.175304.
    if last_index and re.split(r"\d+", stems[0])[last_index] == ".":
        integer_parts, fractions = fields[last_index - 1 : last_index + 1]
        if last_index - 1 in varying_indices or len(integer_parts[0].lstrip("0")) == 10:
            times = [f"{seconds}.{digits}" for seconds, digits in zip(integer_parts, fractions, strict=True)]
            return replace(stream, times=np.array(times, float))
    for index in varying_indices or [last_index]:
        if ticks_per_second := _TICKS_PER_SECOND.get(len(fields[index][0].lstrip("0"))):
            return replace(stream, times=np.array(fields[index], float) / ticks_per_second)
    # Use the first varying field alone if it is unique. Otherwise concatenate the varying fields, such as
    # minutes, seconds and frames, into one number.
    counter_indices = [index for index in varying_indices[:1] if len(set(fields[index])) == len(files)]
    widths = {
        index: max(map(len, fields[index])) for index in counter_indices or varying_indices or [last_index]
    }
    values = [
        int("".join(fields[index][row].zfill(width) for index, width in widths.items()))
        for row in range(len(files))
    ]
    if max(values) >= 2**63:
        raise InputError(
            f"The numbers in names like {directory / files[0]} are too long. Number the files from 0."
        )
    return replace(stream, item_numbers=values)


def find_matching_stream(
    directory: Path, pattern: str, decode: Callable[[Path], ImageArray] = read_image
) -> Stream | None:
    """Return the longest sequence of files in `directory` that match the glob `pattern`, or None."""
    return next(iter(_group_into_streams(directory, list_visible_paths(directory, pattern), decode)), None)


def _find_image_streams(directory: Path) -> list[Stream]:
    """Return the images in `directory` as one stream per name pattern, longest first."""
    paths = [path for path in list_visible_paths(directory) if path.suffix.lower() in SUFFIXES]
    return _group_into_streams(directory, paths, read_image)


def _group_into_streams(
    directory: Path, paths: list[Path], decode: Callable[[Path], ImageArray]
) -> list[Stream]:
    groups = defaultdict(list)
    for path in paths:
        groups[get_name_pattern(path.name), path.suffix.lower()[:4]].append(path.name)
    streams = [_build_numbered_stream(directory, files, decode) for files in groups.values()]
    return sorted(streams, key=lambda stream: -len(stream.item_numbers))


def _get_first_filename(stream: Stream) -> str:
    return stream.files[0] if stream.files else ""


def _select_depth_stream(directory: Path, streams: list[Stream]) -> Stream:
    """Return the depth stream among `streams`, with a color or infrared stream attached if there is one."""

    def has_depth_name(stream: Stream) -> bool:
        return "depth" in _get_first_filename(stream).lower()

    def has_color_name(stream: Stream) -> bool:
        return bool(_COLOR_OR_INFRARED_NAME.search(_get_first_filename(stream)))

    # Each filter applies only if it leaves a stream.
    streams = [stream for stream in streams if re.search(r"\d", _get_first_filename(stream))] or streams
    candidates = streams if len(streams) == 1 else list(filter(contains_depth, streams)) or streams[:1]
    # Infrared images are also 16-bit, so only their names distinguish them from depth.
    candidates = [
        stream for stream in candidates if has_depth_name(stream) or not has_color_name(stream)
    ] or candidates
    longest = [
        stream for stream in candidates if 2 * len(stream.item_numbers) > len(candidates[0].item_numbers)
    ]
    depth, *others = list(filter(has_depth_name, longest)) or longest
    if others:
        raise InputError(
            f"{directory} holds several series of depth images, such as {_get_first_filename(depth)} and "
            f"{_get_first_filename(others[0])}. Move each camera's depth into a separate directory."
        )
    duplicate_items = np.flatnonzero(np.diff(depth.item_numbers) == 0).tolist()
    if duplicate_items:
        item = duplicate_items[0]
        raise InputError(
            f"{depth.describe_item(item)} and {depth.describe_item(item + 1)} have the same number. "
            "Remove one of them."
        )
    color_streams = [stream for stream in streams if stream not in candidates and has_color_name(stream)]
    notes = tuple(
        f"{stream.describe_item(0)} and files with the same name pattern were skipped: "
        f"the frames are named like {_get_first_filename(depth)}."
        for stream in candidates
        if stream is not depth
    )
    return replace(depth, color_stream=color_streams[0] if color_streams else None, notes=notes)
