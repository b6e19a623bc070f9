"""Skeletons: the joints that a project labels, their edges and their approximate positions on a hand."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError, translate_read_errors
from labeltool_datasets.limits import MAX_JOINTS
from labeltool_datasets.structured_files import read_document

FINGERS = ("thumb", "index", "middle", "ring", "pinky")

Anchor = Mapping[str, float] | None


def normalize_name(name: str) -> str:
    """Return `name` in lower case, with each run of spaces, hyphens and underscores as one underscore."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True, eq=False)
class Skeleton:
    """Ordered joint names, the edges between them, and each joint's finger (or "palm").

    `anchors` is (joints, 21). Each row sums to 1 and gives a joint's position as a combination of the 21
    default joints. A row of NaN means that the position must be learned from labels.
    """

    name: str
    joints: tuple[str, ...]
    edges: tuple[tuple[int, int], ...]
    fingers: tuple[str, ...]
    anchors: FloatArray

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Skeleton) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.joints)

    @cached_property
    def _joint_by_normalized_name(self) -> dict[str, str]:
        return {normalize_name(joint): joint for joint in self.joints}

    def match_joint(self, name: str, location: object) -> str:
        """Return the joint whose normalized name equals that of `name`; `location` prefixes the error."""
        if joint := self._joint_by_normalized_name.get(normalize_name(name)):
            return joint
        suggestions = get_close_matches(normalize_name(name), self.joints, n=1)
        raise InputError(
            f"{location}: unknown keypoint {name!r}. "
            + (f"Did you mean {suggestions[0]!r}? " if suggestions else "")
            + f"Rename it to one of the project's keypoints: {', '.join(self.joints)}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values. An unknown anchor is None."""
        return {
            "name": self.name,
            "joints": list(self.joints),
            "edges": [list(edge) for edge in self.edges],
            "fingers": list(self.fingers),
            "anchors": [None if np.isnan(row).any() else row.tolist() for row in self.anchors],
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Build a skeleton from the `values` that `to_dict` returns."""
        anchors = np.array([[np.nan] * 21 if row is None else row for row in values["anchors"]], float)
        edges = tuple((int(a), int(b)) for a, b in values["edges"])
        return cls(values["name"], tuple(values["joints"]), edges, tuple(values["fingers"]), anchors)


def _get_finger_joints(finger: str) -> list[str]:
    parts = ("cmc", "mcp", "ip", "tip") if finger == "thumb" else ("mcp", "pip", "dip", "tip")
    return [f"{finger}_{part}" for part in parts]


_DEFAULT_JOINTS = ("wrist", *(joint for finger in FINGERS for joint in _get_finger_joints(finger)))
_DEFAULT_CHAINS = [["wrist", *_get_finger_joints(finger)] for finger in FINGERS]
_PALM_ANCHOR = {"wrist": 0.4, "middle_mcp": 0.6}


def _build_skeleton(name: str, anchors: Mapping[str, Anchor], chains: Iterable[Sequence[str]]) -> Skeleton:
    """Build the skeleton `name` from `anchors` by joint name and `chains` of connected joints."""
    joints = tuple(anchors)
    weights = np.full((len(joints), 21), np.nan)
    for row, anchor in enumerate(anchors.values()):
        if anchor:
            weights[row] = [anchor.get(joint, 0.0) for joint in _DEFAULT_JOINTS]
    edges = tuple((joints.index(a), joints.index(b)) for chain in chains for a, b in pairwise(chain))
    fingers = tuple(next((f for f in FINGERS if f in joint.casefold()), "palm") for joint in joints)
    return Skeleton(name, joints, edges, fingers, weights)


def _build_reordered_skeleton(name: str, joints: Iterable[str]) -> Skeleton:
    """Build the skeleton `name` from the 21 default joints in the order of `joints`."""
    return _build_skeleton(name, {joint: {joint: 1.0} for joint in joints}, _DEFAULT_CHAINS)


def _build_nyu_skeleton() -> Skeleton:
    anchors: dict[str, Anchor] = {}
    for finger in FINGERS[:0:-1]:
        anchors[f"{finger}_tip"] = {f"{finger}_tip": 0.8, f"{finger}_dip": 0.2}
        anchors[f"{finger}_lower"] = {f"{finger}_pip": 0.7, f"{finger}_mcp": 0.3}
    anchors |= {
        "thumb_tip": {"thumb_tip": 0.8, "thumb_ip": 0.2},
        "thumb_mid": {"thumb_ip": 1.0},
        "thumb_root": {"thumb_mcp": 1.0},
        "wrist_ulnar": {"wrist": 1.0, "pinky_mcp": 0.25, "index_mcp": -0.25},
        "wrist_radial": {"wrist": 1.0, "pinky_mcp": -0.25, "index_mcp": 0.25},
        "palm": _PALM_ANCHOR,
    }
    chains = [["palm", f"{finger}_lower", f"{finger}_tip"] for finger in FINGERS[1:]]
    chains += [["palm", "thumb_root", "thumb_mid", "thumb_tip"], ["wrist_ulnar", "palm", "wrist_radial"]]
    return _build_skeleton("nyu", anchors, chains)


def _build_icvl_skeleton() -> Skeleton:
    anchors: dict[str, Anchor] = {"palm": _PALM_ANCHOR}
    for finger in FINGERS:
        base, second, third, tip = _get_finger_joints(finger)
        anchors[f"{finger}_root"] = {base: 0.5, second: 0.5} if finger == "thumb" else {base: 1.0}
        anchors[f"{finger}_mid"] = {second: 0.3, third: 0.7} if finger == "thumb" else {second: 1.0}
        anchors[f"{finger}_tip"] = {third: 0.4, tip: 0.6}
    return _build_skeleton("icvl", anchors, [["palm", f"{f}_root", f"{f}_mid", f"{f}_tip"] for f in FINGERS])


def _build_mvhands_skeleton() -> Skeleton:
    anchors: dict[str, Anchor] = {joint: {joint: 1.0} for joint in _get_finger_joints("thumb")}
    for finger in FINGERS[1:]:
        anchors[f"{finger}_cmc"] = {"wrist": 0.75, f"{finger}_mcp": 0.25}
        anchors |= {joint: {joint: 1.0} for joint in _get_finger_joints(finger)}
    chains = [
        _get_finger_joints("thumb"),
        *([f"{finger}_cmc", *_get_finger_joints(finger)] for finger in FINGERS[1:]),
    ]
    return _build_skeleton("mvhands", anchors, [*chains, [f"{finger}_cmc" for finger in FINGERS]])


HAND21 = _build_reordered_skeleton("hand21", _DEFAULT_JOINTS)
NYU14 = _build_nyu_skeleton()
ICVL16 = _build_icvl_skeleton()
MSRA21 = _build_reordered_skeleton("msra", ["wrist", *_DEFAULT_JOINTS[5:], *_get_finger_joints("thumb")])
HANDS17 = _build_reordered_skeleton(
    "hands17",
    ["wrist", *_DEFAULT_JOINTS[1::4], *(joint for f in FINGERS for joint in _get_finger_joints(f)[1:])],
)
MVHANDS24 = _build_mvhands_skeleton()

SKELETONS = {skeleton.name: skeleton for skeleton in (HAND21, NYU14, ICVL16, MSRA21, HANDS17, MVHANDS24)}
_ALIASES = {"default": "hand21", "nyu14": "nyu", "icvl16": "icvl", "msra21": "msra", "mv_hands": "mvhands"}


def load_skeleton(name_or_file: str | Path | Skeleton) -> Skeleton:
    """Return the built-in skeleton or the YAML or JSON file `name_or_file` (see docs/conventions.md)."""
    if isinstance(name_or_file, Skeleton):
        return name_or_file
    name = normalize_name(str(name_or_file))
    if skeleton := SKELETONS.get(_ALIASES.get(name, name)):
        return skeleton
    path = Path(name_or_file)
    if not path.is_file():
        raise InputError(
            f"The skeleton {path} is neither a file nor a built-in name. "
            f"Pass a YAML or JSON file, or one of: {', '.join(SKELETONS)}."
        )
    with translate_read_errors(path, "a skeleton"):
        return _parse_skeleton(read_document(path), path)


def _parse_skeleton(description: dict[str, Any], path: Path) -> Skeleton:
    """Build a skeleton from `description`, the parsed content of the file `path`."""
    if not isinstance(description.get("joints"), list):
        raise InputError(f"{path} has no list named 'joints'. Add one, with the keypoints' names in order.")
    if len(description["joints"]) > MAX_JOINTS:
        raise InputError(f"{path} has {len(description['joints']):,} keypoints. List at most {MAX_JOINTS}.")
    joints = [str(joint).strip() for joint in description["joints"]]
    normalized_names = [normalize_name(joint) for joint in joints]
    if not joints or not all(joints) or len(set(normalized_names)) < len(joints):
        raise InputError(f"{path}: keypoint names are missing or repeated. Give each keypoint a unique name.")

    anchors: dict[str, Anchor] = {
        joint: {name: 1.0} if name in _DEFAULT_JOINTS else None
        for joint, name in zip(joints, normalized_names, strict=True)
    }
    unconnected = _build_skeleton(path.stem, anchors, [])
    for joint, anchor in (description.get("anchors") or {}).items():
        weights = {anchor: 1.0} if isinstance(anchor, str) else anchor
        total = sum(map(float, weights.values()))
        if not np.isclose(total, 1, atol=0.02):
            raise InputError(f"{path}: the anchor weights of {joint!r} must sum to 1; got {total:g}.")
        anchors[unconnected.match_joint(str(joint), path)] = {
            HAND21.match_joint(name, path): float(weight) / total for name, weight in weights.items()
        }
    chains = [
        [unconnected.match_joint(str(end), path) for end in chain] for chain in description.get("edges") or []
    ]
    return _build_skeleton(str(description.get("name", path.stem)), anchors, chains)
