"""The project's skeleton: the initial skeleton with the logged joint changes replayed on it.

A joint's id is its first name. Labels refer to ids, so renaming a joint rewrites no label, and adding a
removed joint again restores its labels.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from labeltool_datasets.skeleton import Skeleton, normalize_name

SkeletonChange = Mapping[str, Any]
"""{"do": "add", "id", "name", "finger", "anchor", "links"}, {"do": "rename", "id", "name"} or
{"do": "remove", "id"}."""


def read_changes(connection: sqlite3.Connection) -> Iterator[SkeletonChange]:
    rows = connection.execute("SELECT detail FROM edits WHERE kind = 'skeleton' ORDER BY id")
    return map(json.loads, [detail for (detail,) in rows])


def replay_changes(base: Skeleton, changes: Iterable[SkeletonChange]) -> tuple[Skeleton, dict[str, str]]:
    """Apply `changes` to `base`; return the resulting skeleton and its joint ids by name."""
    order = list(base.joints)
    names = dict(zip(order, order, strict=True))
    attachments = dict(zip(order, zip(base.fingers, base.anchors, strict=True), strict=True))
    edges = [(order[a], order[b]) for a, b in base.edges]
    for change in changes:
        joint = change["id"]
        if change["do"] == "remove":
            if len(names) > 1:
                names.pop(joint, None)
            continue
        if change["do"] == "add" and joint not in attachments:
            order.append(joint)
            attachments[joint] = (change["finger"], np.array(change["anchor"] or [np.nan] * 21, float))
            edges += [(other, joint) for other in change["links"]]
        if change["do"] == "add" or joint in names:
            # Two copies may have given one name to different joints; the later one gets a "+" suffix.
            names[joint] = make_unique_name(
                change["name"], (name for other, name in names.items() if other != joint)
            )
    current_ids = [joint for joint in order if joint in names]
    skeleton = Skeleton(
        base.name,
        tuple(names[joint] for joint in current_ids),
        tuple((current_ids.index(a), current_ids.index(b)) for a, b in edges if a in names and b in names),
        tuple(attachments[joint][0] for joint in current_ids),
        np.array([attachments[joint][1] for joint in current_ids]),
    )
    return skeleton, {names[joint]: joint for joint in current_ids}


def make_unique_name(name: str, existing_names: Iterable[str]) -> str:
    normalized_names = set(map(normalize_name, existing_names))
    while normalize_name(name) in normalized_names:
        name += "+"
    return name


def get_latest_names(base: Skeleton, changes: Iterable[SkeletonChange]) -> dict[str, str]:
    """Return the latest name of every current or removed joint, by id."""
    return {joint: joint for joint in base.joints} | {
        change["id"]: change["name"] for change in changes if "name" in change
    }
