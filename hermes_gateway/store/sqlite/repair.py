"""Copying all that can still be read of a damaged database into a new one."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.store.sqlite.connection import Connection
from hermes_gateway.store.sqlite.failures import explained
from hermes_gateway.store.sqlite.integrity import has_broken_json

Row = tuple[Any, ...]

_LAST_ROWID = 2**63 - 1


class Salvaged(NamedTuple):
    """What became of one table."""

    table: str
    rows: int
    is_whole: bool


@contextlib.contextmanager
def rebuilding(path: Path, keep_as: Path) -> Iterator[tuple[Path, list[Salvaged]]]:
    """Yields a new database with the readable rows. It takes the place of `path` when the block has ended."""
    path = path.resolve()
    draft = path.with_name(f"{path.name}-repaired")
    _remove(draft)
    try:
        with explained(draft):
            draft.touch(0o600)
            with (
                contextlib.closing(sqlite3.connect(path)) as old,
                contextlib.closing(sqlite3.connect(draft)) as new,
            ):
                tables = _copy(old, new, path)
            yield draft, tables
            if os.geteuid() == 0:
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
            # In this order there is a database at every moment, and never one beside another's WAL.
            os.link(path, keep_as)
            with contextlib.suppress(FileNotFoundError):
                os.rename(f"{path}-wal", f"{keep_as}-wal")
            Path(f"{path}-shm").unlink(missing_ok=True)
            os.replace(draft, path)
    finally:
        _remove(draft)


def park_begun_turns(connection: Connection) -> int:
    """Park the messages whose turns had begun, and return how many there were."""
    with connection.transaction():
        statement = "UPDATE inbox SET parked = 1 WHERE session_id IS NOT NULL AND NOT parked"
        return connection.execute(statement).rowcount


def _remove(database: Path) -> None:
    for ending in ("", "-wal", "-shm", "-journal"):
        Path(f"{database}{ending}").unlink(missing_ok=True)


def _copy(old: sqlite3.Connection, new: sqlite3.Connection, path: Path) -> list[Salvaged]:
    old.text_factory = lambda data: data.decode(errors="replace")
    try:
        # This makes SQLite read a file that is shorter than its header says.
        old.execute("PRAGMA writable_schema = ON")
        # Damage can turn a text into a number or NULL, and `printf` turns that into a text again.
        columns = "type, printf('%s', name), rootpage, printf('%s', sql)"
        schema = old.execute(f"SELECT {columns} FROM sqlite_master ORDER BY rowid").fetchall()
        (version,) = old.execute("PRAGMA user_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise _beyond_repair(path, error) from None
    new.execute(f"PRAGMA user_version = {version}")
    try:
        return _copy_schema_and_rows(old, new, schema)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        raise _beyond_repair(path, error) from None


def _beyond_repair(path: Path, error: Exception) -> ConfigError:
    return ConfigError(
        f"Not even the list of tables in {path} can be read ({error}). Restore a backup with "
        "`hermes restore`, or move the file away to start afresh."
    )


def _copy_schema_and_rows(
    old: sqlite3.Connection, new: sqlite3.Connection, schema: list[Row]
) -> list[Salvaged]:
    tables = []
    with new:
        # Indexes and triggers come after the rows.
        for kind, name, first_page, sql in sorted(schema, key=lambda entry: entry[0] != "table"):
            # SQLite makes some tables by itself, such as those behind a full-text table.
            exists = new.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone()
            if not exists and name.startswith("sqlite_"):
                continue
            if not exists:
                new.execute(sql)
            # A text index's own tables are of no use in part, and are built again.
            if kind == "table" and first_page and not name.startswith("hermes_terms"):
                tables.append(_copy_table(old, new, name, "WITHOUT ROWID" in sql.upper()))
    return tables


def _copy_table(old: sqlite3.Connection, new: sqlite3.Connection, name: str, is_keyed: bool) -> Salvaged:
    table = _quoted(name)
    new.execute(f"DELETE FROM {table}")
    width = len(new.execute(f"SELECT * FROM {table}").description)
    is_whole = True
    for row in _rows_by_key(old, name) if is_keyed else _rows_by_rowid(old, table):
        if row is None:
            is_whole = False
            continue
        try:
            new.execute(f"INSERT INTO {table} VALUES ({','.join('?' * width)})", row[-width:])
        except sqlite3.IntegrityError:
            is_whole = False
    if (broken := has_broken_json(new, name)) and new.execute(f"DELETE FROM {table} WHERE {broken}").rowcount:
        is_whole = False
    return Salvaged(name, new.execute(f"SELECT count(*) FROM {table}").fetchone()[0], is_whole)


def _rows_by_rowid(old: sqlite3.Connection, table: str) -> Iterator[Row | None]:
    """Yield a table's readable rows, and None for each stretch that cannot be read."""
    query = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid"

    def can_read_after(rowid: int) -> bool:
        try:
            old.execute(f"{query} LIMIT 1", (rowid,)).fetchall()
        except sqlite3.DatabaseError:
            return False
        return True

    last = -1
    while True:
        try:
            for row in old.execute(query, (last,)):
                last = max(last, row[0])
                yield row
            return
        except sqlite3.DatabaseError:
            yield None
        # Find the first rowid past the damage: by doubling the step, and then by bisection.
        bad, good, step = last - 1, last, 1
        while not can_read_after(good):
            if good == _LAST_ROWID:
                return
            bad, good, step = good, min(good + step, _LAST_ROWID), step * 2
        while good - bad > 1:
            middle = (bad + good) // 2
            bad, good = (bad, middle) if can_read_after(middle) else (middle, good)
        # This row is read by itself, since the cursor reads ahead and drops the row before a damaged one.
        if (row := old.execute(f"{query} LIMIT 1", (good,)).fetchone()) is None:
            return
        last = max(good + 1, row[0])
        yield row


def _rows_by_key(old: sqlite3.Connection, name: str) -> Iterator[Row | None]:
    """Yield the rows of a table without rowids, from each end up to the first damage, which is None.

    Nothing tells which keys lie beyond the damage.
    """
    keys = old.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", (name,)).fetchall()
    for direction in ("ASC", "DESC"):
        order = ", ".join(f"{_quoted(key)} {direction}" for (key,) in keys)
        query, count = f"SELECT * FROM {_quoted(name)} ORDER BY {order}", 0
        try:
            for count, row in enumerate(old.execute(query), 1):  # noqa: B007
                yield row
            return
        except sqlite3.DatabaseError:
            yield None
        with contextlib.suppress(sqlite3.DatabaseError):
            yield from old.execute(f"{query} LIMIT 1 OFFSET ?", (count,))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
