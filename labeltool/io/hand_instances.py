"""Grouping of a label file's keypoint records into instances: one hand in one frame, in all its views."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labeltool.io.label_matching import LabelTarget
from labeltool.io.label_plausibility import MAX_RAY_DISTANCE_MM
from labeltool.store import Label, Project
from labeltool_datasets.annotations.keypoint_record import KeypointRecord
from labeltool_datasets.annotations.track_names import has_handedness
from labeltool_datasets.camera import FloatArray

Match = tuple[LabelTarget, KeypointRecord]

_MIN_HAND_SEPARATION_MM = 20.0
"""Two poses in one image whose joints are closer than this, at `_TYPICAL_RANGE_MM`, are of the same hand."""
_TYPICAL_RANGE_MM = 500.0
_HAND_RADIUS_MM = 100.0
_MAX_CENTER_DISTANCE_MM = 250.0
_CENTER_DISTANCE_WEIGHT = 0.2
"""Relative to the distance between rays. A click's depth is that of whatever occludes the joint."""
_SAME_NAME_BONUS_MM = 20.0


@dataclass(eq=False)
class HandInstance:
    """The `matches` of one hand in one frame. `build_label` converts some of them into a label."""

    project: Project
    matches: list[Match]
    build_label: Callable[[Sequence[Match]], Label]

    @property
    def target(self) -> LabelTarget:
        return self.matches[0][0]

    @property
    def location(self) -> str:
        return self.matches[0][1].location

    @property
    def name(self) -> str | None:
        return self.matches[0][1].individual

    @cached_property
    def label(self) -> Label:
        return self.build_label(self.matches)

    @cached_property
    def rays(self) -> tuple[np.ndarray, FloatArray, FloatArray]:
        """The joint index (N,), origin (N, 3) in world mm and unit direction (N, 3) of each record.

        A 3D position is an origin with the direction 0. Cameras without extrinsics give NaN.
        """
        cameras = self.project.recordings[self.target.recording].cameras_at(self.target.frame)
        joints = np.array([self.project.skeleton.joints.index(record.joint) for _, record in self.matches])
        origins, directions = np.full((len(joints), 3), np.nan), np.zeros((len(joints), 3))
        for view in {target.view for target, _ in self.matches}:
            rows = [row for row, (target, _) in enumerate(self.matches) if target.view == view]
            values = np.array([self.matches[row][1].values for row in rows])
            if view is None:
                origins[rows] = values
            elif values.shape[1] == 3:
                origins[rows] = cameras[view].unproject(values[:, :2], values[:, 2])
            elif cameras[view].posed:
                origins[rows], directions[rows] = cameras[view].center, cameras[view].compute_ray(values)
        return joints, origins, directions

    def compute_distance(self, joints: FloatArray) -> float:
        """Return the distance in mm from the pose `joints`, (J, 3) world mm or NaN; NaN if it is unknown."""
        return compute_pose_distance(self._compute_ray_offsets(joints[self.rays[0]]))

    def compute_center_distance(self, center: FloatArray) -> float:
        """Return the least distance in mm from a hand at `center`, (3,) world mm; NaN if it is unknown."""
        offsets = self._compute_ray_offsets(center)
        offsets = offsets[np.isfinite(offsets[:, 0])]
        if not len(offsets):
            return np.nan
        # The mean of few joints can be far from the center of their hand.
        tolerance = _HAND_RADIUS_MM / np.sqrt(len(np.unique(self.rays[0])))
        return max(float(np.linalg.norm(offsets.mean(0)) - tolerance), 0.0)

    def _compute_ray_offsets(self, points: FloatArray) -> FloatArray:
        """Return (N, 3) in mm the offset of `points`, (N, 3) or (3,) world mm, from each of the `rays`."""
        _, origins, directions = self.rays
        offsets = points - origins
        return np.asarray(offsets - (offsets * directions).sum(1, keepdims=True) * directions)


def compute_pose_distance(offsets: FloatArray) -> float:
    """Return the distance in mm between two poses from their joints' `offsets`, (N, 3) mm or NaN.

    Half of it is the distance of their centers, which stays small if one pose has the wrong handedness.
    """
    known = offsets[np.isfinite(offsets[:, 0])]
    if not len(known):
        return np.nan
    return float(np.linalg.norm(known, axis=1).mean() + np.linalg.norm(known.mean(0))) / 2


