"""The changes that make a restored gateway.db safe to start on."""

import contextlib
import json
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hermes_gateway.store import cron, state
from hermes_gateway.store.schema import Write, connect, transact
from hermes_gateway.store.sqlite import snapshot

PARKED_REASON = "it was unfinished when the backup was made, and may have been dealt with since"
#: Durable hooks skip an `event_id` that they have seen, so those given out after the backup are passed over.
_EVENT_ID_GAP = 100_000
_LAST_EVENT_ID = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'"
_POSITIONS = "owner GLOB 'platform:*' AND key GLOB '*:position'"


class ReplacedDatabase(Struct):
    """What the database that is being replaced knows of the time since the backup."""

    #: The keys of accepted messages, which a platform may deliver again.
    seen: list[tuple[str, int]] = []
    last_event_id: int = 0
    #: How many messages and replies it has yet to deal with.
    unfinished: int = 0
    #: Rows of `state` that say how far each platform's history has been read.
    positions: list[tuple[str, str, bytes]] = []
    #: How far each job has come, by its id.
    job_progress: dict[str, Any] = {}


def read_replaced(path: Path) -> ReplacedDatabase:
    """Read the database that a restore replaces. The result is empty if that is missing or damaged."""
    unfinished = """SELECT (SELECT count(*) FROM inbox WHERE NOT parked)
        + (SELECT count(*) FROM outbox WHERE parked IS NULL)"""
    try:
        with contextlib.closing(snapshot.open_read_only(path)) as connection:
            return ReplacedDatabase(
                # The key of an `outbox retry` would keep the restored message from being tried again.
                connection.execute("SELECT key, at FROM seen WHERE key NOT GLOB '*:retry:*'").fetchall(),
                connection.execute(_LAST_EVENT_ID).fetchone()[0],
                connection.execute(unfinished).fetchone()[0],
                connection.execute(f"SELECT * FROM state WHERE {_POSITIONS}").fetchall(),
                state.get_all(connection, cron.PROGRESS),
            )
    except (sqlite3.Error, ValueError):
        return ReplacedDatabase()


def close_questions() -> list[Write]:
    """Return the writes that drop all open questions, since their turns will not go on."""
    return [
        ("DELETE FROM approval_requests", [()]),
        (
            "DELETE FROM outbox WHERE json_extract(CAST(body AS TEXT), '$.origin') IN (?, ?)",
            [("approval", "question")],
        ),
    ]


def park_everything(connection: sqlite3.Connection) -> list[Write]:
    """Return the writes that park every unfinished message and reply until the operator retries it."""
    waiting = {item_id for (item_id,) in connection.execute("SELECT id FROM inbox WHERE NOT parked")}
    return [
        state.put("restore", "parked", sorted(waiting | parked_by_restore(connection))),
        ("UPDATE inbox SET parked = 1", [()]),
        ("UPDATE outbox SET parked = ? WHERE parked IS NULL", [(PARKED_REASON,)]),
        ("UPDATE dead_letters SET retry = 0", [()]),
        # Background work cannot be retried piece by piece.
        ("DELETE FROM inbox WHERE json_extract(CAST(body AS TEXT), '$.child') IS NOT NULL", [()]),
        ("DELETE FROM state WHERE owner IN ('previews', 'delegations', 'on_restart')", [()]),
    ]


def parked_by_restore(connection: sqlite3.Connection) -> set[int]:
    """Return the ids of the incoming messages that a restore has parked."""
    return set(state.get(connection, "restore", "parked") or ())


def continue_after(
    connection: sqlite3.Connection, replaced: ReplacedDatabase, present_positions: Mapping[str, object]
) -> list[Write]:
    """Keep what came after the backup from being taken in again, and its ids from being used again.

    The platforms in `present_positions` read missed messages from history, and those since the backup may
    have been answered. The replaced database knows which were, if it is no older than the backup. Otherwise
    each platform reads on from the position that is given for it.
    """
    (last_event_id,) = connection.execute(_LAST_EVENT_ID).fetchone()
    present = {f"platform:{name}": msgspec.json.encode(at) for name, at in present_positions.items()}
    known = replaced.positions if replaced.last_event_id >= last_event_id else []
    return [
        ("INSERT OR IGNORE INTO seen VALUES (?, ?)", replaced.seen),
        ("DELETE FROM sqlite_sequence WHERE name = 'events'", [()]),
        (
            "INSERT INTO sqlite_sequence VALUES ('events', ?)",
            [(max(last_event_id + _EVENT_ID_GAP, replaced.last_event_id),)],
        ),
        (f"UPDATE state SET value = ?2 WHERE owner = ?1 AND {_POSITIONS}", list(present.items())),
        ("REPLACE INTO state VALUES (?, ?, ?)", [row for row in known if row[0] in present]),
        # The gateway was running when the backup was made, which the next start would take for a crash.
        state.put("gateway", "starts", None),
    ]


def events_owed(connection: sqlite3.Connection) -> list[tuple[str, int]]:
    """Return the durable extensions that are behind, each with the number of events after its cursor."""
    query = """SELECT extension, count(*) FROM cursors JOIN events ON events.id > cursors.event_id
        GROUP BY extension"""
    return connection.execute(query).fetchall()


def move_uploads(database: Path, old_folder: str, new_folder: str) -> None:
    """Correct the absolute paths of the files in unsent replies, since the home folder may have moved."""
    old, new = (json.dumps(folder, ensure_ascii=False)[:-1] for folder in (old_folder, new_folder))
    statement = """UPDATE outbox SET body = CAST(replace(CAST(body AS TEXT), ?1, ?2) AS BLOB),
        parts = CAST(replace(CAST(parts AS TEXT), ?1, ?2) AS BLOB)"""
    with contextlib.closing(connect(database)) as connection:
        transact(connection, [(statement, [(old, new)])])
