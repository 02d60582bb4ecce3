"""Locks on a database's files that no other code in this process can drop.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor of
that file, as a hook does by copying it. Another process then takes itself for the last user and deletes
the write-ahead log (WAL). Open-file-description locks end only with their own descriptor, so each
process holds these beside SQLite's:

- Shared locks on the bytes by which SQLite tells that a database and its WAL index are in use.
- A writer's lock, around each transaction and checkpoint. It also rules out a race between the two,
  in which SQLite up to 3.51.2 can lose a commit.
- A mark on all three files. A database that is marked while its WAL is not has a writer whose WAL was
  deleted, and nobody may start a second WAL until that writer has saved the first.
"""

import contextlib
import fcntl
import io
import os
import struct
import threading
from pathlib import Path

#: Ranges of bytes, as start and length. The first two are SQLite's, and it uses none past them.
_DATABASE_IN_USE = 0x4000_0002, 510
_INDEX_IN_USE = 128, 1
_WRITER = 0x4000_0200, 1
_MARK = 0x4000_0201, 1
_EVERYTHING = 0, 0

_FLOCK = struct.Struct("hhqqi4x")


class FileLocks:
    """One process's locks on one database, shared by all its connections to it."""

    def __init__(self, path: Path) -> None:
        self.connections = 0
        # SQLite puts the other two files beside the target of a link.
        real = os.path.realpath(path)
        self._paths = real, f"{real}-wal", f"{real}-shm"
        self._files = [io.FileIO(real, "r+")]
        self._identities = [os.fstat(self._files[0].fileno())]
        # The descriptor's lock does not keep this process's own threads apart.
        self._writing = threading.Lock()

    def has_writer_without_wal(self) -> bool:
        """Whether another process has yet to save a WAL that was deleted. Ask before SQLite opens one."""
        if not _is_marked(self._files[0]):
            return False
        try:
            with io.FileIO(self._paths[1]) as wal, io.FileIO(self._paths[2]) as index:
                return not (_is_marked(wal) and _is_marked(index))
        except FileNotFoundError:
            return True

    def hold(self) -> None:
        """Take the lasting locks, once SQLite has opened the WAL."""
        self._files += map(io.FileIO, self._paths[1:])
        self._identities = [os.fstat(file.fileno()) for file in self._files]
        database, _, index = self._files
        _set_lock(database, fcntl.F_RDLCK, _DATABASE_IN_USE)
        _set_lock(index, fcntl.F_RDLCK, _INDEX_IN_USE)
        for file in reversed(self._files):
            _set_lock(file, fcntl.F_RDLCK, _MARK)

    def try_writer_lock(self) -> bool:
        if not self._writing.acquire(blocking=False):
            return False
        try:
            _set_lock(self._files[0], fcntl.F_WRLCK, _WRITER)
        except OSError as error:
            self._writing.release()
            if isinstance(error, BlockingIOError):
                return False
            raise
        return True

    def release_writer_lock(self) -> None:
        """Any thread may call this, and not only the one that took the lock."""
        _set_lock(self._files[0], fcntl.F_UNLCK, _WRITER)
        self._writing.release()

    def lost_files(self) -> list[str]:
        """Return the paths that have been deleted or replaced since this process opened them."""
        return [
            path
            for path, was in zip(self._paths, self._identities, strict=False)
            if not _is_same_file(path, was)
        ]

    @property
    def has_lost_database(self) -> bool:
        return self._paths[0] in self.lost_files()

    def abandon_wal(self) -> None:
        """Let others start a new WAL. The old one must be empty, and is never written again."""
        for path in set(self._paths[1:]).difference(self.lost_files()):
            os.unlink(path)
        _set_lock(self._files[0], fcntl.F_UNLCK, _MARK)

    def release(self) -> None:
        """Let SQLite remove the WAL when the last connection closes, unless that is somebody else's."""
        if not self.lost_files():
            for file in self._files:
                _set_lock(file, fcntl.F_UNLCK, _EVERYTHING)

    def close(self) -> None:
        while self._files:
            self._files.pop().close()


def _set_lock(file: io.FileIO, kind: int, span: tuple[int, int]) -> None:
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, *span, 0))


def _is_marked(file: io.FileIO) -> bool:
    found = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, *_MARK, 0))
    return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)


def _is_same_file(path: str, identity: os.stat_result) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(os.stat(path), identity)
    return False
