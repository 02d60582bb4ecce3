"""Listing a folder, and deciding what a checkpoint of it holds.

A scan reads no content but .gitignore files, so a folder that is too large is given up before anything is
copied. It takes the verdicts and digests of unchanged files from the tree of the scan before.
"""

import contextlib
import functools
import itertools
import os
import re
import stat
import threading
import time
from collections.abc import Iterator, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.base import PolicyContext
from hermes_gateway.tools.checkpoints import ignore_rules
from hermes_gateway.tools.checkpoints.descriptors import open_file, open_folder
from hermes_gateway.tools.checkpoints.git_index import tracked_paths
from hermes_gateway.tools.checkpoints.ignore_rules import IgnoreRules
from hermes_gateway.tools.checkpoints.packs import Damaged, Packs
from hermes_gateway.tools.checkpoints.trees import EMPTY, Entry, Kind, Tree, children, read_tree
from hermes_gateway.tools.files import rule_for

MEGABYTE = 1 << 20
MAX_ENTRIES = 100_000
MAX_DEPTH = 100
MAX_SECONDS = 30
#: The shares of `max_total_size_mb` that one checkpoint may take for files, and for Git's history.
FILES_SHARE, HISTORY_SHARE = 0.5, 0.4

#: These are left out whether or not a .gitignore names them.
_CACHES = re.compile(rb"node_modules|__pycache__|\.(mypy_cache|pytest_cache|ruff_cache|tox|nox)")
#: These count as regenerable where a .gitignore names them.
_BUILD_OUTPUT = re.compile(
    rb"build|_build|dist|target|obj|htmlcov|\.?coverage|\.?venv|\.DS_Store|.*\.egg-info"
    rb"|\.(cache|eggs|gradle|hypothesis|next|nuxt|parcel-cache|svelte-kit|turbo)"
    rb"|.*\.(py[cod]|[oa]|so|class|tsbuildinfo)"
)
_IN_A_VENV = re.compile(r"pyvenv\.cfg|bin|etc|include|lib|lib64|man|share|\.gitignore|\.lock|CACHEDIR\.TAG")
_GIT_SETTINGS = (b"config", b"config.worktree", b"commondir", b"hooks")
_GIT_DATA = re.compile(
    rb"HEAD|config|index|sharedindex\.\w+|packed-refs|shallow|info/exclude|info|modules|lfs"
    rb"|(refs|reftable|logs|objects|lfs/objects)(/.*)?"
)
_NOT_GIT_DATA = re.compile(rb"objects/(info|(.*/)?\.?tmp.*)|.*\.lock")


class TooLarge(Exception):
    """The folder cannot have a checkpoint. The text says why, as in `it has over 100,000 files`."""


class Interrupted(Exception):
    """The gateway is stopping."""


class Limits:
    """What one checkpoint may hold, and how long it may take."""

    def __init__(self, settings: Settings, stopping: threading.Event) -> None:
        self.file_bytes = settings.checkpoints.max_file_size_mb * MEGABYTE
        self.total_bytes = settings.checkpoints.max_total_size_mb * MEGABYTE
        self._path_rule = rule_for(PolicyContext(settings=settings))
        self.linked_secrets = self._path_rule.hard_linked_secrets()
        self._own_folders = (self._path_rule.home, os.path.realpath(settings.home.checkpoints))
        self._stopping = stopping
        self._deadline = time.monotonic() + MAX_SECONDS

    def is_private(self, path: str) -> bool:
        return path in self._own_folders or bool(self._path_rule.reading(path, self.linked_secrets))

    def check_time(self) -> None:
        if self._stopping.is_set():
            raise Interrupted
        if time.monotonic() > self._deadline:
            raise TooLarge(f"reading it takes over {MAX_SECONDS} seconds")


