"""Import of recordings and labels, and export of poses. The file formats are in labeltool_datasets."""

from labeltool.io.evaluation import evaluate
from labeltool.io.label_import import import_labels, undo_label_import
from labeltool.io.pose_export import export
from labeltool.io.recording_sources import open_sources

__all__ = ["evaluate", "export", "import_labels", "open_sources", "undo_label_import"]
