"""Translates mouse input on the canvas into edits and view changes. Positions are canvas points (x, y)."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

import numpy as np

from labeltool.editor.image_cache import CLOUD_DISTANCE_MM
from labeltool.editor.name_tags import layout_name_tags
from labeltool.editor.scene import Scene
from labeltool.editor.settings import LabelingMode
from labeltool.editor.tile_clicks import convert_to_depth_pixel, find_surface_point
from labeltool.editor.tiles import CameraTile, Tile
from labeltool_datasets.camera import FloatArray

PICK_RADIUS_PIXELS = 9.0
DRAG_THRESHOLD_PIXELS = 3.0
"""A press that moves less than this is a click."""
HAND_PICK_RADIUS_MM = 15.0
"""A click this close to a bone of an inactive hand, measured in the view's plane, is on that hand."""
GUIDED_CLEARANCE_MM = 40.0
"""In the guided modes, a click this close to the active hand's bones always places a joint."""
DEGREES_PER_PIXEL = 0.6
ZOOM_PER_NOTCH = 1.25


class MouseButton(Enum):
    LEFT = auto()
    RIGHT = auto()
    MIDDLE = auto()


def _do_nothing(*_: object) -> None:
    pass


@dataclass
class _Gesture:
    start: FloatArray
    on_click: Callable[[], None]
    on_drag: Callable[[FloatArray], None] = _do_nothing
    on_drop: Callable[[], None] = _do_nothing
    is_dragging: bool = False
    last_xy: tuple[float, ...] = ()


