"""The shared state of one pipeline run: the project, the model, and the writing of artifacts."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from labeltool.artifacts.fingerprint import InputValues, fill_entry, read_fingerprint
from labeltool.artifacts.kinds import LABEL_INDEX, ArtifactKind, Content, Owner, get_recording
from labeltool.artifacts.model_registry import get_model_version
from labeltool.store import Project, Recording
from labeltool.store.array_store import EntryBuilder
from labeltool_datasets.errors import InputError

if TYPE_CHECKING:
    from labeltool.engine.training.checkpoints import Checkpoint


class Context:
    """A run on `project` with one model version, by default the current one."""

    def __init__(self, project: Project, model_version: int | None = None) -> None:
        self.project = project
        self.model_version = get_model_version(project) if model_version is None else model_version
        self.has_new_results = False
        """Whether the run has written an artifact other than a label index."""

    @cached_property
    def checkpoint(self) -> Checkpoint:
        from labeltool.engine.training.checkpoints import load_checkpoint

        return load_checkpoint(self.project, self.model_version)

    def write(
        self, kind: ArtifactKind, owner: Owner, content: Content, values: InputValues | None = None
    ) -> None:
        """Store `content` with the fingerprint `values`."""
        with self.open_entry(kind, owner) as builder:
            fill_entry(builder, owner, content, values or {})

    def update_entry(
        self, kind: ArtifactKind, owner: Owner, content: Content | None = None, **values: Any
    ) -> None:
        """Replace the `content` of an existing artifact, or some `values` of its fingerprint."""
        if entry := kind.read(self.project, owner):
            self.write(
                kind,
                owner,
                content or Content(entry.arrays, entry.meta),
                {**read_fingerprint(entry), **values},
            )

    @contextmanager
    def open_entry(self, kind: ArtifactKind, owner: Owner) -> Iterator[EntryBuilder]:
        """Yield the builder of an artifact whose arrays may exceed memory. Finish it with `fill_entry`."""
        with kind.get_store(self.project).build(kind.get_entry_name(owner)) as builder:
            yield builder
            if (recording := get_recording(owner)) and Recording(recording.path).rig != recording.rig:
                raise InputError(
                    f"Another program changed the calibration of {recording.name!r} meanwhile, so the data "
                    "computed for it is out of date. Run the command again."
                )
        self.has_new_results |= kind is not LABEL_INDEX
