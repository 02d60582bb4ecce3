"""Opening a resolved path so that no link is followed, whatever has happened to it since it was judged.

A command in the background can swap any part of a path in a writable folder for a link. So each folder is
opened from the one above it. The search process imports this too, so it needs only the stdlib.
"""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator

#: `O_PATH` needs no right to list the folder. Only Linux has it.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
#: The kernel's own links, which `resolve` leaves in a path.
_PROCESS_LINKS = re.compile(r"/proc/(\d+|self|thread-self)(/(cwd|root))?(?=/|$)")


def open_folder(path: str, create: bool = False) -> int:
    """Return a descriptor of the folder, for use as a `dir_fd`. With `create`, missing folders are made."""
    start = found[0] if (found := _PROCESS_LINKS.match(path)) else "/"
    folder = os.open(start, _PASS_THROUGH)
    for name in filter(None, path[len(start) :].split("/")):
        above = folder
        try:
            folder = _enter(above, name, create)
        finally:
            os.close(above)
    return folder


def _enter(folder: int, name: str, create: bool) -> int:
    try:
        return open_in(folder, name, _PASS_THROUGH)
    except FileNotFoundError:
        if not create:
            raise
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=folder)
    return open_in(folder, name, _PASS_THROUGH)


def open_in(folder: int, name: str, flags: int = os.O_RDONLY) -> int:
    """Open an entry of a folder. It fails on a link, and does not wait if the entry is a pipe."""
    try:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            status_in(folder, name)
        raise


def status_in(folder: int, name: str) -> os.stat_result:
    """Return the status of an entry of a folder. It fails on a link."""
    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, f"`{name}` is a link that loops, or was made after the path was checked")
    return status


@contextlib.contextmanager
def parent_of(path: str, create: bool = False) -> Iterator[tuple[int, str]]:
    """Yield a descriptor of the folder that holds a path, and the path's name in it."""
    above, name = os.path.split(path)
    folder = open_folder(above, create)
    try:
        yield folder, name or "."
    finally:
        os.close(folder)


def open_path(path: str, flags: int = os.O_RDONLY) -> int:
    """Return a descriptor of a file or folder."""
    with parent_of(path) as (folder, name):
        return open_in(folder, name, flags)


def unlink(path: str) -> None:
    with parent_of(path) as (folder, name):
        os.unlink(name, dir_fd=folder)


@contextlib.contextmanager
def listed(path: str) -> Iterator[tuple[int, list[os.DirEntry[str]]]]:
    """Yield a descriptor of a folder and its entries, which can be examined only within the block."""
    folder = open_folder(path)
    try:
        readable = open_in(folder, ".")
    finally:
        os.close(folder)
    try:
        yield readable, list(os.scandir(readable))
    finally:
        os.close(readable)
