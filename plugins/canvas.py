"""Displays the tiled views as three napari layers, and forwards mouse events on them."""

import io
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import PIL.Image
from napari.layers import Image, Points, Vectors
from napari.viewer import Viewer
from qtpy.QtCore import QBuffer, Qt
from qtpy.QtGui import QColor, QFont, QFontMetrics, QImage, QPainter

from labeltool.editor import layer_data
from labeltool.editor.mouse_controller import MouseButton, MouseController
from labeltool.editor.name_tags import NameTag, layout_name_tags
from labeltool.editor.scene import Scene
from labeltool.visualization.depth_rendering import BACKGROUND_COLOR
from labeltool_datasets.camera import FloatArray
from napari_labeltool import PROJECT_KEY, layers
from napari_labeltool.notifications import report_errors

MAX_PIXELS = 900_000
"""A larger canvas upscales the image, so that the render time does not grow with the screen."""
MARGIN_PIXELS = 4
BORDER_PIXELS = 1.75
_ACTIVE_TAG_COLOR, _OTHER_TAG_COLOR = (0, 100, 170), (74, 52, 160)
_BUTTONS = {1: MouseButton.LEFT, 2: MouseButton.RIGHT, 3: MouseButton.MIDDLE}


class Canvas:
    """The layers hold no state. Mouse callbacks are on the viewer, so they work with any active layer."""

    def __init__(self, viewer: Viewer, scene: Scene, layer_manager: layers.LayerManager) -> None:
        self.viewer, self.scene, self._layer_manager = viewer, scene, layer_manager
        self.mouse_controller = MouseController(scene)
        self.is_shown = False
        metadata = {PROJECT_KEY: str(scene.session.project.path)}
        self.image_layer = Image(np.zeros((8, 8, 3), np.uint8), rgb=True, name="views", metadata=metadata)
        self.bones_layer = Vectors(
            ndim=2, name="skeleton", metadata=metadata, vector_style="line", edge_width=2, opacity=1
        )
        self.joints_layer = Points(
            ndim=2, name="keypoints", metadata=metadata, border_width_is_relative=False
        )
        self.layers = [self.image_layer, self.bones_layer, self.joints_layer]
        self.image_layer.help = self.bones_layer.help = self.joints_layer.help = ""
        self.image_layer.blending = "opaque"
        self.bones_layer.blending = self.joints_layer.blending = "translucent_no_depth"
        self._replaced_callbacks: list[tuple[list[Any], list[Any]]] = []

    def show(self) -> None:
        if self.is_shown:
            return
        self.is_shown = True
        viewer = self.viewer
        self._layer_manager.set_layers(self.layers, 2, self._on_layer_added)
        # napari zooms the whole canvas on a double click or an Alt drag, which would push views out of sight.
        for callbacks in (viewer.mouse_drag_callbacks, viewer.mouse_double_click_callbacks):
            napari_callbacks = [
                callback for callback in callbacks if callback.__module__.startswith("napari.")
            ]
            self._replaced_callbacks.append((callbacks, napari_callbacks))
            callbacks[:] = [callback for callback in callbacks if callback not in napari_callbacks]
        viewer.mouse_drag_callbacks.append(self._on_drag)
        viewer.mouse_wheel_callbacks.append(self._on_wheel)
        for signal, handler in self._list_connections():
            signal.connect(handler)
        self._on_resize()
        self._draw_all()

    def hide(self) -> None:
        if not self.is_shown:
            return
        self.is_shown = False
        for signal, handler in self._list_connections():
            signal.disconnect(handler)
        self.viewer.mouse_drag_callbacks.remove(self._on_drag)
        self.viewer.mouse_wheel_callbacks.remove(self._on_wheel)
        while self._replaced_callbacks:
            callbacks, napari_callbacks = self._replaced_callbacks.pop()
            callbacks.extend(napari_callbacks)
        camera = self.viewer.scene.camera
        camera.mouse_pan = camera.mouse_zoom = True

    def _list_connections(self) -> list[tuple[Any, Any]]:
        camera = self.viewer.scene.camera.events
        return [
            (self.scene.changed, self._draw_all),
            (self.scene.session.events.other_hands_changed, self._draw_all),
            (self.scene.session.events.pose_changed, self._draw_skeleton),
            (self.scene.session.events.overview_changed, self._on_overview_changed),
            (self.viewer.canvas.events.size, self._on_resize),
            (camera.mouse_pan, self._lock_camera),
            (camera.mouse_zoom, self._lock_camera),
        ]

    def _draw_all(self) -> None:
        image, navigator = self.scene.compose_image(), self.scene.session.navigator
        for tile in self.scene.tiles:
            left, top, width, height = tile.box
            caption_image = _render_caption(self.scene.get_caption(tile), width)[:height]
            image[top : top + caption_image.shape[0], left : left + caption_image.shape[1]] = caption_image
            for tag in layout_name_tags(navigator, tile):
                _draw_name_tag(image, tag, is_active=tag.track_id == navigator.track_id)
        is_resized = image.shape != self.image_layer.data.shape
        layers.update_layer(self.image_layer, data=image)
        self._draw_skeleton()
        if is_resized:
            self.fit_view()

    def _draw_skeleton(self) -> None:
        vectors, points = layer_data.build_vectors_data(self.scene), layer_data.build_points_data(self.scene)
        layers.update_layer(self.bones_layer, data=vectors.data, edge_color=vectors.color.astype(np.float32))
        symbol_type = type(self.joints_layer.current_symbol)
        layers.update_layer(
            self.joints_layer,
            data=points.data,
            size=points.size,
            symbol=np.array([symbol_type(name) for name in points.symbol], object),
            face_color=points.face_color.astype(np.float32),
            border_color=points.border_color.astype(np.float32),
            border_width=np.full(len(points.size), BORDER_PIXELS),
        )
        self._layer_manager.restore_layers()

    def _on_layer_added(self) -> None:
        self.viewer.layers.selection.active = self.image_layer
        self.fit_view()

    def _on_overview_changed(self) -> None:
        if self.scene.session.navigator.flag:  # A new audit may have changed its correction.
            self._draw_skeleton()

    def _on_resize(self) -> None:
        height, width = (max(side - 2 * MARGIN_PIXELS, 64) for side in self.viewer.canvas.size)
        upscale_factor = max((height * width / MAX_PIXELS) ** 0.5, 1)
        self.image_layer.interpolation2d = "nearest" if upscale_factor == 1 else "linear"
        with report_errors():
            self.scene.resize(int(width / upscale_factor), int(height / upscale_factor))
        self.fit_view()

    def fit_view(self) -> None:
        image_shape = np.array(self.image_layer.data.shape[:2])
        canvas_shape = np.array(self.viewer.canvas.size)
        zoom = max(max(canvas_shape[1] - 2 * MARGIN_PIXELS, 64) / self.scene.size[0], 1)
        camera = self.viewer.scene.camera
        # Align image pixels with screen pixels, which keeps the captions sharp.
        camera.center = (0, *((image_shape - 1) / 2 + (canvas_shape - image_shape) % 2 / 2))
        camera.zoom = zoom
        self._lock_camera()

    def _lock_camera(self) -> None:
        camera = self.viewer.scene.camera
        camera.mouse_pan = camera.mouse_zoom = False

    def _on_drag(self, _viewer: Viewer, event: Any) -> Iterator[None]:
        active_layer = self.viewer.layers.selection.active
        if active_layer in self.layers:
            active_layer.mode = "pan_zoom"
        elif active_layer is not None and active_layer.mode != "pan_zoom":
            return  # The user is editing another layer.
        if self.image_layer not in self.viewer.layers:
            self._layer_manager.restore_layers()
        elif event.button in _BUTTONS:
            event.handled = True  # Otherwise vispy renders the scene again for picking.
            with report_errors():
                self.mouse_controller.press(
                    _get_canvas_position(event), _BUTTONS[event.button], "Shift" in event.modifiers
                )
                yield
                while event.type == "mouse_move":
                    self.mouse_controller.move(_get_canvas_position(event))
                    yield
                self.mouse_controller.release(_get_canvas_position(event))

    def _on_wheel(self, _viewer: Viewer, event: Any) -> None:
        event.handled = True
        with report_errors():
            # Some systems report Shift+wheel as horizontal scrolling.
            self.mouse_controller.scroll_wheel(
                _get_canvas_position(event), float(sum(event.delta)), "Shift" in event.modifiers
            )


