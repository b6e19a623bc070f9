"""Helpers and a base class that the widgets share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from napari.utils.theme import get_theme
from napari.viewer import Viewer
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QImage, QPaintDevice, QPainter, QPaintEvent, QPixmap
from qtpy.QtWidgets import QHBoxLayout, QPushButton, QWidget

from labeltool.visualization.depth_rendering import RgbImage
from napari_labeltool.notifications import make_slot

LABELED_COLOR, QUEUED_COLOR, FLAGGED_COLOR, SKIPPED_COLOR = "#00b386", "#3d9be0", "#e66100", "#8a909c"
TEST_SET_COLOR = "#c678dd"
LEGEND_HEIGHT = 16


def make_button(
    text: str, action: Callable[[], object], tooltip: str = "", checkable: bool = False
) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tooltip)
    button.setCheckable(checkable)
    button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    button.clicked.connect(make_slot(action))
    return button


def make_row_layout(*widgets: QWidget) -> QHBoxLayout:
    layout = QHBoxLayout()
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def convert_to_qimage(image: RgbImage) -> QImage:
    contiguous_image = np.ascontiguousarray(image)
    height, width = contiguous_image.shape[:2]
    return QImage(contiguous_image.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()


def convert_mask_to_qimage(mask: np.ndarray, color: QColor) -> QImage:
    """Return `mask` (H, W) in `color`. This is faster than drawing thousands of points from Python."""
    pixels = mask[..., None] * np.array(color.getRgb(), np.uint8)
    return QImage(pixels.tobytes(), mask.shape[1], mask.shape[0], QImage.Format.Format_RGBA8888).copy()


class PaintedWidget(QWidget):
    """A custom-painted widget in napari's theme, whose background is cached until `refresh`."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self._viewer = viewer
        self._background_cache: tuple[object, QPixmap] | None = None
        self.setCursor(Qt.CursorShape.PointingHandCursor)

    def refresh(self) -> None:
        self._background_cache = None
        self.update()

    def paint_background(self, painter: QPainter) -> None:
        """Paint the cached content, which rarely changes."""

    def paint_foreground(self, painter: QPainter) -> None:
        """Paint the content that changes with the current frame."""

    def paintEvent(self, event: QPaintEvent | None) -> None:
        cache_key = self._viewer.theme, self.size(), self.devicePixelRatioF()
        if self._background_cache is None or self._background_cache[0] != cache_key:
            self.text_color, self.background_color = _get_theme_colors(self._viewer.theme)
            pixmap = QPixmap(self.size() * self.devicePixelRatioF())
            pixmap.setDevicePixelRatio(self.devicePixelRatioF())
            pixmap.fill(Qt.GlobalColor.transparent)
            with self._open_painter(pixmap) as painter:
                self.paint_background(painter)
            self._background_cache = cache_key, pixmap
        with self._open_painter(self) as painter:
            painter.drawPixmap(0, 0, self._background_cache[1])
            self.paint_foreground(painter)

    def get_translucent_text_color(self, alpha: int) -> QColor:
        """Return the text color with opacity `alpha`, from 0 to 255."""
        return QColor(self.text_color.red(), self.text_color.green(), self.text_color.blue(), alpha)

    @contextmanager
    def _open_painter(self, target: QPaintDevice) -> Iterator[QPainter]:
        painter, font = QPainter(target), self.font()
        font.setPixelSize(11)
        painter.setFont(font)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        try:
            yield painter
        finally:
            painter.end()


@cache
def _get_theme_colors(name: str) -> tuple[QColor, QColor]:
    theme = get_theme(name)
    return QColor(*theme.text.as_rgb_tuple()[:3]), QColor(*theme.foreground.as_rgb_tuple()[:3])
