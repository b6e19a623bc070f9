"""The record that every label reader yields: one keypoint, in the file's coordinates."""

from typing import Literal, NamedTuple

RecordSource = Literal["human", "accepted", "machine"]

MIN_UNCHANGED_JOINTS = 3
"""If this many joints of a pose are as exported, the file derives from that export, and others were moved."""


class KeypointRecord(NamedTuple):
    """One joint in one frame and, for pixel coordinates, in one camera.

    `coordinate_space` defines `values`: world x, y, z in the file's unit; pixels u, v; or pixels and depth in
    mm. `image` is the path of the annotated image or video, from which a missing `frame`, `camera` or
    `recording` is inferred. If both `image` and `frame` are set, `frame` is an index into that video.
    `location` is the record's position in the file, for messages.

    `source_frame` (the number in a source file's name) and `timestamp` (seconds) override `frame`.
    `image_size` is the width and height that the file declares for `image`. `individual` names a hand
    throughout the file, and `instance` distinguishes the hands in one image. `source` is None if the file
    does not state it. `task` is the name of a group of images, which may name their camera or recording.
    `is_source_final` means that the reader has already detected moved points. `is_color` means that the
    pixels are those of the camera's color image.
    """

    location: str
    joint: str
    coordinate_space: Literal["xyz", "uv", "uvd"]
    values: tuple[float, ...]
    frame: int | None = None
    camera: str | None = None
    recording: str | None = None
    image: str = ""
    occluded: bool = False
    source: RecordSource | None = None
    source_frame: int | None = None
    timestamp: float | None = None
    image_size: tuple[int, int] | None = None
    individual: str | None = None
    instance: int = 0
    task: str = ""
    is_source_final: bool = False
    is_color: bool = False


def parse_source(name: str | None) -> RecordSource | None:
    """Return the `KeypointRecord.source` for the source `name` in an exported file."""
    normalized_name = (name or "").casefold()
    if normalized_name in ("machine", "refined"):
        return "machine"
    if normalized_name == "accepted":
        return "accepted"
    return "human" if normalized_name else None


def parse_image_size(width: str | float | None, height: str | float | None) -> tuple[int, int] | None:
    """Return the `KeypointRecord.image_size`. Some tools write 0 for an unknown `width` and `height`."""
    size = int(float(width or 0)), int(float(height or 0))
    return size if min(size) > 0 else None
