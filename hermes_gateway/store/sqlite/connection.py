"""Opening any of our SQLite files so that a commit which has returned is durable.

Every write and checkpoint goes through `transaction` or `lock_for_writing`. `file_locks.py` says why.
"""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.store.sqlite.failures import Damaged, FilesLost, explain, explained, locked
from hermes_gateway.store.sqlite.file_locks import FileLocks

#: How many seconds to wait for another process to release a lock.
LOCK_TIMEOUT = 30.0
#: How often an idle database is checked for deleted files.
WATCH_SECONDS = 1

#: The locks of each database that this process has open, by its device and inode.
_open_files: dict[tuple[int, int], FileLocks] = {}
_opening = threading.Lock()
#: Connections that the garbage collector found while `_opening` was held. Its holder closes them afterwards.
_forgotten: list["Connection"] = []


class Connection(sqlite3.Connection):
    """A connection in WAL mode with full syncs, which makes the file if there is none."""

    _locks: FileLocks | None = None

    def __init__(
        self, path: Path, on_damage: Callable[[Damaged], None] | None = None, *, timeout: float = LOCK_TIMEOUT
    ) -> None:
        """`on_damage` is called whenever a statement meets a damaged page."""
        self.path = path
        self._on_damage = on_damage
        self._has_abandoned_wal = False
        with explained(path):
            if not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # SQLite gives the -wal and -shm files this file's mode.
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            status = path.stat()
            self._identity = status.st_dev, status.st_ino
            if not _retry_for(self._try_to_open, timeout):
                raise _still_in_use(path)

    def _try_to_open(self) -> bool:
        """Open the file. Return False if a deleted WAL is still in use or the file is being made."""
        with _opening_or_closing(), contextlib.ExitStack() as undo:
            shared = _open_files.get(self._identity)
            locks, is_first = shared or FileLocks(self.path), shared is None
            if is_first:
                undo.callback(locks.close)
            if locks.has_writer_without_wal() if is_first else locks.lost_files():
                return False
            # Python clears a connection's attributes when it is opened a second time.
            attributes = vars(self).copy()
            try:
                super().__init__(
                    self.path, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
                )
            finally:
                vars(self).update(attributes)
            undo.callback(super().close)
            # Putting a new file in WAL mode is a write, for which SQLite lets no second process wait.
            is_new = not self.path.stat().st_size
            if is_new and not locks.try_writer_lock():
                return False
            try:
                self._configure()
            finally:
                if is_new:
                    locks.release_writer_lock()
            if is_first:
                locks.hold()
            undo.pop_all()
            locks.connections += 1
            self._locks = _open_files[self._identity] = locks
            return True

    def _configure(self) -> None:
        if self.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
            raise ConfigError(f"{self.path}: this file system cannot hold a WAL database. Use a local disk.")
        self.execute("PRAGMA synchronous = FULL")
        # Only some builds of SQLite wipe deleted rows unasked.
        self.execute("PRAGMA secure_delete = ON")
        self.execute("PRAGMA journal_size_limit = 8388608")
        self.execute("PRAGMA cache_size = -1024")
        # In a new file, only the first read makes the WAL.
        self.execute("PRAGMA user_version").fetchall()

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        """Run a statement. A failure of storage is raised as an error that names its cause and cure."""
        try:
            return super().execute(sql, parameters)
        except sqlite3.Error as error:
            failure = explain(error, self.path) or error
        if self._on_damage and isinstance(failure, Damaged):
            self._on_damage(failure)
        raise failure

    def close(self) -> None:
        with _opening_or_closing():
            # A forked child knows the connections that it inherited, but holds none of their locks.
            if (locks := self._locks) is None or _open_files.get(self._identity) is not locks:
                return
            if locks.connections == 1 and locks.lost_files():
                with contextlib.suppress(ConfigError, OSError):
                    self.save_lost_wal(timeout=0)
            self._locks = None
            locks.connections -= 1
            if not locks.connections:
                del _open_files[self._identity]
                locks.release()
            super().close()
            if not locks.connections:
                locks.close()

    def __del__(self) -> None:
        # The collector may run at any moment, also while this thread opens or closes another connection.
        _forgotten.append(self)
        if not _opening.locked():
            _close_forgotten()

    @property
    def locks(self) -> FileLocks:
        if self._locks is None:
            raise sqlite3.ProgrammingError("Cannot operate on a closed database.")
        return self._locks

    def lock_for_writing(self, timeout: float = LOCK_TIMEOUT) -> None:
        """Take the writer's lock, which `locks.release_writer_lock` gives back."""
        if self._has_abandoned_wal:
            raise FilesLost(f"A file of {self.path} was deleted or replaced. Run the command again.")
        if not _retry_for(self.locks.try_writer_lock, timeout):
            raise locked(self.path)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block as one transaction, which is on disk when the block has ended."""
        with explained(self.path):
            self.lock_for_writing()
            try:
                with self:
                    self.execute("BEGIN IMMEDIATE")
                    yield
            finally:
                self.locks.release_writer_lock()
            if self.locks.lost_files():
                self.save_lost_wal()

    def checkpoint(self, timeout: float = LOCK_TIMEOUT) -> bool:
        """Move the WAL into the database, and empty it. Return False if a read keeps it in use."""
        if self._has_abandoned_wal:
            return True
        (busy_timeout,) = self.execute("PRAGMA busy_timeout").fetchone()
        self.lock_for_writing(timeout)
        try:
            # Other writers are held up while the checkpoint waits, so it waits only briefly.
            self.execute(f"PRAGMA busy_timeout = {min(busy_timeout, 50)}")
            return not self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        finally:
            self.execute(f"PRAGMA busy_timeout = {busy_timeout}")
            self.locks.release_writer_lock()

    def empty_wal(self, timeout: float) -> bool:
        """Try checkpoints for up to `timeout` seconds. Until one works, the WAL keeps old pages."""
        return _retry_for(lambda: self.checkpoint(timeout), timeout)

    def save_lost_wal(self, timeout: float = LOCK_TIMEOUT) -> None:
        """Make durable what a deleted WAL holds, which stays readable while it is open.

        This connection cannot write afterwards. Raises `FilesLost` if it is not durable yet, or cannot be.
        """
        if not self._has_abandoned_wal:
            if not self.empty_wal(timeout):
                raise _still_in_use(self.path)
            self.locks.abandon_wal()
            self._has_abandoned_wal = True
        if self.locks.has_lost_database:
            raise FilesLost(
                f"{self.path} was deleted or replaced. Put it back, or run `hermes gateway restart` to go on "
                "with what is there now."
            )


def reopen(*connections: Connection) -> None:
    """Give a new WAL to all of this process's connections to one database, once the lost one is saved.

    They stay the same objects, since their users keep them. Raises `FilesLost` if it is too early.
    """
    first = connections[0]
    if first._locks:
        first.save_lost_wal(timeout=0)
        if first.locks.connections > len(connections) or first.locks.has_writer_without_wal():
            raise _still_in_use(first.path)
    for each in connections:
        each.close()
    try:
        for each in connections:
            Connection.__init__(each, each.path, each._on_damage, timeout=0)
    except ConfigError:
        first.close()
        raise


@contextlib.contextmanager
def _opening_or_closing() -> Iterator[None]:
    try:
        with _opening:
            yield
    finally:
        _close_forgotten()


def _close_forgotten() -> None:
    # Another thread may take the last one first.
    with contextlib.suppress(IndexError):
        while _forgotten:
            _forgotten.pop().close()


def _still_in_use(path: Path) -> FilesLost:
    return FilesLost(
        f"The write-ahead log of {path} was deleted while in use, and not all its users have let go of it. "
        "Close other programs that have the database open, but do not kill the gateway."
    )


def _retry_for(attempt: Callable[[], bool], timeout: float) -> bool:
    """Repeat `attempt` until it succeeds or the time is up. Another process's lock gives no signal."""
    if attempt():
        return True
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        time.sleep(0.002)
        if attempt():
            return True
    return False


def _drop_inherited_locks() -> None:
    """Close the locks in a hook's forked child, which would keep them after the gateway is gone."""
    global _opening
    _opening = threading.Lock()
    while _open_files:
        _open_files.popitem()[1].close()


os.register_at_fork(after_in_child=_drop_inherited_locks)
