"""The labeling queue: the frames to label, in order, and their assignees."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain

from labeltool.store.database import Database, generate_edit_id
from labeltool.store.label import FrameId, InstanceId
from labeltool.store.limits import check_name
from labeltool.store.recording import Recordings
from labeltool_datasets.errors import InputError


class FrameQueue:
    def __init__(self, database: Database, recordings: Recordings) -> None:
        self._database, self._recordings = database, recordings

    def extend(self, frames: Iterable[FrameId]) -> None:
        """Append `frames` to the queue. A frame that is already queued keeps its position."""
        rows = [self._encode_frame_id(frame) for frame in frames]
        with self._database.open_transaction() as connection:
            (last_position,) = connection.execute("SELECT coalesce(max(position), 0) FROM queue").fetchone()
            # Positions are timestamps, so batches queued in different copies stay contiguous after a merge.
            start = max(last_position + 1, time.time_ns() // 1000)
            connection.executemany(
                "INSERT OR IGNORE INTO queue (recording, frame, position) VALUES (?, ?, ?)",
                [(*row, start + index) for index, row in enumerate(rows)],
            )

    def assign(self, assignees: Mapping[FrameId, Sequence[str]]) -> None:
        """Set the `assignees` of queued frames. An empty list means any annotator."""
        for name in {name for names in assignees.values() for name in names}:
            check_name(name, "an annotator")
        with self._database.open_transaction() as connection:
            assignment = generate_edit_id(
                connection.execute("SELECT max(assignment) FROM queue").fetchone()[0]
            )
            connection.executemany(
                "UPDATE queue SET assignment = ?, assignees = ? WHERE recording = ? AND frame = ?",
                [
                    (assignment, json.dumps(sorted(names)), *self._encode_frame_id(frame))
                    for frame, names in assignees.items()
                ],
            )

    def get_assignments(self) -> dict[FrameId, list[str]]:
        """Return the assignees of every frame that was ever queued, in queue order."""
        names = self._recordings.get_names_by_key()
        with self._database.connect() as connection:
            sql = "SELECT recording, frame, assignees FROM queue ORDER BY position, 1, 2"
            rows = [row for row in connection.execute(sql) if row[0] in names]
            try:
                assignees_by_json = {text: list(json.loads(text)) for text in {row[2] for row in rows}}
                for key, frame, _ in rows:
                    self._recordings[names[key]].check_frame(frame)
                for name in chain(*assignees_by_json.values()):
                    check_name(name, "an annotator")
            except (InputError, ValueError, TypeError, AttributeError, RecursionError) as error:
                raise sqlite3.DatabaseError("its queue cannot be read") from error
        return {(names[key], frame): list(assignees_by_json[text]) for key, frame, text in rows}

    def get_pending_frames(self, annotator: str | None = None) -> list[FrameId]:
        """Return the unfinished frames of `annotator` (default: of anyone), in queue order.

        A frame is finished once every track in it is confirmed, skipped or marked as having no hand by each
        of its assignees, or by any annotator if it has no assignees.
        """
        names = self._recordings.get_names_by_key()
        finished_by: defaultdict[InstanceId, set[str]] = defaultdict(set)
        with self._database.connect() as connection:
            sql = """SELECT recording, frame, track, annotator
                     FROM queue CROSS JOIN heads USING (recording, frame) WHERE state != 'draft'"""
            for key, frame, track, name in connection.execute(sql):
                finished_by[names.get(key, ""), frame, track].add(name)
        get_tracks = cache(lambda name: self._recordings[name].tracks)

        def is_pending(frame: FrameId, assignees: list[str]) -> bool:
            annotators_by_track = [finished_by[*frame, track.id] for track in get_tracks(frame[0])]
            if not assignees:
                return not all(annotators_by_track)
            remaining = set(assignees) - set.intersection(*annotators_by_track)
            return bool(remaining) if annotator is None else annotator in remaining

        return [frame for frame, assignees in self.get_assignments().items() if is_pending(frame, assignees)]

    def _encode_frame_id(self, frame: FrameId) -> tuple[str, int]:
        recording = self._recordings[frame[0]]
        recording.check_frame(frame[1])
        return recording.key, int(frame[1])
