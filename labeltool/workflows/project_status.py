"""A summary of a project."""

from collections import Counter, defaultdict
from statistics import median
from typing import Any

import numpy as np

from labeltool.artifacts.kinds import DETECTIONS, list_tracks
from labeltool.artifacts.model_registry import get_model_version
from labeltool.artifacts.staleness import are_poses_stale, is_definition_stale
from labeltool.artifacts.track_names import get_handedness, get_tracks_by_name
from labeltool.collaboration.agreement import compute_agreement
from labeltool.store import FORMAT_VERSION, Project, ProjectLike, Recording, as_project
from labeltool.store.label_log import LabelSummary


def status(project: ProjectLike) -> dict[str, Any]:
    """Summarize a project.

    Parameters
    ----------
    project
        The project or its directory.

    Returns
    -------
    dict[str, Any]
        Counts of frames and labels and each annotator's progress, with the keys of `status --json`.
    """
    project = as_project(project)
    labeled_counts, summaries = project.labels.count_labeled_frames(), project.labels.list_summaries()
    recordings = [
        _summarize_recording(project, recording, labeled_counts[name])
        for name, recording in project.recordings.items()
    ]
    return {
        "format_version": FORMAT_VERSION,
        **{key: sum(row[key] for row in recordings) for key in ("frames", "with_hand", "labelled")},
        "queued": len(project.queue.get_pending_frames()),
        "model_version": get_model_version(project),
        "poses_stale": any(are_poses_stale(project, track) for track in list_tracks(project))
        or is_definition_stale(project),
        "skeleton": project.skeleton.name,
        "joints": list(project.skeleton.joints),
        "recordings": recordings,
        "annotators": _summarize_annotators(project, summaries),
    }


def _summarize_recording(project: Project, recording: Recording, labeled_count: int) -> dict[str, Any]:
    has_hand, tracks = np.zeros(recording.frame_count, bool), []
    for name, track in get_tracks_by_name(project, recording).items():
        detections = DETECTIONS.read(project, track, ["scores"])
        is_detected = np.isfinite(detections.arrays["scores"] if detections else np.nan)
        has_hand |= is_detected
        tracks.append(
            {"name": name, "hand": get_handedness(project, track), "with_hand": int(is_detected.sum())}
        )
    return {
        "name": recording.name,
        "frames": recording.frame_count,
        "with_hand": int(has_hand.sum()),
        "labelled": labeled_count,
        "hand": tracks[0]["hand"],
        "tracks": tracks,
        "views": [
            {
                "name": camera.name,
                "frames": int(present.sum()),
                **{key: getattr(camera, key) for key in ("width", "height", "fx", "fy", "cx", "cy", "posed")},
                "depth_scale": scale,
            }
            for camera, present, scale in zip(
                recording.cameras, recording.is_present.T, recording.depth_scales, strict=True
            )
        ],
    }


def _summarize_annotators(project: Project, summaries: list[LabelSummary]) -> list[dict[str, Any]]:
    drafts = [row for row in summaries if row.state == "draft"]
    # A draft without joints holds at most a location hint, such as those that a swap of tracks stores.
    empty_drafts = {
        row for row, label in zip(drafts, project.labels.read(drafts), strict=True) if not label.joints
    }
    summaries = [row for row in summaries if row not in empty_drafts]
    summaries_by_annotator = defaultdict(list)
    for row in summaries:
        summaries_by_annotator[row.annotator].append(row)
    assigned = defaultdict(set)
    for frame, names in project.queue.get_assignments().items():
        for name in names:
            assigned[name].add(frame)
    agreement_mm = compute_agreement(project, summaries)

    def summarize_annotator(name: str) -> dict[str, Any]:
        states = Counter(row.state for row in summaries_by_annotator[name])
        finished = {
            (row.recording, row.frame) for row in summaries_by_annotator[name] if row.state != "draft"
        }
        # Imported labels have no labeling time.
        seconds = [
            row.seconds
            for row in summaries_by_annotator[name]
            if row.state == "confirmed" and row.seconds > 0
        ]
        return {
            "name": name,
            **{state: states[state] for state in ("confirmed", "draft", "no_hand", "skipped")},
            "assigned": len(assigned[name]),
            "remaining": len(assigned[name] - finished),
            "seconds_per_frame": median(seconds) if seconds else None,
            "agreement_mm": agreement_mm.get(name),
        }

    return [summarize_annotator(name) for name in sorted({*summaries_by_annotator, *assigned})]
