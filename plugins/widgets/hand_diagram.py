"""A hand diagram that shows the status of each joint and the selection, with a legend."""

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QVBoxLayout

from labeltool.editor.displayed_pose import JointStatus
from labeltool.editor.layer_data import MARKER_STYLES
from labeltool.editor.status_text import format_joint_name
from labeltool.visualization.colors import FINGER_COLORS
from labeltool_datasets.camera import FloatArray
from napari_labeltool.editor import Editor
from napari_labeltool.notifications import report_errors
from napari_labeltool.widgets.common import PaintedWidget
from napari_labeltool.widgets.handedness import HandednessSelector

HEIGHT = 150
_LEGEND_WIDTH = 112
_DIAGRAM_POSITIONS = np.array(
    [
        [(88, 136)] * 4,
        [(63, 123), (43, 108), (29, 91), (17, 74)],
        [(65, 78), (59, 55), (55, 38), (52, 21)],
        [(87, 74), (87, 49), (87, 30), (87, 12)],
        [(108, 78), (113, 55), (117, 37), (120, 20)],
        [(126, 89), (138, 72), (146, 58), (153, 43)],
    ],
    float,
).reshape(-1, 2)[3:]
"""The pixels of the default 21 joints, in a dorsal view of a right hand."""
_LEGEND_STATUSES = (
    JointStatus.PLACED,
    JointStatus.ACCEPTED,
    JointStatus.PREDICTED,
    JointStatus.UNCERTAIN,
    JointStatus.OCCLUDED,
)
_DARK = QColor(22, 24, 30)


class HandDiagram(PaintedWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__(editor.viewer)
        self._session = editor.session
        self.setFixedHeight(HEIGHT)
        self.setToolTip("Click a keypoint to select it. W and S step through them.")
        self._painted_state: object = None
        # Under the legend, because a row of its own would take height from the lists on a small screen.
        self.handedness_selector = HandednessSelector(editor.session)
        self.handedness_selector.setMinimumWidth(_LEGEND_WIDTH - 4)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 4, 4)
        layout.addWidget(
            self.handedness_selector, 0, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignBottom
        )

    def refresh(self) -> None:
        self.handedness_selector.refresh()
        state = (
            self._session.label_editor.selected_joint,
            self._session.pose.status,
            self._session.predictions.handedness,
        )
        if state != self._painted_state:
            self._painted_state = state
            self.update()

    def compute_joint_positions(self) -> FloatArray:
        """Return each joint's pixel, (J, 2). Joints without an anchor are in rows along the bottom."""
        positions = self._session.skeleton.anchors @ _DIAGRAM_POSITIONS
        if self._session.predictions.handedness == "left":
            positions[:, 0] = 170 - positions[:, 0]
        is_unanchored = np.isnan(positions[:, 0])
        indices = np.arange(is_unanchored.sum())
        positions[is_unanchored] = np.column_stack([12 + indices % 11 * 15, HEIGHT - 10 - indices // 11 * 15])
        return positions

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        assert event
        distance = np.linalg.norm(self.compute_joint_positions() - (event.pos().x(), event.pos().y()), axis=1)
        if distance.min() < 20:
            with report_errors():
                self._session.label_editor.select_joint(int(distance.argmin()))

    def paint_foreground(self, painter: QPainter) -> None:
        session = self._session
        points = [QPointF(x, y) for x, y in self.compute_joint_positions()]
        colors = [QColor(FINGER_COLORS[finger]) for finger in session.skeleton.fingers]
        # The background is dark in both themes, like the views, because the finger colors assume that.
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(_DARK)
        painter.drawRoundedRect(self.rect(), 4, 4)
        for first, second in session.skeleton.edges:
            painter.setPen(QPen(colors[second].darker(170), 2))
            painter.drawLine(points[first], points[second])
        for point, color, status in zip(points, colors, session.pose.status, strict=True):
            _draw_marker(painter, point, color, status)
        painter.setPen(QPen(QColor("white"), 1.6))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.drawEllipse(points[session.label_editor.selected_joint], 10, 10)

        left = max(self.width() - _LEGEND_WIDTH, 172)
        for row, status in enumerate(_LEGEND_STATUSES):
            _draw_marker(painter, QPointF(left + 7, 38 + 17 * row), QColor(200, 204, 212), status)
            painter.setPen(QColor(170, 175, 185))
            painter.drawText(left + 22, 42 + 17 * row, status.value)
        font = painter.font()
        font.setPixelSize(13)
        font.setBold(True)
        painter.setFont(font)
        painter.setPen(colors[session.label_editor.selected_joint])
        max_width = self.width() - left - 4
        painter.drawText(
            left,
            20,
            painter.fontMetrics().elidedText(
                format_joint_name(session.label_editor.joint_name), Qt.TextElideMode.ElideMiddle, max_width
            ),
        )


def _draw_marker(painter: QPainter, center: QPointF, color: QColor, status: JointStatus) -> None:
    style, x, y = MARKER_STYLES[status], center.x(), center.y()
    radius = style.size * 0.45
    painter.setPen(QPen(color, 1.5))
    painter.setBrush(color if style.is_filled else _DARK)
    if status is JointStatus.ABSENT:
        painter.drawLine(QPointF(x - 4, y - 4), QPointF(x + 4, y + 4))
        painter.drawLine(QPointF(x - 4, y + 4), QPointF(x + 4, y - 4))
    elif status is JointStatus.MISSING:
        painter.drawEllipse(center, 1.5, 1.5)
    elif style.symbol == "disc":
        painter.drawEllipse(center, radius, radius)
    elif style.symbol == "square":
        painter.drawRect(QRectF(x - radius, y - radius, 2 * radius, 2 * radius))
    else:
        corners = (
            [(0, -1), (1, 0), (0, 1), (-1, 0)]
            if style.symbol == "diamond"
            else [(0, -1), (0.9, 0.7), (-0.9, 0.7)]
        )
        painter.drawPolygon(
            QPolygonF([QPointF(x + dx * radius * 0.85, y + dy * radius * 0.85) for dx, dy in corners])
        )
