"""Copying models and learned parameters into a new project: a saved model or a project subset."""

from collections.abc import Collection

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.fingerprint import InputValues, fill_entry
from labeltool.artifacts.kinds import (
    INHERITED_ANCHORS,
    INHERITED_DEFINITION,
    KEYPOINT_DEFINITION,
    SUBJECT,
    ArtifactKind,
    Content,
)
from labeltool.artifacts.learned_parameters import (
    load_keypoint_definition,
    read_subject_entry,
    serialize_definition,
)
from labeltool.artifacts.model_registry import check_current_model, copy_models, get_model_version
from labeltool.store import Project
from labeltool_datasets.errors import InputError


def check_learned_parameters(project: Project) -> None:
    """Raise InputError if the current model or the keypoint definition cannot be read."""
    check_current_model(project)
    for kind, advice in (
        (KEYPOINT_DEFINITION, "Run `labeltool propagate` to learn it again."),
        (INHERITED_DEFINITION, "Copy or save it again from the original project."),
    ):
        if kind.read(project):
            return
        if kind.name in project.models.list_names(kind.name):
            raise InputError(f"{project.path / 'models' / kind.name} is damaged. {advice}")


def copy_learned_parameters(project: Project, destination: Project) -> None:
    """Copy the models and keypoint definition to `destination`, which has the same skeleton."""
    check_learned_parameters(project)
    content = serialize_definition(destination, load_keypoint_definition(project))
    destination.models.write(INHERITED_DEFINITION.get_entry_name(), *content)
    copy_models(project, destination)


def copy_track_parameters(
    project: Project, subset: Project, detections: HandDetections, frames: Collection[int]
) -> None:
    """Copy the subject and the hand's position in `frames`, which are too few to estimate either again."""
    track, frame_indices = detections.track, np.intersect1d(detections.detected_frames, list(frames))

    def write_entry(kind: ArtifactKind, content: Content, values: InputValues) -> None:
        with subset.models.build(kind.get_entry_name(track)) as builder:
            fill_entry(builder, track, content, values)

    anchors = {"frames": frame_indices, "centers": detections.centers[frame_indices]}
    write_entry(INHERITED_ANCHORS, Content(anchors, {}), {})
    if subject := read_subject_entry(project, detections):
        # With this fingerprint the subject is current until the subset has labels or a model of its own.
        inputs = {
            "identity": None,
            "labels": np.empty((0, 2), np.uint64),
            "model": get_model_version(project),
        }
        write_entry(SUBJECT, Content(subject.arrays, subject.meta), inputs)
