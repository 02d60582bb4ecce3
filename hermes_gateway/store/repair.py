"""Copying all that can still be read of a damaged database into a new one."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.store.connection import connect, transact
from hermes_gateway.store.failures import explained
from hermes_gateway.store.text_index import TextIndex

Row = tuple[Any, ...]

_LAST_ROWID = 2**63 - 1


class Salvaged(NamedTuple):
    """What became of one table."""

    table: str
    rows: int
    is_whole: bool


def repair_gateway_database(path: Path, keep_as: Path) -> list[Salvaged]:
    def park_begun_turns(draft: Path) -> None:
        # The record that a turn's tool has run may be among what is lost.
        with contextlib.closing(connect(draft)) as connection:
            transact(connection, [("UPDATE inbox SET parked = 1 WHERE session_id IS NOT NULL", [()])])

    return _replace(path, keep_as, park_begun_turns)


def repair_text_index(path: Path, keep_as: Path) -> list[Salvaged]:
    def index_again(draft: Path) -> None:
        with contextlib.closing(TextIndex(draft)) as index:
            index.rebuild()

    return _replace(path, keep_as, index_again)


def _replace(path: Path, keep_as: Path, finish: Callable[[Path], None]) -> list[Salvaged]:
    path = path.resolve()
    draft = path.with_name(f"{path.name}-repaired")
    for ending in ("", "-wal", "-shm", "-journal"):
        Path(f"{draft}{ending}").unlink(missing_ok=True)
    with explained(draft):
        draft.touch(0o600)
        with (
            contextlib.closing(sqlite3.connect(path)) as old,
            contextlib.closing(sqlite3.connect(draft)) as new,
        ):
            tables = _copy(old, new, path)
        finish(draft)
        # In this order there is a database at every moment, and never one beside another's WAL.
        os.link(path, keep_as)
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{path}-wal", f"{keep_as}-wal")
        Path(f"{path}-shm").unlink(missing_ok=True)
        os.replace(draft, path)
    return tables


def _copy(old: sqlite3.Connection, new: sqlite3.Connection, path: Path) -> list[Salvaged]:
    old.text_factory = lambda data: data.decode(errors="replace")
    try:
        # This makes SQLite read a file that is shorter than its header says.
        old.execute("PRAGMA writable_schema = ON")
        schema = old.execute("SELECT type, name, rootpage, sql FROM sqlite_master ORDER BY rowid").fetchall()
        (version,) = old.execute("PRAGMA user_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise ConfigError(
            f"Not even the list of tables in {path} can be read ({error}). Restore a backup with "
            "`hermes restore`, or move the file away to start afresh."
        ) from None
    tables = []
    with new:
        new.execute(f"PRAGMA user_version = {version}")
        # Indexes and triggers come after the rows.
        for kind, name, first_page, sql in sorted(schema, key=lambda entry: entry[0] != "table"):
            # SQLite makes some by itself, such as those behind a full-text table.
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
        else:
            with contextlib.suppress(sqlite3.IntegrityError):
                new.execute(f"INSERT INTO {table} VALUES ({','.join('?' * width)})", row[-width:])
    return Salvaged(name, new.execute(f"SELECT count(*) FROM {table}").fetchone()[0], is_whole)


def _rows_by_rowid(old: sqlite3.Connection, table: str) -> Iterator[Row | None]:
    """None stands for each stretch that cannot be read."""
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
        bad, good, step = last - 1, last, 1
        while not can_read_after(good):
            if good == _LAST_ROWID:
                return
            bad, good, step = good, min(good + step, _LAST_ROWID), step * 2
        while good - bad > 1:
            middle = (bad + good) // 2
            bad, good = (bad, middle) if can_read_after(middle) else (middle, good)
        # One row by itself, since the cursor reads ahead and drops the row before a damaged one.
        if (row := old.execute(f"{query} LIMIT 1", (good,)).fetchone()) is None:
            return
        last = max(good + 1, row[0])
        yield row


def _rows_by_key(old: sqlite3.Connection, name: str) -> Iterator[Row | None]:
    """From each end up to the first damage, since nothing tells which keys lie beyond it."""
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
