"""Finds repositories, and other paths of interest, in a tree. Only folders that changed are listed again."""

import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

#: How many folders are remembered in all. A larger tree is still walked whole, only more slowly.
MAX_FOLDERS = 200_000
_SECOND = 10**9

#: An inode and its ctime. A program can set a file's mtime, but not its ctime.
Stamp = tuple[int, int]


def is_settled(ctime: int) -> bool:
    """Whether any further change will give another ctime. File systems count time in ticks, or seconds."""
    return time.time_ns() - ctime > (_SECOND // 50 if ctime % (_SECOND // 100) else 2 * _SECOND)


class Found(NamedTuple):
    """What a tree holds, as absolute paths. No link was followed to reach them."""

    #: Folders that have a `.git`.
    worktrees: list[str]
    #: Folders that Git would take for a repository's own, whatever their name.
    git_dirs: list[str]
    #: Symbolic links anywhere inside those.
    git_links: list[str]
    #: Folders that could not be listed.
    closed: list[str]
    #: Files and folders that the walker's `wanted` accepted.
    matches: list[str]


class _Listing(NamedTuple):
    folders: tuple[str, ...]
    links: tuple[str, ...]
    matches: tuple[str, ...]
    is_worktree: bool
    is_git_dir: bool


class _Tree(NamedTuple):
    stamps: dict[str, Stamp | None]
    listings: dict[str, _Listing]
    found: Found


class Walker:
    """Walks trees and remembers them. It blocks, so call it on a thread."""

    def __init__(self, wanted: Callable[[str], bool] = lambda path: False) -> None:
        """`wanted` is given each entry's path, and its answer is remembered until the folder changes."""
        self._wanted = wanted
        self._trees: dict[str, _Tree] = {}
        self._lock = threading.Lock()

    def scan(self, root: str) -> Found:
        """Return what the resolved folder holds now. If nothing changed, that costs one `lstat` a folder."""
        with self._lock:
            tree = self._trees.pop(root, None)
            if tree is None:
                tree = self._walk(root, {}, {})
            elif changed := _changed(tree.stamps):
                for folder in changed:
                    tree.listings.pop(folder, None)
                tree = self._walk(root, tree.stamps, tree.listings)
            self._trees[root] = tree
            while len(self._trees) > 1 and sum(len(t.stamps) for t in self._trees.values()) > MAX_FOLDERS:
                del self._trees[next(iter(self._trees))]
            if len(tree.stamps) > MAX_FOLDERS:
                self._trees.clear()
            return tree.found

    def _walk(self, root: str, stamps: dict[str, Stamp | None], unchanged: dict[str, _Listing]) -> _Tree:
        tree = _Tree({}, {}, found := Found([], [], [], [], []))
        pending = [(root, False)]
        while pending:
            folder, in_git_dir = pending.pop()
            if listing := unchanged.get(folder):
                tree.stamps[folder] = stamps[folder]
            else:
                tree.stamps[folder] = None
                try:
                    status = os.lstat(folder)
                    settled = is_settled(status.st_ctime_ns)
                    listing = self._list(folder)
                except PermissionError:
                    found.closed.append(folder)
                    continue
                except OSError:
                    continue
                if settled:
                    tree.stamps[folder] = (status.st_ino, status.st_ctime_ns)
            tree.listings[folder] = listing
            if listing.is_worktree:
                found.worktrees.append(folder)
            if listing.is_git_dir:
                found.git_dirs.append(folder)
                in_git_dir = True
            if in_git_dir:
                found.git_links.extend(listing.links)
            found.matches.extend(listing.matches)
            for child in listing.folders:
                pending.append((child, in_git_dir))
        return tree

    def _list(self, folder: str) -> _Listing:
        entries = list(os.scandir(folder))
        # Some file systems ignore letter case.
        names = {entry.name.lower() for entry in entries}
        return _Listing(
            tuple(entry.path for entry in entries if entry.is_dir(follow_symlinks=False)),
            tuple(entry.path for entry in entries if entry.is_symlink()),
            tuple(entry.path for entry in entries if self._wanted(entry.path)),
            ".git" in names,
            "head" in names and ("commondir" in names or {"objects", "refs"} <= names),
        )


def _changed(stamps: dict[str, Stamp | None]) -> list[str]:
    changed = []
    for folder, stamp in stamps.items():
        try:
            status = os.lstat(folder)
            if stamp != (status.st_ino, status.st_ctime_ns):
                changed.append(folder)
        except OSError:
            changed.append(folder)
    return changed
