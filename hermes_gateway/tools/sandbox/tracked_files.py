"""Tells whether a file's content is in its Git repository already, as that of a test's key is.

Hiding such a file would keep nothing secret, and Git would see it as changed. Its name in the index proves
nothing, since a command can put any name there. The hash of its content is known only to who has read it.
"""

import functools
import hashlib
import os
import stat

from hermes_gateway.system import no_links
from hermes_gateway.tools.policy.path_rule import resolve
from hermes_gateway.tools.sandbox.mount_table import folders_above

_MAX_FILE_BYTES = 1 << 20
_MAX_INDEX_BYTES = 1 << 25


def repository_of(path: str) -> str | None:
    """Return the nearest folder above a path that has a `.git`."""
    return next((each for each in folders_above(path) if os.access(f"{each}/.git", os.F_OK)), None)


def is_in_git(path: str) -> bool:
    """Whether the index of the resolved path's repository holds the file's present content."""
    if not (root := repository_of(path)):
        return False
    try:
        git_dir = f"{root}/.git"
        if not os.path.isdir(git_dir):
            named = os.fsdecode(_read(git_dir, 4096)).removeprefix("gitdir:").strip()
            git_dir = resolve(os.path.join(root, named))
        index = f"{git_dir}/index"
        return _holds(index, path, (os.lstat(index).st_ctime_ns, os.lstat(path).st_ctime_ns))
    except (OSError, ValueError):
        return False


@functools.lru_cache(maxsize=2048)
def _holds(index: str, path: str, _changed_at: tuple[int, int]) -> bool:
    content = _read(path, _MAX_FILE_BYTES)
    blob, entries = b"blob %d\0%b" % (len(content), content), _read(index, _MAX_INDEX_BYTES)
    return any(hashlib.new(kind, blob).digest() in entries for kind in ("sha1", "sha256"))


def _read(path: str, limit: int) -> bytes:
    descriptor = no_links.open_path(path)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
            raise OSError(f"{path} is not a file of at most {limit} bytes")
        return os.read(descriptor, status.st_size)
    finally:
        os.close(descriptor)
