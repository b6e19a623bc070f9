"""A recording's calibration: the cameras in each frame and the time offset of each view."""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from labeltool_datasets.camera import Camera
from labeltool_datasets.limits import MAX_RIG_SEGMENTS

Cameras = tuple[Camera, ...]


@dataclass(frozen=True)
class Rig:
    """Piecewise constant cameras: `segment_cameras[k]` applies from frame `segment_starts[k]` on.

    Segments differ only in their extrinsics. In view v, frame f is the image that was imported as frame
    f + `lags[v]`.
    """

    segment_starts: tuple[int, ...]
    segment_cameras: tuple[Cameras, ...]
    lags: tuple[int, ...]
    is_imported: bool = field(default=False, compare=False)
    """Whether the cameras were imported rather than estimated."""
    depth_gains: tuple[float, ...] = ()
    """The ratio of each view's depth unit to that of the recording's first import. Empty if all are 1."""

    def __post_init__(self) -> None:
        if self.segment_starts[0] != 0 or list(self.segment_starts) != sorted(set(self.segment_starts)):
            raise ValueError(f"segment_starts must increase from 0; got {self.segment_starts}")
        if len(self.segment_cameras) > MAX_RIG_SEGMENTS:
            raise ValueError(
                f"the rig has {len(self.segment_cameras)} segments, over the limit of {MAX_RIG_SEGMENTS}"
            )
        signatures = {
            tuple((camera.name, camera.width, camera.height, camera.posed) for camera in cameras)
            for cameras in self.segment_cameras
        }
        if len(signatures) != 1:
            raise ValueError("the cameras' name, width, height and posed must be equal in all segments")
        if len(self.lags) != len(self.segment_cameras[0]):
            raise ValueError(f"the rig has {len(self.lags)} lags for {len(self.segment_cameras[0])} views")
        if len(self.depth_gains) not in (0, len(self.lags)) or not all(
            0 < g < 1e12 for g in self.depth_gains
        ):
            raise ValueError(f"depth_gains must have a positive number per view; got {self.depth_gains}")

    @classmethod
    def from_cameras(
        cls,
        cameras: Sequence[Camera],
        later_segments: Mapping[int, Sequence[Camera]] | None = None,
        lags: Sequence[int] = (),
    ) -> Self:
        """Build a rig from the first segment's `cameras` and those of `later_segments`, by start frame."""
        starts, segments = [0], [tuple(cameras)]
        for start, segment in (later_segments or {}).items():
            if tuple(segment) != segments[-1]:
                starts.append(int(start))
                segments.append(tuple(segment))
        return cls(tuple(starts), tuple(segments), tuple(map(int, lags)) or (0,) * len(cameras))

    @property
    def later_segments(self) -> dict[int, Cameras]:
        """The cameras of every segment after the first, by start frame."""
        return dict(zip(self.segment_starts[1:], self.segment_cameras[1:], strict=True))

    def get_segment_index(self, frame: int) -> int:
        """Return the index of the segment that contains `frame`."""
        return bisect_right(self.segment_starts, frame) - 1

    def get_cameras(self, frame: int) -> Cameras:
        return self.segment_cameras[self.get_segment_index(frame)]

    def get_depth_gain(self, view: int) -> float:
        return self.depth_gains[view] if self.depth_gains else 1.0

    def with_depth_gains(self, gains: Sequence[float]) -> Self:
        """Return a copy with `gains` as `depth_gains`, rounded so that inverse corrections cancel."""
        rounded = tuple(float(f"{gain:.12g}") for gain in gains)
        return replace(self, depth_gains=rounded if set(rounded) != {1.0} else ())

    @cached_property
    def digest(self) -> str:
        """A hash of the segments and `depth_gains` that is equal in every copy of the project."""
        return hashlib.sha256(
            json.dumps([*self.to_dict()["stands"], *self.depth_gains]).encode()
        ).hexdigest()[:8]

    def to_dict(self) -> dict[str, Any]:
        segments = [
            {"frame": start, "cameras": [camera.to_dict() for camera in segment]}
            for start, segment in zip(self.segment_starts, self.segment_cameras, strict=True)
        ]
        gains = {"depth_gains": list(self.depth_gains)} if self.depth_gains else {}
        return {"stands": segments, "lags": list(self.lags), "stated": self.is_imported} | gains

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        segments = {
            segment["frame"]: list(map(Camera.from_dict, segment["cameras"])) for segment in values["stands"]
        }
        return replace(
            cls.from_cameras(segments[0], segments, values["lags"]), is_imported=bool(values.get("stated"))
        ).with_depth_gains(values.get("depth_gains", ()))
