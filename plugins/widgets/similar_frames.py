"""A row of thumbnails of the frames most similar to the current one."""

from qtpy.QtCore import QRect, Qt, QTimer
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPen

from labeltool.editor.image_cache import render_thumbnail
from napari_labeltool.editor import Editor
from napari_labeltool.notifications import report_errors
from napari_labeltool.widgets.common import LABELED_COLOR, PaintedWidget, convert_to_qimage

THUMBNAIL_SIZE, GAP, LEFT_MARGIN = 68, 4, 50
MAX_THUMBNAIL_COUNT = 12
DEBOUNCE_MS = 150
"""Rendering waits this long after a frame change, so that it does not slow stepping through frames."""


class SimilarFrames(PaintedWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__(editor.viewer)
        self._session = editor.session
        self.frames: list[int] = []
        self._images: list[QImage] = []
        self._pending_images: list[QImage] = []
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._render_next_thumbnail)
        self.setFixedHeight(THUMBNAIL_SIZE)
        self.setToolTip("The most similar frames. A green border marks a labeled frame.")

    def refresh(self) -> None:
        self._pending_images = []
        self._timer.start(DEBOUNCE_MS)

    def get_cell_rect(self, index: int) -> QRect:
        return QRect(LEFT_MARGIN + index * (THUMBNAIL_SIZE + GAP), 0, THUMBNAIL_SIZE, THUMBNAIL_SIZE)

    def resizeEvent(self, event: object) -> None:
        self.refresh()

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        assert event
        for index, frame in enumerate(self.frames):
            if self.get_cell_rect(index).contains(event.pos()):
                with report_errors():
                    self._session.navigator.go_to(frame)

    def paint_foreground(self, painter: QPainter) -> None:
        painter.setPen(self.get_translucent_text_color(200))
        text = (
            "Similar\nframes"
            if self.frames
            else "Similar frames appear here once the embeddings are computed."
        )
        painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, text)
        for index, (frame, image) in enumerate(zip(self.frames, self._images, strict=True)):
            cell = self.get_cell_rect(index)
            painter.drawImage(cell, image)
            caption = painter.boundingRect(
                cell.adjusted(3, 0, 0, -1), Qt.AlignmentFlag.AlignBottom, str(frame)
            )
            painter.fillRect(caption.adjusted(-3, 0, 3, 1), QColor(16, 18, 22, 190))
            painter.setPen(QColor(215, 218, 224))
            painter.drawText(caption, 0, str(frame))
            if self._session.navigator.label_states.get(frame) == "confirmed":
                painter.setPen(QPen(QColor(LABELED_COLOR), 2))
                painter.drawRect(cell.adjusted(1, 1, -1, -1))

    def _render_next_thumbnail(self) -> None:
        """Render one thumbnail per event loop iteration, so that input is handled in between."""
        predictions = self._session.predictions
        frames = predictions.find_similar_frames(
            self._session.frame,
            min((self.width() - LEFT_MARGIN + GAP) // (THUMBNAIL_SIZE + GAP), MAX_THUMBNAIL_COUNT),
        )
        if len(self._pending_images) < len(frames):
            self._pending_images.append(
                convert_to_qimage(
                    render_thumbnail(predictions, frames[len(self._pending_images)], THUMBNAIL_SIZE)
                )
            )
            self._timer.start(0)
        else:
            self.frames, self._images = frames, self._pending_images[: len(frames)]
            self.update()
