"""Converts the skeleton to arrays for napari's layers. Only this module swaps (x, y) for (row, column).

The arrays have a fixed length for a given tile layout, since napari resizes layers slowly. Hidden elements
have size zero.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labeltool.editor.displayed_pose import JointStatus, compute_click_ray
from labeltool.editor.image_cache import CLOUD_DISTANCE_MM
from labeltool.editor.scene import Scene
from labeltool.editor.session import Session
from labeltool.editor.tiles import Box, CloudTile
from labeltool.visualization.colors import FINGER_COLORS
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.skeleton import Skeleton

OCCLUSION_DEPTH_MM = 28.0
"""A joint this far behind a view's surface is drawn translucent in that view."""
RAY_SEGMENT_COUNT = 4
"""Lens distortion bends a projected ray, so it is drawn as a polyline."""
RAY_HALF_LENGTH_MM = 200.0
OTHER_HAND_COLOR = (0.5, 0.36, 1.0, 0.9)
"""The RGBA color of the bones of an inactive track. No finger has it, and it shows on bright skin."""
_DARK, _WHITE, _TRANSPARENT = (0.05, 0.05, 0.07, 1.0), (1.0, 1.0, 1.0, 1.0), (0.0, 0.0, 0.0, 0.0)


class MarkerStyle(NamedTuple):
    symbol: str
    size: float
    is_filled: bool


MARKER_STYLES = {
    JointStatus.PLACED: MarkerStyle("diamond", 14, True),
    JointStatus.ACCEPTED: MarkerStyle("disc", 9, True),
    JointStatus.PREDICTED: MarkerStyle("disc", 8, False),
    JointStatus.UNCERTAIN: MarkerStyle("triangle_up", 12, False),
    JointStatus.OCCLUDED: MarkerStyle("square", 10, False),
    JointStatus.ABSENT: MarkerStyle("disc", 0, False),
    JointStatus.MISSING: MarkerStyle("disc", 0, False),
}


@dataclass(frozen=True)
class PointsData:
    data: FloatArray
    """(N, 2) row and column, or (N, 3) in the 3D view."""
    size: FloatArray
    symbol: list[str]
    face_color: FloatArray
    border_color: FloatArray


@dataclass(frozen=True)
class VectorsData:
    data: FloatArray
    """(N, 2, D): each line's start and extent."""
    color: FloatArray

    @classmethod
    def from_endpoints(cls, endpoints: FloatArray, color: FloatArray) -> VectorsData:
        return cls(np.stack([endpoints[:, 0], endpoints[:, 1] - endpoints[:, 0]], axis=1), color)


def get_joint_colors(skeleton: Skeleton) -> FloatArray:
    """Return the RGBA color of each joint of `skeleton`, (J, 4) from 0 to 1."""
    return np.array([[*bytes.fromhex(FINGER_COLORS[finger][1:]), 255] for finger in skeleton.fingers]) / 255


def build_points_data(scene: Scene) -> PointsData:
    """Return, for each tile of `scene`: the joints, the selection ring and the review's correction."""
    session = scene.session
    styles = [MARKER_STYLES[status] for status in session.pose.status]
    colors, joint_count = get_joint_colors(session.skeleton), len(styles)
    is_filled = np.array([style.is_filled for style in styles])[:, None]
    correction_joints = _get_correction_joints(session)
    world = np.concatenate(
        [session.pose.joints, session.pose.joints[[session.label_editor.selected_joint]], correction_joints]
    )
    size = np.array([*(style.size for style in styles), 24, *[11] * joint_count], float)
    face = np.concatenate([np.where(is_filled, colors, _DARK), [_TRANSPARENT], colors])
    border = np.concatenate([np.where(is_filled, _DARK, colors), [_WHITE], np.tile(_DARK, (joint_count, 1))])
    symbol = [*(style.symbol for style in styles), "disc", *["cross"] * joint_count]
    size_scale = 1.0 if scene.is_zoomed_on_hand else 0.5

    positions, sizes, opacities = [], [], []
    for tile, rendered_tile in zip(scene.tiles, scene.rendered_tiles, strict=True):
        xy = tile.project(world)
        is_inside = tile.box.contains(xy)
        depth = tile.compute_depth(world) + (CLOUD_DISTANCE_MM if isinstance(tile, CloudTile) else 0)
        is_occluded = depth - rendered_tile.sample_depth(tile.box, xy) > OCCLUSION_DEPTH_MM
        is_occluded[joint_count:] = False
        positions.append(np.where(is_inside[:, None], xy, tile.box.center))
        sizes.append(np.where(is_inside, size * size_scale * np.where(is_occluded, 0.8, 1), 0))
        opacities.append(np.where(is_inside, np.where(is_occluded, 0.5, 1), 0))
    alpha_scale = np.ones((len(world) * len(positions), 4))
    alpha_scale[:, 3] = np.concatenate(opacities)
    face, border = (np.tile(color, (len(positions), 1)) * alpha_scale for color in (face, border))
    return PointsData(
        np.concatenate(positions)[:, ::-1], np.concatenate(sizes), symbol * len(positions), face, border
    )


