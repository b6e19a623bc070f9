"""The dock under the canvas: the timeline, the similar frames, the embedding map and the learning curve."""

from qtpy.QtWidgets import QGridLayout, QWidget

from napari_labeltool.editor import Editor
from napari_labeltool.widgets.embedding_map import EmbeddingMapWidget
from napari_labeltool.widgets.learning_curve import LearningCurve
from napari_labeltool.widgets.similar_frames import SimilarFrames
from napari_labeltool.widgets.timeline import Timeline


class Overview(QWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self.timeline = Timeline(editor)
        self.similar_frames = SimilarFrames(editor)
        self.embedding_map = EmbeddingMapWidget(editor)
        self.learning_curve = LearningCurve(editor)
        grid = QGridLayout(self)
        grid.setContentsMargins(8, 0, 8, 0)
        grid.setSpacing(6)
        grid.addWidget(self.timeline, 0, 0)
        grid.addWidget(self.similar_frames, 1, 0)
        grid.addWidget(self.embedding_map, 0, 1, 2, 1)
        grid.addWidget(self.learning_curve, 0, 2, 2, 1)
        self.setFixedHeight(self.timeline.height() + self.similar_frames.height() + grid.spacing())
        editor.session.events.frame_changed.connect(self._on_frame_changed)
        editor.session.events.overview_changed.connect(self._on_overview_changed)

    def _on_frame_changed(self) -> None:
        self.timeline.update()
        self.embedding_map.update()
        self.similar_frames.refresh()

    def _on_overview_changed(self) -> None:
        for widget in (self.timeline, self.similar_frames, self.embedding_map):
            widget.refresh()
