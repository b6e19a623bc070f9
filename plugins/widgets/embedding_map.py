"""The embedding map, which shows the labeled frames among all frames, and so the poses that lack labels."""

import numpy as np
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPen

from labeltool.artifacts.embeddings import EmbeddingMap, load_embedding_map
from labeltool.editor.timeline import TimelineMarker, get_marker_frames
from labeltool_datasets.camera import FloatArray
from napari_labeltool.editor import Editor
from napari_labeltool.notifications import report_errors
from napari_labeltool.widgets.common import (
    LABELED_COLOR,
    LEGEND_HEIGHT,
    QUEUED_COLOR,
    PaintedWidget,
    convert_mask_to_qimage,
)

MARGIN = 7
MARKER_RADIUS = 2.5
MAX_MARKER_COUNT = 150


class EmbeddingMapWidget(PaintedWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__(editor.viewer)
        self._session = editor.session
        self._map: EmbeddingMap | None = None
        self.setFixedWidth(170)
        self.setToolTip(
            "Each dot is a frame, and similar poses are close together. Click a region that has no label."
        )

    def compute_pixel_positions(self, frames: np.ndarray) -> FloatArray:
        """Return the widget pixels (N, 2) of `frames` (N,); NaN for a frame without an embedding."""
        artifact = self._session.predictions.embeddings
        if self._map is None or artifact is None:
            return np.full((len(frames), 2), np.nan)
        return self._scale_to_widget(self._map.project_embeddings(artifact.embeddings[frames]))

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        if event is None or self._map is None:
            return
        marker_frames = np.concatenate(list(get_marker_frames(self._session).values()))
        positions = np.concatenate(
            [self.compute_pixel_positions(marker_frames), self._scale_to_widget(self._map.points)]
        )
        distance = np.linalg.norm(positions - (event.pos().x(), event.pos().y()), axis=1)
        distance[: len(marker_frames)] -= MARKER_RADIUS
        with report_errors():
            self._session.navigator.go_to(
                int(np.concatenate([marker_frames, self._map.frame_indices])[np.nanargmin(distance)])
            )

    def paint_background(self, painter: QPainter) -> None:
        self._map = load_embedding_map(self._session.project, self._session.predictions.track)
        painter.fillRect(self.rect().adjusted(0, LEGEND_HEIGHT, 0, 0), self.background_color)
        painter.setPen(self.get_translucent_text_color(200))
        painter.drawText(0, 11, "Embedding map")
        if self._map is None:
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, "Not ready yet")
            return
        x, y = self._scale_to_widget(self._map.points).astype(int).T
        point_mask = np.zeros((self.height(), self.width()), bool)
        for dx, dy in np.ndindex((2, 2) if len(x) < 1000 else (1, 1)):
            point_mask[y + dy, x + dx] = True
        painter.drawImage(0, 0, convert_mask_to_qimage(point_mask, self.get_translucent_text_color(110)))
        marker_frames = get_marker_frames(self._session)
        for kind, color in ((TimelineMarker.QUEUED, QUEUED_COLOR), (TimelineMarker.LABELED, LABELED_COLOR)):
            painter.setPen(QPen(QColor(color), 1.5))
            painter.setBrush(QColor(color) if kind is TimelineMarker.LABELED else self.background_color)
            positions = self.compute_pixel_positions(
                marker_frames[kind][:: len(marker_frames[kind]) // MAX_MARKER_COUNT + 1]
            )
            for x, y in positions[np.isfinite(positions[:, 0])].tolist():
                painter.drawEllipse(QPointF(x, y), MARKER_RADIUS, MARKER_RADIUS)

    def paint_foreground(self, painter: QPainter) -> None:
        (position,) = self.compute_pixel_positions(np.array([self._session.frame]))
        if np.isfinite(position).all():
            painter.setPen(QPen(self.text_color, 1.6))
            painter.drawEllipse(QPointF(*position), 6, 6)

    def _scale_to_widget(self, positions: FloatArray) -> FloatArray:
        origin = np.array([MARGIN, MARGIN + LEGEND_HEIGHT])
        return origin + positions * (np.array([self.width(), self.height()]) - origin - MARGIN)
