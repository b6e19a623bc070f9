"""User labels, stored as an append-only log of edits."""

import json
import math
import sqlite3
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, get_args

from labeltool.store import codec, heads, track_log
from labeltool.store.backups import Backups
from labeltool.store.database import CORRUPTION_MESSAGE, Database, append_edit, get_edit_microseconds
from labeltool.store.label import FrameId, InstanceId, Label, LabelState
from labeltool.store.limits import check_name
from labeltool.store.recording import Recording, Recordings
from labeltool.store.track import FIRST_TRACK_ID
from labeltool.store.track_changes import IS_IMPORT_SQL, TrackChange, TrackJournal, encode_changes
from labeltool.store.track_log import TRACK_EDIT_KIND, TrackEdit, TrackPresence, TrackSwap
from labeltool_datasets.errors import InputError

_SELECT_CURRENT_LABELS = """SELECT frame, track, annotator, versions.state, versions.seconds, body
             FROM heads JOIN versions USING (recording, frame, track, annotator, edit)"""
_SELECT_CURRENT_LABEL = f"{_SELECT_CURRENT_LABELS} WHERE {heads.MATCHES_KEY_SQL}"
_SELECT_INVALID_HEADS = f"""SELECT 1 FROM heads WHERE recording = ?
             AND NOT (frame BETWEEN 0 AND ? AND typeof(frame) = 'integer' AND typeof(track) = 'integer'
                      AND state IN {get_args(LabelState)})"""
_SELECT_VERSION = f"""SELECT frame, track, annotator, state, seconds, body FROM versions
              WHERE {heads.MATCHES_KEY_SQL} AND edit = ?"""
_DELETION_ROW = (None, None, None)
_IS_EDIT_ACTIVE = heads.IS_ACTIVE_SQL.format(edit="edits.id")
_UNDOABLE_KINDS = ("put", TRACK_EDIT_KIND)
_READ_BATCH_SIZE = 512


class LabelSummary(NamedTuple):
    """A current label without its joints, which is much faster to read."""

    recording: str
    frame: int
    annotator: str
    state: LabelState
    seconds: float
    edit_id: str
    """The id of the edit that created it; later edits have greater ids."""
    is_forked: bool
    """Whether a merge left a concurrent version by the same annotator."""
    track: int = FIRST_TRACK_ID

    @property
    def instance_id(self) -> InstanceId:
        return self.recording, self.frame, self.track


class LabelVersion(NamedTuple):
    """One version in a frame's history."""

    time: datetime
    author: str
    annotator: str
    label: Label | None
    """None for a deletion."""
    undone: bool


class RevertedEdit(NamedTuple):
    """An edit that has just been undone or redone."""

    instances: list[InstanceId]
    """The instances whose labels changed."""
    track_edit: TrackEdit | None
    """None for an edit of labels alone."""
    is_active: bool
    """True after a redo."""