class _Budget:
    def __init__(self, size: float) -> None:
        self._limit = size
        self.size = 0
        self.entries = 0

    def list_names(self, descriptor: int) -> list[str]:
        with os.scandir(descriptor) as listing:
            names = [each.name for each in itertools.islice(listing, MAX_ENTRIES - self.entries + 1)]
        self.entries += len(names)
        if self.entries > MAX_ENTRIES:
            raise TooLarge(f"it has over {MAX_ENTRIES:,} files")
        return names

    def check_size(self) -> None:
        if self.size > self._limit:
            limit = f"{self._limit / MEGABYTE:,g} MB"
            raise TooLarge(f"it holds over {limit}, which is half of `checkpoints.max_total_size_mb`")


class Listing(Struct):
    """A scanned folder. An entry has no `data` yet if it is a subfolder, or a file that must be read."""

    #: The stored tree that the scan compared it with, and that tree's digest.
    previous: Tree
    previous_digest: bytes
    rules: bytes = b""
    entries: dict[bytes, Entry] = field(default_factory=dict)
    subfolders: dict[bytes, "Listing"] = field(default_factory=dict)
    unread: list[bytes] = field(default_factory=list)
    #: Whether it or a folder below it has files to read.
    needs_reading: bool = False
    is_git_folder: bool = False

    def add_subfolder(self, name: bytes, entry: Entry, listing: "Listing") -> None:
        self.entries[name], self.subfolders[name] = entry, listing
        self.needs_reading |= listing.needs_reading

    def walk(self, prefix: bytes = b"") -> Iterator[tuple[bytes, Entry]]:
        yield from ((prefix + name, entry) for name, entry in self.entries.items())
        for name, listing in self.subfolders.items():
            yield from listing.walk(prefix + name + b"/")


