"""Opening files and folders without following a link, even one that is swapped in meanwhile."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from hermes_gateway.system import no_links


@contextlib.contextmanager
def open_folder(name: bytes, parent: int) -> Iterator[int]:
    descriptor = no_links.open_in(parent, os.fsdecode(name), os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_root(path: str, create: bool = False) -> Iterator[int]:
    """Open a resolved folder. Raises `OSError` if any part of its path has become a link."""
    descriptor = no_links.open_folder(path, create)
    try:
        with open_folder(b".", descriptor) as root:
            yield root
    finally:
        os.close(descriptor)


def open_file(name: bytes, parent: int) -> tuple[BinaryIO, os.stat_result]:
    """Open a regular file for reading. It never waits for a pipe."""
    descriptor = no_links.open_in(parent, os.fsdecode(name), os.O_RDONLY | os.O_NOCTTY)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file")
    return open(descriptor, "rb", buffering=0), status
