"""Consistent copies of SQLite files that may be in use, and checks of such copies."""

import contextlib
import fcntl
import os
import shutil
import sqlite3
from pathlib import Path

from hermes_gateway.config.errors import ConfigError, StorageError
from hermes_gateway.store.sqlite.connection import Connection
from hermes_gateway.store.sqlite.failures import FilesLost, damaged, explained
from hermes_gateway.store.sqlite.integrity import first_problem

_HEADER = b"SQLite format 3\0"
#: Seconds to wait for a program that has locked its own database.
_LOCK_TIMEOUT = 5


class InUse(OSError):
    """Another program keeps its database locked, so no consistent copy can be made."""


def is_database(path: str) -> bool:
    """Whether a file is a SQLite database.

    Never call this in a process that has the file open: closing it drops SQLite's locks.
    """
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return file.read(len(_HEADER)) == _HEADER
    except OSError:
        return False


def copy_own(source: Path, target: Path) -> None:
    """Copy gateway.db or memory.db as it is, without migrating it or holding up a gateway that writes."""
    with explained(source), contextlib.closing(_open_own(source)) as live:
        if problem := first_problem(live):
            raise damaged(source, problem)
        with explained(target):
            _copy(live, target)


def _open_own(path: Path) -> sqlite3.Connection:
    try:
        return Connection(path)
    except FilesLost:
        # The newest writes are in a deleted WAL, and a copy would lack them.
        raise
    except StorageError:
        # A full or read-only disk is a good reason for a backup, and must not prevent one.
        return open_read_only(path)


def copy_foreign(source: Path, target: Path) -> bool:
    """Copy a plugin's or a user's database. Return False if SQLite cannot read it."""
    try:
        live = open_read_only(source)
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            raise InUse("another program keeps this database locked") from None
        return False
    with contextlib.closing(live), explained(target):
        try:
            _copy(live, target)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_CORRUPT:
                raise
            return False
    return True


def open_read_only(path: Path) -> sqlite3.Connection:
    """Open a database and begin a read. Such a connection never deletes a WAL that its owner needs."""
    try:
        return _begin_reading(path, "mode=ro")
    except sqlite3.OperationalError as error:
        wal = Path(f"{path.resolve()}-wal")
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY or (wal.exists() and wal.stat().st_size):
            raise
        # There is no room or no right to make the log's index, and with no log none is needed.
        return _begin_reading(path, "mode=ro&immutable=1")


def _begin_reading(path: Path, option: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{option}"
    connection = sqlite3.connect(uri, timeout=_LOCK_TIMEOUT, isolation_level=None, uri=True)
    try:
        connection.execute("BEGIN")
        connection.execute("PRAGMA schema_version").fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _copy(live: sqlite3.Connection, target: Path) -> None:
    target.unlink(missing_ok=True)
    target.touch(0o600)
    with contextlib.closing(sqlite3.connect(target)) as copy:
        # The copy is a scratch file, which needs no journal, no sync and no shared memory.
        copy.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF"
        )
        live.backup(copy)


def copy_at_rest(source: Path, target: Path) -> None:
    """Copy a database that nothing has open, perhaps from a disk that cannot be written."""
    for suffix in ("", "-wal"):
        if os.path.exists(f"{source}{suffix}"):
            Path(f"{target}{suffix}").touch(0o600)
            shutil.copyfile(f"{source}{suffix}", f"{target}{suffix}")


def require_whole(copy: Path, original: Path) -> None:
    """Raise `ConfigError` if this copy of one of our databases is damaged or empty."""
    with contextlib.closing(sqlite3.connect(copy)) as connection:
        try:
            problem = first_problem(connection, with_indexes=True)
        except sqlite3.DatabaseError as error:
            problem = str(error)
    if problem or not copy.stat().st_size:
        raise ConfigError(f"{original} is damaged ({problem or 'it is empty'}). Use another backup.")


def is_open_elsewhere(path: Path) -> bool:
    """Whether another process has this database open, for which it holds a lock in WAL mode."""
    try:
        with path.open("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False
