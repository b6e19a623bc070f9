"""Assignment of a label file's hand instances to a recording's tracks, adding the tracks that it lacks.

docs/importing.md states the rules. Scores are on the scale of log odds.
"""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from labeltool.artifacts.track_names import build_track_names
from labeltool.io.hand_instances import HandInstance
from labeltool.io.off_track_clicks import OffTrackClicks, find_off_track_clicks
from labeltool.io.track_evidence import (
    MAX_TRACK_DISTANCE_MM,
    TrackEvidence,
    compute_handedness_scores,
    find_handedness,
    get_opposite,
    sample_items,
)
from labeltool.store import Project, Recording, Track
from labeltool.store.limits import MAX_TRACK_ID, MAX_TRACKS, MIN_RANDOM_TRACK_ID
from labeltool.store.track import TrackProperties
from labeltool.store.track_changes import TrackChange
from labeltool_datasets.annotations.track_names import has_handedness
from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError
from labeltool_datasets.source import Handedness

_FORBIDDEN = -1e3
_POSITION_WEIGHT, _CONTINUITY_WEIGHT, _LABEL_SHARE_WEIGHT, _NAME_WEIGHT = 3.0, 1.0, 1.0, 4.0
_HANDEDNESS_WEIGHT, _DETECTED_HANDEDNESS_WEIGHT = 2.5, 0.3
_CONTINUITY_RANGE_MM = 400.0
_NEW_TRACK_SCORE, _OTHER_NAME_SCORE, _OTHER_HAND_SCORE = -2.5, -5.0, -10.0
_RANDOM_ID_COUNT = 1000
_ONE_HAND_SAMPLE_SIZE = 256
_MIN_SECOND_HAND_SHARE, _CERTAIN_SCORE = 0.05, 1.5
"""Handedness scores that are a smaller share of the opposite ones are outliers, unless one is certain."""


@dataclass(eq=False)
class _Candidate:
    """A track during the assignment."""

    evidence: TrackEvidence
    hand: Handedness | None
    """The handedness that names it."""
    is_fixed: bool
    """Whether `hand` was stored or labeled, and not merely detected."""
    hand_to_store: Handedness | None = None
    shape_hand: Handedness | None = None
    """The handedness that its labels must have, once that is certain."""
    label_count: int = 0
    name_counts: Counter[str] = field(default_factory=Counter)
    off_track: OffTrackClicks = field(default_factory=OffTrackClicks)

    def store_hand(self, hand: Handedness) -> None:
        self.hand, self.hand_to_store, self.is_fixed = hand, hand, True


