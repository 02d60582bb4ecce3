"""Looking for damage in a database. It reads the whole file, and blocks."""

import contextlib
import sqlite3
from pathlib import Path

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.store.sqlite.connection import Connection
from hermes_gateway.store.sqlite.failures import damaged, explained

_JSON_COLUMNS = {
    "approval_requests": {"arguments", "question"},
    "contexts": {"messages"},
    "events": {"payload"},
    "inbox": {"body"},
    "messages": {"body", "extras"},
    "outbox": {"body", "parts"},
    "session_memory": {"body"},
    "state": {"value"},
}


def examine(path: Path, *, with_indexes: bool = False) -> ConfigError | None:
    """Return the error that keeps the database from being used, or None if it is sound or missing.

    `with_indexes` also compares each index with its table, which is slower.
    """
    if not path.exists():
        return None
    try:
        with explained(path), contextlib.closing(Connection(path)) as connection:
            problem = first_problem(connection, with_indexes=with_indexes)
    except ConfigError as error:
        return error
    return damaged(path, problem) if problem else None


def first_problem(connection: sqlite3.Connection, *, with_indexes: bool = False) -> str:
    """Describe the first damage that is found in a few words, or return an empty string."""
    check = "integrity_check" if with_indexes else "quick_check"
    (verdict,) = connection.execute(f"PRAGMA {check}(1)").fetchone()
    if verdict != "ok":
        return " ".join(verdict.removeprefix("*** in database main ***").split())
    for table in _JSON_COLUMNS:
        condition = has_broken_json(connection, table)
        if condition and connection.execute(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1").fetchall():
            return f"a row of {table} is partly overwritten"
    return ""


def has_broken_json(connection: sqlite3.Connection, table: str) -> str:
    """An SQL condition for the rows of `table` whose JSON was overwritten. Empty if it holds no JSON.

    SQLite checks only how its pages are linked, so it misses damage to the last page of a long value.
    That leaves zero bytes, which JSON never has.
    """
    # A database of an earlier format lacks some of the columns.
    columns = connection.execute("SELECT name FROM pragma_table_info(?)", (table,)).fetchall()
    return " OR ".join(
        f"instr(CAST({name} AS BLOB), x'00')" for (name,) in columns if name in _JSON_COLUMNS.get(table, ())
    )
