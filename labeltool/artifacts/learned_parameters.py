"""The learned subjects (hand shape and pose prior) and the keypoint definition."""

import numpy as np

from labeltool.artifacts.detections import HandDetections
from labeltool.artifacts.fingerprint import read_fingerprint
from labeltool.artifacts.kinds import (
    INHERITED_DEFINITION,
    KEYPOINT_DEFINITION,
    SUBJECT,
    Content,
    get_joint_ids,
)
from labeltool.store import Entry, Project
from labeltool_model.fitting.bundle_adjustment import make_initial_definition
from labeltool_model.fitting.label_model import KeypointDefinition
from labeltool_model.fitting.types import Subject
from labeltool_model.hand.anatomy import ANGLE_COUNT, BONE_COUNT
from labeltool_model.hand.keypoint_markers import Markers, make_default_markers
from labeltool_model.hand.pose_prior import AnglePrior
from labeltool_model.hand.shape import Shape

_SUBJECT_SHAPES = {
    "deformation": Shape().deformation.shape,
    "prior_mean": (ANGLE_COUNT,),
    "prior_precision": (ANGLE_COUNT, ANGLE_COUNT),
    "bias": (3,),
}


def read_subject_entry(project: Project, detections: HandDetections) -> Entry | None:
    """Return the subject of the track of `detections`, unless it was learned from another object.

    The subject that a project subset inherits has no identity, and always applies.
    """
    entry = SUBJECT.read(project, detections.track)
    is_same_object = read_fingerprint(entry).get("identity") in (None, detections.identity)
    return entry if entry and is_same_object and entry.has_shapes(**_SUBJECT_SHAPES) else None


def load_subject(project: Project, detections: HandDetections) -> Subject:
    """Return the subject of the track of `detections`, or the mean hand at the detected size."""
    is_left = detections.handedness == "left"
    if (entry := read_subject_entry(project, detections)) is None:
        return Subject(Shape.from_scale(is_left, detections.scale))
    deformation, mean, precision, bias = (np.array(entry.arrays[key]) for key in _SUBJECT_SHAPES)
    return Subject(Shape(is_left, deformation), AnglePrior(mean, precision), entry.meta["noise"], bias)


def serialize_subject(subject: Subject) -> Content:
    arrays = subject.shape.deformation, subject.prior.mean, subject.prior.precision, subject.bias
    return Content(dict(zip(_SUBJECT_SHAPES, arrays, strict=True)), {"noise": subject.noise})


def load_keypoint_definition(project: Project) -> KeypointDefinition:
    """Return the learned keypoint definition, else the inherited one."""
    entry = KEYPOINT_DEFINITION.read(project)
    return _deserialize_definition(project, entry) if entry else load_inherited_definition(project)


def load_inherited_definition(project: Project) -> KeypointDefinition:
    """Return the keypoint definition that applies without the project's own labels."""
    return _deserialize_definition(project, INHERITED_DEFINITION.read(project))


def serialize_definition(project: Project, definition: KeypointDefinition, label_count: int = 0) -> Content:
    """Serialize `definition`, which was learned from a sample of `label_count` labels."""
    annotators = list(definition.offsets)
    arrays = {
        "bones": definition.markers.bones,
        "local_positions": definition.markers.local_positions,
        "variance": definition.variance,
        "offsets": np.reshape([definition.offsets[name] for name in annotators], (-1, 3)),
        "covariances": np.reshape([definition.offset_covariances[name] for name in annotators], (-1, 3, 3)),
    }
    meta = {"joints": get_joint_ids(project), "annotators": annotators, "noise": definition.noise}
    return Content(arrays, meta | {"label_count": label_count})


def _deserialize_definition(project: Project, entry: Entry | None) -> KeypointDefinition:
    """Return the keypoint definition in `entry`. Joints without learned values get the defaults."""
    default = make_initial_definition(make_default_markers(project.skeleton))
    if not (entry and _is_valid_definition(entry)):
        return default
    bones, local_positions = default.markers
    variance, arrays = default.variance, entry.arrays
    for joint, joint_id in enumerate(get_joint_ids(project)):
        if joint_id in entry.meta["joints"]:
            row = entry.meta["joints"].index(joint_id)
            bones[joint] = arrays["bones"][row]
            local_positions[joint] = arrays["local_positions"][row]
            variance[joint] = arrays["variance"][row]
    offsets = dict(zip(entry.meta["annotators"], np.array(arrays["offsets"]), strict=True))
    covariances = dict(zip(entry.meta["annotators"], np.array(arrays["covariances"]), strict=True))
    markers = Markers(bones, local_positions)
    return KeypointDefinition(markers, variance, entry.meta["noise"], offsets, covariances)


def _is_valid_definition(entry: Entry) -> bool:
    joint_count, annotator_count = (len(entry.meta.get(key, ())) for key in ("joints", "annotators"))
    return (
        entry.has_shapes(
            bones=(joint_count,),
            local_positions=(joint_count, 3),
            offsets=(annotator_count, 3),
            covariances=(annotator_count, 3, 3),
        )
        and np.isin(entry.arrays["bones"], range(BONE_COUNT)).all().item()
    )
