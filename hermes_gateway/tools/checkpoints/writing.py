"""Putting a stored file or folder back, through the descriptor of the folder that holds it."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator

from hermes_gateway.tools.checkpoints.descriptors import open_folder
from hermes_gateway.tools.checkpoints.trees import Entry, Kind


def require_unchanged(name: bytes, folder: int, seen: Entry | None) -> None:
    """Raise `OSError` unless the name still is what the last checkpoint saw, so that nothing is lost."""
    try:
        now = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return
    if seen and seen.kind is Kind.LINK and stat.S_ISLNK(now.st_mode):
        return
    if not seen or (seen.inode, seen.size, seen.mtime) != (now.st_ino, now.st_size, now.st_mtime):
        raise OSError(errno.EBUSY, "Something is changing it")


def write(name: bytes, folder: int, like: Entry, chunks: Iterable[bytes], replacing: Entry | None) -> None:
    """Create or replace a file or link in one step. It never writes into a file that exists."""
    draft = b".hermes-%s.tmp" % os.urandom(6).hex().encode()
    try:
        if like.kind is Kind.LINK:
            os.symlink(like.data, draft, dir_fd=folder)
        else:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            with open(descriptor, "wb") as file:
                file.writelines(chunks)
                _set_owner(descriptor, like)
                # The set-user-id bits do not come back.
                os.fchmod(descriptor, like.mode & 0o777)
        require_unchanged(name, folder, replacing)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


@contextlib.contextmanager
def enter(name: bytes, parent: int, like: Entry, sets_mode: bool = False) -> Iterator[int]:
    """Open a folder for changes, even a read-only one. If it is missing, it is made like `like`."""
    is_new = False
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
        is_new = True
    with open_folder(name, parent) as folder:
        if is_new:
            _set_owner(folder, like)
        mode = stat.S_IMODE(os.fstat(folder).st_mode)
        final = stat.S_IMODE(like.mode) if is_new or sets_mode else mode
        if not mode & stat.S_IWUSR:
            os.fchmod(folder, mode := mode | stat.S_IWUSR)
        try:
            yield folder
        finally:
            if final != mode:
                os.fchmod(folder, final)


def _set_owner(descriptor: int, like: Entry) -> None:
    # Only root may give a file away, and others only to their own groups.
    with contextlib.suppress(OSError):
        os.fchown(descriptor, like.uid, like.gid)
