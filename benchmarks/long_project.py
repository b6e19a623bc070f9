"""Create a project of many frames in seconds, by repeating the demo recording and its artifacts.

    python benchmarks/long_project.py DIRECTORY FRAMES [RECORDINGS]

The depth files are hard links. The point clouds take 16 kB per frame in the first recording, and the other
recordings link to those. Every frame has a distinct embedding.
"""

import math
import os
import shutil
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from labeltool.artifacts import kinds
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.embeddings import load_embeddings
from labeltool.artifacts.fingerprint import read_fingerprint
from labeltool.artifacts.learned_parameters import (
    load_keypoint_definition,
    load_subject,
    serialize_definition,
)
from labeltool.demo import RECORDING_NAME, make_demo, performance, simulate_labels
from labeltool.engine import invalidation, pipeline
from labeltool.engine.fitting.parameter_estimation import FULL_BUDGET
from labeltool.engine.posing.propagate import propagate
from labeltool.store import Project, Recording, shards
from labeltool.store.atomic_io import read_json, write_json
from labeltool.store.memmap import release_pages
from labeltool.store.recording import RECORDING_MANIFEST_FILENAME

LABELS_PER_RECORDING = 100
QUEUE_LENGTH = 100


def make_long_project(directory: Path, frame_count: int, recording_count: int = 1) -> None:
    """Create a project in `directory` with `frame_count` frames in `recording_count` equal recordings."""
    project = make_demo(directory)
    recording_length = frame_count // recording_count
    rng = np.random.default_rng(0)
    propagate(project)
    first_recording = project.recordings[RECORDING_NAME]
    period = first_recording.frame_count // first_recording.block_size * first_recording.block_size
    for kind in (kinds.DETECTIONS, kinds.POSES, kinds.EMBEDDINGS):
        name = kind.get_entry_name(first_recording.tracks[0])
        _repeat_entry(project, name, first_recording.frame_count, period, recording_length)
    _repeat_depth(first_recording, period, recording_length)
    for index in range(1, recording_count):
        _link_recording(project, first_recording, f"{RECORDING_NAME}-{index}")

    project = Project.open(directory)
    truth = performance().joints[np.arange(recording_length) % period]
    queued_count = math.ceil(QUEUE_LENGTH / recording_count)
    for recording in project.recordings.values():
        _perturb_embeddings(project, recording, period, rng)
        sampled_frames = rng.choice(
            recording_length, LABELS_PER_RECORDING + queued_count, replace=False
        ).tolist()
        simulate_labels(project, recording.name, truth, sampled_frames[:LABELS_PER_RECORDING])
        project.queue.extend((recording.name, frame) for frame in sampled_frames[LABELS_PER_RECORDING:])


def mark_as_propagated(project: Project) -> None:
    """Mark the poses of `project` as up to date with its labels, which would take hours to compute."""
    context, definition = pipeline.Context(project), load_keypoint_definition(project)
    all_inputs = pipeline.update_detections(context)
    content = serialize_definition(
        project, definition, min(FULL_BUDGET.label_count, LABELS_PER_RECORDING * len(all_inputs))
    )
    context.write(
        kinds.KEYPOINT_DEFINITION,
        None,
        content,
        invalidation.fingerprint_definition(project, all_inputs, 0).get_values(),
    )
    for inputs in all_inputs:
        track, subject = inputs.detections.track, load_subject(project, inputs.detections)
        context.update_entry(kinds.SUBJECT, track, **invalidation.fingerprint_subject(inputs, 0).get_values())
        subject_values = read_fingerprint(kinds.SUBJECT.read(project, track))
        fingerprint = invalidation.fingerprint_poses(inputs, subject, subject_values, definition, 0, True)
        context.update_entry(kinds.POSES, track, **fingerprint.get_values())


def _repeat_entry(project: Project, name: str, old_frame_count: int, period: int, frame_count: int) -> None:
    """Extend the per-frame arrays of the entry `name` to `frame_count`, repeating `period` frames."""
    old = project.derived.read(name)
    assert old
    with project.derived.build(name) as new:
        new.meta.update(old.meta)
        for key, array in old.arrays.items():
            if len(array) != old_frame_count or key.startswith("background"):
                new.write_array(key, array)
                continue
            extended = new.allocate_array(key, (frame_count, *array.shape[1:]), array.dtype)
            for start in range(0, frame_count, period):
                extended[start : start + period] = array[: min(period, frame_count - start)]
                release_pages(extended)


def _repeat_depth(recording: Recording, period: int, frame_count: int) -> None:
    """Extend the depth of `recording` to `frame_count`, with hard links to its first `period` frames."""
    shard_count = period // recording.block_size
    for view in range(len(recording.cameras)):
        directory = shards.get_array_path(recording.path, view)
        for index in range(shard_count, math.ceil(frame_count / recording.block_size)):
            (directory / f"c.{index}.0.0").unlink(missing_ok=True)
            (directory / f"c.{index}.0.0").hardlink_to(directory / f"c.{index % shard_count}.0.0")
        metadata = read_json(directory / "zarr.json")
        write_json(directory / "zarr.json", metadata | {"shape": [frame_count, *metadata["shape"][1:]]})
    np.save(recording.path / "present.npy", np.ones((frame_count, len(recording.cameras)), bool))
    write_json(
        recording.path / RECORDING_MANIFEST_FILENAME,
        read_json(recording.path / RECORDING_MANIFEST_FILENAME) | {"frames": frame_count},
    )


def _link_recording(project: Project, first_recording: Recording, name: str) -> None:
    """Add a recording `name` with hard links to the depth and artifacts of `first_recording`."""
    for original in [first_recording.path, *project.path.glob(f"*/*/{first_recording.key}")]:
        shutil.copytree(original, original.with_name(name), copy_function=os.link)
    manifest = first_recording.path.with_name(name) / RECORDING_MANIFEST_FILENAME
    stored = read_json(manifest)
    write_json(manifest, stored | {"name": name, "added": datetime.now(UTC).isoformat()})


def _perturb_embeddings(
    project: Project, recording: Recording, period: int, rng: np.random.Generator
) -> None:
    """Blend each embedding of `recording` with another: duplicates would make search unrealistically easy."""
    old = load_embeddings(project, recording)
    assert old
    blend_weights = rng.beta(1, 4, (recording.frame_count, 1))
    embeddings = (1 - blend_weights) * old.embeddings + blend_weights * rng.permutation(old.embeddings)
    embeddings += rng.normal(0, 0.1 * old.embeddings.std(0), embeddings.shape)
    # Keep each frame's neighbors within its repetition, or all would refer to the first repetition.
    starts = np.arange(recording.frame_count, dtype=np.int32)[:, None] // period * period
    neighbors = (starts + old.neighbors) % recording.frame_count
    content = replace(old, embeddings=embeddings, neighbors=neighbors).serialize()
    detections = load_detections(project, recording)
    assert detections
    values = invalidation.fingerprint_embeddings(detections, 0).get_values()
    pipeline.Context(project).write(kinds.EMBEDDINGS, detections.track, content, values)


if __name__ == "__main__":
    make_long_project(Path(sys.argv[1]), *map(int, sys.argv[2:]))
