"""Finds credentials, such as a project's `.env`, in the folders that commands can only read."""

import os
import time
from collections import deque
from typing import NamedTuple

from hermes_gateway.tools.policy.path_rule import entries, identity, names_a_credential
from hermes_gateway.tools.sandbox.git.walker import is_settled

#: What lies in these was downloaded or made by a tool, and only looks like a credential.
_NOT_SEARCHED = frozenset(("node_modules", ".git", "site-packages", "dist-packages", "__pycache__"))
#: Large trees of toolchains and caches.
_TOOL_FOLDERS = (
    *("/.cache", "/.npm", "/.nvm", "/.pyenv", "/.rustup", "/.cargo/registry", "/.cargo/git", "/go/pkg"),
    *("/.venv", "/.gradle/caches", "/.m2/repository", "/.local/share/uv", "/.local/share/containers"),
)
_MAX_SECONDS = 2
_MAX_REMEMBERED = 50_000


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

    def find(self, roots: list[str], max_folders: int) -> list[str]:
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
            pending += listing.folders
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
            elif entry.name not in _NOT_SEARCHED and not entry.path.endswith(_TOOL_FOLDERS):
                listing.folders.append(entry.path)
        self._listings[folder] = listing
        return listing


def other_names(files: list[str], roots: list[str], max_entries: int = 200_000) -> list[str]:
    """Return the hard links to these files that lie below the roots. Usually no search is needed."""
    wanted: dict[int, os.stat_result] = {}
    for path in files:
        try:
            if (status := os.stat(path)).st_nlink > 1 and os.path.isfile(path):
                wanted[status.st_ino] = status
        except OSError:
            continue
    found, pending = [], deque(roots)
    while wanted and pending and max_entries > 0:
        for entry in entries(pending.popleft()):
            max_entries -= 1
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in _NOT_SEARCHED and not entry.path.endswith(_TOOL_FOLDERS):
                    pending.append(entry.path)
            elif entry.inode() in wanted and identity(entry.path) == (
                wanted[entry.inode()].st_dev,
                entry.inode(),
            ):
                found.append(entry.path)
    return found
