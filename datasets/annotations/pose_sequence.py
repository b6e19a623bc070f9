"""The input of every label writer: one track's poses and the source of each joint."""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby, islice
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.errors import InputError
from labeltool_datasets.rig import Rig
from labeltool_datasets.skeleton import Skeleton

IMAGE_PREFIX = "labeltool_"
EXPORTED_IMAGE_NAME = re.compile(
    rf"(?:(?P<recording>[^/\\]+)@(?P<camera>[^/\\]+)[/\\]|(?<![^/\\])){IMAGE_PREFIX}(?P<frame>\d+)\.\w+$"
)
"""Matches the end of a path from `PoseSequence.export_image`, also if another tool dropped the directory."""

# A joint is up to about 20 mm below the hand's surface. A surface further in front of it is an occluder.
_OCCLUSION_THRESHOLD_MM = 25.0
_SCORE_SCALE_MM = 10.0
# A score of 1 identifies a user label, also after rounding to 3 decimals.
_MAX_PREDICTION_SCORE = 0.999


class JointSource(IntEnum):
    """The origin of a joint's position. A frame's source is the maximum over its joints."""

    NONE = 0
    MACHINE = 1
    REFINED = 2
    ACCEPTED = 3
    HUMAN = 4


SOURCE_NAMES = np.array([source.name.lower() if source else "" for source in JointSource])


class ProjectedPose(NamedTuple):
    """A pose in one image. `pixels` is (joints, 2), NaN outside the image; the other arrays are (joints,)."""

    sequence: "PoseSequence"
    frame: int
    view: int
    pixels: FloatArray
    is_hidden: NDArray[np.bool_]
    sources: NDArray[np.uint8]


@dataclass(frozen=True)
class PoseSequence:
    """The poses of the track named `track` in every frame of a recording.

    `frame_indices` lists the frames to export. Writers get the tracks of a recording consecutively.
    `track_names` has the names of all exported tracks, and is empty if every recording has only one hand.

    `source_frames` (the numbers in the source files' names) and `timestamps` (seconds) are (frames,).
    `storage_indices` is (frames, cameras): each image's index into those two, or -1 for a gap.

    `joints` is (frames, joints, 3) in world mm, NaN if missing. `sources`, `occluded` (the user's flag) and
    `error` (expected error in mm, NaN for a user label) are (frames, joints). `views` lists the views to
    export. `clicks[frame, view][joint]` is a user label's u, v and occluded flag. `depth(frame, view)`
    returns (H, W) in mm. `save_image(frame, view, name)` writes the image that a 2D format refers to, and
    `save_text(name, text)` a further file. Each `name` is relative to the output's directory.

    `color_cameras` is `Recording.color_cameras`. If `read_color_image(frame, view)`, which returns (H, W, 3)
    RGB, is set, then `rig`, `clicks` and `depth` describe the color images instead of the depth images.
    """

    recording: str
    track: str
    skeleton: Skeleton
    rig: Rig
    views: tuple[int, ...]
    frame_indices: NDArray[np.int64]
    timestamps: FloatArray | None
    source_frames: NDArray[np.int64] | None
    storage_indices: NDArray[np.int64]
    joints: FloatArray
    sources: NDArray[np.uint8]
    occluded: NDArray[np.bool_]
    error: FloatArray
    frame_error: FloatArray
    annotators: Mapping[int, str]
    clicks: Mapping[tuple[int, int], Mapping[int, tuple[float, float, bool]]]
    depth: Callable[[int, int], NDArray[np.float32]]
    track_names: tuple[str, ...] = ()
    save_image: Callable[[int, int, str], None] | None = None
    save_text: Callable[[str, str], None] | None = None
    color_cameras: tuple[Camera | None, ...] = ()
    read_color_image: Callable[[int, int], NDArray[np.uint8]] | None = None

    @property
    def cameras(self) -> tuple[Camera, ...]:
        """The cameras of the first rig segment. Their names and intrinsics apply to all frames."""
        return self.rig.segment_cameras[0]

    def project_to_view(self, view: int) -> FloatArray:
        """Return (frames, joints, 3): u and v in the image of `view`, and depth in mm along its axis."""
        segments = []
        segment_joints = np.split(self.joints, self.rig.segment_starts[1:])
        for cameras, joints in zip(self.rig.segment_cameras, segment_joints, strict=True):
            camera = cameras[view]
            segments.append(np.dstack([camera.project(joints), camera.to_camera(joints)[..., 2]]))
        return np.concatenate(segments)

    def compute_scores(self, frames: int | slice = slice(None)) -> FloatArray:
        """Return each joint's confidence in `frames`, from 0 to 1: 1 for a user label, NaN if missing."""
        sources = self.sources[frames]
        scores = np.exp(-np.nan_to_num(self.error[frames]) / _SCORE_SCALE_MM).clip(max=_MAX_PREDICTION_SCORE)
        return np.select([sources >= JointSource.ACCEPTED, sources > 0], [1.0, scores], np.nan)

    def get_provenance(self, frame: int, view: int | None = None) -> dict[str, float]:
        """Return the known ones of `source_frame` and `timestamp_s`, for `frame` or its image in `view`."""
        index = frame if view is None else self.storage_indices[frame, view]
        arrays = {"source_frame": self.source_frames, "timestamp_s": self.timestamps}
        return {key: array[index].item() for key, array in arrays.items() if array is not None and index >= 0}

    def export_image(self, frame: int, view: int) -> str:
        """Return the relative path of the image of `frame` and `view`; write it if `save_image` is set."""
        directory = f"{quote(self.recording, safe='')}@{quote(self.cameras[view].name, safe='')}"
        name = f"labeled-data/{directory}/{IMAGE_PREFIX}{frame:06d}.png"
        if self.save_image:
            self.save_image(frame, view, name)
        return name

    def iterate_projected_poses(self) -> Iterator[ProjectedPose]:
        """Yield the projected poses, ordered by view. A clicked joint keeps the pixel of its click."""
        for view in self.views:
            for frame in self.frame_indices.tolist():
                camera = self.rig.get_cameras(frame)[view]
                clicks = self.clicks.get((frame, view), {})
                pixels, sources = camera.project(self.joints[frame]), self.sources[frame].copy()
                upper_bounds = [camera.width - 0.5, camera.height - 0.5]
                is_in_image = ((pixels > -0.5) & (pixels < upper_bounds)).all(axis=1)
                pixels[~is_in_image] = np.nan
                if not (is_in_image.any() or clicks):
                    continue
                depth = self.depth(frame, view)
                if not depth.any():
                    continue
                u, v = np.nan_to_num(pixels).round().astype(int).T
                depth_below_surface = camera.to_camera(self.joints[frame])[:, 2] - depth[v, u]
                has_occluder = (depth[v, u] > 0) & (depth_below_surface > _OCCLUSION_THRESHOLD_MM)
                is_hidden = self.occluded[frame] | has_occluder
                for joint, (*pixel, occluded) in clicks.items():
                    pixels[joint], is_hidden[joint], sources[joint] = pixel, occluded, JointSource.HUMAN
                sources[np.isnan(pixels[:, 0])] = JointSource.NONE
                yield ProjectedPose(self, frame, view, pixels, is_hidden, sources)


