"""Finding and deleting the events and message keys that have been kept for long enough."""

import sqlite3

from hermes_gateway.store.schema import Write

_STRIDE = 1000


def event_range(connection: sqlite3.Connection) -> range:
    query = "SELECT (SELECT min(id) FROM events), (SELECT max(id) FROM events)"
    first, last = connection.execute(query).fetchone()
    return range(first, last + 1) if first else range(0)


def last_expired_event(connection: sqlite3.Connection, before: float, keep: int) -> int:
    """Return the id up to which events are older than `before`, or not among the newest `keep`."""

    def time_of(event_id: int) -> float:
        query = "SELECT at FROM events WHERE id >= ? ORDER BY id LIMIT 1"
        return float((connection.execute(query, (event_id,)).fetchone() or [before])[0])

    ids = event_range(connection)
    # The table has no index on time, and a clock that was set leaves old times among new ones. So the log is
    # read from its oldest end, in strides, and only the last stride is searched for the first event to keep.
    start = ids.start
    while start + _STRIDE < ids.stop and time_of(start + _STRIDE) < before and time_of(start) < before:
        start += _STRIDE
    query = "SELECT id FROM events WHERE id >= ? AND at >= ? ORDER BY id LIMIT 1"
    (first_kept,) = connection.execute(query, (start, before)).fetchone() or [ids.stop]
    return max(int(first_kept), ids.stop - keep) - 1


def newest_event_time(connection: sqlite3.Connection) -> float | None:
    row = connection.execute("SELECT at FROM events ORDER BY id DESC LIMIT 1").fetchone()
    return float(row[0]) if row else None


def delete_events(through: int) -> Write:
    return "DELETE FROM events WHERE id <= ?", [(through,)]


def old_keys(connection: sqlite3.Connection, before: float) -> list[tuple[str]]:
    """Return keys of accepted messages that are old enough to be forgotten."""
    return connection.execute("SELECT key FROM seen WHERE at < ? LIMIT 100000", (before,)).fetchall()


def forget_keys(keys: list[tuple[str]]) -> Write:
    return "DELETE FROM seen WHERE key = ?", keys
