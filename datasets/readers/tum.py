"""TUM RGB-D lists: depth.txt, a directory that contains it, or an associations file."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from labeltool_datasets.depth import contains_depth
from labeltool_datasets.readers.images import make_file_stream
from labeltool_datasets.stream import Stream

MM_PER_COUNT = 0.2

_ENTRY = re.compile(r"(\d+(?:\.\d*)?)\s+(\S.*?\.(?:png|jpe?g|tiff?|pgm))(?:\s+|$)", re.IGNORECASE)
_MAX_LINE_LENGTH = 1000


def open_streams(path: Path) -> list[Stream]:
    list_path = path / "depth.txt" if path.is_dir() else path
    if list_path.suffix.lower() != ".txt" or not list_path.is_file():
        return []
    streams = _read_list_streams(list_path)
    if not streams:
        return []
    if len(streams) == 1 and (color_list_path := list_path.with_name("rgb.txt")).is_file():
        streams += _read_list_streams(color_list_path)
    # In an associations file either pair of columns may be the depth.
    depth = next(filter(contains_depth, streams), streams[0])
    color_stream = next((stream for stream in streams if stream is not depth), None)
    name = list_path.parent.name if re.match("depth$|assoc", list_path.stem.lower()) else list_path.stem
    return [replace(depth, name=name, default_depth_scale=MM_PER_COUNT, color_stream=color_stream)]


def _read_list_streams(list_path: Path) -> list[Stream]:
    """Return one stream for each pair of timestamp and file name columns in `list_path`."""
    lines = map(str.strip, list_path.read_text(encoding="utf-8-sig").splitlines())
    matches = (_ENTRY.findall(line[:_MAX_LINE_LENGTH]) for line in lines if line[:1].isdigit())
    rows = list(filter(None, matches))
    return [
        replace(
            make_file_stream(
                list_path.stem, list_path.parent, [file.replace("\\", "/") for _, file in column]
            ),
            times=np.array([time for time, _ in column], float),
        )
        for column in zip(*rows, strict=True)
    ]
