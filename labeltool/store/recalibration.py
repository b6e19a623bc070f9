"""Conversion of a label from the calibration that it was made with to the current one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from labeltool.store.click_resolution import find_surface_depth
from labeltool.store.label import Click, JointLabel, Point
from labeltool.store.recording import Recording
from labeltool.store.triangulation import triangulate_clicks
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.rig import Rig

HINT_TOLERANCE_MM = 40.0
"""A hint with this error still identifies the hand."""
POSITION_TOLERANCE_MM = 15.0
"""The maximum distance of a joint's per-camera positions from their mean; typical of a consumer rig."""
_UNCHANGED_TOLERANCE_MM = 1e-3


@dataclass(frozen=True)
class Recalibration:
    """Converts the labels of `frame` from `old_rig` to the current rig of `recording`, all in world mm."""

    recording: Recording
    frame: int
    old_rig: Rig
    _depths: dict[int, NDArray[np.float32]] = field(default_factory=dict)

    def convert_joints(self, joints: Mapping[str, JointLabel]) -> dict[str, JointLabel]:
        """Return `joints` converted. One with neither clicks nor a well-defined position is omitted."""
        converted = {}
        for name, joint in joints.items():
            position = None if joint.absent else self._convert_clicks(joint)
            if position is None and joint.position:
                position = self._convert_position(joint.position)
            if position is not None or joint.clicks or joint.absent or not joint.position:
                converted[name] = replace(joint, position=None if position is None else _to_point(position))
        return converted

    def convert_hint(self, hint: Point) -> Point | None:
        """Return `hint` converted, or None if its positions in the cameras that view it are inconsistent."""
        old_cameras = self.old_rig.get_cameras(self.frame)
        views = [view for view in self._list_posed_views() if old_cameras[view].is_in_view(hint)]
        positions = [self._transfer_point(hint, view) for view in views]
        position = _average_if_close(positions, HINT_TOLERANCE_MM) if views else self._convert_position(hint)
        return None if position is None else _to_point(position)

    def _convert_clicks(self, joint: JointLabel) -> FloatArray | None:
        """Return the position (3,) that the clicks of `joint` give, or None."""
        if not joint.clicks:
            return None
        old_cameras, new_cameras = self.old_rig.get_cameras(self.frame), self.recording.cameras_at(self.frame)
        views = {old_cameras[view].name: view for view in self._list_posed_views()}
        clicks = {views[click.camera]: click for click in joint.clicks if click.camera in views}
        new_point = triangulate_clicks(joint.clicks, new_cameras)
        if new_point is not None:
            old_point = triangulate_clicks(joint.clicks, old_cameras)
            if old_point is None or joint.position is None or not clicks:
                return new_point
            # The offset preserves manual adjustments after the click, such as a shift in depth.
            view = min(clicks)
            offset = old_cameras[view].rotation @ (joint.position - old_point)
            return np.asarray(new_point + np.linalg.solve(new_cameras[view].rotation, offset))
        if not joint.position:
            return None
        points = [self._transfer_point(joint.position, view, click) for view, click in clicks.items()]
        return _average_if_close(points, np.inf)

    def _convert_position(self, position: Point) -> FloatArray | None:
        """Return `position` (3,) in the new world frame, or None if it differs between the cameras."""
        points = [self._transfer_point(position, view) for view in self._list_posed_views()]
        # A camera that has not changed defines the same world frame as before.
        if any(np.abs(point - position).max() < _UNCHANGED_TOLERANCE_MM for point in points):
            return np.array(position)
        return _average_if_close(points, POSITION_TOLERANCE_MM)

    def _list_posed_views(self) -> list[int]:
        pairs = zip(self.old_rig.segment_cameras[0], self.recording.cameras, strict=True)
        return [view for view, (old, new) in enumerate(pairs) if old.posed and new.posed]

    def _transfer_point(self, point: Point, view: int, click: Click | None = None) -> FloatArray:
        """Return the point (3,) that has the pixel and the stored depth value of `point` in `view`."""
        old, new = self.old_rig.get_cameras(self.frame)[view], self.recording.cameras_at(self.frame)[view]
        local = old.to_camera(point)
        gain = self.recording.rig.get_depth_gain(view) / self.old_rig.get_depth_gain(view)
        if gain != 1 and click and not click.occluded and local[2] > 0:
            if view not in self._depths:
                self._depths[view] = self.recording.depth(self.frame, view)
            # A clicked joint lies a fixed distance behind the surface, whatever the depth unit.
            if surface := find_surface_depth(self._depths[view], click.u, click.v):
                gain = (local[2] + surface - surface / gain) / local[2]
        if _has_same_lens(old, new):
            return new.to_world(gain * local)
        return new.unproject(old.project(point), gain * local[2])


def convert_rigs(source: Recording, target: Recording) -> dict[str, Rig]:
    """Return `source.rigs_by_digest`, with depth gains relative to the first import of its copy `target`."""
    source_units, target_units = (
        [scale / each.rig.get_depth_gain(view) for view, scale in enumerate(each.depth_scales)]
        for each in (source, target)
    )
    ratios = [theirs / ours for theirs, ours in zip(source_units, target_units, strict=True)]
    return {
        digest: rig.with_depth_gains([rig.get_depth_gain(view) * ratio for view, ratio in enumerate(ratios)])
        for digest, rig in source.rigs_by_digest.items()
    }


@lru_cache(256)
def _has_same_lens(old: Camera, new: Camera) -> bool:
    return replace(old, rotation=new.rotation, translation=new.translation) == new


def _average_if_close(points: list[FloatArray], tolerance_mm: float) -> FloatArray | None:
    """Return the mean of the finite `points` (3,), or None unless all lie within `tolerance_mm` of it."""
    finite = np.array([point for point in points if np.isfinite(point).all()])
    if not len(finite) or np.linalg.norm(finite - finite.mean(0), axis=1).max() > tolerance_mm:
        return None
    return np.asarray(finite.mean(0))


def _to_point(position: FloatArray) -> Point:
    x, y, z = position.tolist()
    return x, y, z
