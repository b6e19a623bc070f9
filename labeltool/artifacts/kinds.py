"""The kinds of artifact, and where each is stored. docs/project-format.md lists their contents."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from labeltool.store import Entry, Project, Recording, Track
from labeltool.store.entry_store import EntryStore

Owner = Track | Recording | None
"""What an artifact describes. None is the whole project."""
TrackLike = Track | Recording | str
"""A track, or a recording or its name for the recording's first track."""


class Content(NamedTuple):
    """A serialized artifact, without its fingerprint."""

    arrays: Mapping[str, ArrayLike]
    meta: Mapping[str, Any]


class ArtifactKind(NamedTuple):
    name: str
    is_cache: bool = True
    """Whether it is stored in the directory that is safe to delete."""

    def get_store(self, project: Project) -> EntryStore:
        return project.derived if self.is_cache else project.models

    def get_entry_name(self, owner: Owner = None) -> str:
        return f"{self.name}/{owner.key}" if owner else self.name

    def get_version(self, project: Project, owner: Owner = None) -> str | None:
        """Return a string that changes with every write of the artifact, or None if it does not exist."""
        return self.get_store(project).get_version(self.get_entry_name(owner))

    def read(
        self,
        project: Project,
        owner: Owner = None,
        array_names: Collection[str] | None = None,
        *,
        copy_on_write: bool = False,
    ) -> Entry | None:
        """Return the artifact of `owner`, or None if it is missing or for another calibration."""
        entry = self.get_store(project).read(
            self.get_entry_name(owner), array_names, copy_on_write=copy_on_write
        )
        return entry if entry and entry.meta.get("fingerprint", {}).get("rig") == get_rig_key(owner) else None


LABEL_INDEX = ArtifactKind("label-index")
SURVEY = ArtifactKind("surveys")
DETECTIONS = ArtifactKind("detections")
LANDMARKS = ArtifactKind("landmarks")
EMBEDDINGS = ArtifactKind("embeddings")
EMBEDDING_MAP = ArtifactKind("embedding-map")
POSES = ArtifactKind("poses")
POSE_PATCHES = ArtifactKind("pose-patches")
CROPS = ArtifactKind("crops")
AUDIT = ArtifactKind("audit")
AUDIT_FLAGS = ArtifactKind("audit-flags")
RIG_REPORT = ArtifactKind("rig-report")
SUBJECT = ArtifactKind("subjects", is_cache=False)
KEYPOINT_DEFINITION = ArtifactKind("keypoint-definition", is_cache=False)
INHERITED_DEFINITION = ArtifactKind("inherited-definition", is_cache=False)
INHERITED_ANCHORS = ArtifactKind("inherited-anchors", is_cache=False)


def get_recording(owner: Owner) -> Recording | None:
    return owner.recording if isinstance(owner, Track) else owner


def get_rig_key(owner: Owner) -> str | None:
    """Return the `Recording.rig_key` of `owner`, which is an input of each of its artifacts."""
    recording = get_recording(owner)
    return recording.rig_key if recording else None


def get_joint_ids(project: Project) -> list[Any]:
    """Return the IDs of the skeleton's joints, which do not change on renaming."""
    return [project.joint_ids[name] for name in project.skeleton.joints]


def as_track(project: Project, track: TrackLike) -> Track:
    if isinstance(track, Track):
        return track
    return (project.recordings[track] if isinstance(track, str) else track).tracks[0]


def list_tracks(project: Project, recording_name: str | None = None) -> list[Track]:
    """Return the tracks of the recording `recording_name`, or of all recordings."""
    return [track for recording in project.recordings.select(recording_name) for track in recording.tracks]
