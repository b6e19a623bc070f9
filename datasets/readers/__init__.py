"""Readers of depth recordings.

Each format is a module whose `open_streams(path)` returns the depth streams, or an empty list for another
format.
"""

from pathlib import Path

from labeltool_datasets.errors import translate_read_errors
from labeltool_datasets.readers import arrays, azure_kinect, images, ros, tum
from labeltool_datasets.stream import Stream

FORMATS = (ros, azure_kinect, tum, arrays, images)


def open_streams(path: Path) -> list[Stream]:
    """Return the depth streams in the file or directory `path`, or an empty list if its format is unknown."""
    with translate_read_errors(path, "a depth recording"):
        for module in FORMATS:
            if streams := module.open_streams(path):
                return streams
    return []
