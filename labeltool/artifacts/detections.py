"""The detected hand and the point cloud around it, in every frame of a track."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labeltool.artifacts.fingerprint import InputValues, read_fingerprint
from labeltool.artifacts.kinds import DETECTIONS, Content, TrackLike, as_track
from labeltool.store import Project, Track
from labeltool.store.memmap import release_pages
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import Handedness
from labeltool_model.detection.tracking import Detections
from labeltool_model.network.orientation import Normalization
from labeltool_model.point_cloud import MAX_POINTS, PointClouds

ArrayAllocator = Callable[[str, tuple[int, ...], np.dtype, np.ndarray], np.ndarray]
"""Returns a writable array that may be larger than memory, as `EntryBuilder.allocate_array` does."""
_FRAME_ARRAY_KEYS = ("points", "point_counts", "centers", "camera_centers", "scores", "is_masked")
"""The stored names of the fields of `PointClouds`, followed by those that `Detections` adds."""
_COPY_CHUNK_FRAMES = 4096


class StoredClouds(PointClouds):
    """Memory-mapped clouds that release pages after each read. Otherwise 16 kB per frame stay resident."""

    def take(self, rows: np.ndarray | slice | Sequence[int]) -> PointClouds:
        clouds = super().take(rows)
        release_pages(self.packed)
        return clouds


@dataclass(frozen=True)
class HandDetections:
    """The hand of `track` in each of its recording's F frames."""

    track: Track
    clouds: PointClouds
    scores: np.ndarray
    """(F,) detection scores; not finite where there is no hand."""
    is_masked: np.ndarray
    """(F,) whether the cloud excludes the static background."""
    backgrounds: Sequence[np.ndarray]
    """For each view, the detector's background in each rig segment."""
    handedness: Handedness
    down_direction: np.ndarray
    """(3,) the world direction that points down in the projections from which embeddings are computed."""
    scale: float
    """The hand's size relative to the mean hand."""
    is_reinitialized: bool
    """Whether anchors showed that the detector had first been initialized on another object."""
    fingerprint: InputValues

    @property
    def centers(self) -> np.ndarray:
        """(F, 3) world mm; NaN where there is no hand."""
        return self.clouds.centers

    @property
    def detected_frames(self) -> np.ndarray:
        """The indices of the frames with a detected hand."""
        return np.flatnonzero(np.isfinite(self.scores))

    @property
    def mirror(self) -> float:
        return -1.0 if self.handedness == "left" else 1.0

    @property
    def normalization(self) -> Normalization:
        return Normalization(self.down_direction, self.mirror, self.scale)

    @cached_property
    def digest(self) -> str:
        """A hash that changes with the detection in any frame."""
        return hashlib.blake2b(self.scores.tobytes(), digest_size=8).hexdigest()

    @property
    def identity(self) -> list[object]:
        """A value that changes when the track may follow another object, but not when a gap is repaired."""
        scale = round(self.scale, 3) if self.is_reinitialized else None
        return [self.fingerprint.get("detector"), self.handedness, scale]

    def serialize(self) -> Content:
        """Return the content that the arrays of `allocate_frame_arrays` do not hold."""
        meta = {
            "handedness": self.handedness,
            "down_direction": self.down_direction,
            "scale": self.scale,
            "is_reinitialized": self.is_reinitialized,
        }
        return Content({f"background{view}": array for view, array in enumerate(self.backgrounds)}, meta)


def load_detections(project: Project, track: TrackLike) -> HandDetections | None:
    track = as_track(project, track)
    if (entry := DETECTIONS.read(project, track)) is None:
        return None
    recording = track.recording
    shapes = {key: (recording.frame_count, *row.shape[1:]) for key, row in _make_empty_row(track).items()}
    # Detections migrated from format version 1 may lack this array.
    arrays = {"is_masked": np.ones(shapes.pop("is_masked"), bool), **entry.arrays}
    if not entry.has_shapes(**shapes) or arrays["point_counts"].max() > MAX_POINTS:
        raise InputError(
            f"{project.derived.directory / DETECTIONS.name} does not fit recording {recording.name!r}. "
            "Delete that directory."
        )
    *cloud_arrays, scores, is_masked = (arrays[key] for key in _FRAME_ARRAY_KEYS)
    return HandDetections(
        track,
        StoredClouds(*cloud_arrays),
        scores,
        is_masked,
        [array for key, array in arrays.items() if key.startswith("background")],
        entry.meta["handedness"],
        np.array(entry.meta["down_direction"]),
        entry.meta["scale"],
        entry.meta["is_reinitialized"],
        read_fingerprint(entry),
    )


def allocate_frame_arrays(
    allocate_array: ArrayAllocator, track: Track, previous: HandDetections | None
) -> tuple[PointClouds, Detections]:
    """Return writable clouds and detections for all frames, with shared centers, filled from `previous`."""
    frame_count = track.recording.frame_count
    previous_arrays = (*previous.clouds, previous.scores, previous.is_masked) if previous else None
    arrays = []
    for index, (key, row) in enumerate(_make_empty_row(track).items()):
        # Clouds are large, and a project subset has depth for only a few frames.
        is_used = track.recording.is_present.max(1) if key == "points" else np.ones(frame_count, bool)
        arrays.append(array := allocate_array(key, (frame_count, *row.shape[1:]), row.dtype, is_used))
        if previous_arrays is None:
            continue
        for start in range(0, frame_count, _COPY_CHUNK_FRAMES):
            rows = start + np.flatnonzero(is_used[start : start + _COPY_CHUNK_FRAMES])
            array[rows] = previous_arrays[index][rows]
            release_pages(array)
            release_pages(previous_arrays[index])
    clouds = StoredClouds(*arrays[:-2])
    return clouds, Detections(clouds.centers, *arrays[-2:])


def _make_empty_row(track: Track) -> dict[str, np.ndarray]:
    arrays = (*PointClouds.empty(1, len(track.recording.cameras)), *Detections.empty(1)[1:])
    return dict(zip(_FRAME_ARRAY_KEYS, arrays, strict=True))
