"""Label 3D hand joints in multi-view depth recordings.

Every name is imported on first use, so that `import labeltool` loads neither numpy nor torch.
"""

from importlib import import_module
from typing import Any

_MODULE_BY_NAME = {
    "InputError": "labeltool_datasets.errors",
    "Project": "labeltool.store",
    "Label": "labeltool.store",
    "JointLabel": "labeltool.store",
    "Click": "labeltool.store",
    "import_recording": "labeltool.workflows.recording_import",
    "remove_recording": "labeltool.store.recording_removal",
    "restore_recording": "labeltool.store.recording_removal",
    "import_labels": "labeltool.io",
    "undo_label_import": "labeltool.io",
    "export": "labeltool.io",
    "evaluate": "labeltool.io",
    "export_calibration": "labeltool.io.calibration_export",
    "overlay": "labeltool.io.overlay_export",
    "HandDataset": "labeltool.io.torch_dataset",
    "check_rig": "labeltool.calibration.check",
    "calibrate": "labeltool.calibration.calibrate",
    "locate": "labeltool.workflows.labeling_loop",
    "select": "labeltool.workflows.labeling_loop",
    "train": "labeltool.workflows.labeling_loop",
    "models": "labeltool.artifacts.model_registry",
    "use_model": "labeltool.artifacts.model_registry",
    "accuracy": "labeltool.engine.training.accuracy",
    "draw_test_set": "labeltool.engine.training.accuracy",
    "propagate": "labeltool.engine.posing.propagate",
    "audit": "labeltool.auditing",
    "run_experiments": "labeltool.experiments.suite",
    "predict": "labeltool.workflows.predict",
    "save_model": "labeltool.workflows.predict",
    "make_demo": "labeltool.demo",
    "open_editor": "labeltool.editor.launch",
    "status": "labeltool.workflows.project_status",
    "doctor": "labeltool.workflows.diagnostics",
    "check": "labeltool.store.repair",
    "restore": "labeltool.store.repair",
    "set_handedness": "labeltool.workflows.handedness",
    "set_color_alignment": "labeltool.store.color_alignment",
    "list_tracks": "labeltool.workflows.track_editing",
    "add_track": "labeltool.workflows.track_editing",
    "remove_track": "labeltool.workflows.track_editing",
    "restore_track": "labeltool.workflows.track_editing",
    "swap_tracks": "labeltool.workflows.track_editing",
    "undo_track_edit": "labeltool.workflows.track_editing",
    "add_joint": "labeltool.store.skeleton_edits",
    "rename_joint": "labeltool.store.skeleton_edits",
    "remove_joint": "labeltool.store.skeleton_edits",
    "split": "labeltool.collaboration.assignment",
    "take_away": "labeltool.collaboration.subset_export",
    "merge": "labeltool.collaboration.merge",
    "conflicts": "labeltool.collaboration.conflicts",
    "settle": "labeltool.collaboration.conflicts",
}

__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'labeltool' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
