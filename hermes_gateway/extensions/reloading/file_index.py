"""Find out which files have changed, without any notice from the operating system.

A sweep looks up the status of each path, and reads only those whose status is new. Some file systems keep
no time of change, or a coarse one, so each path is also read again now and then, whatever its status says.
"""

import os
import stat
import time
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, Protocol

import structlog

from hermes_gateway.config.text_file import MAX_BYTES

log = structlog.get_logger("hermes.reload")

#: The coarsest step of a file's times. Two changes within it may leave the same status.
TIME_STEP = 2.0
#: The share of one core that reading paths with an unchanged status may take.
REREAD_SHARE = 0.001


class SweepLimits(NamedTuple):
    #: The most paths under one entry of a root folder, such as one plugin. A link may lead to a whole disk.
    paths: int = 5000


class Selector(Protocol):
    """Chooses the entries of a folder that matter, each with the selector for what it holds, if any."""

    def __call__(self, entries: list[os.DirEntry[str]], /) -> "Selection": ...


Selection = Iterable[tuple[os.DirEntry[str], Selector | None]]
#: Where a sweep begins. A path without a selector is taken by itself.
Roots = Mapping[str, Selector | None]


class _Child(NamedTuple):
    """A path and how it is read. A plugin's folder may be searched for skills too, and then counts twice."""

    path: str
    selector: Selector | None
    is_link: bool


class _Record(NamedTuple):
    status: tuple[int, ...]
    #: Device and inode.
    identity: tuple[int, int]
    #: Equal for as long as nothing has changed that a loader could see.
    content: object
    children: tuple[_Child, ...]
    #: Whether a watch on the folder that holds it would miss a change to it.
    needs_watch: bool
    read_again_at: float


def status_of(path: str) -> tuple[int, ...] | None:
    """Return numbers that differ after a change on most file systems, or None if there is no such path."""
    try:
        it = os.stat(path)
    except (OSError, ValueError):
        return None
    return it.st_dev, it.st_ino, it.st_mode, it.st_nlink, it.st_size, it.st_mtime_ns, it.st_ctime_ns


class FileIndex:
    """What the selected files and folders content at the last sweep."""

    def __init__(self, limits: SweepLimits | None = None) -> None:
        self._limits = limits or SweepLimits()
        self._records: dict[_Child, _Record] = {}
        self._paths: set[str] = set()
        self._too_large: set[str] = set()
        #: In the current sweep, paths that were due before this time are read again.
        self._reread_until = 0.0

    def __contains__(self, path: str) -> bool:
        return path in self._paths

    def paths_to_watch(self) -> dict[str, tuple[int, int]]:
        """Return the paths that need a watch of their own, each with its device and inode."""
        return {child.path: record.identity for child, record in self._records.items() if record.needs_watch}

    def sweep(self, roots: Roots, suspects: Collection[str] = ()) -> set[str]:
        """Return the paths that have changed, come or gone.

        `suspects` are read whatever their status. Somebody waits for them, so routine rereads are put off.
        """
        found: dict[_Child, _Record] = {}
        self._reread_until = 0 if suspects else time.monotonic()
        for path, selector in roots.items():
            # The few files among the roots hold the allow-lists, so their status is never trusted.
            is_suspect = selector is None or path in suspects
            root = _Child(path, selector, is_link=True)
            if record := self._look_at(root, is_suspect):
                found[root] = record
                for child in record.children:
                    self._walk(child, suspects, found)
        before, self._records = self._records, found
        changed = before.keys() ^ found.keys()
        if changed:
            self._paths = {child.path for child in found}
        changed |= {child for child, now in found.items() if before.get(child, now).content != now.content}
        return {child.path for child in changed}

    def _walk(self, top: _Child, suspects: Collection[str], found: dict[_Child, _Record]) -> None:
        waiting, entered = deque([top]), set()
        for _ in range(self._limits.paths):
            child = waiting.popleft()
            if record := self._look_at(child, child.path in suspects):
                found[child] = record
                # A link may lead back to a folder above it.
                if record.children and record.identity not in entered:
                    entered.add(record.identity)
                    waiting += record.children
            if not waiting:
                return
        if top.path not in self._too_large:
            self._too_large.add(top.path)
            log.warning(
                f"{top.path} holds over {self._limits.paths} folders and source files, and edits to the "
                "deepest apply only after `hermes gateway reload`. Move data out of it."
            )

    def _look_at(self, child: _Child, is_suspect: bool) -> _Record | None:
        if (status := status_of(child.path)) is None:
            return None
        known = self._records.get(child)
        is_same = known is not None and known.status == status
        if known and is_same and self._reread_until < known.read_again_at and not is_suspect:
            return known
        device, inode, mode, link_count, size = status[:5]
        children: tuple[_Child, ...] = ()
        began = time.thread_time()
        try:
            if stat.S_ISDIR(mode) and child.selector:
                content: object = (children := _list(child.path, child.selector))
            elif stat.S_ISREG(mode) and size <= MAX_BYTES:
                content = _checksum(child.path)
            else:
                content = status
        except OSError as error:
            content = error.strerror
        pause = (time.thread_time() - began) * len(self._records) / REREAD_SHARE if is_same else TIME_STEP
        needs_watch = bool(child.selector) if stat.S_ISDIR(mode) else child.is_link or link_count > 1
        read_again_at = time.monotonic() + pause
        return _Record(status, (device, inode), (inode, mode, content), children, needs_watch, read_again_at)


def _list(folder: str, selector: Selector) -> tuple[_Child, ...]:
    with os.scandir(folder) as entries:
        chosen = [_Child(entry.path, inner, entry.is_symlink()) for entry, inner in selector(list(entries))]
    return tuple(sorted(chosen, key=lambda child: child.path))


def _checksum(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        return zlib.crc32(file.read())
