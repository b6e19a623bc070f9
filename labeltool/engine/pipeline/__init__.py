"""The order of the stages, and the only code that writes their results. docs/architecture.md has the diagram.

Each `update_*` function compares an artifact's fingerprint with the current inputs, runs the stage if they
differ, and stores the result with the new fingerprint. Stages that need torch are imported when they run, so
that a command with nothing to do stays fast.
"""

from labeltool.engine.pipeline.context import Context
from labeltool.engine.pipeline.detections import update_detections
from labeltool.engine.pipeline.embeddings import update_embedding_maps, update_embeddings
from labeltool.engine.pipeline.landmarks import update_landmarks
from labeltool.engine.pipeline.models import train_model, update_frame_arrays
from labeltool.engine.pipeline.parameters import make_estimators, update_parameters
from labeltool.engine.pipeline.poses import patch_poses, update_poses
from labeltool.engine.pipeline.reports import save_audit, save_rig_report
from labeltool.engine.pipeline.track_swap import apply_swap

__all__ = [
    "Context",
    "apply_swap",
    "make_estimators",
    "patch_poses",
    "save_audit",
    "save_rig_report",
    "train_model",
    "update_detections",
    "update_embedding_maps",
    "update_embeddings",
    "update_frame_arrays",
    "update_landmarks",
    "update_parameters",
    "update_poses",
]
