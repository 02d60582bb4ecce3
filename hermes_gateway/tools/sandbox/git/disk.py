"""Looks at files that a confined command may have prepared, and remembers enough to tell when they change."""

import ctypes
import hashlib
import os
import stat
import struct

from hermes_gateway.system import no_links
from hermes_gateway.tools.sandbox.git.walker import Stamp, is_settled

MAX_FILE_BYTES = 1 << 20
#: Closing one of the gateway's own files would drop the POSIX locks that it holds on it.
_NEVER_OPENED = (".db", ".db-wal", ".db-shm", ".lock")
_STATX = getattr(ctypes.CDLL(None), "statx", None)
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_INO_AND_BTIME = -100, 0x100, 0x900


def lasting_identity(path: str) -> str:
    """Return a name for a file that survives renaming and rebooting, or an empty string if it is missing.

    It includes the time of birth, since a deleted file's inode is soon given to a new one.
    """
    result = ctypes.create_string_buffer(256)
    if _STATX and not _STATX(
        _AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_INO_AND_BTIME, result
    ):
        return "{}-{}.{}".format(*struct.unpack_from("=32xQ40xqI", result))
    return str(stamp[0]) if (stamp := _stamp(path)) else ""


def digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def decode(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


class Reader:
    """Reads resolved paths, and records the state of each."""

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp | None] = {}
        self._settled = True

    def is_current(self) -> bool:
        """Whether reading everything again would give the same."""
        return self._settled and all(_stamp(path) == stamp for path, stamp in self._stamps.items())

    def status(self, path: str) -> os.stat_result | None:
        try:
            status = os.lstat(path)
        except (OSError, ValueError):
            # Its creation would show in its folder's ctime.
            if not self._stamps.get(os.path.dirname(path)):
                self._stamps.setdefault(path, None)
            return None
        self._stamps.setdefault(path, (status.st_ino, status.st_ctime_ns))
        self._settled &= is_settled(status.st_ctime_ns)
        return status

    def is_folder(self, path: str) -> bool:
        return bool((status := self.status(path)) and stat.S_ISDIR(status.st_mode))

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(folder)) if self.is_folder(folder) else []
        except OSError:
            return []

    def text(self, path: str) -> str | None:
        """Return a file's text, which is empty if it is missing, or None if it cannot be checked."""
        if not (status := self.status(path)):
            return ""
        if not stat.S_ISREG(status.st_mode) or path.endswith(_NEVER_OPENED):
            return None
        try:
            with open(no_links.open_path(path), "rb") as file:
                # Git may have replaced the file with a longer one since its size was read.
                content = file.read(MAX_FILE_BYTES + 1) if status.st_size else b""
        except OSError:
            return None
        return decode(content) if len(content) <= MAX_FILE_BYTES else None

    def fingerprint(self, path: str) -> str:
        """Return a text that changes when the file's content does."""
        return str(_stamp(path)) if (text := self.text(path)) is None else text


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.lstat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_ctime_ns
