"""Raw image streams, before synchronization and depth conversion."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from labeltool_datasets.calibration.camera_parameters import CameraParameters
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.skeleton import Skeleton
from labeltool_datasets.source import Handedness, TrackSource

ImageArray = NDArray[Any]


@dataclass(frozen=True)
class Stream:
    """One camera's images. `read(item)` decodes the image at index `item`, and may raise any exception.

    `read` is thread-safe. `item_numbers` has each image's number, or its index if the format has no numbers,
    and `times` its timestamp in seconds. `files` has the file names if each image is a file. `depth_scale`
    (mm per stored value) and `calibration` are set if the format stores them. `color_stream` is the same
    camera's color or infrared stream, and `is_color_aligned` is set if the format aligns it with the depth.
    The pose in a color stream's `calibration` transforms the depth camera's frame to its own.

    `default_depth_scale` is the format's convention, which applies if nothing states the unit.
    `calibration_error` says why a stored calibration is unusable. Adding `host_clock_offset` to `times` gives
    the time on the recording computer; it is None if unknown.
    """

    name: str
    path: Path
    item_numbers: Sequence[int]
    read: Callable[[int], ImageArray]
    times: FloatArray | None = None
    files: Sequence[str] | None = None
    depth_scale: float | None = None
    calibration: CameraParameters | None = None
    color_stream: "Stream | None" = None
    is_color_aligned: bool = False
    topic: str | None = None
    notes: tuple[str, ...] = ()
    default_depth_scale: float | None = None
    calibration_error: str | None = None
    host_clock_offset: float | None = None

    def describe_item(self, item: int) -> str:
        """Return the location of image `item`, for messages."""
        return str(self.path / self.files[item]) if self.files else f"{self.path}, image {item}"


def attach_calibration[**P](
    stream: Stream, read: Callable[P, CameraParameters | None], *args: P.args, **kwargs: P.kwargs
) -> Stream:
    """Return `stream` with the result of `read`, or with its ValueError, since an option can replace it."""
    try:
        return replace(stream, calibration=read(*args, **kwargs))
    except ValueError as error:
        return replace(stream, calibration_error=str(error))


@dataclass(frozen=True)
class Capture:
    """The streams of one recording.

    `labels` is (items of the first stream, joints, 3) in mm in that camera's frame, with NaN for unlabeled
    joints. `calibration` lists the files found next to the streams. `segment_poses` maps each item of the
    first stream at which a camera moved to every stream's new `CameraParameters.pose`. `hand` and `labels`
    are the first track's.
    """

    streams: Sequence[Stream]
    hand: Handedness | None = None
    skeleton: Skeleton | None = None
    labels: FloatArray | None = None
    calibration: Sequence[Path] = ()
    notes: Sequence[str] = ()
    segment_poses: Mapping[int, Sequence[FloatArray]] = field(default_factory=dict)
    further_tracks: Sequence[TrackSource] = ()


# Recordings by name. They are opened lazily, so that a data set of thousands fits in memory.
Captures = dict[str, Callable[[], Capture]]
