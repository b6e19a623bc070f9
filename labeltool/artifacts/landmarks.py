"""The landmarks of a track's hand in the color images of every frame and view."""

from dataclasses import dataclass

import numpy as np

from labeltool.artifacts.fingerprint import InputValues, read_fingerprint
from labeltool.artifacts.kinds import LANDMARKS, Content
from labeltool.store import Project, Recording, Track
from labeltool.store.memmap import release_pages
from labeltool_datasets.camera import Camera
from labeltool_model.color.types import ViewCorrections, ViewLandmarks

BLOCK_FRAMES = 32
"""Landmarks are computed and invalidated in blocks of this many frames."""


@dataclass(frozen=True)
class StoredLandmarks:
    arrays: ViewLandmarks
    """(F, V), memory-mapped."""
    corrections: ViewCorrections
    depth_share: float
    """The `Subject.depth_share` of fits that use the landmarks."""
    fingerprint: InputValues

    def read_frames(self, frame_indices: np.ndarray | slice) -> ViewLandmarks:
        """Return a copy (N, V) of `frame_indices`, without the corrections."""
        landmarks = self.arrays.take(frame_indices)
        for array in self.arrays:
            release_pages(array)
        return landmarks


def serialize_corrections(corrections: ViewCorrections, depth_share: float) -> Content:
    return Content(corrections._asdict(), {"depth_share": depth_share})


def load_landmarks(project: Project, track: Track) -> StoredLandmarks | None:
    entry, recording = LANDMARKS.read(project, track), track.recording
    view_count = len(recording.cameras)
    rows = ViewLandmarks.empty(view_count)._asdict()
    shapes = {key: (recording.frame_count, *row.shape) for key, row in rows.items()}
    if entry is None or not entry.has_shapes(**shapes, offsets=(view_count, 2), weights=(view_count,)):
        return None
    return StoredLandmarks(
        ViewLandmarks(*(entry.arrays[key] for key in ViewLandmarks._fields)),
        ViewCorrections(*(entry.arrays[key] for key in ViewCorrections._fields)),
        entry.meta["depth_share"],
        read_fingerprint(entry),
    )


def list_color_views(recording: Recording) -> list[int]:
    """Return the views whose images have a known registration and known extrinsics."""
    return [
        view
        for view, camera in enumerate(recording.cameras)
        if recording.has_images[view]
        and recording.color_cameras[view]
        and camera.posed
        and not recording.is_color_unaligned[view]
    ]


def get_color_cameras(recording: Recording, frame_indices: np.ndarray) -> list[list[Camera | None]]:
    """Return the color camera of each view in each of `frame_indices`; None outside `list_color_views`."""
    views, starts = list_color_views(recording), recording.rig.segment_starts
    segments = (np.searchsorted(starts, frame_indices, "right") - 1).tolist()
    cameras_by_segment = {
        segment: [
            recording.get_color_camera(starts[segment], view) if view in views else None
            for view in range(len(recording.cameras))
        ]
        for segment in set(segments)
    }
    return [cameras_by_segment[segment] for segment in segments]
