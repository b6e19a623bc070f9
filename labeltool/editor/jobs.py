"""The jobs that the editor submits to its workers.

Both processes import this module, so each job imports what it needs in `run`: the window must not load torch.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import labeltool
from labeltool.jobs.worker import Job

if TYPE_CHECKING:
    from labeltool.store.label import FrameId


@dataclass(frozen=True)
class ImportJob(Job):
    """Imports recordings and checks their rigs. `options` are keyword arguments of `import_recording`."""

    description = "Importing"
    options: dict[str, Any]

    def run(self, project_path: Path) -> list[str]:
        """Return the names of the imported recordings."""
        # The editor runs detection itself, and can display the frames meanwhile.
        recordings = labeltool.import_recording(
            project_path, find_hands=False, check_rig=True, **self.options
        )
        return [recording.name for recording in recordings]


@dataclass(frozen=True)
class CalibrateJob(Job):
    """Calibrates the rigs of `recording_names`, and checks each again."""

    description = "Calibrating"
    recording_names: list[str]

    def run(self, project_path: Path) -> list[str]:
        """Return the names of the calibrated recordings."""
        for name in self.recording_names:
            labeltool.calibrate(project_path, name)
            labeltool.check_rig(project_path, name)
        return self.recording_names


@dataclass(frozen=True)
class CompileKernelsJob(Job):
    description = "Compiling kernels"

    def run(self, project_path: Path) -> None:
        from labeltool.editor.predictions import compile_kernels

        compile_kernels(project_path)


@dataclass(frozen=True)
class LocateJob(Job):
    description = "Detecting the hand"

    def run(self, project_path: Path) -> None:
        labeltool.locate(project_path)


@dataclass(frozen=True)
class SelectFramesJob(Job):
    description = "Suggesting frames"
    frame_count: int

    def run(self, project_path: Path) -> None:
        labeltool.select(project_path, self.frame_count)


@dataclass(frozen=True)
class DrawTestSetJob(Job):
    description = "Sampling test frames"
    frame_count: int

    def run(self, project_path: Path) -> None:
        labeltool.draw_test_set(project_path, self.frame_count)


@dataclass(frozen=True)
class TrainJob(Job):
    description = "Training"
    seconds: float
    check: bool = True

    def run(self, project_path: Path) -> None:
        from labeltool.workflows.labeling_loop import train_automatically

        train_automatically(project_path, self.seconds, self.check)


@dataclass(frozen=True)
class RefreshFramesJob(Job):
    """Updates the predictions of `frame_ids` from the latest labels."""

    description = "Updating the next frames"
    frame_ids: list[FrameId]

    def run(self, project_path: Path) -> None:
        from labeltool.engine.posing.propagate import refresh

        refresh(project_path, self.frame_ids)


@dataclass(frozen=True)
class PropagateJob(Job):
    description = "Updating predictions"

    def run(self, project_path: Path) -> None:
        labeltool.propagate(project_path)


@dataclass(frozen=True)
class EmbeddingMapJob(Job):
    description = "Projecting embeddings"

    def run(self, project_path: Path) -> None:
        from labeltool.engine import pipeline

        pipeline.update_embedding_maps(pipeline.Context(labeltool.Project(project_path)))


@dataclass(frozen=True)
class ModelStatusJob(Job):
    description = "Evaluating the model"

    def run(self, project_path: Path) -> dict[str, Any]:
        """Return the report of `labeltool.accuracy`, with `labeltool.models` under "models"."""
        project = labeltool.Project.open(project_path)
        return labeltool.accuracy(project) | {"models": labeltool.models(project)}


@dataclass(frozen=True)
class AuditJob(Job):
    description = "Auditing"

    def run(self, project_path: Path) -> None:
        labeltool.audit(project_path)


@dataclass(frozen=True)
class ExportJob(Job):
    """Exports the poses to `output_path`. `options` are keyword arguments of `export`."""

    description = "Exporting"
    output_path: str
    options: dict[str, Any] = field(default_factory=dict)

    def run(self, project_path: Path) -> None:
        labeltool.export(project_path, self.output_path, **self.options)
