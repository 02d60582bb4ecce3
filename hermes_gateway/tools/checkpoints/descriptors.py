"""Opening files and folders without following a link, even one that is swapped in meanwhile."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
#: With O_PATH, a folder on the way need not be readable.
_ON_THE_WAY = _FOLDER | getattr(os, "O_PATH", 0)


@contextlib.contextmanager
def open_folder(name: bytes, parent: int) -> Iterator[int]:
    descriptor = os.open(name, _FOLDER, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_root(path: str, create: bool = False) -> Iterator[int]:
    """Open a resolved folder. Raises `OSError` if any part of its path has become a link."""
    descriptor = os.open("/", _ON_THE_WAY)
    try:
        for name in filter(None, path.split("/")):
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
            parent, descriptor = descriptor, os.open(name, _ON_THE_WAY, dir_fd=descriptor)
            os.close(parent)
        with open_folder(b".", descriptor) as root:
            yield root
    finally:
        os.close(descriptor)


def open_file(name: bytes, parent: int) -> tuple[BinaryIO, os.stat_result]:
    """Open a regular file for reading. It never waits for a pipe."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=parent)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file")
    return open(descriptor, "rb", buffering=0), status
