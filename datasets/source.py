"""The data that the depth readers pass to the project store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.rig import Cameras, Rig
from labeltool_datasets.skeleton import Skeleton

Handedness = Literal["left", "right"]
ColorOrigin = Literal["source", "images", "user"]
RawDepth = NDArray[np.uint16]


@dataclass(frozen=True)
class ViewSource:
    """One camera of a recording. Both read functions are thread-safe and accept frames in any order.

    `read(frame)` returns (height, width) depth counts, with 0 for no reading, or None for a missing frame.
    `depth_scale` is mm per count. `read_image(frame)` returns a color (H, W, 3) uint8 image, an infrared
    (H, W) image, or None.

    `color_camera` is the calibration of those images. Its extrinsics transform the depth camera's frame, not
    the world frame, to its own. None means that the registration is unknown, even if the sizes are equal.
    `is_color_unaligned` means that the images must not be used for geometry, even with a `color_camera`.
    `color_origin` says whether the "source" or a test of the "images" gave these two. `color_error` says why
    a color calibration is unusable.

    `mm_per_value` is the unit of the source files, which differs from `depth_scale` for floating-point depth.
    `unit_origin` says what gave it. `intrinsics_origin` is the option or files that gave the intrinsics, or
    None if the source contains them.
    """

    camera: Camera
    depth_scale: float
    read: Callable[[int], RawDepth | None]
    read_image: Callable[[int], NDArray[Any] | None] | None = None
    color_camera: Camera | None = None
    mm_per_value: float | None = None
    unit_origin: str = "from the format"
    intrinsics_origin: str | None = None
    is_color_unaligned: bool = False
    color_origin: ColorOrigin = "source"
    color_error: str | None = None


class TrackSource(NamedTuple):
    """A data set's second or later hand. `labels` is as for the first hand."""

    hand: Handedness
    labels: FloatArray | None


@dataclass(frozen=True)
class RecordingSource:
    """A recording whose views are synchronized into frames.

    `hand` is None if the handedness must be detected. `timestamps` is (frames,) in seconds. A data set
    provides `skeleton` and `labels`, (frames, joints, 3) in world mm with NaN for unlabeled joints. `notes`
    holds warnings for the user; reading an invalid frame appends to it. `file_numbering` is a serialized
    `filenames.FileNumberIndex`. `later_segments` has the cameras of later rig segments by start frame.
    `reopen` is pickled instead of the source, and opens it again in another process. `pairing` is one of
    `synchronization.PAIRING_METHODS`. `hand` and `labels` are the first track's.
    """

    name: str
    frame_count: int
    views: tuple[ViewSource, ...]
    hand: Handedness | None = None
    timestamps: FloatArray | None = None
    skeleton: Skeleton | None = None
    labels: FloatArray | None = None
    notes: list[str] = field(default_factory=list)
    file_numbering: dict[str, Any] | None = None
    later_segments: Mapping[int, Cameras] = field(default_factory=dict)
    reopen: Callable[[], "RecordingSource"] | None = None
    pairing: str = "order"
    further_tracks: tuple[TrackSource, ...] = ()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (self.reopen, ()) if self.reopen else super().__reduce_ex__(protocol)

    @property
    def rig(self) -> Rig:
        cameras = [view.camera for view in self.views]
        return replace(Rig.from_cameras(cameras, self.later_segments), is_imported=True)