class LabelLog:
    """Each call that changes labels is one edit: atomic, durable when it returns, and undoable."""

    def __init__(
        self, database: Database, recordings: Recordings, joint_ids: Mapping[str, str], backups: Backups
    ) -> None:
        self._database, self._recordings, self._backups = database, recordings, backups
        self._joint_ids, self._track_journal = joint_ids, TrackJournal(database, recordings)
        self._joint_names = {joint_id: name for name, joint_id in joint_ids.items()}

    @property
    def revision(self) -> int:
        """A counter that increases with each edit by any process."""
        return int(self._query("SELECT coalesce(max(rowid), 0) FROM edits")[0][0])

    def put(self, labels: Iterable[Label], author: str | None = None, detail: str | None = None) -> None:
        """Save labels as one edit, replacing those of the same frame, track and annotator.

        Parameters
        ----------
        labels
            The labels to save.
        author
            The annotator who can undo the edit. Default: the annotator of the first label.
        detail
            JSON to store with the edit, from `encode_prior_prediction`.
        """
        rows = dict(map(self._encode_row, labels))
        if rows:
            self._append_put(author or next(iter(rows))[3], rows, detail)

    def put_import(
        self, annotator: str, get_labels: Callable[[], Iterable[Label]], changes: Sequence[TrackChange] = ()
    ) -> None:
        """Save the result of `get_labels` and the tracks' `changes` as one edit, for `undo_import`.

        `get_labels` runs under the write lock, so the labels that it reads stay current until the edit.
        """
        added_tracks = {(change.recording_key, change.track) for change in changes if change.is_added}
        with self._track_journal.open_transaction() as connection:
            rows = dict(self._encode_row(label, added_tracks) for label in get_labels())
            self._insert_edit(connection, annotator, "put", rows, encode_changes(changes))
        self._backups.record_edit()

    def undo_import(self, annotator: str) -> list[FrameId]:
        """Undo the latest `put_import` of `annotator`; return its frames, or [] if there is none."""
        return _list_frames(self._undo_latest(annotator, f"kind = 'put' AND {IS_IMPORT_SQL}"))

    def put_track_presence(self, edit: TrackPresence, author: str) -> None:
        """Remove, add or restore a track, as one edit. The labels of a removed track are kept, but hidden."""
        with self._database.open_transaction() as connection:
            self._insert_edit(connection, author, TRACK_EDIT_KIND, {}, track_log.encode_track_edit(edit))
            track_log.update_manifest(connection, self._recordings, edit, is_active=True)
        self._backups.record_edit()

    def put_track_swap(self, swap: TrackSwap, author: str, get_hints: Callable[[], Iterable[Label]]) -> None:
        """Move every annotator's labels in `swap` to the other track and save `get_hints()`, as one edit.

        `get_hints` runs under the write lock, before the labels move.
        """
        key = swap.recording_key
        sql = f"{_SELECT_CURRENT_LABELS} WHERE recording = ? AND frame BETWEEN ? AND ? AND track IN (?, ?)"
        with self._database.open_transaction() as connection:
            current = connection.execute(sql, (key, swap.start, swap.stop - 1, *swap.tracks)).fetchall()
            rows: dict[heads.LabelKey, tuple[Any, ...]] = {
                (key, frame, track, annotator): _DELETION_ROW for frame, track, annotator, *_ in current
            }
            for frame, track, annotator, *version in current:
                rows[key, frame, swap.get_other_track(track), annotator] = tuple(version)
            rows.update(map(self._encode_row, get_hints()))
            self._insert_edit(connection, author, TRACK_EDIT_KIND, rows, track_log.encode_track_edit(swap))
            track_log.update_manifest(connection, self._recordings, swap, is_active=True)
        self._backups.record_edit()

    def update_removed_tracks(self) -> None:
        """Apply to the recordings' manifests the removals and restorations that a merge added to the log."""
        with self._database.open_transaction() as connection:
            track_log.update_removed_tracks(connection, self._recordings, keep_one_track=False)

    def put_if_unchanged(
        self, label: Label, expected: Label | None, author: str, detail: str | None = None
    ) -> Label | None:
        """Save `label` as `put` does, unless the label that it replaces has changed since it was read.

        Parameters
        ----------
        label
            The label to save.
        expected
            The result of `get` that `label` is based on.
        author, detail
            As for `put`.

        Returns
        -------
        Label or None
            The label as `get` now returns it, or None if nothing was saved.
        """
        key, row = self._encode_row(label)
        with self._database.open_transaction() as connection:
            current_row = connection.execute(_SELECT_CURRENT_LABEL, key).fetchone()
            if (current_row and self._decode_row(label.recording, current_row)) != expected:
                return None
            self._insert_edit(connection, author, "put", {key: row}, detail)
        self._backups.record_edit()
        return self._decode_row(label.recording, (*key[1:], *row))

    def resolve_conflict(self, label: Label, author: str) -> None:
        """Make `label` the only label of its frame and track, as an edit that `author` can undo."""
        key, row = self._encode_row(label)
        others = self.get_frame_labels(*label.instance_id)
        deletions = {(*key[:3], other.annotator): _DELETION_ROW for other in others}
        self._append_put(author, deletions | {key: row})

    def delete(
        self,
        recording: str,
        frame: int,
        annotator: str,
        author: str | None = None,
        track: int = FIRST_TRACK_ID,
    ) -> None:
        """Delete one annotator's label of a frame, as one edit. Its history is kept.

        Parameters
        ----------
        recording
            The recording's name.
        frame
            The frame index.
        annotator
            The name of the label's annotator.
        author
            The annotator who can undo the edit. Default: `annotator`.
        track
            The track's ID. Default: the first track.
        """
        self._recordings[recording].check_track(track)
        key = self._make_key(recording, frame, track, annotator)
        self._append_put(author or annotator, {key: _DELETION_ROW})

    def get(self, recording: str, frame: int, annotator: str, track: int = FIRST_TRACK_ID) -> Label | None:
        """Return one annotator's current label of a frame.

        Parameters
        ----------
        recording
            The recording's name.
        frame
            The frame index.
        annotator
            The name of the label's annotator.
        track
            The track's ID. Default: the first track.

        Returns
        -------
        Label or None
            The label in any state, or None if there is none.
        """
        labels = self.get_frame_labels(recording, frame, track)
        return next((label for label in labels if label.annotator == annotator), None)

    def get_frame_labels(self, recording: str, frame: int, track: int = FIRST_TRACK_ID) -> list[Label]:
        """Return every annotator's current label of `track` in `frame`."""
        (labels,) = self.iterate_frame_labels([(recording, frame, track)])
        return labels

    def iterate_frame_labels(self, instances: Iterable[InstanceId]) -> Iterator[list[Label]]:
        """Yield `get_frame_labels` for each of `instances`; one connection is several times faster."""
        sql = f"{_SELECT_CURRENT_LABELS} WHERE recording = ? AND frame = ? AND track = ? ORDER BY annotator"
        with self._database.connect() as connection:
            for name, frame, track in instances:
                values = self._recordings[name].key, int(frame), int(track)
                yield [self._decode_row(name, row) for row in connection.execute(sql, values).fetchall()]

    def all(self, recording: str | None = None, track: int | None = None) -> list[Label]:
        """Return the current labels, including drafts.

        Parameters
        ----------
        recording
            The recording's name. Default: all recordings.
        track
            The track's ID. Default: all tracks that are not removed.

        Returns
        -------
        list[Label]
            Labels ordered by recording, frame, track and annotator.
        """
        return [
            self._decode_row(name, row)
            for name, row in self._query_by_recording(_SELECT_CURRENT_LABELS, recording, track)
        ]

    def list_summaries(self, recording: str | None = None, track: int | None = None) -> list[LabelSummary]:
        """Return the summaries of the labels that `all` returns, without reading joints."""
        select = "SELECT frame, annotator, state, seconds, edit, forked = 1, track FROM heads"
        return [
            LabelSummary._make((name, *row))
            for name, row in self._query_by_recording(select, recording, track)
        ]

    def read(self, summaries: Sequence[LabelSummary]) -> Iterator[Label]:
        """Yield the label versions that `summaries` refer to, even if edited since, reading in batches."""
        for start in range(0, len(summaries), _READ_BATCH_SIZE):
            batch = summaries[start : start + _READ_BATCH_SIZE]
            keys = [
                (*self._make_key(*summary.instance_id, summary.annotator), summary.edit_id)
                for summary in batch
            ]
            with self._database.connect() as connection:
                connection.execute("BEGIN")
                rows = [connection.execute(_SELECT_VERSION, key).fetchone() for key in keys]
                if None in rows:
                    raise sqlite3.DatabaseError("its current labels do not match its history")
            yield from map(self._decode_row, (summary.recording for summary in batch), rows, strict=True)

    def count_labeled_frames(self) -> dict[str, int]:
        """Return, by recording, the number of frames with a confirmed label or a draft with joints."""
        sql = """SELECT count(DISTINCT frame) FROM heads WHERE recording = ? AND {tracks}
                 AND (state = 'confirmed' OR state = 'draft' AND NOT (
                     SELECT instr(body, '"joints":{{}}') FROM versions
                     WHERE (recording, frame, track, annotator, edit)
                         = (heads.recording, heads.frame, heads.track, heads.annotator, heads.edit)
                 ))"""
        with self._database.connect() as connection:
            return {
                name: connection.execute(
                    sql.format(tracks=_exclude_removed_tracks(each)), [each.key]
                ).fetchone()[0]
                for name, each in self._recordings.items()
            }

    def get_clicked_cameras(self, recording: str) -> set[str]:
        """Return the cameras with clicks in any label version, since undo and redo can restore each one."""
        sql = """SELECT DISTINCT json_extract(click.value, '$[0]')
                 FROM versions, json_each(body, '$.joints') AS joint,
                     json_each(joint.value, '$.clicks') AS click
                 WHERE recording = ?"""
        return {camera for (camera,) in self._query(sql, self._recordings[recording].key)}

    def count_orphaned_labels(self) -> dict[tuple[str, int], int]:
        """Return the label count of each (recording key, track ID) that is not in the project."""
        counts = self._query("SELECT recording, track, count(*) FROM heads GROUP BY recording, track")
        known_tracks = self._recordings.get_track_keys()
        return {(key, track): count for key, track, count in counts if (key, track) not in known_tracks}

    def get_history(self, recording: str, frame: int, track: int = FIRST_TRACK_ID) -> list[LabelVersion]:
        """Return all versions of the labels of `track` in `frame`, oldest first."""
        rows = self._query(
            f"""SELECT frame, track, annotator, state, seconds, body, id, author, {_IS_EDIT_ACTIVE}
                FROM versions JOIN edits ON id = edit WHERE recording = ? AND frame = ? AND track = ?
                ORDER BY id, annotator""",
            self._recordings[recording].key,
            int(frame),
            int(track),
        )
        return [
            LabelVersion(
                time=datetime.fromtimestamp(get_edit_microseconds(edit) / 1e6, UTC),
                author=author,
                annotator=row[2],
                label=self._decode_row(recording, row) if row[3] else None,
                undone=not is_active,
            )
            for *row, edit, author, is_active in rows
        ]

    def get_conflicting_versions(
        self, recording: str, frame: int, annotator: str, track: int = FIRST_TRACK_ID
    ) -> list[Label]:
        """Return the concurrent versions of a label from different project copies, the current one first."""
        key = self._make_key(recording, frame, track, annotator)
        with self._database.connect() as connection:
            edit_ids = [leaf.edit_id for leaf in heads.find_leaf_versions(connection, key) if leaf.state]
            rows = [connection.execute(_SELECT_VERSION, (*key, edit)).fetchone() for edit in edit_ids]
        return [self._decode_row(recording, row) for row in rows]

    def undo(self, annotator: str) -> list[FrameId]:
        """Undo an annotator's latest edit that is not yet undone.

        Parameters
        ----------
        annotator
            The author of the edit.

        Returns
        -------
        list[tuple[str, int]]
            The recording name and frame index of each affected frame; empty if there is nothing to undo.
        """
        return _list_frames(self.undo_edit(annotator))

    def redo(self, annotator: str) -> list[FrameId]:
        """Redo the edit that an annotator undid last, unless they have made another edit since.

        Parameters
        ----------
        annotator
            The author of the edit.

        Returns
        -------
        list[tuple[str, int]]
            The recording name and frame index of each affected frame; empty if there is nothing to redo.
        """
        return _list_frames(self.redo_edit(annotator))

    def undo_edit(self, annotator: str, tracks_only: bool = False) -> RevertedEdit | None:
        """Do `undo`, and return the edit or None. With `tracks_only`, undo the latest edit of tracks."""
        return self._undo_latest(
            annotator, f"kind = '{TRACK_EDIT_KIND}'" if tracks_only else f"kind IN {_UNDOABLE_KINDS}"
        )

    def redo_edit(self, annotator: str) -> RevertedEdit | None:
        """Do `redo`, and return the edit or None."""
        return self._append_undo_or_redo(
            annotator,
            "redo",
            f"""SELECT target FROM edits WHERE author = :author AND kind = 'undo'
                AND id > (SELECT max(id) FROM edits WHERE author = :author AND kind IN {_UNDOABLE_KINDS})
                AND NOT {heads.IS_ACTIVE_SQL.format(edit="edits.target")} ORDER BY id DESC""",
        )

    def _undo_latest(self, author: str, condition: str) -> RevertedEdit | None:
        return self._append_undo_or_redo(
            author,
            "undo",
            f"""SELECT id FROM edits WHERE author = :author AND {condition}
                AND {_IS_EDIT_ACTIVE} ORDER BY id DESC""",
        )

    def _make_key(self, recording: str, frame: int, track: int, annotator: str) -> heads.LabelKey:
        return self._recordings[recording].key, int(frame), int(track), annotator

    def _encode_row(
        self, label: Label, added_tracks: Container[tuple[str, int]] = ()
    ) -> tuple[heads.LabelKey, tuple[Any, ...]]:
        recording = self._recordings[label.recording]
        if (recording.key, label.track) not in added_tracks:
            recording.check_track(label.track)
        body = codec.encode_label(label, recording, self._joint_ids)
        seconds = float(label.seconds) if math.isfinite(label.seconds) else 0.0
        return self._make_key(*label.instance_id, label.annotator), (label.state, seconds, body)

    def _append_put(
        self, author: str, rows: Mapping[heads.LabelKey, tuple[Any, ...]], detail: str | None = None
    ) -> None:
        with self._database.open_transaction() as connection:
            self._insert_edit(connection, author, "put", rows, detail)
        self._backups.record_edit()

    def _insert_edit(
        self,
        connection: sqlite3.Connection,
        author: str,
        kind: str,
        rows: Mapping[heads.LabelKey, tuple[Any, ...]],
        detail: str | None,
    ) -> None:
        check_name(author, "an annotator")
        edit, names = (
            append_edit(connection, author, kind, detail=detail),
            self._recordings.get_names_by_key(),
        )
        for recording_key in {key[0] for key in rows}:
            if self._recordings.get_tombstone_path(recording_key).exists():
                raise InputError(
                    f"Another program has removed {names[recording_key]!r} or imported it again, so the "
                    "labels were not saved. Open the project again."
                )
        for recording_key, track_id in {(key[0], key[2]) for key, row in rows.items() if row[0]}:
            if track_id in self._recordings[names[recording_key]].read_removed_track_ids():
                raise InputError(
                    f"Track {track_id} of {names[recording_key]!r} has been removed, so the labels were not "
                    "saved. Label another track, or restore it with `labeltool track restore`."
                )
        for key, (state, seconds, body) in rows.items():
            parents = [leaf.edit_id for leaf in heads.find_leaf_versions(connection, key)]
            # A swap moves whole labels, and the previous version is that of another hand.
            is_update = kind == "put" and body and parents
            if is_update and (previous := connection.execute(_SELECT_CURRENT_LABEL, key).fetchone()):
                recording = self._recordings[names[key[0]]]
                body = codec.retain_unknown_joints(body, previous[-1], self._joint_names, recording, key[1])
            connection.execute(
                "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*key, edit, json.dumps(parents), state, seconds, body),
            )
        heads.refresh_heads(connection, rows)

    def _append_undo_or_redo(self, author: str, kind: str, target_query: str) -> RevertedEdit | None:
        with self._track_journal.open_transaction() as connection:
            target = connection.execute(f"{target_query} LIMIT 1", {"author": author}).fetchone()
            if target is None:
                return None
            keys = heads.get_edited_keys(connection, target[0])
            track_edits = [
                each.edit for each in track_log.read_track_edits(connection) if each.edit_id == target[0]
            ]
            for recording_key in {each[0] for each in (*keys, *track_edits)}:
                if self._recordings.get_tombstone_path(recording_key).exists():
                    raise InputError(
                        f"Cannot {kind} this edit of {author!r}: its recording ({recording_key}) has been "
                        "removed, or imported again with other frames or views. Nothing was changed. "
                        "Restore a removed recording with `labeltool remove --undo`; otherwise correct the "
                        "labels in the editor, or import corrected ones."
                    )
            for track_edit in track_edits:
                if isinstance(track_edit, TrackSwap):
                    track_log.check_swap_is_reversible(connection, target[0], track_edit, kind)
            append_edit(connection, author, kind, target[0])
            heads.refresh_heads(connection, keys)
            for track_edit in track_edits:
                track_log.update_manifest(connection, self._recordings, track_edit, kind == "redo")
        self._backups.record_edit()
        names = self._recordings.get_names_by_key()
        instances = dict.fromkeys((names[key], frame, track) for key, frame, track, _ in keys if key in names)
        return RevertedEdit(list(instances), track_edits[0] if track_edits else None, kind == "redo")

    def _query_by_recording(
        self, select: str, recording: str | None, track: int | None
    ) -> list[tuple[str, Any]]:
        names = list(self._recordings) if recording is None else [recording]
        with self._database.connect() as connection:
            connection.execute("BEGIN")  # one snapshot for all recordings
            rows: list[tuple[str, Any]] = []
            for target in [self._recordings[name] for name in names]:
                if connection.execute(_SELECT_INVALID_HEADS, [target.key, target.frame_count - 1]).fetchall():
                    raise sqlite3.DatabaseError(
                        f"a label of {target.name!r} has no valid frame, track or state"
                    )
                condition = _exclude_removed_tracks(target) if track is None else f"track = {int(track)}"
                sql = f"{select} WHERE recording = ? AND {condition} ORDER BY frame, track, annotator"
                rows += [(target.name, row) for row in connection.execute(sql, [target.key])]
            return rows

    def _query(self, sql: str, *values: Any) -> list[Any]:
        with self._database.connect() as connection:
            return connection.execute(sql, values).fetchall()

    def _decode_row(self, recording: str, row: Sequence[Any]) -> Label:
        frame, track, annotator, state, seconds, body = row
        try:
            joints, hint = codec.decode_label(body, self._joint_names, self._recordings[recording], frame)
        except codec.DECODING_ERRORS as error:
            raise InputError(
                f"{self._database.path}: a label of frame {frame} of {recording!r} cannot be read. "
                f"{CORRUPTION_MESSAGE}"
            ) from error
        return Label(recording, frame, annotator, joints, state, hint, seconds, track)


def _exclude_removed_tracks(recording: Recording) -> str:
    """Return an SQL condition that is false for the labels of the removed tracks of `recording`."""
    return f"track NOT IN ({', '.join(map(str, recording.read_removed_track_ids()))})"


def _list_frames(edit: RevertedEdit | None) -> list[FrameId]:
    return list(dict.fromkeys((name, frame) for name, frame, _ in edit.instances)) if edit else []
