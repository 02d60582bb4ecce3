"""The real cause of a failure of storage, and its cure.

SQLite says "disk I/O error" or "unable to open database file" for a full disk, a read-only one and a
missing permission alike, so the file system is asked which it is.
"""

import contextlib
import errno
import os
import re
import resource
import shlex
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from hermes_gateway.config.errors import ConfigError, StorageError

_CURES = {
    errno.ENOSPC: "the disk is full. Free some space on it.",
    errno.EDQUOT: "your disk quota is used up. Delete some of your files, or have it raised.",
    errno.EROFS: "the file system is read-only. Mount it for writing; if the kernel did that after an "
    "error, `dmesg` says so.",
    errno.EACCES: "you lack the permission. Run as the home folder's owner, or give the files back to "
    "that user with `chown -R`.",
    errno.EFBIG: "this process may write no larger file. Raise `ulimit -f`, or LimitFSIZE in its unit.",
    errno.EMFILE: "this process has too many open files. Raise `ulimit -n`, or LimitNOFILE in its unit.",
    errno.EIO: "the disk reports an error. See `dmesg`, and check the disk and your quota on it.",
}
_DAMAGED = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
_LOCKED = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED}
_UNWRITABLE = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN}
#: With less room than this, not even the WAL's index can be made.
_NO_ROOM = 1 << 20


class FilesLost(StorageError):
    """A database's file was deleted or replaced while it was open."""


class Damaged(ConfigError):
    """A database's content is broken, so trying again does not help."""


def locked(path: Path) -> StorageError:
    return StorageError(
        f"{path} is locked by another program. Close it; `fuser -v {shlex.quote(str(path))}` names it."
    )


def unwritable(path: Path, code: int = sqlite3.SQLITE_CANTOPEN) -> StorageError:
    return StorageError(f"{path} cannot be written: {_CURES[_why_unwritable(path, code)]}")


def damaged(path: Path, detail: object) -> Damaged:
    return Damaged(
        f"{path} is damaged ({detail}). Restore a backup with `hermes restore`, or run `hermes repair` to "
        "keep all that can still be read. The gateway must be stopped for both."
    )


def explain(error: BaseException, path: Path) -> ConfigError | None:
    """Return the error as the operator should read it, or None if it is nothing that the operator can fix.

    `path` is the database that an error of SQLite's is about, since those name no file.
    """
    if isinstance(error, ConfigError):
        return error
    if isinstance(error, OSError) and error.errno in _CURES:
        name = error.filename if isinstance(error.filename, str | Path) else f"A file in {path.parent}"
        return StorageError(f"{name} cannot be used: {_CURES[error.errno]}")
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in _DAMAGED:
        return damaged(path, error)
    if code in _LOCKED:
        return locked(path)
    if code in _UNWRITABLE:
        return unwritable(path, code)
    return None


def cause_in(text: str) -> str:
    """Return the part of an error's text that is the same wherever one failure of storage is met.

    Any other text is returned whole.
    """
    if found := re.search(r"\S+ is damaged \(", text):
        return found[0]
    return next((cure for cure in _CURES.values() if cure in text), text)


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    """Raise a failure of storage inside the block as an error that names its cause and cure."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise explain(error, path) or error from None


def _why_unwritable(path: Path, code: int) -> int:
    try:
        disk = os.statvfs(path.parent)
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.errno if error.errno in _CURES else errno.EIO
    if disk.f_flag & os.ST_RDONLY:
        return errno.EROFS
    files = (path.parent, path, f"{path}-wal", f"{path}-shm")
    if any(os.path.exists(each) and not os.access(each, os.W_OK) for each in files):
        return errno.EACCES
    if disk.f_bavail * disk.f_frsize < _NO_ROOM or (disk.f_files and not disk.f_favail):
        return errno.ENOSPC
    if resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY:
        return errno.EFBIG
    return errno.ENOSPC if code == sqlite3.SQLITE_FULL else errno.EIO
