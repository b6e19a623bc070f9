"""The project directory: recordings, user labels, the labeling queue and derived data."""

from labeltool.store.array_store import Entry
from labeltool.store.label import Click, JointLabel, Label
from labeltool.store.manifest import FORMAT_VERSION, is_project
from labeltool.store.project import Project, ProjectLike, as_project
from labeltool.store.recording import Recording
from labeltool.store.track import Track

__all__ = [
    "FORMAT_VERSION",
    "Click",
    "Entry",
    "JointLabel",
    "Label",
    "Project",
    "ProjectLike",
    "Recording",
    "Track",
    "as_project",
    "is_project",
]
