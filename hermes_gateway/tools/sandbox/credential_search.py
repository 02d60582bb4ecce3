"""Finds credentials, such as a project's `.env`, in the folders that commands can only read."""

import contextlib
import functools
import os
import stat
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from hermes_gateway.tools.policy.path_rule import entries, identity, names_a_credential
from hermes_gateway.tools.sandbox.git.walker import is_settled

#: What lies in these was downloaded or made by a tool, and only looks like a credential.
_NOT_SEARCHED = frozenset(("node_modules", ".git", "site-packages", "dist-packages", "__pycache__"))
#: Large trees of toolchains and caches, and apt's keyrings, which are public.
_TOOL_FOLDERS = (
    *("/.cache", "/.npm", "/.nvm", "/.pyenv", "/.rustup", "/.cargo/registry", "/.cargo/git", "/go/pkg"),
    *("/.venv", "/.gradle/caches", "/.m2/repository", "/.local/share/uv", "/.local/share/containers"),
    "/etc/apt",
)
_MAX_SECONDS = 2
_MAX_REMEMBERED = 50_000
_MAX_ENTRIES_FOR_LINKS = 200_000


def is_credential(path: str) -> bool:
    """Whether the name of a file or folder says that it is to be hidden."""
    return names_a_credential(path.lower()) and _NOT_SEARCHED.isdisjoint(path.split("/"))


class _Listing(NamedTuple):
    #: The folder's inode and ctime, or None if it was changed too recently for those to be relied on.
    stamp: tuple[int, int] | None
    folders: list[str]
    credentials: list[str]


class CredentialSearch:
    """Searches breadth first, and lists again only the folders that have changed. It blocks."""

    def __init__(self) -> None:
        self._listings: dict[str, _Listing] = {}

    def find(self, roots: list[str], skipped: frozenset[str], max_folders: int) -> list[str]:
        """Return the credentials in the `max_folders` folders nearest to the roots, nearest first."""
        if len(self._listings) > _MAX_REMEMBERED:
            self._listings.clear()
        found: list[str] = []
        pending, deadline = deque(roots), time.monotonic() + _MAX_SECONDS
        for _ in range(max_folders):
            if not pending or time.monotonic() > deadline:
                break
            listing = self._list(pending.popleft())
            found += listing.credentials
            pending += (folder for folder in listing.folders if folder not in skipped)
        return found

    def _list(self, folder: str) -> _Listing:
        try:
            status = os.lstat(folder)
        except OSError:
            return _Listing(None, [], [])
        stamp = (status.st_ino, status.st_ctime_ns)
        if (known := self._listings.get(folder)) and known.stamp == stamp:
            return known
        listing = _Listing(stamp if is_settled(status.st_ctime_ns) else None, [], [])
        for entry in entries(folder):
            if not entry.is_dir(follow_symlinks=False):
                if names_a_credential(entry.path.lower()):
                    listing.credentials.append(entry.path)
            elif names_a_credential(f"{entry.path.lower()}/"):
                listing.credentials.append(entry.path)
            elif _is_searched(entry):
                listing.folders.append(entry.path)
        self._listings[folder] = listing
        return listing


def other_names(files: Iterable[str], roots: Iterable[str]) -> list[str]:
    """Return the hard links to these files that lie below the roots. Usually no search is needed."""
    linked = set()
    for path in files:
        with contextlib.suppress(OSError):
            if (status := os.stat(path)).st_nlink > 1 and stat.S_ISREG(status.st_mode):
                linked.add((status.st_dev, status.st_ino, status.st_ctime_ns))
    if not linked:
        return []
    # Making or moving a link changes the file's ctime. Moving the link's folder does not.
    return _find_links(frozenset(linked), tuple(roots), int(time.monotonic() / 60))


@functools.lru_cache(maxsize=8)
def _find_links(linked: frozenset[tuple[int, int, int]], roots: tuple[str, ...], _minute: int) -> list[str]:
    identities, inodes = {each[:2] for each in linked}, {each[1] for each in linked}
    found, pending, room = [], deque(roots), _MAX_ENTRIES_FOR_LINKS
    while pending and room > 0:
        for entry in entries(pending.popleft()):
            room -= 1
            if entry.is_dir(follow_symlinks=False):
                if _is_searched(entry):
                    pending.append(entry.path)
            elif entry.inode() in inodes and identity(entry.path) in identities:
                found.append(entry.path)
    return found


def _is_searched(folder: os.DirEntry[str]) -> bool:
    return folder.name not in _NOT_SEARCHED and not folder.path.endswith(_TOOL_FOLDERS)
