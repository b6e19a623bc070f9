"""Writing a recording's directory from a RecordingSource, in parallel and in constant memory."""

import hashlib
import re
import threading
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from labeltool import progress
from labeltool.distributed import map_distributed
from labeltool.store import images, shards
from labeltool.store.atomic_io import sync_file, write_json
from labeltool.store.color_registration import ColorRegistration
from labeltool.store.limits import MAX_BLOCK_FRAMES
from labeltool.store.recording import RECORDING_MANIFEST_FILENAME
from labeltool.store.track import FIRST_TRACK_ID, serialize_track
from labeltool_datasets.camera import Camera
from labeltool_datasets.errors import InputError
from labeltool_datasets.rig import Rig
from labeltool_datasets.source import RecordingSource, ViewSource

BLOCK_BYTES = 48 << 20
MAX_THREADS = 8
_NOTES_LOCK = threading.Lock()


def write_recording(directory: Path, source: RecordingSource, rigs: Sequence[Rig]) -> str:
    """Write `source` to `directory` and return the recording's key, a function of its name and depth."""
    max_frame_bytes = max(2 * view.camera.width * view.camera.height for view in source.views)
    block_size = min(MAX_BLOCK_FRAMES, BLOCK_BYTES // max_frame_bytes)
    arrays = [
        shards.create_array(shards.get_array_path(directory, i), source.frame_count, view, block_size)
        for i, view in enumerate(source.views)
    ]
    present = np.zeros((source.frame_count, len(source.views)), bool)

    jobs = [
        (start, index)
        for start in range(0, source.frame_count, block_size)
        for index in range(len(source.views))
    ]
    fingerprint, notes = hashlib.sha256(f"{source.name}\n{source.frame_count}".encode()), []
    results = map_distributed(partial(_copy_block, directory, source, arrays, block_size), jobs, MAX_THREADS)
    with progress.show_bar(f"Importing {source.name}", present.size) as advance:
        for (start, index), (block_present, digest, block_notes) in zip(jobs, results, strict=True):
            present[start : start + block_size, index] = block_present
            fingerprint.update(digest)
            notes += block_notes
            advance(len(block_present))
    source.notes[:] = dict.fromkeys(notes + source.notes)
    # A worker that was killed during a zarr write leaves a temporary file.
    for file in directory.glob("*/*.partial"):
        file.unlink()

    np.save(directory / "present.npy", present)
    if source.timestamps is not None:
        np.save(directory / "timestamps.npy", np.asarray(source.timestamps, float))
    write_json(directory / RECORDING_MANIFEST_FILENAME, _build_manifest(source, block_size, rigs))
    for file in filter(Path.is_file, directory.rglob("*")):
        sync_file(file)
    slug = "_".join(re.findall("[a-z0-9]+", source.name.lower()))[:24]
    return f"{slug or 'recording'}-{fingerprint.hexdigest()[:10]}"


def _copy_block(
    directory: Path, source: RecordingSource, arrays: list[Any], block_size: int, job: tuple[int, int]
) -> tuple[np.ndarray, bytes, list[str]]:
    """Store the block of `job`, (start frame, view); return its presence mask, digest and reader notes."""
    start, index = job
    view, frames = source.views[index], range(start, min(start + block_size, source.frame_count))
    raw_depths = np.zeros((len(frames), view.camera.height, view.camera.width), np.uint16)
    present = np.zeros(len(frames), bool)
    for row, frame in enumerate(frames):
        if (image := view.read(frame)) is not None:
            _check_image_size(image.shape, view.camera, frame)
            raw_depths[row], present[row] = image, True
    if present.any():
        arrays[index][start : frames.stop] = raw_depths
    if view.read_image:
        archive_path = images.get_archive_path(directory, index, start // block_size)
        images.write_archive(archive_path, frames, partial(_read_color_image, view))
    with _NOTES_LOCK:
        notes = [source.notes.pop(0) for _ in range(len(source.notes))]
    return present, hashlib.sha256(raw_depths[0].astype("<u2").data).digest(), notes


def _read_color_image(view: ViewSource, frame: int) -> np.ndarray | None:
    image = view.read_image(frame) if view.read_image else None
    if image is not None and view.color_camera:
        _check_image_size(image.shape[:2], view.color_camera, frame)
    return image


def _check_image_size(shape: tuple[int, ...], camera: Camera, frame: int) -> None:
    if shape != (camera.height, camera.width):
        size = "x".join(map(str, shape[::-1]))
        raise InputError(
            f"Frame {frame} of camera {camera.name!r} is {size} pixels, but its calibration is for "
            f"{camera.width}x{camera.height}. Pass the calibration that belongs to these images."
        )


def _build_manifest(source: RecordingSource, block_size: int, rigs: Sequence[Rig]) -> dict[str, Any]:
    return {
        "name": source.name,
        "frames": int(source.frame_count),
        "tracks": [serialize_track(FIRST_TRACK_ID, source.hand)],
        "imported_hand": source.hand,
        "file_numbering": source.file_numbering,
        "added": datetime.now(UTC).isoformat(timespec="microseconds"),
        "block": block_size,
        "views": list(map(_build_view_entry, source.views)),
        "rigs": [rig.to_dict() for rig in rigs],
    }


def _build_view_entry(view: ViewSource) -> dict[str, Any]:
    entry = {
        "depth_scale": float(view.depth_scale),
        "source_depth_unit": view.mm_per_value and float(view.mm_per_value),
        "images": bool(view.read_image),
    }
    ColorRegistration.from_source(view).write_to_manifest(entry)
    return entry
