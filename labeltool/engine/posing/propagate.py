"""The commands that give frames a pose and an expected error."""

from collections.abc import Sequence

from labeltool import distributed, progress
from labeltool.engine import pipeline
from labeltool.store import ProjectLike, Recording, as_project


def propagate(project: ProjectLike, fit: bool = True, *, scheduler: str | None = None) -> None:
    """Predict the pose of every frame with a hand, recomputing only stale poses.

    User labels are never changed.

    Parameters
    ----------
    project : ProjectLike
        A project or its directory.
    fit : bool
        Fit the hand model to the depth. If False, store the current model's raw predictions, converted to the
        project's skeleton.
    scheduler : str, optional
        The address of a Dask scheduler to run on.
    """
    context = pipeline.Context(as_project(project))
    with distributed.use_scheduler(scheduler):
        pipeline.update_poses(context, fit)
    if not context.has_new_results:
        progress.show_info("The poses are up to date.")


def refresh(project: ProjectLike, frames: Sequence[tuple[str, int]]) -> None:
    """Refit a few frames to the current labels, and store their poses immediately.

    This takes one or two seconds, independent of the recordings' length. The next `propagate` recomputes
    these frames in full. Recordings without stored poses are skipped.

    Parameters
    ----------
    project : ProjectLike
        A project or its directory.
    frames : sequence of (str, int)
        The recording name and frame index of each frame.
    """
    project = as_project(project)
    frames_by_recording: dict[Recording, list[int]] = {}
    for name, frame in frames:
        project.recordings[name].check_frame(frame)
        frames_by_recording.setdefault(project.recordings[name], []).append(frame)
    pipeline.patch_poses(pipeline.Context(project), frames_by_recording)
