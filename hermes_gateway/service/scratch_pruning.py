"""Bounding the sandbox's own /tmp and cache folders in age and size.

What is kept or deleted is an entry at the top of such a folder, with all that is in it, since half of a
package cache is worse than none. Commands may be changing the folders meanwhile, so no link is followed.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

import structlog

from hermes_gateway.config.paths import Home
from hermes_gateway.system import no_links
from hermes_gateway.tools.policy.path_rule import SCRATCH_FOLDER, entries, resolve

log = structlog.get_logger("hermes.tools")

DAY = 86_400
#: An entry is deleted once nothing in it has changed for this long.
MAX_AGE = 7 * DAY
#: For all conversations together.
MAX_BYTES = 2 << 30
#: What changed in a /tmp more recently than this is work in progress, and is not deleted to make room.
IN_USE = 3600
#: The emptied folders stay this long after their last use, as a background command may have them mounted.
MAX_IDLE = 30 * DAY


class _Entry(NamedTuple):
    """Entries sort in the order in which they make room: caches first, and then the oldest."""

    is_tmp: bool
    changed_at: float
    size: int
    path: str


def prune(home: Home, now: float | None = None, max_bytes: int = MAX_BYTES) -> None:
    """Delete what is too old or does not fit. It blocks."""
    now = now or time.time()
    found = []
    for conversation in entries(resolve(f"{home.root}/{SCRATCH_FOLDER}")):
        own = [
            _measure(entry.path, kind == "tmp")
            for kind in ("tmp", "cache")
            for entry in entries(f"{conversation.path}/{kind}")
        ]
        found += own
        with contextlib.suppress(OSError):
            if not own and os.stat(conversation.path).st_mtime < now - MAX_IDLE:
                _delete(conversation.path)
    total = sum(entry.size for entry in found)
    for entry in sorted(found):
        is_in_use = entry.is_tmp and entry.changed_at > now - IN_USE
        if entry.changed_at < now - MAX_AGE or (total > max_bytes and not is_in_use):
            _delete(entry.path)
            total -= entry.size
            log.info("Deleted old files of the sandbox", path=entry.path, bytes=entry.size)


def _measure(path: str, is_tmp: bool) -> _Entry:
    changed_at, size = 0.0, 0
    for _, status in _walk(path):
        # An archive brings its own times of modification, but nothing can set this one.
        changed_at = max(changed_at, status.st_ctime)
        size += max(status.st_blocks, 1) * 512
    return _Entry(is_tmp, changed_at, size, path)


def _delete(top: str) -> None:
    folders = []
    for path, status in _walk(top, needed=stat.S_IRWXU):
        if stat.S_ISDIR(status.st_mode):
            folders.append(path)
        else:
            with contextlib.suppress(OSError):
                no_links.unlink(path)
    for path in reversed(folders):
        with contextlib.suppress(OSError), no_links.parent_of(path) as (folder, name):
            os.rmdir(name, dir_fd=folder)


def _walk(top: str, needed: int = stat.S_IRUSR | stat.S_IXUSR) -> Iterator[tuple[str, os.stat_result]]:
    """Yield `top` and all below it, each folder before its content. Folders get the `needed` rights."""
    pending = []
    with contextlib.suppress(OSError):
        pending.append((top, os.lstat(top)))
    while pending:
        path, status = pending.pop()
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            with contextlib.suppress(OSError):
                if status.st_mode & needed != needed:
                    _give_rights(path)
                with no_links.listed(path) as (_, listed):
                    for entry in listed:
                        pending.append((f"{path}/{entry.name}", entry.stat(follow_symlinks=False)))


def _give_rights(path: str) -> None:
    """Go, for one, makes the folders of its cache read-only."""
    folder = no_links.open_folder(path)
    try:
        # `fchmod` refuses a descriptor that was opened without the right to read.
        os.chmod(f"/proc/self/fd/{folder}", stat.S_IRWXU)
    finally:
        os.close(folder)
