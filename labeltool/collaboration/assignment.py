"""Assignment of queued frames to annotators."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from labeltool.store import ProjectLike, as_project
from labeltool.store.label import FrameId
from labeltool_datasets.errors import InputError


def split(project: ProjectLike, annotators: Sequence[str], overlap: float = 0.1) -> dict[str, list[FrameId]]:
    """Assign the unfinished frames in the queue to annotators.

    Frame counts differ by at most one between annotators.

    Parameters
    ----------
    project
        The project or its directory.
    annotators
        The annotators' names.
    overlap
        The fraction of frames assigned to two annotators, to measure agreement. These frames are distributed
        evenly over the queue and over the pairs of annotators.

    Returns
    -------
    dict[str, list[FrameId]]
        Each annotator's (recording, frame) pairs, in queue order.
    """
    project = as_project(project)
    assignments: dict[str, list[FrameId]] = {project.resolve_annotator(name): [] for name in annotators}
    if not assignments or len(assignments) < len(annotators):
        raise InputError("Name each annotator once, and at least one.")
    if not 0 <= overlap <= 1:
        raise InputError(
            f"The overlap {overlap} is not a fraction. Give one from 0 to 1, such as 0.1 for 10%."
        )
    finished = {row.instance_id for row in project.labels.list_summaries() if row.state != "draft"}
    tracks = {name: recording.tracks for name, recording in project.recordings.items()}
    frames = [
        (name, frame)
        for name, frame in project.queue.get_pending_frames()
        if any((name, frame, track.id) not in finished for track in tracks[name])
    ]
    if not frames:
        raise InputError(
            f"The queue of {project.path} has no frames to assign. Run `labeltool select` first."
        )

    overlap_count = round(overlap * len(frames)) if len(assignments) > 1 else 0
    group_counts: Counter[tuple[str, ...]] = Counter()
    assignees = {}
    for index, frame in enumerate(frames):
        is_overlap = (index + 1) * overlap_count // len(frames) > index * overlap_count // len(frames)
        group_size = 2 if is_overlap else 1
        group = min(
            combinations(assignments, group_size),
            key=lambda names: (sum(len(assignments[name]) for name in names), group_counts[names]),
        )
        group_counts[group] += 1
        assignees[frame] = group
        for name in group:
            assignments[name].append(frame)
    project.queue.assign(assignees)
    return assignments
