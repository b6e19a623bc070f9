"""The canvas content: all views tiled into one image, with their zoom, pan and rotation."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal
from scipy.spatial.transform import Rotation

from labeltool.editor.image_cache import ImageCache, RenderedTile
from labeltool.editor.navigation import FrameLayout
from labeltool.editor.session import Session
from labeltool.editor.tiles import (
    CameraTile,
    CloudTile,
    Tile,
    compute_grid_layout,
    compute_side_view_rotation,
)
from labeltool.store import Recording
from labeltool.store.color_alignment import set_color_alignment
from labeltool.store.color_clicks import ColorView
from labeltool_datasets.camera import Camera, FloatArray
from labeltool_datasets.color_camera import can_be_aligned, resize_camera
from labeltool_datasets.errors import InputError

DEFAULT_SPAN_MM = 230.0
"""The tile extent without a pose: a large open hand and a margin."""
SPAN_LIMITS_MM = (150, 400)
MARGIN_MM = 20.0
SPAN_STEP_MM = 15
"""The span is quantized, so that the scale does not jitter between frames."""
ZOOM_LIMITS = (0.4, 5.0)


class Scene:
    changed = Signal()
    """`tiles` and `rendered_tiles` were replaced."""

    def __init__(self, session: Session, size: tuple[int, int] = (1000, 560)) -> None:
        self.session, self.size = session, size
        self.image_cache = ImageCache()
        self.shows_whole_frame, self.shows_color_images = False, True
        self._zoom, self._pan = 1.0, np.zeros(3)
        self._side_view_rotations: dict[str, Rotation] = {}
        self.tiles: list[Tile] = []
        self.rendered_tiles: list[RenderedTile] = []
        session.events.frame_changed.connect(self._fit_to_frame)
        self._fit_to_frame()

    @property
    def is_zoomed_on_hand(self) -> bool:
        return not self.shows_whole_frame and self.session.navigator.focus is not None

    def compose_image(self) -> NDArray[np.uint8]:
        """Return the canvas image, (H, W, 3) RGB, black between the tiles."""
        right, bottom = np.max([tile.box.bottom_right for tile in self.tiles], axis=0).astype(int) + 1
        image = np.zeros((bottom, right, 3), np.uint8)
        for tile, rendered_tile in zip(self.tiles, self.rendered_tiles, strict=True):
            left, top, width, height = tile.box
            image[top : top + height, left : left + width] = rendered_tile.image
        return image

    def get_caption(self, tile: Tile) -> str:
        if isinstance(tile, CloudTile):
            return "Side view: drag to rotate"
        if not self.session.recording.is_present[self.session.frame, tile.view]:
            return f"{tile.camera.name}: no image in this frame"
        return (
            tile.camera.name
            + (" image" if tile.is_color_image else "")
            + (
                ""
                if tile.camera.posed
                else ", not aligned"
                if self.is_unaligned(tile)
                else ", not calibrated"
            )
            + (", alignment unknown" if self.is_alignment_unknown(tile) else "")
        )

    def is_unaligned(self, tile: CameraTile) -> bool:
        """Return whether `tile` shows a color image that cannot be registered to its view's depth."""
        recording = self.session.recording
        is_registered = tile.camera.posed or recording.color_cameras[tile.view]
        return tile.is_color_image and recording.cameras[tile.view].posed and not is_registered

    def is_alignment_unknown(self, tile: CameraTile) -> bool:
        """Return whether `tile` shows a color image that may or may not be aligned with the depth."""
        return (
            tile.is_color_image and tile.camera.posed and not self.session.recording.color_cameras[tile.view]
        )

    def set_color_alignment(self, view: int, alignment: str) -> None:
        """Store `alignment`, one of `color_alignment.ALIGNMENTS`, for `view` of the current recording."""
        recording = self.session.recording
        set_color_alignment(self.session.project, alignment, recording.name, recording.cameras[view].name)
        recording.reload()
        self._fit_to_frame()
        self.session.events.color_alignment_changed.emit()

    def get_color_view(self, tile: CameraTile) -> ColorView:
        recording = self.session.recording
        return self.image_cache.get_color_view(recording, self.session.frame, tile.view, tile.camera)

    def find_tile(self, xy: FloatArray) -> Tile | None:
        return next((tile for tile in self.tiles if tile.box.contains(xy)), None)

    def get_cloud(self) -> FloatArray:
        """Return the current frame's fused point cloud, (N, 3) world mm."""
        session = self.session
        if session.navigator.focus is None:
            return np.empty((0, 3))
        return self.image_cache.get_cloud(session.predictions, session.frame, tuple(session.navigator.focus))

    def get_other_clouds(self) -> list[FloatArray]:
        """Return the fused point cloud of each inactive hand, (N, 3) world mm."""
        navigator = self.session.navigator
        return [
            self.image_cache.get_cloud(
                navigator.tracks.predictions[hand.track_id], navigator.frame, tuple(hand.center)
            )
            for hand in navigator.other_hands
            if hand.center is not None
        ]

    def resize(self, width: int, height: int) -> None:
        if (width, height) != self.size:
            self.size = width, height
            self._fit_to_frame()

    def show_whole_frame(self, is_enabled: bool) -> None:
        self.shows_whole_frame = is_enabled
        self._fit_to_frame()

    def show_color_images(self, is_enabled: bool) -> None:
        self.shows_color_images = is_enabled
        self._fit_to_frame()

    def zoom(self, factor: float, anchor: FloatArray | None = None) -> None:
        """Zoom all tiles by `factor`, keeping `anchor`, (3,) world mm, fixed on the canvas."""
        previous_zoom, self._zoom = self._zoom, float(np.clip(self._zoom * factor, *ZOOM_LIMITS))
        if self._zoom < previous_zoom:
            self._pan = self._pan * max(self._zoom - 1, 0) / max(previous_zoom - 1, 1e-6)
        elif anchor is not None and self.session.navigator.focus is not None:
            anchor_offset = anchor - self.session.navigator.focus - self._pan
            self._pan = self._pan + anchor_offset * (1 - previous_zoom / self._zoom)
        self._update_tiles()

    def pan(self, shift: FloatArray) -> None:
        self._pan = self._pan + shift
        self._update_tiles()

    def rotate_side_view(self, right_degrees: float, down_degrees: float) -> None:
        """Rotate the side view like a trackball, by `right_degrees` and `down_degrees`."""
        name = self.session.recording.name
        self._side_view_rotations[name] = (
            Rotation.from_rotvec([down_degrees, -right_degrees, 0], degrees=True)
            * self._side_view_rotations[name]
        )
        self._update_tiles()

    def reset(self) -> None:
        self._zoom, self._pan = 1.0, np.zeros(3)
        self._side_view_rotations.clear()
        self._update_tiles()

    def prefetch(self) -> None:
        """Start rendering the frame's next hand, the next queued frame and the two adjacent frames."""
        session = self.session
        adjacent_frames = [
            frame
            for frame in (session.frame + 1, session.frame - 1)
            if 0 <= frame < session.recording.frame_count
        ]
        requests = []
        for instance_id in (
            *session.navigator.list_upcoming_instances(),
            *((session.recording.name, frame, session.navigator.track_id) for frame in adjacent_frames),
        ):
            layout = session.navigator.predict_frame_layout(instance_id)
            tiles = self._build_tiles(layout, np.zeros(3), self._compute_span(layout) / self._zoom)
            requests += [(layout.predictions, layout.frame, tile) for tile in tiles]
        self.image_cache.prefetch(requests)

    def close(self) -> None:
        self.image_cache.close()

    def _fit_to_frame(self) -> None:
        self._span = self._compute_span(self.session.navigator.frame_layout)
        self._pan = np.zeros(3)
        self._update_tiles()

    def _update_tiles(self) -> None:
        session = self.session
        self.image_cache.prefetch([])
        self.tiles = self._build_tiles(session.navigator.frame_layout, self._pan, self._span / self._zoom)
        try:
            self.rendered_tiles = [
                self.image_cache.render_tile(session.predictions, session.frame, tile) for tile in self.tiles
            ]
        except InputError as error:
            # Do not leave the previous frame's images under this frame's pose.
            self.rendered_tiles = [RenderedTile.empty(tile.box) for tile in self.tiles]
            session.events.message_posted.emit(str(error))
        self.changed.emit()

    def _build_tiles(self, layout: FrameLayout, pan: FloatArray, span: float) -> list[Tile]:
        recording, frame, hand_center = layout.predictions.recording, layout.frame, layout.focus
        focus = None if hand_center is None or self.shows_whole_frame else hand_center + pan
        views = [(view, camera, False) for view, camera in enumerate(recording.cameras_at(frame))]
        color_views = [
            view
            for view, has_images in enumerate(recording.has_images)
            if has_images and self.shows_color_images
        ]
        views += [(view, self._get_color_camera(recording, frame, view), True) for view in color_views]
        boxes = compute_grid_layout(
            len(views) + (focus is not None), *self.size, aspect=4 / 3 if focus is None else 1
        )
        tiles: list[Tile] = [
            CameraTile.from_focus(box, view, camera, focus, span, is_color_image)
            for box, (view, camera, is_color_image) in zip(boxes, views, strict=False)
        ]
        if hand_center is not None and focus is not None:
            if recording.name not in self._side_view_rotations:
                self._side_view_rotations[recording.name] = compute_side_view_rotation(
                    recording.cameras_at(frame), layout.joints
                )
            rotation_vector = tuple(self._side_view_rotations[recording.name].as_rotvec())
            tiles.append(CloudTile(boxes[-1], tuple(hand_center), tuple(focus), rotation_vector, span))
        return tiles

    def _compute_span(self, layout: FrameLayout) -> float:
        """Return the span in mm at which all tiles contain the joints of `layout`, plus their error."""
        focus, joints, error = layout.focus, layout.joints, layout.error
        if focus is None or self.shows_whole_frame or np.isnan(joints).mean() > 0.3:
            return DEFAULT_SPAN_MM
        margin, required_span = MARGIN_MM + np.nan_to_num(error).mean(), float(SPAN_LIMITS_MM[0])
        for tile in self._build_tiles(layout, np.zeros(3), DEFAULT_SPAN_MM):
            if isinstance(tile, CloudTile) or tile.distance:
                relative_sides = np.array(tile.box[2:]) / min(tile.box[2:])
                offsets = np.abs(tile.project(joints) - tile.box.center) * DEFAULT_SPAN_MM / min(tile.box[2:])
                required_span = max(
                    required_span, 2 * ((np.nan_to_num(offsets) + margin) / relative_sides).max()
                )
        return float(min(np.ceil(required_span / SPAN_STEP_MM) * SPAN_STEP_MM, SPAN_LIMITS_MM[1]))

    def _get_color_camera(self, recording: Recording, frame: int, view: int) -> Camera:
        """Return the camera for the color image of `view`, without extrinsics if it cannot be registered.

        An image of unknown alignment shows the skeleton as if it were aligned, for the user to judge by.
        """
        camera = recording.cameras_at(frame)[view]
        if color_camera := recording.get_color_camera(frame, view):
            return replace(color_camera, name=camera.name)
        try:
            size = recording.find_color_size(view) or camera.size
        except InputError:  # Rendering the tile reports a damaged archive.
            size = camera.size
        is_plausible = can_be_aligned(camera, size) and not recording.is_color_unaligned[view]
        return replace(resize_camera(camera, size), posed=camera.posed and is_plausible)