class Scanner:
    """Scans one folder once."""

    def __init__(self, folder: str, packs: Packs, limits: Limits, only_target: bool = False) -> None:
        """With `only_target`, whatever the scan's target does not hold is left out."""
        self._folder = folder.rstrip("/")
        self._packs = packs
        self._limits = limits
        self._only_target = only_target
        self._files = _Budget(limits.total_bytes * FILES_SHARE)
        self._history = _Budget(limits.total_bytes * HISTORY_SHARE)
        self._no_rules = IgnoreRules(b"%d" % limits.file_bytes)

    def scan(self, root: int, previous: bytes, target: bytes = b"") -> Listing:
        """`previous` is the tree of the last scan, and `target` one whose files count even if ignored."""
        names, wanted = self._files.list_names(root), read_tree(self._packs, target).entries
        return self._scan(root, names, b"", self._no_rules, previous, wanted)

    def _begin(self, previous: bytes) -> Listing:
        self._limits.check_time()
        try:
            return Listing(read_tree(self._packs, previous), previous)
        except Damaged:
            return Listing(EMPTY, b"")

    def _scan(
        self,
        folder: int,
        names: list[str],
        prefix: bytes,
        rules: IgnoreRules,
        previous: bytes,
        wanted: Mapping[bytes, Entry],
    ) -> Listing:
        listing = self._begin(previous)
        rules = self._rules_in(folder, names, prefix, rules)
        # Git takes any such folder for a repository, and runs what its settings name.
        may_be_bare = "HEAD" in names and ("objects" in names or "commondir" in names)
        listing.rules = rules.key + b"bare" * may_be_bare
        known = listing.previous.entries
        has_verdicts = listing.rules == listing.previous.rules and not self._only_target
        for name, status in _statuses(folder, names):
            old, held = known.get(name), wanted.get(name)
            if has_verdicts and old and self._is_unchanged(old, status):
                listing.entries[name] = old
                self._files.size += old.size
                continue
            held = None if held and held.is_left_out else held
            if may_be_bare and name in _GIT_SETTINGS:
                kind = Kind.GIT_SETTINGS
            elif held is None and self._only_target:
                kind = Kind.NO_ROOM
            elif has_verdicts and old and not held and _keeps_verdict(old, status, prefix + name, rules):
                kind = old.kind
            else:
                kind = self._judge(prefix + name, status, self._no_rules if held else rules, bool(held))
            try:
                if kind is Kind.FOLDER:
                    self._add_folder(listing, folder, prefix, name, rules, held)
                else:
                    self._add(listing, folder, name, status, kind, self._files)
            except (FileNotFoundError, NotADirectoryError):
                pass
            except Damaged:
                raise
            except OSError:
                listing.entries[name] = Entry.of(Kind.UNREADABLE, status)
        self._files.check_size()
        return listing

    def _rules_in(self, folder: int, names: list[str], prefix: bytes, outer: IgnoreRules) -> IgnoreRules:
        rules = outer
        if ".git" in names:
            repository = f"{self._folder}/{os.fsdecode(prefix)}".rstrip("/")
            tracked = functools.cache(lambda: tracked_paths(repository))
            rules = IgnoreRules(self._no_rules.key, (), prefix, tracked)
        if ".gitignore" in names:
            with contextlib.suppress(OSError), open_file(b".gitignore", folder)[0] as file:
                text = file.read(ignore_rules.MAX_FILE_BYTES)
                is_cut = len(text) == ignore_rules.MAX_FILE_BYTES
                return rules.with_file(prefix, text.rpartition(b"\n")[0] if is_cut else text)
        return rules

    def _is_unchanged(self, old: Entry, status: os.stat_result) -> bool:
        return (
            old.ctime == status.st_ctime != 0
            and old.mtime == status.st_mtime
            and old.size == status.st_size
            and old.inode == status.st_ino
            and old.mode == status.st_mode
            and old.data in self._packs.index
        )

    def _judge(self, path: bytes, status: os.stat_result, rules: IgnoreRules, is_wanted: bool) -> Kind:
        name, is_folder = path.rpartition(b"/")[2], stat.S_ISDIR(status.st_mode)
        if name.lower() == b".git":
            if is_folder:
                return Kind.FOLDER
            is_pointer = stat.S_ISREG(status.st_mode) and status.st_size < 4096
            return Kind.GIT_POINTER if is_pointer else Kind.GIT_SETTINGS
        if self._limits.is_private(f"{self._folder}/{os.fsdecode(path)}"):
            return Kind.PRIVATE
        if is_folder and not is_wanted and _CACHES.fullmatch(name):
            return Kind.REGENERABLE
        self._limits.check_time()
        if rules.ignores(path, is_folder):
            return Kind.REGENERABLE if _BUILD_OUTPUT.fullmatch(name) else Kind.IGNORED
        if is_folder:
            return Kind.FOLDER if path.count(b"/") < MAX_DEPTH else Kind.UNREADABLE
        if stat.S_ISREG(status.st_mode):
            return Kind.FILE if status.st_size <= self._limits.file_bytes else Kind.OVERSIZED
        return Kind.LINK if stat.S_ISLNK(status.st_mode) else Kind.SPECIAL

    def _add(
        self, listing: Listing, folder: int, name: bytes, status: os.stat_result, kind: Kind, budget: _Budget
    ) -> None:
        if kind not in (Kind.FILE, Kind.GIT_POINTER):
            target = os.readlink(name, dir_fd=folder) if kind is Kind.LINK else b""
            listing.entries[name] = Entry.of(kind, status, target)
            return
        old = listing.previous.entries.get(name)
        if old and self._is_unchanged(old, status):
            listing.entries[name] = old
        elif os.access(name, os.R_OK, dir_fd=folder, effective_ids=True):
            listing.entries[name] = replace(Entry.of(kind, status), size=status.st_size)
            listing.unread.append(name)
            listing.needs_reading = True
        else:
            raise PermissionError
        budget.size += status.st_size

    def _add_folder(
        self,
        listing: Listing,
        parent: int,
        prefix: bytes,
        name: bytes,
        rules: IgnoreRules,
        held: Entry | None,
    ) -> None:
        old, path = listing.previous.entries.get(name), prefix + name
        with open_folder(name, parent) as folder:
            status, names = os.fstat(folder), self._files.list_names(folder)
            is_bare = name.endswith(b".git") and {"HEAD", "objects", "refs"}.issubset(names)
            if name.lower() == b".git" or is_bare or (held and held.kind is Kind.HISTORY):
                spent = self._history.size, self._history.entries
                try:
                    inner = self._scan_history(folder, b"", _digest_if(Kind.HISTORY, old))
                    listing.add_subfolder(name, Entry.of(Kind.HISTORY, status), inner)
                except TooLarge:
                    self._history.size, self._history.entries = spent
                    listing.entries[name] = Entry.of(Kind.LARGE_HISTORY, status)
            elif not held and "pyvenv.cfg" in names and all(map(_IN_A_VENV.fullmatch, names)):
                listing.entries[name] = Entry.of(Kind.REGENERABLE, status)
            else:
                wanted = children(self._packs, held)
                inner = self._scan(folder, names, path + b"/", rules, _digest_if(Kind.FOLDER, old), wanted)
                listing.add_subfolder(name, Entry.of(Kind.FOLDER, status), inner)

    def _scan_history(self, folder: int, prefix: bytes, previous: bytes, depth: int = 0) -> Listing:
        """`prefix` is the path from the repository's Git folder, or for a submodule from its own."""
        listing, names = self._begin(previous), self._history.list_names(folder)
        is_on_the_way = prefix.startswith(b"modules/") and "HEAD" not in names
        if prefix.startswith(b"modules/") and not is_on_the_way:
            prefix = b""
        listing.is_git_folder = not prefix
        for name, status in _statuses(folder, names):
            path, is_folder = prefix + name, stat.S_ISDIR(status.st_mode)
            is_data = is_folder if is_on_the_way else _GIT_DATA.fullmatch(path)
            try:
                if path == b"hooks" and is_folder:
                    with open_folder(name, folder) as hooks:
                        if not all(each.endswith(".sample") for each in self._history.list_names(hooks)):
                            listing.entries[name] = Entry.of(Kind.GIT_SETTINGS, status)
                elif not is_data or _NOT_GIT_DATA.fullmatch(path) or depth > MAX_DEPTH:
                    continue
                elif is_folder:
                    old = _digest_if(Kind.FOLDER, listing.previous.entries.get(name))
                    with open_folder(name, folder) as inside:
                        inner = self._scan_history(inside, path + b"/", old, depth + 1)
                    listing.add_subfolder(name, Entry.of(Kind.FOLDER, status), inner)
                elif stat.S_ISREG(status.st_mode):
                    self._add(listing, folder, name, status, Kind.FILE, self._history)
            except FileNotFoundError:
                pass
            except OSError:
                listing.entries[name] = Entry.of(Kind.UNREADABLE, status)
        self._history.check_size()
        return listing


def _statuses(folder: int, names: list[str]) -> Iterator[tuple[bytes, os.stat_result]]:
    for name in map(os.fsencode, sorted(names)):
        try:
            yield name, os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            continue


def _keeps_verdict(old: Entry, status: os.stat_result, path: bytes, rules: IgnoreRules) -> bool:
    """Whether the last scan's decision to enter a folder, or to ignore a path, still holds."""
    if old.mode != status.st_mode:
        return False
    if old.kind is Kind.IGNORED:
        return not rules.is_tracked(path, stat.S_ISDIR(status.st_mode))
    return old.kind is Kind.FOLDER


def _digest_if(kind: Kind, entry: Entry | None) -> bytes:
    return entry.data if entry and entry.kind is kind else b""


def is_regenerable(name: bytes) -> bool:
    """Whether a name is usually that of a cache or of a build's output."""
    return bool(_CACHES.fullmatch(name) or _BUILD_OUTPUT.fullmatch(name))
