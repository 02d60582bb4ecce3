"""Where each durable extension stands in the event log, and the events that it set aside."""

import sqlite3
from collections.abc import Container, Iterable

from msgspec import Struct, structs

from hermes_gateway.store.schema import Write


class Cursor(Struct, frozen=True):
    """The last event that a durable extension has dealt with."""

    extension: str
    event_id: int
    deaths: int = 0


class DeadLetter(Struct, frozen=True):
    """An event that a durable extension failed on, and that was set aside so that later ones could go on."""

    extension: str
    event_id: int
    hook: str
    event: str
    error: str
    failed_at: float
    retry: int = 0


def get(connection: sqlite3.Connection, extension: str) -> Cursor | None:
    row = connection.execute("SELECT * FROM cursors WHERE extension = ?", (extension,)).fetchone()
    return Cursor(*row) if row else None


def oldest(connection: sqlite3.Connection, among: Container[str]) -> Cursor | None:
    """Return the position of the extension that is furthest behind, counting its dead letters.

    That extension still needs every event after the cursor's `event_id`.
    """
    rows = connection.execute(
        "SELECT extension, event_id FROM cursors "
        "UNION ALL SELECT extension, event_id - 1 FROM dead_letters ORDER BY 2"
    ).fetchall()
    return next((Cursor(*row) for row in rows if row[0] in among), None)


def oldest_event_id(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT coalesce(min(id), 0) FROM events").fetchone()[0])


def put(cursor: Cursor) -> Write:
    return "REPLACE INTO cursors VALUES (?, ?, ?)", [structs.astuple(cursor)]


def forget(extension: str) -> list[Write]:
    return [
        ("DELETE FROM cursors WHERE extension = ?", [(extension,)]),
        ("DELETE FROM dead_letters WHERE extension = ?", [(extension,)]),
    ]


def dead_letters(connection: sqlite3.Connection) -> list[DeadLetter]:
    return [DeadLetter(*row) for row in connection.execute("SELECT * FROM dead_letters")]


def count_dead_letters(connection: sqlite3.Connection, extension: str) -> int:
    query = "SELECT count(*) FROM dead_letters WHERE extension = ?"
    return int(connection.execute(query, (extension,)).fetchone()[0])


def to_retry(connection: sqlite3.Connection, extension: str) -> list[DeadLetter]:
    query = "SELECT * FROM dead_letters WHERE extension = ? AND retry ORDER BY event_id"
    return [DeadLetter(*row) for row in connection.execute(query, (extension,))]


def put_dead_letter(letter: DeadLetter) -> Write:
    return "REPLACE INTO dead_letters VALUES (?, ?, ?, ?, ?, ?, ?)", [structs.astuple(letter)]


def set_retry(letters: Iterable[DeadLetter], wanted: bool) -> Write:
    rows = [(wanted, each.extension, each.event_id) for each in letters]
    return "UPDATE dead_letters SET retry = ? WHERE extension = ? AND event_id = ?", rows


def remove_dead_letters(letters: Iterable[DeadLetter]) -> Write:
    rows = [(each.extension, each.event_id) for each in letters]
    return "DELETE FROM dead_letters WHERE extension = ? AND event_id = ?", rows
