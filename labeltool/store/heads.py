"""The current version of each label. It depends only on the set of edits, so merges are commutative."""

import json
import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from labeltool.store.database import DatabaseRow

LabelKey = tuple[str, int, int, str]
"""A recording's key, a frame, a track ID and an annotator."""
MATCHES_KEY_SQL = "recording = ? AND frame = ? AND track = ? AND annotator = ?"

IS_ACTIVE_SQL = """coalesce((SELECT later.kind FROM edits AS later WHERE later.target = {edit}
                        ORDER BY later.id DESC LIMIT 1), 'redo') = 'redo'"""
"""SQL condition that is true unless the latest edit that targets `{edit}` is an undo."""


class LeafVersion(NamedTuple):
    edit_id: str
    state: str | None
    seconds: float | None


def find_leaf_versions(connection: sqlite3.Connection, key: LabelKey) -> list[LeafVersion]:
    """Return the active, unreplaced versions of `key`, newest first. Only a merge produces several."""
    rows = connection.execute(
        f"""SELECT edit, state, seconds, parents, {IS_ACTIVE_SQL.format(edit="versions.edit")} FROM versions
            WHERE {MATCHES_KEY_SQL} ORDER BY edit DESC""",
        key,
    ).fetchall()
    replaced: set[str] = set()
    # A version replaces all its ancestors, also through an undone one. Ancestors have smaller ids.
    for edit, _, _, parents, is_active in rows:
        if is_active or edit in replaced:
            replaced.update(json.loads(parents))
    return [
        LeafVersion(edit, state, seconds)
        for edit, state, seconds, _, is_active in rows
        if is_active and edit not in replaced
    ]


def get_edited_keys(connection: sqlite3.Connection, edit: str | None) -> list[LabelKey]:
    sql = "SELECT recording, frame, track, annotator FROM versions WHERE edit = ? ORDER BY rowid"
    return connection.execute(sql, (edit,)).fetchall()


def refresh_heads(connection: sqlite3.Connection, keys: Iterable[LabelKey]) -> None:
    """Update the `heads` table, a cache of the newest leaf versions, for `keys`."""
    for key in keys:
        connection.execute(f"DELETE FROM heads WHERE {MATCHES_KEY_SQL}", key)
        if head := _compute_head_row(connection, key):
            connection.execute("INSERT INTO heads VALUES (?, ?, ?, ?, ?, ?, ?, ?)", head)


def are_heads_current(connection: sqlite3.Connection) -> bool:
    """Return whether the `heads` table equals what `refresh_heads` would write."""
    keys = connection.execute("SELECT DISTINCT recording, frame, track, annotator FROM versions").fetchall()
    expected_rows = {_compute_head_row(connection, key) for key in keys} - {None}
    return set(connection.execute("SELECT * FROM heads")) == expected_rows


def _compute_head_row(connection: sqlite3.Connection, key: LabelKey) -> DatabaseRow | None:
    leaves = find_leaf_versions(connection, key)
    # A label takes precedence over its deletion in another copy.
    return next(((*key, *leaf, len(leaves) > 1) for leaf in leaves if leaf.state), None)
