"""The inputs and the result type of a benchmark section."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import labeltool
from benchmarks import recording
from benchmarks.long_project import make_long_project
from labeltool.artifacts.poses import load_poses
from labeltool.demo import CLICK_NOISE_MM, simulate_labels
from labeltool.store import Project
from labeltool_datasets.errors import InputError

RECORDING_NAME = "take"
"""The name of the recording in the benchmark's projects."""
ANNOTATOR_NOTE = f"The annotator is simulated, with {CLICK_NOISE_MM:g} mm of noise per axis."
NO_PEERS_NOTE = "The peers were skipped: run `make benchmark`, or pass --peers."


def _make_size_field(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class BenchmarkSizes:
    """The workload of each section. Each field is a command-line option."""

    frames: int = _make_size_field(1200, "the frames to render, if --recording is not given")
    labels: Sequence[int] = _make_size_field((10, 25, 100), "labels: the numbers of frames to label")
    seconds: int = _make_size_field(20, "labels, editor_clicks: the duration of each training run")
    times: Sequence[int] = _make_size_field((5, 20, 60), "training: the total seconds after which to measure")
    embeddings: Sequence[int] = _make_size_field((50_000, 1_000_000), "selection: the numbers of embeddings")
    seeds: int = _make_size_field(3, "picks: the number of seeds to average over")
    large: int = _make_size_field(10_000, "commands: the frames in the large project")
    scale: Sequence[int] = _make_size_field((10_000, 100_000, 1_000_000), "scale: the frames in each project")
    whole: int = _make_size_field(
        10_000, "scale: the maximum frames for a full import, check, audit and propagate"
    )
    editor_frames: Sequence[int] = _make_size_field(
        (1000, 200_000), "editor_latency: the frames in each project"
    )
    rounds: int = _make_size_field(10, "editor_latency: the repetitions of each action")
    timeout: int = _make_size_field(90, "the seconds after which a peer is stopped")


QUICK_SIZES = BenchmarkSizes(
    frames=120,
    labels=(5,),
    seconds=1,
    times=(1,),
    embeddings=(2000,),
    seeds=1,
    large=500,
    scale=(500,),
    editor_frames=(500,),
    rounds=1,
)


@dataclass(frozen=True)
class BenchmarkTable:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | float | None]]
    note: str = ""

    def to_markdown(self) -> str:
        lines = [f"| {' | '.join(map(_format_cell, row))} |" for row in (self.columns, *self.rows)]
        lines.insert(1, "|---" * len(self.columns) + "|")
        return "\n\n".join(filter(None, [f"### {self.title}", "\n".join(lines), self.note])) + "\n"


def _format_cell(value: str | float | None) -> str:
    if isinstance(value, float):
        decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
        return f"{value:,.{decimals}f}"
    return f"{value:,}" if isinstance(value, int) else value or "-"


@dataclass(frozen=True)
class BenchmarkContext:
    """The sections' inputs. Each is created on first use and cached for later sections."""

    scratch_directory: Path
    sizes: BenchmarkSizes
    input_directory: Path | None = None
    """The directory of a recording to use instead of a rendered one."""
    peer_interpreter: Path | None = None
    """The Python interpreter in which the peers are installed."""

    @cached_property
    def recording_directory(self) -> Path:
        """A directory with cam*/, calibration.toml and truth.csv."""
        if self.input_directory:
            return self.input_directory.resolve()
        return recording.render_recording(self.make_directory(), self.sizes.frames)

    @cached_property
    def true_joints(self) -> np.ndarray:
        """The recording's true joints, (F, 21, 3) in world mm."""
        return recording.read_truth(self.recording_directory / recording.TRUTH_FILENAME)

    @property
    def description(self) -> str:
        origin = (
            f"the recording {self.recording_directory.name}"
            if self.input_directory
            else "labeltool's own hand model"
        )
        return f"{origin}, {len(self.true_joints):,} frames"

    def make_directory(self) -> Path:
        """Create and return an empty directory."""
        return Path(tempfile.mkdtemp(dir=self.scratch_directory))

    def make_project(self) -> Project:
        """Return a new project with the recording, named RECORDING_NAME, its detections and no labels."""
        return self.copy_project(self._template_project)

    def copy_project(self, project: Project) -> Project:
        return Project.open(shutil.copytree(project.path, self.make_directory() / "project"))

    def make_long_project(self, frame_count: int) -> Path:
        """Create a project of `frame_count` repeated demo frames, with poses, 100 labels and a queue."""
        directory = self.make_directory() / "long"
        make_long_project(directory, frame_count)
        return directory

    def label_frames(self, project: Project, frame_count: int) -> list[int]:
        """Select `frame_count` frames of `project`, add simulated labels, and return the frame indices."""
        frames = [row["frame"] for row in labeltool.select(project, frame_count)]
        simulate_labels(project, RECORDING_NAME, self.true_joints, frames)
        return frames

    def predict_joints(self, project: Project, fit: bool = True) -> np.ndarray:
        """Run `propagate` on `project` with `fit`, and return the joints, (F, 21, 3) in world mm."""
        labeltool.propagate(project, fit=fit)
        poses = load_poses(project, RECORDING_NAME)
        assert poses
        return np.array(poses.joints)

    @cached_property
    def _template_project(self) -> Project:
        directory = self.make_directory() / "project"
        row_count = len(self.true_joints)
        calibration = self.recording_directory / recording.CALIBRATION_FILENAME
        (imported,) = labeltool.import_recording(
            directory,
            recording.find_camera_directories(self.recording_directory),
            calibration=calibration,
            name=RECORDING_NAME,
        )
        if imported.frame_count != row_count:
            raise InputError(
                f"{self.recording_directory} has {imported.frame_count} frames, but "
                f"{recording.TRUTH_FILENAME} has {row_count}. "
                "Give the true joints of every frame."
            )
        labeltool.locate(directory)
        return Project.open(directory)
