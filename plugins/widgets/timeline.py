"""The timeline of the active track: the expected error, and the labeled, queued and flagged frames."""

import numpy as np
from qtpy.QtCore import QPointF, QRectF
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPen, QWheelEvent

from labeltool.editor.timeline import TimelineMarker, compute_error_profile, get_marker_frames
from napari_labeltool.editor import Editor
from napari_labeltool.notifications import report_errors
from napari_labeltool.widgets.common import (
    FLAGGED_COLOR,
    LABELED_COLOR,
    LEGEND_HEIGHT,
    QUEUED_COLOR,
    SKIPPED_COLOR,
    PaintedWidget,
    convert_mask_to_qimage,
)

SNAP_PIXELS = 4
MARKER_HEIGHT = 7
_MARKER_STYLES = {
    TimelineMarker.SKIPPED: (SKIPPED_COLOR, 0),
    TimelineMarker.LABELED: (LABELED_COLOR, 0),
    TimelineMarker.QUEUED: (QUEUED_COLOR, 1),
    TimelineMarker.FLAGGED: (FLAGGED_COLOR, 1),
}
"""The color and row of each marker type."""


class Timeline(PaintedWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__(editor.viewer)
        self._session = editor.session
        self._profile_cache_key: object = None
        self._wheel_remainder = 0.0
        self.setFixedHeight(64)
        self.setToolTip("Click or drag to go to a frame. The wheel steps through frames.")

    def frame_to_x(self, frames: np.ndarray | int) -> np.ndarray:
        return (np.asarray(frames) + 0.5) * self.width() / self._session.recording.frame_count

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        """Snap a click to a nearby marker, since one pixel can span hundreds of frames."""
        assert event
        marker_frames = np.concatenate(list(get_marker_frames(self._session).values()))
        distance = np.abs(self.frame_to_x(marker_frames) - event.pos().x() - 0.5)
        if len(marker_frames) and distance.min() <= SNAP_PIXELS:
            self._go_to_frame(int(marker_frames[distance.argmin()]))
        else:
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        assert event
        self._go_to_frame(int((event.pos().x() + 0.5) * self._session.recording.frame_count / self.width()))

    def wheelEvent(self, event: QWheelEvent | None) -> None:
        assert event
        frame_offset, self._wheel_remainder = divmod(self._wheel_remainder - event.angleDelta().y() / 120, 1)
        self._go_to_frame(self._session.frame + int(frame_offset))

    def paint_foreground(self, painter: QPainter) -> None:
        x = float(self.frame_to_x(self._session.frame))
        painter.setPen(QPen(self.text_color, 2))
        painter.drawLine(QPointF(x, LEGEND_HEIGHT), QPointF(x, self.height()))

    def _go_to_frame(self, frame: int) -> None:
        if frame != self._session.frame:
            with report_errors():
                self._session.navigator.go_to(frame)

    def paint_background(self, painter: QPainter) -> None:
        session, baseline_y = self._session, self.height() - 2 * MARKER_HEIGHT - 1
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.fillRect(0, LEGEND_HEIGHT, self.width(), self.height(), self.background_color)
        cache_key = session.predictions, self.width()
        if self._profile_cache_key != cache_key:
            self._profile = np.nan_to_num(compute_error_profile(session.predictions, self.width()))
            self._profile_cache_key = cache_key
        positive_errors = self._profile[self._profile > 0]
        y_max = float(np.ceil(1.4 * np.percentile(positive_errors, 95))) if len(positive_errors) else 0.0
        levels = np.linspace(y_max, 0, baseline_y - LEGEND_HEIGHT)[:, None]
        painter.drawImage(
            0,
            LEGEND_HEIGHT,
            convert_mask_to_qimage(self._profile > levels, self.get_translucent_text_color(60)),
        )

        legend = (
            [(self.get_translucent_text_color(60), f"expected error, 0 to {y_max:.0f} mm")] if y_max else []
        )
        marker_width = float(np.clip(self.width() / session.recording.frame_count - 1, 4, 12))
        for kind, frames in get_marker_frames(session).items():
            color, row = QColor(_MARKER_STYLES[kind][0]), _MARKER_STYLES[kind][1]
            for x in np.unique(self.frame_to_x(frames).round()).tolist():
                painter.fillRect(
                    QRectF(
                        x - marker_width / 2,
                        baseline_y + 1 + row * MARKER_HEIGHT,
                        marker_width,
                        MARKER_HEIGHT - 1,
                    ),
                    color,
                )
            if len(frames) or kind in (TimelineMarker.LABELED, TimelineMarker.QUEUED):
                legend.append((color, f"{len(frames):,} {kind.value}"))
        x = 0
        if session.navigator.tracks.has_several:
            painter.setPen(self.text_color)
            painter.drawText(0, 11, title := f"Track {session.navigator.track_name}:")
            x = painter.fontMetrics().horizontalAdvance(title) + 10
        for color, text in legend:
            painter.fillRect(x, 3, 8, 8, color)
            painter.setPen(self.get_translucent_text_color(200))
            painter.drawText(x + 12, 11, text)
            x += painter.fontMetrics().horizontalAdvance(text) + 28
