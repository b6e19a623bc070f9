"""The array names and metadata of each kind of version 1 entry, in format version 2.

Version 1 has no fingerprints. A converted entry gets the inputs that are known, so it can be read at once,
and the next command that depends on the other inputs recomputes it.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from labeltool.store.migration.entries import ConversionContext

Meta = dict[str, Any]
Converted = tuple[list[str], Meta]
"""The new array names, in their stored order, and the new metadata."""

_POSE_NAMES = {"states": "pose_parameters", "own_error": "model_joint_error", "final": "is_final"}


def convert_detections(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    renamed = {"packed": "points", "counts": "point_counts", "centres": "centers", "eyes": "camera_centers"}
    side = -1.0 if meta["side"] == "left" else 1.0
    return [renamed.get(name, name.replace("limit", "background")) for name in names], {
        "handedness": meta["side"],
        "down_direction": meta["down"],
        "scale": meta.get("scale", 1.0),
        "is_reinitialized": meta.get("is_reinitialized", False),
        **_make_fingerprint(
            context,
            detector=meta.get("detector_version", 1),
            mirror=None if meta.get("detected_mirror") else side,
            anchors=meta["heeded"] if "detector_version" in meta else [],
        ),
    }


def convert_poses(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    fingerprint = _make_fingerprint(context, model=meta["model_version"], is_fitted=meta["fitted"])
    return _rename(names, _POSE_NAMES | {"grounds": "fingerprint/frames"}), {
        "joints": meta["joints"],
        **fingerprint,
    }


def convert_patch(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    poses_name = f"poses/{context.recording.key}" if context.recording else "poses"
    version = (
        context.get_migrated_version(poses_name) if context.get_version(poses_name) == meta["poses"] else ""
    )
    fingerprint = _make_fingerprint(context, poses=version, joints=meta["joints"])
    return _rename(names, _POSE_NAMES | {"numbers": "frames"}), fingerprint


def convert_embeddings(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    return _rename(names, {"codes": "embeddings", "neighbours": "neighbors"}), _make_fingerprint(context)


def convert_flags(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    return names, meta | _make_fingerprint(context)


def convert_report(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    return names, {"report": meta, **_make_fingerprint(context)}


def convert_network(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    outputs = [[f"{key}/0", *rest] for key, *rest in meta.get("held_out_outputs", [])]
    return names, meta | {"held_out_outputs": outputs}


def convert_registry(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    return names, {"order": meta["order"], "selected": meta["chosen"]}


def convert_definition(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    label_count = (context.get_meta("provenance/convention") or {}).get("used", 0)
    return _rename(names, {"local": "local_positions"}), meta | {"label_count": label_count}


def convert_subject(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    inputs: Meta = {"identity": None}
    key = context.recording.key if context.recording else ""
    if context.get_meta(f"sightings/{key}") is not None and context.get_meta(f"provenance/{key}") is None:
        # A project subset's subject was learned from more frames than the subset has.
        order = (context.get_meta("models-in-use") or {}).get("order") or [0]
        inputs |= {"labels": [], "model": order[0]}
    elif detections := context.get_meta(f"hands/{key}"):
        scale = round(detections["scale"], 3) if detections.get("is_reinitialized") else None
        inputs["identity"] = [detections.get("detector_version", 1), detections["side"], scale]
    renamed = {"change": "deformation", "mean": "prior_mean", "precision": "prior_precision"}
    return _rename(names, renamed), meta | _make_fingerprint(context, **inputs)


def convert_anchors(names: list[str], meta: Meta, context: ConversionContext) -> Converted:
    return _rename(names, {"centres": "centers"}), _make_fingerprint(context)


def _rename(names: list[str], renamed: Mapping[str, str]) -> list[str]:
    return [renamed.get(name, name) for name in names]


def _make_fingerprint(context: ConversionContext, **inputs: Any) -> Meta:
    # Version 1 deleted a recording's entries with each calibration, so all are for the current one.
    return {"fingerprint": inputs | {"rig": context.recording.rig_key if context.recording else None}}
