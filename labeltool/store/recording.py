"""A recording in a project: its cameras and depth frames."""

import hashlib
import json
import unicodedata
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labeltool.store import images, limits, shards
from labeltool.store.atomic_io import retry_on_permission_error
from labeltool.store.color_registration import ColorRegistration, find_image_size
from labeltool.store.track import (
    FIRST_TRACK_ID,
    Track,
    TrackProperties,
    parse_removed_ids,
    parse_tracks,
    serialize_track,
)
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.color_camera import place_in_world
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.filenames import expand_file_numbers
from labeltool_datasets.rig import Cameras, Rig
from labeltool_datasets.source import Handedness, RawDepth
from labeltool_datasets.synchronization import Indices, compute_frame_period, find_nearest

RECORDING_MANIFEST_FILENAME = "recording.json"
_TOMBSTONE_SUFFIX = ".removed"


def parse_recording_manifest(content: bytes) -> dict[str, Any]:
    """Return the JSON `content` of a recording's manifest, in the current format.

    Format version 1 is converted here instead of in the migration, because a recording's directory may be
    copied from an older project at any time.
    """
    stored: dict[str, Any] = json.loads(content)
    if "tracks" not in stored:
        stored["tracks"] = [serialize_track(FIRST_TRACK_ID, stored.pop("hand"))]
    for view in stored["views"]:
        view.setdefault("color_camera", None)
    return stored


def _parse_merged_rigs(stored: dict[str, Any], cameras: Cameras) -> dict[str, Rig]:
    rigs = {digest: Rig.from_dict(values) for digest, values in dict(stored.get("merged_rigs", {})).items()}
    if any(len(rig.lags) != len(cameras) for rig in rigs.values()):
        raise ValueError("a rig in merged_rigs has another number of views")
    return rigs


