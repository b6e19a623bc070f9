"""JSON encoding of labels in the log, where joints are keyed by ids that do not change on renaming."""

import json
import zlib
from collections.abc import Container, Iterable, Mapping
from typing import Any, get_args

from labeltool.store.label import Click, JointLabel, Label, LabelSource, LabelState, Point
from labeltool.store.limits import MAX_PIXELS, check_name
from labeltool.store.recalibration import Recalibration
from labeltool.store.recording import Recording
from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import MAX_COORDINATE_MM

DECODING_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_CRC_PREFIX = ',"crc":'


def encode_label(label: Label, recording: Recording, joint_ids: Mapping[str, str]) -> str:
    """Return the hint and joints of `label` as JSON. They are validated because the log is append-only."""
    location = f"Frame {label.frame} of {label.recording!r}"
    check_name(label.annotator, "an annotator")
    recording.check_frame(label.frame)
    if label.state not in get_args(LabelState):
        raise InputError(
            f"{location}: the state {label.state!r} is not one of {', '.join(get_args(LabelState))}."
        )
    joints = {}
    for name, joint in label.joints.items():
        if name not in joint_ids:
            raise InputError(
                f"{location}: there is no keypoint {name!r}. The keypoints are {', '.join(joint_ids)}."
            )
        joints[joint_ids[name]] = _encode_joint(joint, recording, f"{location}, keypoint {name!r}")
    hint = (
        None
        if label.hint is None
        else _validate_coordinates(label.hint, 3, MAX_COORDINATE_MM, f"{location}, hint")
    )
    return _serialize_body({"hint": hint, "joints": joints, "rig": recording.rig.digest})


def retain_unknown_joints(
    body: str, previous_body: str, known_ids: Container[str], recording: Recording, frame: int
) -> str:
    """Return `body` with those joints of `previous_body` whose ids are not in `known_ids`.

    They were removed from the skeleton, or added by another process. A `body` without joints stays empty.
    """
    stored = json.loads(body)
    try:
        unknown_ids = {each: each for each in json.loads(previous_body)["joints"] if each not in known_ids}
        if not (unknown_ids and stored["joints"]):
            return body
        joints, _ = decode_label(previous_body, unknown_ids, recording, frame)
    except DECODING_ERRORS:
        return body  # A new label may replace a damaged one.
    for joint_id, joint in joints.items():
        stored["joints"][joint_id] = _encode_joint(joint, recording, f"Frame {frame}, keypoint {joint_id!r}")
    del stored["crc"]
    return _serialize_body(stored)


def decode_label(
    body: str, joint_names: Mapping[str, str], recording: Recording | None = None, frame: int = 0
) -> tuple[dict[str, JointLabel], Point | None]:
    """Return the joints of the JSON `body` whose ids are in `joint_names`, and the hint.

    If `recording` is given, both are converted from the calibration that the label was made with to the
    current calibration at `frame`.
    """
    stored = json.loads(body)
    if "crc" in stored and stored["crc"] != zlib.crc32(body.rpartition(_CRC_PREFIX)[0].encode()):
        raise ValueError("a label does not match its checksum")
    joints = {
        joint_names[joint_id]: JointLabel(
            tuple(joint["position"]) if "position" in joint else None,
            tuple([Click(*click) for click in joint.get("clicks", ())]),
            joint["source"],
            joint.get("occluded", False),
            joint.get("absent", False),
        )
        for joint_id, joint in stored["joints"].items()
        if joint_id in joint_names
    }
    hint = None if stored["hint"] is None else tuple(stored["hint"])
    if recording is None:
        return joints, hint
    rig_digest = stored.get("rig", recording.rigs[0].digest)
    if rig_digest != recording.rig.digest:
        old_rig = recording.find_rig(rig_digest) or recording.rig
        recalibration = Recalibration(recording, frame, old_rig)
        joints = recalibration.convert_joints(joints)
        hint = recalibration.convert_hint(hint) if hint else None
    return joints, hint


def _serialize_body(fields: Mapping[str, Any]) -> str:
    body = json.dumps(fields, separators=(",", ":"))
    # SQLite has no checksum that would detect a changed digit.
    return f"{body[:-1]}{_CRC_PREFIX}{zlib.crc32(body[:-1].encode())}}}"


def _encode_joint(joint: JointLabel, recording: Recording, location: str) -> dict[str, Any]:
    if joint.source not in get_args(LabelSource):
        raise InputError(
            f"{location}: the source {joint.source!r} is not one of {', '.join(get_args(LabelSource))}."
        )
    for click in joint.clicks:
        recording.get_view_index(click.camera)
    fields = {
        "position": None
        if joint.position is None
        else _validate_coordinates(joint.position, 3, MAX_COORDINATE_MM, location),
        "clicks": [
            [
                click.camera,
                *_validate_coordinates((click.u, click.v), 2, MAX_PIXELS, location),
                bool(click.occluded),
            ]
            for click in joint.clicks
        ],
        "source": joint.source,
        "occluded": bool(joint.occluded),
        "absent": bool(joint.absent),
    }
    return {key: value for key, value in fields.items() if value}


def _validate_coordinates(values: Iterable[float], count: int, limit: float, location: str) -> list[float]:
    coordinates = [float(value) for value in values]
    if len(coordinates) != count or not all(abs(coordinate) <= limit for coordinate in coordinates):
        raise InputError(
            f"{location}: {coordinates} is not a valid position. "
            f"Give {count} finite numbers within ±{limit:,.0f}."
        )
    return coordinates