class MouseController:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.session = scene, scene.session
        self._gesture: _Gesture | None = None
        # A key press can change the frame during a drag, which must not continue on the new frame.
        self.session.events.frame_changed.connect(self.cancel_gesture)

    @property
    def has_gesture(self) -> bool:
        return self._gesture is not None

    def press(
        self, xy: FloatArray, button: MouseButton = MouseButton.LEFT, is_shift_pressed: bool = False
    ) -> None:
        if self._gesture:
            self.cancel_gesture()
            self.session.label_editor.cancel()
        tile = self.scene.find_tile(xy)
        if tile is None:
            return
        if isinstance(tile, CameraTile) and self.scene.is_unaligned(tile):
            self.session.events.message_posted.emit(
                "That image is not aligned with the depth, so a click in it cannot be located in 3D. "
                "If it is, change that with the button Color alignment."
            )
        elif isinstance(tile, CameraTile) and not tile.camera.posed:
            self.session.events.message_posted.emit(
                "That view is not calibrated, so a click in it cannot be located in 3D."
            )
        elif (
            isinstance(tile, CameraTile)
            and self.scene.is_alignment_unknown(tile)
            and button is not MouseButton.MIDDLE
        ):
            self._gesture = _Gesture(
                xy, partial(self.session.events.color_alignment_requested.emit, tile.view)
            )
            self._gesture.on_drop = self._gesture.on_click
        elif (
            button is MouseButton.LEFT
            and not is_shift_pressed
            and (track_id := self.find_other_track(tile, xy)) is not None
        ):
            on_drag = _do_nothing if isinstance(tile, CameraTile) else self._make_rotate_handler(xy)
            self._gesture = _Gesture(xy, lambda: self._select_track(track_id), on_drag)
        elif isinstance(tile, CameraTile) and not self.scene.is_zoomed_on_hand:
            if not self.scene.is_alignment_unknown(tile):
                self._gesture = _Gesture(xy, lambda: self._set_location_hint(tile, xy))
        elif button is MouseButton.MIDDLE:
            self._gesture = _Gesture(xy, _do_nothing, self._make_pan_handler(tile, xy))
        else:
            self._gesture = self._start_edit_gesture(tile, xy, button is MouseButton.RIGHT, is_shift_pressed)

    def move(self, xy: FloatArray) -> None:
        if gesture := self._gesture:
            gesture.is_dragging |= bool(np.linalg.norm(xy - gesture.start) >= DRAG_THRESHOLD_PIXELS)
            if gesture.is_dragging and tuple(xy) != gesture.last_xy:
                gesture.last_xy = tuple(xy)
                gesture.on_drag(xy)

    def release(self, xy: FloatArray) -> None:
        # napari drops moves that come faster than it can draw, so the last one may not have arrived.
        self.move(xy)
        gesture, self._gesture = self._gesture, None
        if gesture:
            (gesture.on_drop if gesture.is_dragging else gesture.on_click)()

    def cancel_gesture(self) -> None:
        self._gesture = None

    def scroll_wheel(self, xy: FloatArray, notches: float, is_shift_pressed: bool = False) -> None:
        tile, focus = self.scene.find_tile(xy), self.session.navigator.focus
        if self._gesture or focus is None or not self.scene.is_zoomed_on_hand:
            return
        if is_shift_pressed:
            self.session.label_editor.nudge_joint(notches)
            return
        joint = None if tile is None else self.find_joint(tile, xy, max_distance=np.inf)
        depth_reference = focus if joint is None else self.session.pose.joints[joint]
        self.scene.zoom(
            ZOOM_PER_NOTCH**notches, None if tile is None else tile.unproject_at_depth_of(xy, depth_reference)
        )

    def find_joint(self, tile: Tile, xy: FloatArray, max_distance: float = PICK_RADIUS_PIXELS) -> int | None:
        """Return the joint within `max_distance` of `xy`, preferring the selected one on overlap."""
        distance = np.nan_to_num(
            np.linalg.norm(tile.project(self.session.pose.joints) - xy, axis=1), nan=np.inf, posinf=np.inf
        )
        distance[self.session.label_editor.selected_joint] -= DRAG_THRESHOLD_PIXELS
        nearest = int(distance.argmin())
        return nearest if distance[nearest] < max_distance else None

    def find_other_track(self, tile: Tile, xy: FloatArray) -> int | None:
        """Return the inactive track whose name tag or hand is at `xy`, unless an active joint is there."""
        session, navigator = self.session, self.session.navigator
        if not navigator.other_hands or self.find_joint(tile, xy) is not None:
            return None
        for tag in layout_name_tags(navigator, tile):
            if tag.box.contains(xy) and tag.track_id != navigator.track_id:
                return tag.track_id
        own_distance = self._compute_hand_distance(tile, xy, session.pose.joints)
        if session.label_editor.mode is not LabelingMode.FIX_JOINTS and own_distance < GUIDED_CLEARANCE_MM:
            return None
        distance, track_id = min(
            (self._compute_hand_distance(tile, xy, hand.joints), hand.track_id)
            for hand in navigator.other_hands
        )
        # Near both hands, the click more likely corrects the active one.
        return track_id if distance < HAND_PICK_RADIUS_MM < own_distance else None

    def _compute_hand_distance(self, tile: Tile, xy: FloatArray, joints: FloatArray) -> float:
        """Return the distance in mm, in the plane of `tile`, from `xy` to the skeleton `joints` (J, 3)."""
        bones = joints[np.array(self.session.skeleton.edges, int).reshape(-1, 2)]
        points = np.vstack([joints, *np.linspace(bones[:, 0], bones[:, 1], 12)])
        pixel_distances = np.linalg.norm(tile.project(points) - xy, axis=1)
        if not np.isfinite(pixel_distances).any():
            return np.inf
        nearest = points[np.nanargmin(pixel_distances)]
        return float(np.linalg.norm(tile.unproject_at_depth_of(xy, nearest) - nearest))

    def _select_track(self, track_id: int) -> None:
        self.scene.shows_whole_frame = False
        self.session.navigator.select_track(track_id)

    def _start_edit_gesture(
        self, tile: Tile, start: FloatArray, is_right_button: bool, is_shift_pressed: bool
    ) -> _Gesture:
        session = self.session
        joint = self.find_joint(tile, start)
        if session.label_editor.is_swapping:
            nearest_joint = self.find_joint(tile, start, max_distance=np.inf)
            return _Gesture(
                start,
                lambda: session.label_editor.select_joint(
                    session.label_editor.selected_joint if nearest_joint is None else nearest_joint
                ),
            )

        def commit_edit() -> None:
            session.history.commit()
            session.label_editor.select_next_unplaced()

        def place_and_commit() -> None:
            self._preview_placement(tile, start, is_right_button)
            commit_edit()

        if is_shift_pressed:
            return _Gesture(
                start, place_and_commit, self._make_translate_handler(tile, start), session.history.commit
            )
        if joint is None and not isinstance(tile, CameraTile):
            return _Gesture(start, place_and_commit, self._make_rotate_handler(start))
        if joint is None:
            self._preview_placement(tile, start, is_right_button)
            return _Gesture(
                start, commit_edit, lambda xy: self._preview_placement(tile, xy, is_right_button), commit_edit
            )

        # In the guided modes the next joint is usually close to where it is predicted, so a click places it.
        is_guided = session.label_editor.mode is not LabelingMode.FIX_JOINTS
        if not is_guided:
            session.label_editor.select_joint(joint)
        initial_position = session.pose.joints[joint].copy()
        offset = tile.project(initial_position) - start

        def on_drag(xy: FloatArray) -> None:
            session.label_editor.selected_joint = joint
            self._preview_placement(
                tile, xy + offset, is_right_button or self._is_occluded_in(tile), initial_position
            )

        if is_guided:
            return _Gesture(start, place_and_commit, on_drag, commit_edit)
        on_click = session.label_editor.toggle_occluded if is_right_button else _do_nothing
        return _Gesture(start, on_click, on_drag, commit_edit)

    def _preview_placement(
        self, tile: Tile, xy: FloatArray, occluded: bool, depth_reference: FloatArray | None = None
    ) -> None:
        """Preview the selected joint at `xy`.

        In the side view it takes the depth of `depth_reference`, (3,) world mm, or else that of the cloud.
        """
        session, xy = self.session, np.clip(xy, tile.box.top_left, tile.box.bottom_right)
        if isinstance(tile, CameraTile):
            if (uv := convert_to_depth_pixel(self.scene, tile, xy, occluded)) is not None:
                session.label_editor.preview_click(tile.view, uv, occluded)
        elif depth_reference is not None:
            session.label_editor.preview_position(tile.unproject_at_depth_of(xy, depth_reference))
        else:
            surface_depth = self.scene.rendered_tiles[-1].sample_depth(tile.box, xy[None])[0]
            if np.isfinite(surface_depth):
                joint_depth = surface_depth - CLOUD_DISTANCE_MM + session.label_editor.surface_offset
                session.label_editor.preview_position(tile.unproject(xy, joint_depth))

    def _is_occluded_in(self, tile: Tile) -> bool:
        """Return whether the user marked the selected joint as occluded in `tile`."""
        joint = self.session.frame_state.saved_label.joints.get(self.session.label_editor.joint_name)
        if joint is None or not isinstance(tile, CameraTile):
            return False
        occlusion_flags = [click.occluded for click in joint.clicks if click.camera == tile.camera.name]
        return occlusion_flags[0] if occlusion_flags else joint.occluded and not joint.clicks

    def _set_location_hint(self, tile: CameraTile, xy: FloatArray) -> None:
        session, point = self.session, find_surface_point(self.scene, tile, xy)
        if point is None:
            session.events.message_posted.emit("There is no depth at that point. Click on the hand itself.")
            return
        self.scene.shows_whole_frame = False
        session.label_editor.set_location_hint(point)

    def _make_translate_handler(self, tile: Tile, start: FloatArray) -> Callable[[FloatArray], None]:
        center = self.session.pose.center
        if center is None:
            return _do_nothing
        return lambda xy: self.session.label_editor.preview_shift(
            tile.unproject_at_depth_of(xy, center) - tile.unproject_at_depth_of(start, center)
        )

    def _make_pan_handler(self, tile: Tile, start: FloatArray) -> Callable[[FloatArray], None]:
        focus = self.session.navigator.focus
        assert focus is not None
        return _make_incremental_handler(
            start,
            lambda old_xy, new_xy: self.scene.pan(
                tile.unproject_at_depth_of(old_xy, focus) - tile.unproject_at_depth_of(new_xy, focus)
            ),
        )

    def _make_rotate_handler(self, start: FloatArray) -> Callable[[FloatArray], None]:
        return _make_incremental_handler(
            start, lambda old_xy, new_xy: self.scene.rotate_side_view(*(new_xy - old_xy) * DEGREES_PER_PIXEL)
        )


def _make_incremental_handler(
    start: FloatArray, on_step: Callable[[FloatArray, FloatArray], None]
) -> Callable[[FloatArray], None]:
    """Return a drag handler that calls `on_step` with the previous and the current position."""
    previous_xy = start

    def on_drag(xy: FloatArray) -> None:
        nonlocal previous_xy
        on_step(previous_xy, xy)
        previous_xy = xy

    return on_drag
