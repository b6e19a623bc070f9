"""Combination of several annotators' labels of a frame. Exports use it; docs/teams.md documents it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from labeltool.store.label import FrameId, JointLabel, Label
from labeltool.store.track import FIRST_TRACK_ID

TOLERANCE_MM = 20.0
"""About a finger's width: labels farther apart than this do not mark the same point."""


def consensus(labels: Iterable[Label], track: int = FIRST_TRACK_ID) -> dict[FrameId, Label]:
    """Combine the labels of one track into one label per frame.

    1. Finished labels (confirmed, or "no hand") take precedence over drafts. Skipped frames are ignored.
    2. The frame has no hand only if more annotators marked it so than confirmed a pose.
    3. For each joint, placed positions take precedence over accepted predictions.
    4. A joint is absent, or occluded, if more than half of the remaining labels mark it so.
    5. Its position is the per-axis median; for two annotators, the midpoint.
    6. The joint is omitted unless more than half of the positions are within `TOLERANCE_MM` of one of them.

    Parameters
    ----------
    labels
        User labels of any frames and annotators, in any order.
    track
        The track's ID. Labels of other tracks are ignored.

    Returns
    -------
    dict[FrameId, Label]
        One label per (recording, frame). Its `annotator` joins the contributors' names with " + ".
    """
    result = {}
    for frame, group in _group_by_frame(label for label in labels if label.track == track).items():
        confirmed, no_hand, drafts = (
            [label for label in group if label.state == state] for state in ("confirmed", "no_hand", "draft")
        )
        candidates = confirmed or [draft for draft in drafts if draft.joints]
        if len(no_hand) > len(confirmed):
            result[frame] = _combine_labels([replace(label, joints={}) for label in no_hand])
        elif candidates:
            result[frame] = _combine_labels(candidates)
    return result


def _group_by_frame(labels: Iterable[Label]) -> dict[FrameId, list[Label]]:
    """Return `labels` grouped by frame, each group sorted by annotator."""
    groups = defaultdict(list)
    for label in sorted(labels, key=lambda label: (label.recording, label.frame, label.annotator)):
        groups[label.recording, label.frame].append(label)
    return dict(groups)


def _combine_labels(labels: Sequence[Label]) -> Label:
    if len(labels) == 1:
        return labels[0]
    joints_by_name = defaultdict(list)
    for label in labels:
        for name, joint in label.joints.items():
            joints_by_name[name].append(joint)
    return replace(
        labels[0],
        annotator=" + ".join(label.annotator for label in labels),
        joints={
            name: combined for name, joints in joints_by_name.items() if (combined := _combine_joint(joints))
        },
        seconds=sum(label.seconds for label in labels),
    )


def _combine_joint(joints: Sequence[JointLabel]) -> JointLabel | None:
    candidates = [joint for joint in joints if joint.source == "placed"] or joints
    if 2 * sum(joint.absent for joint in candidates) > len(candidates):
        return JointLabel(source=candidates[0].source, absent=True)
    candidates = [joint for joint in candidates if not joint.absent]
    positions = [joint.position for joint in candidates if joint.position is not None]
    agreement_counts = [sum(math.dist(a, b) <= TOLERANCE_MM for b in positions) for a in positions]
    if positions and 2 * max(agreement_counts) <= len(positions):
        return None
    return JointLabel(
        position=tuple(np.median(positions, axis=0).tolist()) if positions else None,
        clicks=tuple(click for joint in candidates for click in joint.clicks),
        source=candidates[0].source,
        occluded=2 * sum(joint.occluded for joint in candidates) > len(candidates),
    )