def group_instances(
    project: Project, matches: Iterable[Match], build_label: Callable[[Sequence[Match]], Label]
) -> list[HandInstance]:
    """Return the instances in `matches`. Views are paired by a name with a handedness, else by geometry."""
    groups: dict[tuple[str, int], dict[object, list[Match]]] = defaultdict(lambda: defaultdict(list))
    for target, record in matches:
        name = record.individual
        key = name if has_handedness(name) else (target.view, name, record.instance)
        groups[target.recording, target.frame][key].append((target, record))
    has_several_tracks = {name: len(project.recordings[name].tracks) > 1 for name in {n for n, _ in groups}}
    instances = []
    for (recording, _), frame_groups in groups.items():
        parts_by_view: dict[int | None, list[HandInstance]] = defaultdict(list)
        for group in frame_groups.values():
            part = HandInstance(project, group, build_label)
            if has_handedness(part.name):
                instances.append(part)
            else:
                _add_part(parts_by_view[part.target.view], part)
        instances += _pair_views(parts_by_view, has_several_tracks[recording])
    return instances


def _join_parts(parts: Sequence[HandInstance]) -> HandInstance:
    if len(parts) == 1:
        return parts[0]
    return HandInstance(
        parts[0].project, [match for part in parts for match in part.matches], parts[0].build_label
    )


def _get_common_rays(first: HandInstance, second: HandInstance) -> list[FloatArray]:
    """Return the origins and directions, each (N, 3), of `first` and of `second` for their common joints."""
    _, *rows = np.intersect1d(first.rays[0], second.rays[0], return_indices=True)
    return [
        array[part_rows]
        for part, part_rows in zip((first, second), rows, strict=True)
        for array in part.rays[1:]
    ]


def _add_part(parts: list[HandInstance], part: HandInstance) -> None:
    """Add `part` to the `parts` of one image, joining it with one that it cannot be distinguished from."""
    for index, other in enumerate(parts):
        if other.name == part.name:
            origins, directions, other_origins, other_directions = _get_common_rays(part, other)
            offsets = origins - other_origins + _TYPICAL_RANGE_MM * (directions - other_directions)
            if part.name or not compute_pose_distance(offsets) > _MIN_HAND_SEPARATION_MM:
                parts[index] = _join_parts([other, part])
                return
    parts.append(part)


def _pair_views(
    parts_by_view: Mapping[int | None, list[HandInstance]], has_several_tracks: bool
) -> list[HandInstance]:
    """Join the parts of one frame that show the same hand in different views."""
    all_parts = [part for parts in parts_by_view.values() for part in parts]
    if len(parts_by_view) < 2:
        return all_parts
    if (
        len(all_parts) == len(parts_by_view)
        and not has_several_tracks
        and len({p.name for p in all_parts}) == 1
    ):
        return [_join_parts(all_parts)]
    from scipy.optimize import linear_sum_assignment

    hands: list[list[HandInstance]] = []
    for parts in sorted(parts_by_view.values(), key=len, reverse=True):
        costs = np.array(
            [
                [np.mean([_compute_pairing_cost(part, other) for other in hand]) for hand in hands]
                for part in parts
            ]
        )
        unpaired = list(parts)
        for row, column in zip(*linear_sum_assignment(np.nan_to_num(costs, posinf=1e6)), strict=True):
            if np.isfinite(costs[row, column]):
                hands[column].append(parts[row])
                unpaired.remove(parts[row])
        hands += [[part] for part in unpaired]
    return list(map(_join_parts, hands))


def _compute_pairing_cost(first: HandInstance, second: HandInstance) -> float:
    """Return the cost in mm of pairing parts from two views; infinite if their rays miss each other."""
    origins, directions, other_origins, other_directions = _get_common_rays(first, second)
    normals = np.cross(directions, other_directions)
    gaps = np.abs(((origins - other_origins) * normals).sum(1)) / np.linalg.norm(normals, axis=1).clip(1e-9)
    gaps = gaps[np.isfinite(gaps)]
    ray_distance = float(np.median(gaps)) if len(gaps) else 0.0
    if ray_distance > MAX_RAY_DISTANCE_MM:
        return np.inf
    positions = [
        [joint.position for joint in part.label.joints.values() if joint.position] for part in (first, second)
    ]
    center_distance = _MAX_CENTER_DISTANCE_MM / 2
    if all(positions):
        center_distance = float(np.linalg.norm(np.median(positions[0], 0) - np.median(positions[1], 0)))
    has_same_name = first.name is not None and first.name == second.name
    return (
        ray_distance
        + _CENTER_DISTANCE_WEIGHT * min(center_distance, _MAX_CENTER_DISTANCE_MM)
        - _SAME_NAME_BONUS_MM * has_same_name
    )