def group_by_recording(sequences: Iterable[PoseSequence]) -> Iterator[list[PoseSequence]]:
    """Yield the tracks of each recording in `sequences`."""
    return (list(tracks) for _, tracks in groupby(sequences, lambda sequence: sequence.recording))


def iterate_images(tracks: Sequence[PoseSequence]) -> Iterator[list[ProjectedPose]]:
    """Yield the poses of one recording's `tracks` in each image that has any, ordered by view."""

    def get_image_key(pose: ProjectedPose) -> tuple[int, int]:
        return pose.sequence.views.index(pose.view), pose.frame

    poses = heapq.merge(*(track.iterate_projected_poses() for track in tracks), key=get_image_key)
    return (list(image_poses) for _, image_poses in groupby(poses, get_image_key))


def require_single_recording(sequences: Iterable[PoseSequence], format_name: str) -> list[PoseSequence]:
    """Return the tracks in `sequences`; raise InputError if they are of several recordings."""
    tracks, *others = islice(group_by_recording(sequences), 2)
    if others:
        raise InputError(
            f"The {format_name} format holds one recording; got {tracks[0].recording!r} and "
            f"{others[0][0].recording!r}. Choose it with --recording."
        )
    return tracks


def require_single_sequence(sequences: Iterable[PoseSequence], format_name: str) -> PoseSequence:
    """Return the only track in `sequences` that has poses; raise an InputError if there are more."""
    all_tracks = require_single_recording(sequences, format_name)
    tracks = [track for track in all_tracks if track.sources.any()] or all_tracks[:1]
    if len(tracks) > 1:
        raise InputError(
            f"The {format_name} format holds one hand, and {tracks[0].recording!r} has the tracks "
            f"{', '.join(track.track for track in tracks)}. Write one file for each with --track."
        )
    return tracks[0]