def _get_canvas_position(event: Any) -> FloatArray:
    """Return the canvas point (x, y) at the center of the screen pixel whose corner `event` reports."""
    return np.array([event.position[-1], event.position[-2]], float) + 0.5 / event.camera_zoom


def _draw_name_tag(image: np.ndarray, tag: NameTag, is_active: bool) -> None:
    left, top, width, height = tag.box
    color = _ACTIVE_TAG_COLOR if is_active else _OTHER_TAG_COLOR
    text_image = _render_caption(tag.text, width, color)[:height]
    text_left = left + (width - text_image.shape[1]) // 2
    image[top : top + height, left : left + width] = color
    image[top : top + height, text_left : text_left + text_image.shape[1]] = text_image


@lru_cache(64)
def _render_caption(text: str, max_width: int, background: tuple[int, ...] = BACKGROUND_COLOR) -> np.ndarray:
    """Render `text` as (H, W, 3) RGB with Qt, since napari is slow to prepare each new glyph."""
    font = QFont()
    font.setPixelSize(12)
    font.setStyleStrategy(QFont.StyleStrategy.NoSubpixelAntialias)
    metrics = QFontMetrics(font)
    text = metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, max_width - 12)
    caption_image = QImage(
        min(metrics.horizontalAdvance(text) + 12, max_width), 20, QImage.Format.Format_RGB32
    )
    caption_image.fill(QColor(*background))
    painter = QPainter(caption_image)
    painter.setFont(font)
    painter.setPen(QColor(200, 204, 212))
    painter.drawText(caption_image.rect(), Qt.AlignmentFlag.AlignCenter, text)
    painter.end()
    # Saving a bitmap is the only access to a QImage's bytes that all Qt bindings share.
    buffer = QBuffer()
    caption_image.save(buffer, "BMP")
    return np.asarray(PIL.Image.open(io.BytesIO(buffer.data().data())).convert("RGB"))