class Recording:
    """A multi-view depth recording. Frames are immutable after import, and any thread may read them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.key = path.name
        """A valid file name that is the same in every copy of the project."""
        self._write_time = self._read_write_time()
        self.reload()

    @property
    def is_outdated(self) -> bool:
        """Whether the recording has been removed or imported again since this object was created."""
        write_time = self._read_write_time()
        if write_time is None:  # Without a tombstone, the drive may be disconnected.
            return self.path.with_name(self.key + _TOMBSTONE_SUFFIX).exists()
        return write_time != self._write_time

    def _read_write_time(self) -> int | None:
        """Return the modification time in ns of a file that only an import writes; None if it is missing."""
        try:
            return (self.path / "present.npy").stat().st_mtime_ns
        except FileNotFoundError, NotADirectoryError:
            return None

    def reload(self) -> None:
        with translate_read_errors(self.path / RECORDING_MANIFEST_FILENAME, "a recording's description"):
            content = retry_on_permission_error((self.path / RECORDING_MANIFEST_FILENAME).read_bytes)
            stored = parse_recording_manifest(content)
            self.name: str = stored["name"]
            self.frame_count = int(stored["frames"])
            self._cache_tracks(content, stored["tracks"])
            self.file_numbering: dict[str, Any] | None = stored.get("file_numbering")
            self.imported_hand: Handedness | None = stored.get("imported_hand")
            """The handedness that the last import gave, which `hand` may no longer be."""
            self.import_time: str = stored["added"]
            self.block_size = int(stored["block"])
            """The number of frames per file."""
            if not 1 <= self.block_size <= limits.MAX_BLOCK_FRAMES:
                raise ValueError(f"the block size {self.block_size} is out of range")
            self.rigs = tuple(map(Rig.from_dict, stored.get("rigs", ()))) or (
                Rig.from_cameras([Camera.from_dict(view["camera"]) for view in stored["views"]]),
            )
            """All calibrations of the recording, oldest first."""
            self._set_rig(self.rigs[-1])
            self.merged_rigs = _parse_merged_rigs(stored, self.cameras)
            """The calibrations of merged copies, by the digest that their labels store."""
            self.depth_scales = tuple(float(view["depth_scale"]) for view in stored["views"])
            self.source_depth_units = tuple(
                float(view.get("source_depth_unit") or 0) for view in stored["views"]
            )
            """Each view's `ViewSource.mm_per_value`, or 0 if it is unknown."""
            self.has_images = tuple(bool(view["images"]) for view in stored["views"])
            self.color_registrations = tuple(
                ColorRegistration.from_manifest(view, (rig.segment_cameras[0][index] for rig in self.rigs))
                for index, view in enumerate(stored["views"])
            )
            self.color_cameras = tuple(each.camera for each in self.color_registrations)
            """Each view's `ViewSource.color_camera`. For world extrinsics, use `get_color_camera`."""
            self.is_color_unaligned = tuple(each.is_unaligned for each in self.color_registrations)
            """For each view, whether its color images are known to be unaligned, and have no camera."""
            self._color_sizes: dict[int, tuple[int, int] | None] = {}
            limits.check_color_cameras(self.name, [each.imported_camera for each in self.color_registrations])
            limits.check_color_cameras(self.name, self.color_cameras)
            limits.check_recording(self.name, self.frame_count, self.cameras, self.depth_scales)
            counts = [count for _, count in (self.file_numbering or {}).get("steps", ())]
            if counts and (sum(counts) != self.frame_count or min(counts) < 1):
                raise ValueError("file_numbering does not have one number per frame")
            if self.rig.segment_starts[-1] >= self.frame_count:
                raise ValueError("the cameras move after the last frame")

    @property
    def hand(self) -> Handedness | None:
        """The first track's handedness; None means that it is detected."""
        return self.tracks[0].hand

    @property
    def tracks(self) -> tuple[Track, ...]:
        """The recording's hands, by ascending ID, without the removed ones. There is at least one."""
        properties, removed_ids = self._read_tracks()
        return tuple(Track(self, track_id) for track_id in properties if track_id not in removed_ids)

    def read_track_properties(self) -> dict[int, TrackProperties]:
        """Return the stored properties by track ID, including those of removed tracks."""
        return self._read_tracks()[0]

    def read_removed_track_ids(self) -> frozenset[int]:
        """Return the IDs of the tracks that a user removed, which detection must not add again."""
        return self._read_tracks()[1]

    def _read_tracks(self) -> tuple[dict[int, TrackProperties], frozenset[int]]:
        """Return the tracks' properties and the removed IDs, including changes by other processes."""
        manifest = self.path / RECORDING_MANIFEST_FILENAME
        with translate_read_errors(manifest, "a recording's description"):
            try:
                content = retry_on_permission_error(manifest.read_bytes)
            except FileNotFoundError:
                if not self.is_outdated:
                    raise
                content = self._track_cache[0]  # The editor may still display a removed recording.
            if content != self._track_cache[0]:
                self._cache_tracks(content, parse_recording_manifest(content)["tracks"])
        return self._track_cache[1:]

    def _cache_tracks(self, content: bytes, items: list[dict[str, Any]]) -> None:
        self._track_cache = content, parse_tracks(items), parse_removed_ids(items)

    def check_track(self, track_id: int) -> None:
        # The cache suffices for a known ID, which saves one read per label in an import.
        if track_id not in self._track_cache[1] and track_id not in (tracks := self.read_track_properties()):
            raise InputError(
                f"{self.name!r} has no track {track_id!r}. Its tracks are {', '.join(map(str, tracks))}."
            )

    @property
    def rig_key(self) -> str:
        """A string that changes with the calibration, including the views' lags."""
        return f"{self.rig.digest} {list(self.rig.lags)}"

    @property
    def previous_rig(self) -> Rig | None:
        """The calibration to revert to: the latest earlier one in which every camera has extrinsics."""
        return next((rig for rig in self.rigs[-2::-1] if all(c.posed for c in rig.segment_cameras[0])), None)

    @property
    def rigs_by_digest(self) -> dict[str, Rig]:
        """Every calibration that a label may have been made with."""
        return self.merged_rigs | {rig.digest: rig for rig in self.rigs}

    def find_rig(self, digest: str) -> Rig | None:
        """Return the calibration that a label refers to, even if another process has just merged it."""
        return self.rigs_by_digest.get(digest) or Recording(self.path).rigs_by_digest.get(digest)

    def was_imported_with(self, rig: Rig) -> bool:
        """Return whether the latest imported calibration has the cameras of `rig`."""
        imported = next((each for each in reversed(self.rigs) if each.is_imported), self.rigs[0])
        return (imported.segment_starts, imported.segment_cameras) == (
            rig.segment_starts,
            rig.segment_cameras,
        )

    def copy_with_rig(self, rig: Rig) -> Recording:
        """Return a shallow copy of the recording that uses the calibration `rig`."""
        other = copy(self)
        other._set_rig(rig)
        return other

    def _set_rig(self, rig: Rig) -> None:
        self.rig = rig
        self.cameras = rig.segment_cameras[0]
        """The views' names and intrinsics. For their extrinsics in a frame, use `cameras_at`."""
        for cached_name in ("is_present", "_lagged_indices"):
            vars(self).pop(cached_name, None)

    def __repr__(self) -> str:
        return f"<Recording {self.name!r}: {self.frame_count} frames, {len(self.cameras)} views>"

    def cameras_at(self, frame: int) -> Cameras:
        """Return the cameras with their extrinsics in a frame.

        Parameters
        ----------
        frame
            The frame index.

        Returns
        -------
        Cameras
            One camera per view.
        """
        return self.rig.get_cameras(frame)

    def get_color_camera(self, frame: int, view: int) -> Camera | None:
        """Return the camera that projects world points into the images of `read_image`.

        Parameters
        ----------
        frame
            The frame index.
        view
            The view index.

        Returns
        -------
        Camera or None
            The color camera with its extrinsics in `frame`, or None if its registration is unknown.
        """
        color_camera = self.color_cameras[view]
        return place_in_world(color_camera, self.cameras_at(frame)[view]) if color_camera else None

    def require_color_camera(self, view: int) -> Camera:
        """Return the one of `color_cameras` for `view`; raise InputError if it has none."""
        if color_camera := self.color_cameras[view]:
            return color_camera
        name = f"The camera {self.cameras[view].name!r} of {self.name!r}"
        if not self.has_images[view]:
            raise InputError(f"{name} has no color images. Import it again with them.")
        raise InputError(
            f"{name} has color images that are not {'' if self.is_color_unaligned[view] else 'known to be '}"
            "aligned with the depth. Import it again with the color camera in --calibration, or run "
            "`labeltool set-color PROJECT aligned` if they are."
        )

    def find_color_size(self, view: int) -> tuple[int, int] | None:
        """Return the width and height of the color images of `view`, or None if it has none."""
        if view not in self._color_sizes:
            self._color_sizes[view] = find_image_size(partial(self.read_image, view=view), self.frame_count)
        return self._color_sizes[view]

    @property
    def stretches(self) -> list[range]:
        """The frame range of each rig segment, within which no camera moves."""
        return list(
            map(range, self.rig.segment_starts, [*self.rig.segment_starts[1:], self.frame_count], strict=True)
        )

    @cached_property
    def is_present(self) -> NDArray[np.bool_]:
        """(frames, views) mask; False where a view has no image."""
        present = self._load_array("present.npy", (self.frame_count, len(self.cameras)))
        for view, storage_indices in self._lagged_indices.items():
            present[:, view] = present[storage_indices, view] & (storage_indices >= 0)
        return present

    @property
    def clock(self) -> FloatArray:
        """(frames,) ascending times: timestamps in seconds, else source file numbers, else frame numbers."""
        for values in (self.timestamps, self.source_numbers):
            if values is not None and (np.diff(values) >= 0).all():
                return values.astype(float)
        return np.arange(self.frame_count, dtype=float)

    @property
    def source_numbers(self) -> NDArray[np.int64] | None:
        """(frames,) the number in each frame's source file name, or None if the source had no numbers."""
        return expand_file_numbers(self.file_numbering)

    def get_storage_indices(self, start: int, stop: int, view: int) -> Indices:
        """Return the storage indices of frames `start` to `stop` - 1 of `view`, or -1; see `Rig.lags`."""
        frames = range(self.frame_count)[start:stop]
        return (
            self._lagged_indices[view][start:stop]
            if self.rig.lags[view]
            else np.arange(frames.start, frames.stop)
        )

    @cached_property
    def _lagged_indices(self) -> dict[int, Indices]:
        indices_by_view = {}
        for view in np.flatnonzero(self.rig.lags).tolist():
            # Match by time: a frame count would be wrong where all views dropped a frame.
            clock = self.clock
            period = compute_frame_period(clock)
            target_times = clock + self.rig.lags[view] * period
            storage_indices = find_nearest(clock, target_times)
            indices_by_view[view] = np.where(
                np.abs(clock[storage_indices] - target_times) < 0.55 * period, storage_indices, -1
            )
        return indices_by_view

    @cached_property
    def timestamps(self) -> NDArray[np.float64] | None:
        """(frames,) seconds, or None if the source had no timestamps."""
        return (
            self._load_array("timestamps.npy", (self.frame_count,))
            if (self.path / "timestamps.npy").exists()
            else None
        )

    def get_view_index(self, camera: str) -> int:
        """Return the view index of the camera named `camera`."""
        names = [candidate.name for candidate in self.cameras]
        if camera not in names:
            raise InputError(f"{self.name!r} has no camera {camera!r}. Its cameras are {', '.join(names)}.")
        return names.index(camera)

    def get_calibrated_view_index(self, camera: str) -> int:
        """Return the view index of `camera`; raise InputError if it has no extrinsics."""
        view = self.get_view_index(camera)
        if not self.cameras[view].posed:
            raise InputError(
                f"The camera {camera!r} of {self.name!r} has no pose, so its pixels cannot be mapped to the "
                "world frame. Run `labeltool calibrate`, or import it again with --calibration."
            )
        return view

    def check_frame(self, frame: int) -> None:
        if not 0 <= frame < self.frame_count or frame != int(frame):
            raise InputError(
                f"{self.name!r} has no frame {frame}. Its frames are 0 to {self.frame_count - 1}."
            )

    def depth(self, frame: int, view: int) -> NDArray[np.float32]:
        """Return one depth image.

        Parameters
        ----------
        frame
            The frame index.
        view
            The view index.

        Returns
        -------
        ndarray
            (H, W) float32 mm along the camera's z axis; 0 means no reading. A missing image is all 0.
        """
        self.check_frame(frame)
        return self.read_raw_depths(frame, frame + 1, view)[0] * np.float32(self.depth_scales[view])

    def read_raw_depths(self, start: int, stop: int, view: int) -> RawDepth:
        """Return consecutive depth images of one view, as stored.

        Parameters
        ----------
        start, stop
            The range of frame indices, excluding `stop`.
        view
            The view index.

        Returns
        -------
        ndarray
            (n, H, W) uint16 in units of `depth_scales[view]` mm; 0 means no reading. A missing image is
            all 0.
        """
        storage_indices = np.where(
            self.is_present[start:stop, view], self.get_storage_indices(start, stop, view), -1
        )
        raw_depths = np.zeros(
            (len(storage_indices), self.cameras[view].height, self.cameras[view].width), np.uint16
        )
        shards.read_frames(
            shards.get_array_path(self.path, view), self.block_size, storage_indices, raw_depths
        )
        return raw_depths

    def read_image(self, frame: int, view: int) -> NDArray[Any] | None:
        """Return one color or infrared image.

        Parameters
        ----------
        frame
            The frame index.
        view
            The view index.

        Returns
        -------
        ndarray or None
            Color (H, W, 3) uint8 or infrared (H, W), or None if the view has no image in this frame.
        """
        self.check_frame(frame)
        if not self.has_images[view]:
            return None
        storage_index = int(self.get_storage_indices(frame, frame + 1, view)[0])
        if storage_index < 0:
            return None
        return images.read_image(
            images.get_archive_path(self.path, view, storage_index // self.block_size), storage_index
        )

    def _load_array(self, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        with translate_read_errors(self.path / name, "an array"):
            return np.array(np.load(self.path / name, mmap_mode="r", allow_pickle=False).reshape(shape))


class Recordings(dict[str, Recording]):
    """A project's recordings by name, in the order of import."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.rescan()

    def rescan(self) -> None:
        """Load recordings that another process has added or replaced, and forget removed ones."""
        for name, recording in list(self.items()):
            if recording.is_outdated or not recording.path.exists():
                self.pop(name, None)
        known_keys = self.get_names_by_key()
        paths = [manifest.parent for manifest in self.directory.glob(f"*/{RECORDING_MANIFEST_FILENAME}")]
        new_recordings = [Recording(path) for path in paths if path.name not in known_keys]
        for recording in sorted(new_recordings, key=lambda recording: (recording.import_time, recording.key)):
            self.setdefault(recording.name, recording)

    def select(self, name: str | None) -> list[Recording]:
        """Return a list with the recording `name`, or all recordings if `name` is None."""
        return list(self.values()) if name is None else [self[name]]

    def get_tombstone_path(self, key: str) -> Path:
        """Return the empty file whose existence means that the recording with `key` was removed."""
        return self.directory / (key + _TOMBSTONE_SUFFIX)

    def make_unused_key(self, key: str) -> str:
        """Return `key`, with another hash if it is in use or a removed recording's labels refer to it."""
        while (self.directory / key).exists() or self.get_tombstone_path(key).exists():
            key = f"{key.rpartition('-')[0]}-{hashlib.sha256(key.encode()).hexdigest()[:10]}"
        return key

    def get_names_by_key(self) -> dict[str, str]:
        return {recording.key: name for name, recording in self.items()}

    def get_track_keys(self) -> set[tuple[str, int]]:
        """Return the (recording key, track ID) of every track, including the removed ones."""
        return {(each.key, track_id) for each in self.values() for track_id in each.read_track_properties()}

    def __missing__(self, name: str) -> Recording:
        self.rescan()
        name = unicodedata.normalize("NFC", name)
        if name not in self:
            raise InputError(
                f"{self.directory.parent} has no recording {name!r}. It has: {', '.join(self) or 'none yet'}."
            )
        return self[name]
