"""The learning curve: the prediction error against the number of labeled frames."""

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF

from napari_labeltool.editor import Editor
from napari_labeltool.widgets.common import LABELED_COLOR, LEGEND_HEIGHT, TEST_SET_COLOR, PaintedWidget

LEFT_MARGIN, BOTTOM_MARGIN, MARGIN = 22, 15, 7
MIN_TREND_WINDOW = 9
_TREND_TITLES = {
    "paying": "still decreasing",
    "flat": "plateau reached",
    "unchecked": "no recent corrections",
}


class LearningCurve(PaintedWidget):
    """Drawn with Qt, since importing matplotlib alone would stall the window."""

    def __init__(self, editor: Editor) -> None:
        super().__init__(editor.viewer)
        self._scheduler = editor.job_scheduler
        self.setFixedWidth(230)
        self.unsetCursor()
        self.setToolTip(
            "<p>Each dot is a frame: the distance between your keypoints and the prediction from before the "
            "frame was labeled. Users correct the worst keypoints of hard frames, so the typical error is "
            "lower. Frames accepted without a correction are ticks on the axis.</p>"
            "<p>The bar is the test set's error over all keypoints, with its 95% interval.</p>"
        )
        editor.job_scheduler.model_status_changed.connect(self.refresh)

    def paint_background(self, painter: QPainter) -> None:
        status, area = self._scheduler.model_status, QRectF(self.rect().adjusted(0, LEGEND_HEIGHT, 0, 0))
        painter.fillRect(area, self.background_color)
        painter.setPen(self.get_translucent_text_color(200))
        trend_title = _TREND_TITLES.get(status["verdict"]) if status else None
        painter.drawText(
            0, 11, f"Error, mm: {trend_title}" if trend_title else "Prediction error before correction, mm"
        )
        points = [(point["labels"], point["error_mm"]) for point in status["curve"]] if status else []
        interval = status["test"]["interval_mm"] if status else None
        if not status or not (points or interval):
            painter.drawText(area, Qt.AlignmentFlag.AlignCenter, "Appears as you confirm frames")
            return
        label_counts, errors = np.array(points, float).reshape(-1, 2).T
        is_measured = np.isfinite(errors)
        error_p95 = np.percentile(errors[is_measured], 95) if is_measured.any() else 0
        y_max = 2 * np.ceil(0.55 * max(error_p95, interval[1] if interval else 0, 1))
        x_max = max(status["labelled"], label_counts.max(initial=0), 1)
        plot_area = area.adjusted(LEFT_MARGIN, MARGIN, -MARGIN, -BOTTOM_MARGIN)

        def to_pixel(x: float, y: float) -> QPointF:
            return QPointF(
                plot_area.left() + plot_area.width() * x / x_max,
                plot_area.bottom() - plot_area.height() * min(y / y_max, 1),
            )

        for tick in (0, y_max / 2, y_max):
            painter.setPen(self.get_translucent_text_color(45))
            painter.drawLine(to_pixel(0, tick), to_pixel(x_max, tick))
            painter.setPen(self.get_translucent_text_color(200))
            tick_area = QRectF(0, to_pixel(0, tick).y() - 7, LEFT_MARGIN - 4, 14)
            painter.drawText(tick_area, Qt.AlignmentFlag.AlignRight, f"{tick:.0f}")
        axis_area = QRectF(plot_area.left(), plot_area.bottom() + 1, plot_area.width(), BOTTOM_MARGIN)
        painter.drawText(axis_area, Qt.AlignmentFlag.AlignRight, f"{x_max:,.0f} labels")
        for x in label_counts[~is_measured].tolist():
            painter.drawLine(to_pixel(x, 0), to_pixel(x, 0) - QPointF(0, 3))
        xs, ys, point_color = label_counts[is_measured], errors[is_measured], QColor(LABELED_COLOR)
        point_color.setAlpha(150)
        painter.setPen(QPen(point_color, 4, cap=Qt.PenCapStyle.RoundCap))
        painter.drawPoints(QPolygonF(list(map(to_pixel, xs, ys, strict=True))))
        if len(xs) > MIN_TREND_WINDOW:
            windows = np.lib.stride_tricks.sliding_window_view(
                [xs, ys], max(MIN_TREND_WINDOW, len(xs) // 8), 1
            )
            painter.setPen(QPen(self.text_color, 1.5))
            painter.drawPolyline(QPolygonF(list(map(to_pixel, *windows.mean(-1), strict=True))))
        if interval:
            mean = to_pixel(x_max, status["test"]["mean_mm"])
            painter.setPen(QPen(QColor(TEST_SET_COLOR), 2))
            painter.drawLine(to_pixel(x_max, interval[0]), to_pixel(x_max, interval[1]))
            painter.drawLine(mean - QPointF(4, 0), mean + QPointF(4, 0))
            painter.drawText(
                axis_area, Qt.AlignmentFlag.AlignLeft, f"test set: {status['test']['mean_mm']:.1f} mm"
            )