def build_vectors_data(scene: Scene) -> VectorsData:
    """Return, for each tile of `scene`: the bones of all hands and of the correction, and the rays."""
    session = scene.session
    edges = np.array(session.skeleton.edges, int).reshape(-1, 2)
    correction_joints = _get_correction_joints(session)
    is_corrected = np.isfinite(correction_joints[:, :1])
    corrected_bones = np.where(
        is_corrected[edges].any(axis=1, keepdims=True),
        np.where(is_corrected, correction_joints, session.pose.joints)[edges],
        np.nan,
    )
    rays = _compute_ray_segments(session)
    other_bones = _get_other_bones(session)
    world = np.concatenate([other_bones, session.pose.joints[edges], corrected_bones, rays])
    colors = get_joint_colors(session.skeleton)
    color = np.concatenate(
        [
            np.tile(OTHER_HAND_COLOR, (len(other_bones), 1)),
            _get_bone_colors(session.skeleton) * (1, 1, 1, 0.85),
            np.tile((1, 1, 1, 0.7), (len(edges), 1)),
            np.tile(colors[session.label_editor.selected_joint] * (1, 1, 1, 0.55), (len(rays), 1)),
        ]
    )
    endpoints = np.concatenate([_clip_segments(tile.project(world), tile.box) for tile in scene.tiles])
    return VectorsData.from_endpoints(endpoints[..., ::-1], np.tile(color, (len(scene.tiles), 1)))


def to_viewer_3d(session: Session, world: FloatArray) -> FloatArray:
    """Convert `world` points (..., 3) mm to napari's 3D axes: toward the first camera, down and right."""
    centers = [center for _, center in list_hand_centers(session)]
    center = np.mean(centers, axis=0) if centers else np.zeros(3)
    camera_points = (world - center) @ session.recording.cameras_at(session.frame)[0].rotation.T
    return camera_points[..., ::-1] * (-1, 1, 1)


def build_bone_vectors_3d(session: Session) -> VectorsData:
    edges = np.array(session.skeleton.edges, int).reshape(-1, 2)
    other_bones = _get_other_bones(session)
    endpoints = to_viewer_3d(session, np.concatenate([other_bones, session.pose.joints[edges]]))
    color = np.concatenate(
        [np.tile(OTHER_HAND_COLOR, (len(other_bones), 1)), _get_bone_colors(session.skeleton)]
    )
    is_finite = np.isfinite(endpoints).all(axis=(1, 2))
    return VectorsData.from_endpoints(endpoints[is_finite], color[is_finite])


def list_hand_centers(session: Session) -> list[tuple[str, FloatArray]]:
    """Return the track name and the center, (3,) world mm, of each hand in the current frame."""
    navigator = session.navigator
    hands = [
        (navigator.track_name, navigator.focus),
        *((each.name, each.center) for each in navigator.other_hands),
    ]
    return [(name, center) for name, center in hands if center is not None]


def _get_other_bones(session: Session) -> FloatArray:
    """Return the bones of all inactive tracks, (N, 2, 3) world mm or NaN."""
    edges = np.array(session.skeleton.edges, int).reshape(-1, 2)
    return np.array([hand.joints[edges] for hand in session.navigator.other_hands]).reshape(-1, 2, 3)


def _get_bone_colors(skeleton: Skeleton) -> FloatArray:
    color_joints = [a if skeleton.fingers[b] == "palm" else b for a, b in skeleton.edges]
    return get_joint_colors(skeleton)[color_joints]


def _get_correction_joints(session: Session) -> FloatArray:
    correction = session.navigator.open_flag.correction if session.navigator.open_flag else {}
    return np.array([correction.get(name, (np.nan,) * 3) for name in session.skeleton.joints], float)


def _compute_ray_segments(session: Session) -> FloatArray:
    """Return the selected joint's rays near the hand, (V * RAY_SEGMENT_COUNT, 2, 3) world mm or NaN."""
    segments = np.full((len(session.recording.cameras), RAY_SEGMENT_COUNT, 2, 3), np.nan)
    joint = session.label.joints.get(session.label_editor.joint_name)
    if joint is None or session.navigator.focus is None:
        return segments.reshape(-1, 2, 3)
    for click in joint.clicks:
        origin, direction = compute_click_ray(session.recording, session.frame, click)
        distances = (session.navigator.focus - origin) @ direction + np.linspace(
            -RAY_HALF_LENGTH_MM, RAY_HALF_LENGTH_MM, RAY_SEGMENT_COUNT + 1
        )
        points = origin + distances[:, None] * direction
        segments[session.recording.get_view_index(click.camera)] = np.stack([points[:-1], points[1:]], axis=1)
    return segments.reshape(-1, 2, 3)


def _clip_segments(endpoints: FloatArray, box: Box) -> FloatArray:
    """Clip the segments `endpoints` (N, 2, 2) to `box` (Liang-Barsky). Those outside become a point."""
    start, extent = endpoints[:, 0], endpoints[:, 1] - endpoints[:, 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = np.stack([(box.top_left - start) / extent, (box.bottom_right - start) / extent])
        entry_fraction = np.maximum(crossings.min(axis=0).max(axis=1), 0)
        exit_fraction = np.minimum(crossings.max(axis=0).min(axis=1), 1)
        clipped = (
            start[:, None] + np.stack([entry_fraction, exit_fraction], axis=1)[..., None] * extent[:, None]
        )
    is_visible = (entry_fraction < exit_fraction) & (np.abs(extent).max(axis=1) > 0.01)
    return np.where(is_visible[:, None, None], clipped, box.center)