@dataclass
class TrackAssignment:
    """Each instance's track ID, and the `changes` to the tracks, which are valid for `track_properties`."""

    track_properties: dict[str, dict[int, TrackProperties]]
    track_ids: dict[HandInstance, int] = field(default_factory=dict)
    changes: list[TrackChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def is_current(self, project: Project) -> bool:
        return self.track_properties == _read_track_properties(project, self.track_properties)


def assign_tracks(project: Project, instances: Sequence[HandInstance], is_export: bool) -> TrackAssignment:
    """Return the tracks of `instances`, without changing `project`.

    `is_export` means that their file has predictions, so its names may come from an outdated detection.
    """
    groups = defaultdict(list)
    for instance in instances:
        groups[instance.target.recording].append(instance)
    assignment = TrackAssignment(_read_track_properties(project, groups))
    for name, group in groups.items():
        matcher = _TrackMatcher(project, project.recordings[name], group, is_export)
        assignment.track_ids |= {instance: matcher.track_ids[instance] for instance in group}
        assignment.changes += matcher.changes
        assignment.notes += [f"Added the track {each!r} to {name}." for each in matcher.added_names]
        assignment.warnings += matcher.warnings
    return assignment


def _read_track_properties(project: Project, names: Iterable[str]) -> dict[str, dict[int, TrackProperties]]:
    return {name: project.recordings[name].read_track_properties() for name in names}


class _TrackMatcher:
    """Assigns `instances` of `recording`; its public attributes are the results."""

    def __init__(
        self, project: Project, recording: Recording, instances: Sequence[HandInstance], is_export: bool
    ) -> None:
        self._project, self._recording, self._is_export = project, recording, is_export
        self.track_ids: dict[HandInstance, int] = {}
        self.warnings: list[str] = []
        self._candidates: list[_Candidate] = []
        groups: dict[str, list[HandInstance]] = defaultdict(list)
        for instance in instances:
            groups[instance.name or "" if has_handedness(instance.name) else ""].append(instance)
        all_evidence = [TrackEvidence(project, track) for track in recording.tracks]
        all_off_track = [find_off_track_clicks(each, groups.get("", [])) for each in all_evidence]
        if (
            set(groups) == {""}
            and len(all_evidence) == 1
            and not all_off_track[0].is_other_hand
            and self._is_one_hand(instances, all_evidence[0])
        ):
            self.track_ids = dict.fromkeys(instances, all_evidence[0].track.id)
            self._warn_of_uncertain_frames({each.target.frame for each in all_off_track[0].instances})
            return
        for evidence, off_track in zip(all_evidence, all_off_track, strict=True):
            fixed_hand = evidence.stored_hand or evidence.labeled_hand
            self._candidates.append(
                _Candidate(
                    evidence,
                    fixed_hand or evidence.current_hand,
                    bool(fixed_hand),
                    shape_hand=evidence.labeled_hand,
                    label_count=len(evidence.summaries),
                    off_track=off_track,
                )
            )
        unnamed = groups.pop("", [])
        if groups:
            self._assign_named(dict(sorted(groups.items(), key=lambda item: (len(item[0]), item[0]))))
        if unnamed:
            self._assign_unnamed(unnamed)

    @property
    def changes(self) -> list[TrackChange]:
        return [
            TrackChange(self._recording.key, each.evidence.track.id, each.hand_to_store, each.evidence.is_new)
            for each in self._candidates
            if each.hand_to_store or each.evidence.is_new
        ]

    @property
    def added_names(self) -> list[str]:
        return [name for candidate, name in self._get_names().items() if candidate.evidence.is_new]

    def _is_one_hand(self, instances: Sequence[HandInstance], evidence: TrackEvidence) -> bool:
        """Return whether nothing suggests a second hand among `instances` and the labels of `evidence`."""
        frames, names = {each.target.frame for each in instances}, {each.name for each in instances}
        if len(frames) < len(instances) or len(names) > 1:
            return False
        if len(instances) == 1 and not (evidence.summaries or evidence.stored_hand):
            return True
        scores = self._score_handedness(sample_items(instances, _ONE_HAND_SAMPLE_SIZE))
        totals = {"left": -scores[scores <= -1].sum(), "right": scores[scores >= 1].sum()}
        minimum = _MIN_SECOND_HAND_SHARE * max(totals.values())
        hands = {hand for hand, total in totals.items() if total > minimum}
        hands |= {"right" if score > 0 else "left" for score in scores if abs(score) >= _CERTAIN_SCORE}
        known_hand = evidence.labeled_hand or evidence.stored_hand
        return len(hands | ({known_hand} if known_hand else set())) <= 1

    def _score_handedness(self, instances: Sequence[HandInstance]) -> FloatArray:
        return compute_handedness_scores(self._project.skeleton, [each.label for each in instances])

    def _compute_distances(self, instance: HandInstance) -> FloatArray:
        """Return the distance in mm from each candidate in the frame of `instance`; infinite if unknown."""
        frame, distances = instance.target.frame, []
        for candidate in self._candidates:
            distance = instance.compute_distance(candidate.evidence.get_joints(frame))
            if np.isnan(distance):  # A track has no poses before the first `propagate`.
                distance = instance.compute_center_distance(candidate.evidence.centers[frame])
            distances.append(distance)
        return np.nan_to_num(distances, nan=np.inf, posinf=np.inf)

    def _find_underlying(self, distances: FloatArray) -> _Candidate | None:
        """Return the candidate on which an instance with these `distances` lies."""
        return self._candidates[distances.argmin()] if distances.min() < MAX_TRACK_DISTANCE_MM else None

    def _get_names(self) -> dict[_Candidate, str]:
        ordered = sorted(self._candidates, key=lambda each: each.evidence.track.id)
        return dict(zip(ordered, build_track_names([each.hand for each in ordered]), strict=True))

    def _add_candidate(self, hand: Handedness | None, location: str) -> _Candidate:
        """Add a track with a random ID above those of the same handedness, which thus keep their names."""
        if len(self._candidates) >= MAX_TRACKS:
            raise InputError(
                f"{location}: {self._recording.name!r} would have over {MAX_TRACKS} tracks. Give each hand "
                "one name throughout the file."
            )
        last_id = max((each.evidence.track.id for each in self._candidates if each.hand == hand), default=0)
        used_ids = {
            *self._recording.read_track_properties(),
            *(each.evidence.track.id for each in self._candidates),
        }
        free_ids = sorted(set(range(MIN_RANDOM_TRACK_ID, MAX_TRACK_ID + 1)) - used_ids)
        later_ids = [each for each in free_ids if each > last_id][:_RANDOM_ID_COUNT]
        track = Track(self._recording, secrets.choice(later_ids or free_ids))
        self._candidates.append(
            _Candidate(TrackEvidence(self._project, track, is_new=True), hand, bool(hand), hand, hand)
        )
        return self._candidates[-1]

    def _assign(self, instance: HandInstance, candidate: _Candidate) -> None:
        self.track_ids[instance] = candidate.evidence.track.id
        candidate.label_count += 1
        candidate.evidence.add_label(instance.label)

    def _assign_named(self, groups: dict[str, list[HandInstance]]) -> None:
        """Assign each of the `groups`, whose names state a handedness, to a track of its own."""
        candidates, names = list(self._candidates), self._get_names()
        shape_hands = [
            find_handedness(self._score_handedness(sample_items(each))) for each in groups.values()
        ]
        scores = [
            self._score_group(name, instances, shape_hand, names)
            for (name, instances), shape_hand in zip(groups.items(), shape_hands, strict=True)
        ]
        columns = _solve_assignment(np.array(scores), np.zeros(len(groups)))
        assigned = [candidates[column] for column in columns if column is not None]
        for (name, instances), shape_hand, column in zip(groups.items(), shape_hands, columns, strict=True):
            hand, location = _parse_handedness(name), instances[0].location
            candidate = self._add_candidate(hand, location) if column is None else candidates[column]
            if shape_hand and candidate.evidence.labeled_hand == get_opposite(shape_hand):
                raise InputError(
                    f"{location}: the labels of the track {name!r} are of a {shape_hand} hand, and that "
                    f"track of {self._recording.name!r} has labels of a {get_opposite(shape_hand)} hand. "
                    "Correct the track's name in the file, or remove it."
                )
            if shape_hand == get_opposite(hand):
                self.warnings.append(
                    f"The labels of the track {name!r} have the shape of a {shape_hand} hand."
                )
            elif not candidate.is_fixed and (shape_hand or not (self._is_export and candidate.hand)):
                # The track that had this name has the other handedness, if the detector exchanged the two.
                for other in candidates:
                    is_exchanged = names[other] == name and candidate.hand == get_opposite(hand)
                    if is_exchanged and not other.is_fixed and other not in assigned:
                        other.store_hand(get_opposite(hand))
                candidate.store_hand(hand)
            candidate.shape_hand = candidate.shape_hand or shape_hand or candidate.hand
            for instance in instances:
                self._assign(instance, candidate)
        names = self._get_names()
        names_by_id = {candidate.evidence.track.id: name for candidate, name in names.items()}
        for name, instances in groups.items():
            if (final_name := names_by_id[self.track_ids[instances[0]]]) != name:
                self.warnings.append(
                    f"The labels of the track {name!r} belong to the track {final_name!r} of "
                    f"{self._recording.name!r}, and were added to it."
                )

    def _score_group(
        self,
        name: str,
        instances: Sequence[HandInstance],
        shape_hand: Handedness | None,
        names: dict[_Candidate, str],
    ) -> list[float]:
        """Return the score of each candidate for the `instances` named `name`. A new track scores 0."""
        hand, is_known_name = _parse_handedness(name), name in names.values()
        underlying = [
            self._find_underlying(self._compute_distances(each)) for each in sample_items(instances)
        ]
        scores = []
        for candidate in self._candidates:
            share = underlying.count(candidate) / len(underlying)
            is_underlying = share >= 0.5
            if is_underlying and shape_hand == candidate.hand == get_opposite(hand):
                score = 20.0  # The position and the shape agree that the name is wrong.
            elif names[candidate] == name:
                score = 10.0 if candidate.is_fixed else 1.5
            elif candidate.is_fixed and candidate.hand != hand:
                is_outdated_name = self._is_export and not is_known_name and shape_hand != hand
                score = 0.0 if is_underlying and is_outdated_name else _FORBIDDEN
            elif not candidate.is_fixed and not candidate.evidence.known_frames:
                score = 0.5 + 0.1 * (name == hand)
            else:
                score = 0.0 if is_underlying else _FORBIDDEN
            scores.append(score + 4 * share)
        return scores

    def _assign_unnamed(self, instances: Sequence[HandInstance]) -> None:
        """Assign `instances` frame by frame, starting with the frames whose handedness is clear."""
        shape_scores = dict(zip(instances, self._score_handedness(instances).tolist(), strict=True))
        confused = self._learn_from_underlying_tracks(shape_scores)
        instances_by_frame = defaultdict(list)
        for instance in instances:
            instances_by_frame[instance.target.frame].append(instance)
        uncertain_frames = set()
        for frame, group in sorted(
            instances_by_frame.items(),
            key=lambda item: (max(abs(shape_scores[i]) for i in item[1]) < 1, item[0]),
        ):
            candidates = list(self._candidates)
            evidence, priors = np.transpose(
                [self._score_instance(each, shape_scores[each], each in confused) for each in group],
                (1, 0, 2),
            )
            columns = _solve_assignment(evidence + priors, np.full(len(group), _NEW_TRACK_SCORE))
            for row, (instance, column) in enumerate(zip(group, columns, strict=True)):
                shape_hand = find_handedness([shape_scores[instance]])
                is_certain = column is not None and evidence[row, column] >= 1
                if column is None:
                    is_certain = shape_hand is not None and all(
                        (each.shape_hand or each.hand) != shape_hand for each in candidates
                    )
                # Unlike an instance in a 2D format, a table's row may have a mistyped frame number.
                is_repeated_row = len(group) > 1 and instance.target.view is None and not instance.name
                if is_repeated_row and not is_certain and (column is None or len(candidates) > 1):
                    raise InputError(
                        f"{group[-1].location} gives frame {frame} a second position, after "
                        f"{group[0].location}. Keep one row for each frame, or name each row's hand in a "
                        "track column."
                    )
                if column is not None and not is_certain and len(candidates) > 1:
                    uncertain_frames.add(frame)
                candidate = (
                    self._add_candidate(shape_hand, instance.location)
                    if column is None
                    else candidates[column]
                )
                candidate.shape_hand = candidate.shape_hand or shape_hand
                if not candidate.is_fixed:
                    candidate.hand = candidate.shape_hand or candidate.hand
                if instance.name:
                    candidate.name_counts[instance.name] += 1
                self._assign(instance, candidate)
        self._warn_of_uncertain_frames(uncertain_frames)

    def _warn_of_uncertain_frames(self, frames: set[int]) -> None:
        if frames:
            self.warnings.append(
                f"The labels of {len(frames)} frames of {self._recording.name!r}, among them "
                f"frame {min(frames)}, lie on no track and were added to the likeliest one. To "
                "choose it, name the track in the file or pass --track."
            )

    def _learn_from_underlying_tracks(self, shape_scores: dict[HandInstance, float]) -> set[HandInstance]:
        """Set each candidate's `shape_hand` and counts from the instances that lie on it.

        Return the instances that lie on a track which, in their frames, follows another track's hand.
        """
        groups: dict[_Candidate, list[HandInstance]] = {candidate: [] for candidate in self._candidates}
        first = self._candidates[0]
        is_undetected = len(groups) == 1 and not (
            first.evidence.known_frames or first.off_track.is_other_hand
        )
        for instance in shape_scores:
            underlying = self._find_underlying(self._compute_distances(instance))
            if candidate := first if is_undetected else underlying:
                groups[candidate].append(instance)
        for candidate, group in groups.items():
            scores = [shape_scores[instance] for instance in group]
            shown_hands = {find_handedness([score]) for score in scores}
            # A stored handedness yields only to labels that all contradict it.
            is_confirmed = candidate.hand in shown_hands
            hand = candidate.hand if is_confirmed else find_handedness(scores)
            candidate.shape_hand = candidate.shape_hand or hand or candidate.evidence.stored_hand
        confused: set[HandInstance] = set()
        for candidate, group in groups.items():
            frames = {instance.target.frame for instance in group}
            if (
                candidate.shape_hand
                and candidate.hand == get_opposite(candidate.shape_hand)
                and not candidate.label_count
                and any(
                    other.hand == other.shape_hand == candidate.shape_hand
                    and frames.isdisjoint(instance.target.frame for instance in other_group)
                    for other, other_group in groups.items()
                )
            ):
                confused.update(group)
                candidate.shape_hand = candidate.hand
            elif not is_undetected:
                candidate.label_count += len(group)
                candidate.name_counts.update(instance.name for instance in group if instance.name)
        return confused

    def _score_instance(
        self, instance: HandInstance, shape_score: float, ignore_position: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return for each candidate the evidence in the frame of `instance`, and the prior from others."""
        distances = np.inf if ignore_position else self._compute_distances(instance)
        evidence = np.zeros(len(self._candidates))
        evidence += _POSITION_WEIGHT * np.clip(1 - distances / (2 * MAX_TRACK_DISTANCE_MM), 0, 1)
        priors = np.zeros(len(self._candidates))
        label_count = sum(each.label_count for each in self._candidates)
        name_count = sum(each.name_counts[instance.name or ""] for each in self._candidates)
        for column, candidate in enumerate(self._candidates):
            sign = {"left": -1, "right": 1, None: 0}[candidate.shape_hand or candidate.hand]
            if candidate.shape_hand:
                evidence[column] += _HANDEDNESS_WEIGHT * sign * shape_score
            else:
                priors[column] += _DETECTED_HANDEDNESS_WEIGHT * sign * np.clip(shape_score, -1, 1)
            if candidate.off_track.is_other_hand and instance in candidate.off_track.instances:
                evidence[column] += _OTHER_HAND_SCORE
            if instance.name and (count := candidate.name_counts[instance.name]):
                evidence[column] += _NAME_WEIGHT * count / name_count
            elif instance.name and candidate.name_counts:
                priors[column] += _OTHER_NAME_SCORE
            if len(self._candidates) > 1:
                distance = instance.compute_distance(
                    candidate.evidence.get_nearest_joints(instance.target.frame)
                )
                priors[column] += _CONTINUITY_WEIGHT * np.fmax(1 - distance / _CONTINUITY_RANGE_MM, 0)
                priors[column] += _LABEL_SHARE_WEIGHT * candidate.label_count / max(label_count, 1)
        return evidence, priors


def _parse_handedness(name: str) -> Handedness:
    return "left" if name.startswith("left") else "right"


def _solve_assignment(scores: FloatArray, new_scores: FloatArray) -> list[int | None]:
    """Return distinct columns of `scores` (N, T) with the greatest sum; None selects `new_scores` (N,)."""
    row_count, column_count = scores.shape
    all_scores = np.hstack([scores, np.where(np.eye(row_count), new_scores, _FORBIDDEN)])
    if row_count == 1:
        columns = all_scores.argmax(1)
    else:
        from scipy.optimize import linear_sum_assignment

        columns = linear_sum_assignment(all_scores, maximize=True)[1]
    return [column if column < column_count else None for column in columns.tolist()]
