"""One annotator's editing session on a project."""

import getpass

import numpy as np

from labeltool.editor.background_thread import BackgroundThread
from labeltool.editor.displayed_pose import DisplayedPose
from labeltool.editor.edit_history import EditHistory
from labeltool.editor.events import SessionEvents
from labeltool.editor.frame_state import FrameState
from labeltool.editor.label_editor import LabelEditor
from labeltool.editor.navigation import Navigator
from labeltool.editor.predictions import Predictions
from labeltool.editor.settings import LabelingSettings
from labeltool.editor.track_editor import TrackEditor
from labeltool.store import Label, Project, Recording
from labeltool.store.label import FrameId
from labeltool.store.limits import check_name
from labeltool.store.recording_edits import set_track_handedness
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import Handedness


class Session:
    """Composes the editor's four components, each of which depends only on those before it.

    `navigator` selects the current frame and track, `history` stores and undoes edits, and `label_editor`
    and `track_editor` have the editing commands. All emit `events`. The properties give read access to the
    active track in the current frame.
    """

    def __init__(self, project: Project, annotator: str | None = None) -> None:
        if not project.recordings:
            raise InputError(f"{project.path} has no recording yet. Import one first.")
        self.project, self.skeleton = project, project.skeleton
        self.annotator = project.resolve_annotator(annotator or project.annotator or getpass.getuser())
        check_name(self.annotator, "an annotator")
        self.events, self.settings = SessionEvents(), LabelingSettings()
        self.background_thread = BackgroundThread(project)
        self.navigator = Navigator(
            project, self.annotator, self.settings, self.background_thread, self.events
        )
        self.history = EditHistory(self.navigator, self.background_thread, self.events)
        self.label_editor = LabelEditor(
            self.navigator, self.history, self.settings, self.background_thread, self.events
        )
        self.track_editor = TrackEditor(self.navigator, self.events)

    @property
    def predictions(self) -> Predictions:
        return self.navigator.predictions

    @property
    def recording(self) -> Recording:
        return self.navigator.recording

    @property
    def frame(self) -> int:
        return self.navigator.frame

    @property
    def frame_id(self) -> FrameId:
        return self.navigator.frame_id

    @property
    def frame_state(self) -> FrameState:
        return self.navigator.frame_state

    @property
    def label(self) -> Label:
        return self.frame_state.label

    @property
    def pose(self) -> DisplayedPose:
        return self.frame_state.pose

    def load_fitter(self) -> None:
        """Load the fitter on the background thread. Until it is ready, an edit moves only its own joint."""
        self.background_thread.start(self.predictions, self.events.pose_changed.emit)

    def compute_gaussians(self) -> tuple[FloatArray, FloatArray]:
        """Return the hand model's centers (S, 3) and radii (S,) for the displayed pose, in world mm."""
        if not self.background_thread.is_ready or self.pose.center is None or self.frame_state.is_test_frame:
            return np.empty((0, 3)), np.empty(0)
        return self.predictions.fitter.compute_gaussians(self.frame, self.pose.joints)

    def set_handedness(self, handedness: Handedness | None) -> None:
        """Store the active track's `handedness`: "left", "right", or None to detect it."""
        set_track_handedness(self.predictions.track, handedness)
        self.refresh()

    def refresh(self) -> None:
        """Load what workers and other processes have changed in the project."""
        previous = self.navigator.tracks
        self.navigator.refresh()
        tracks = () if previous.recording.is_outdated else previous.recording.tracks
        if any(
            each.id in previous.names and each.hand != previous.predictions[each.id].stored_handedness
            for each in tracks
        ):
            self.events.handedness_changed.emit()
