"""The depth pixel and the surface point under a click on a depth or color tile."""

import numpy as np

from labeltool.editor.displayed_pose import compute_click_ray
from labeltool.editor.edits import BACKGROUND_DISTANCE_MM
from labeltool.editor.scene import Scene
from labeltool.editor.tiles import CameraTile
from labeltool.store.click_resolution import find_surface_depth
from labeltool_datasets.camera import FloatArray


def find_surface_point(scene: Scene, tile: CameraTile, xy: FloatArray) -> FloatArray | None:
    """Return the surface point (3,) in world mm at the canvas point `xy` of `tile`, or None."""
    session, uv = scene.session, tile.to_image(xy)
    if tile.is_color_image:
        return scene.get_color_view(tile).find_joint(uv, 0)
    z = find_surface_depth(scene.image_cache.get_depth(session.recording, session.frame, tile.view), *uv)
    return None if z is None else tile.camera.unproject(uv, z)


def convert_to_depth_pixel(
    scene: Scene, tile: CameraTile, xy: FloatArray, occluded: bool
) -> FloatArray | None:
    """Return the depth pixel (2,) of the selected joint for a click at the canvas point `xy` of `tile`."""
    uv = tile.to_image(xy)
    if not tile.is_color_image:
        return uv
    color_view = scene.get_color_view(tile)
    return color_view.to_depth_pixel(
        uv, _estimate_joint(scene, tile, uv, occluded) if color_view.has_parallax else None
    )


def _estimate_joint(scene: Scene, tile: CameraTile, uv: FloatArray, occluded: bool) -> FloatArray | None:
    """Return the selected joint's position (3,) in world mm for a click on the color pixel `uv` of `tile`.

    It comes from the clicks in other views, else the hand's surface, else the prediction, else the hand.
    """
    session, color_view = scene.session, scene.get_color_view(tile)
    joint = session.frame_state.saved_label.joints.get(session.label_editor.joint_name)
    rays = [
        compute_click_ray(session.recording, session.frame, click)
        for click in (joint.clicks if joint else ())
        if click.camera != tile.camera.name
    ]
    if (point := color_view.triangulate(uv, rays)) is not None:
        return point
    point = None if occluded else color_view.find_joint(uv, session.label_editor.surface_offset)
    hand_depths = tile.compute_depth(session.frame_state.hand_points)
    max_depth = np.nanmax(hand_depths) + BACKGROUND_DISTANCE_MM if np.isfinite(hand_depths).any() else np.inf
    if point is not None and tile.compute_depth(point) <= max_depth:
        return point
    predicted = session.frame_state.saved_pose.joints[session.label_editor.selected_joint]
    return predicted if np.isfinite(predicted).all() else session.navigator.focus
