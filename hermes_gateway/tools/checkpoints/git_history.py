"""Bringing back Git history that a turn destroyed, and leaving all other history alone.

A repository that has only gained commits, or been repacked, is not written to at all. No commit that a
branch has now is ever taken off it, and what the person did between turns stays.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hermes_gateway.tools.checkpoints import git_index, writing
from hermes_gateway.tools.checkpoints.packs import Packs
from hermes_gateway.tools.checkpoints.trees import Entry, Kind, children
from hermes_gateway.tools.checkpoints.wording import shown

_GIT_SECONDS = 30
#: Remote branches are not among these, since a fetch moves and deletes them by right.
_OWN_REF = re.compile(rb"refs/(heads|tags|notes)(/[^/.\0][^/\0]*)+")
_STASH_LINE = re.compile(rb"^[0-9a-f]+ ([0-9a-f]{40}|[0-9a-f]{64}) (.*)", re.MULTILINE)
_OBJECT_ID = re.compile(rb"[0-9a-f]{40}([0-9a-f]{24})?")
_OBJECT_FILE = re.compile(rb"(lfs/)?objects/.+")
#: These files are named after their content, so Git never changes one.
_IMMUTABLE_FILE = re.compile(rb"objects/(../[0-9a-f]+|pack/.+\.(pack|idx))")
_SHA256_CONFIG = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"


class GitFolder:
    """A stored `.git` folder."""

    def __init__(self, packs: Packs, entry: Entry | None) -> None:
        self._packs = packs
        #: Every file and folder by its path, each folder before what it holds.
        self.entries = dict(self._walk(entry, b""))

    def _walk(self, folder: Entry | None, prefix: bytes) -> Iterator[tuple[bytes, Entry]]:
        for name, entry in children(self._packs, folder).items():
            yield prefix + name, entry
            yield from self._walk(entry, prefix + name + b"/")

    def read(self, path: bytes) -> bytes:
        entry = self.entries.get(path)
        return self._packs.read(entry.data) if entry and entry.kind is Kind.FILE else b""

    def refs(self) -> dict[bytes, bytes]:
        """Return the object that each branch and tag names."""
        packed = (line.partition(b" ") for line in self.read(b"packed-refs").splitlines())
        found = {name: target for target, _, name in packed}
        for path, entry in self.entries.items():
            if path.startswith(b"refs/") and entry.kind is Kind.FILE:
                found[path] = self.read(path).strip()
        return {
            name: to for name, to in found.items() if _OWN_REF.fullmatch(name) and _OBJECT_ID.fullmatch(to)
        }

    def stashes(self) -> dict[bytes, bytes]:
        """Return the rest of each stash's line in the log, by its commit. The oldest comes first."""
        has_ref = b"refs/stash" in self.entries or b" refs/stash\n" in self.read(b"packed-refs")
        return dict(_STASH_LINE.findall(self.read(b"logs/refs/stash"))) if has_ref else {}

    def staged(self) -> list[tuple[bytes, bytes]]:
        return git_index.entries(self.read(b"index"))

    def head(self) -> bytes:
        return self.read(b"HEAD").strip().removeprefix(b"ref: ")

    def submodules(self) -> dict[bytes, Entry]:
        """Return the Git folders of the repository's own submodules."""
        found: dict[bytes, Entry] = {}
        for path, entry in self.entries.items():
            is_git_folder = path.startswith(b"modules/") and path + b"/HEAD" in self.entries
            if is_git_folder and not path.startswith(tuple(each + b"/" for each in found)):
                found[path] = entry
        return found

    def objects_lost_in(self, later: "GitFolder") -> list[bytes]:
        """Return the files of objects that are gone or overwritten. A repack makes them go too."""
        return [
            path
            for path, entry in self.entries.items()
            if entry.kind is Kind.FILE and _OBJECT_FILE.fullmatch(path)
            if path not in later.entries or later.entries[path].data != entry.data
        ]


def history_differs(packs: Packs, old: Entry | None, new: Entry | None) -> bool:
    """Whether a repository has changed in more than its index, which even `git status` rewrites."""
    if not (old and new and old.has_tree and new.has_tree):
        return True
    then, now = GitFolder(packs, old), GitFolder(packs, new)
    was, has = ((each.head(), each.refs(), each.stashes()) for each in (then, now))
    if was != has or then.objects_lost_in(now):
        return True
    modules = then.submodules().items()
    return any(history_differs(packs, entry, now.entries.get(path)) for path, entry in modules)


class Versions(NamedTuple):
    """One Git folder at the start of a turn, at its end, and now."""

    before: Entry
    after: Entry | None
    now: Entry | None


class HistoryRepair:
    """Puts back what one repository lost in one turn."""

    def __init__(self, packs: Packs, folder: int, versions: Versions, label: str, path: str) -> None:
        """`folder` is the open Git folder. `label` names the checkpoint, and Git is sought on `path`."""
        self._packs = packs
        self._folder = folder
        self._old = versions.before
        self._then, self._after, self._now = (GitFolder(packs, each) for each in versions)
        #: Taken from the end, a pack comes before its index, by which Git finds it.
        self._lost_objects = self._then.objects_lost_in(self._now)
        self._label = label
        self._search_path = path
        self.has_written = False
        #: Sentences for the person.
        self.notes: list[str] = []

    def run(self) -> None:
        then, after, now = self._then, self._after, self._now
        if b"HEAD" not in now.entries:
            if b"HEAD" not in after.entries:
                self._restore_repository()
            return
        if self._lost_objects and then.objects_lost_in(after) and self._lacks_objects():
            self._restore_objects()
            self.notes.append("Commits that were deleted are back.")
        self._restore_refs()
        self._restore_stashes()
        if then.head() != after.head() == now.head():
            self.notes.append(f"The switch to {_short(now.head())} stays.")
        for path, entry in then.submodules().items():
            versions = Versions(entry, after.entries.get(path), now.entries.get(path))
            if not entry.is_same(versions.after) and (versions.now or not versions.after):
                self._repair_submodule(path, versions)

    def _restore_repository(self) -> None:
        self._restore_objects()
        for path in self._then.entries:
            if path not in self._now.entries and path != b"HEAD" and not _OBJECT_FILE.fullmatch(path):
                self._copy(path)
        # Git takes the folder for a repository from here on.
        self._copy(b"HEAD")
        if self.has_written:
            self.notes.append("The history is back, without hooks or any settings that run programs.")
            if urls := re.findall(rb"\t(?:push)?url = (.+)", self._then.read(b"config")):
                self.notes.append(f"Its remotes are {', '.join(map(shown, urls[:10]))}.")

    def _lacks_objects(self) -> bool:
        """Whether objects were overwritten, or are missing from commits that nobody has given up."""
        then, now = self._then, self._now
        if any(path in now.entries and _IMMUTABLE_FILE.fullmatch(path) for path in self._lost_objects):
            return True
        tips = {*then.refs().values(), *then.stashes(), then.head()}
        tips &= {*now.refs().values(), *now.stashes(), *filter(_OBJECT_ID.fullmatch, [now.head()])}
        return self._git("rev-list", "--objects", "--quiet", "--stdin", stdin=tips) != 0

    def _restore_refs(self) -> None:
        old_refs, left_refs, refs = self._then.refs(), self._after.refs(), self._now.refs()
        has_gained = bool(left_refs.keys() - old_refs.keys() & refs.keys())
        for ref, old in old_refs.items():
            left, now = left_refs.get(ref), refs.get(ref)
            if old in (left, now) or (left and not now):
                continue
            if left and not self._has(left) and left != now:
                continue  # The person has rewritten the history since, and purged the old one.
            if now and not self._has(old):
                self._restore_objects()
            if now is None:
                self._set_ref(ref, old, f"{_short(ref)} is back.")
                if b"logs/" + ref not in self._now.entries:
                    self._copy(b"logs/" + ref)
            elif self._is_ancestor(old, now):
                has_gained = True
            elif left and self._is_ancestor(old, left):
                continue  # It was the person who took commits off it.
            elif now == left and self._is_ancestor(now, old) and self._may_move(ref):
                self._set_ref(ref, old, f"{_short(ref)} is back at {_short(old)}.")
                if ref == self._now.head():
                    self._restore_index()
            elif (rescue := b"%s-before-%s" % (ref, self._label.encode())) not in refs:
                note = f"{_short(ref)} stays where it is. {_short(rescue)} has the commits that it lost."
                self._set_ref(rescue, old, note)
        if has_gained:
            self.notes.append("New commits, branches and tags stay.")

    def _may_move(self, ref: bytes) -> bool:
        """Whether moving a branch spoils no index: the person's, or that of a linked worktree."""
        if ref == self._now.head():
            return ref == self._then.head() and self._after.staged() == self._now.staged()
        return "worktrees" not in os.listdir(self._folder)

    def _restore_stashes(self) -> None:
        then, after, now = self._then.stashes(), self._after.stashes(), self._now.stashes()
        if not (lost := then.keys() - after.keys() - now.keys()):
            return
        wanted = {commit: rest for commit, rest in then.items() if commit in lost or commit in now} | now
        commits = list(wanted)
        pairs = itertools.pairwise([b"0" * len(commits[0]), *commits])
        log = b"".join(b"%s %s %s\n" % (old, new, wanted[new]) for old, new in pairs)
        self._write(b"logs/refs/stash", self._then.entries[b"HEAD"], log)
        self._set_ref(b"refs/stash", commits[-1], "Stashes that were dropped are back.")

    def _set_ref(self, ref: bytes, target: bytes, note: str) -> None:
        # Its log, or the index, may need more objects than the ref does.
        self._restore_objects()
        try:
            self._write(ref, self._then.entries[b"HEAD"], target + b"\n")
        except OSError as error:
            note = f"{_short(ref)} could not be set to {_short(target)}: {error.strerror}."
        self.notes.append(note)

    def _restore_objects(self) -> None:
        while self._lost_objects:
            self._copy(self._lost_objects.pop())

    def _restore_index(self) -> None:
        for path in self._then.entries:
            if path == b"index" or path.startswith(b"sharedindex."):
                self._copy(path)

    def _repair_submodule(self, path: bytes, versions: Versions) -> None:
        with self._enter(path) as folder:
            repair = HistoryRepair(self._packs, folder, versions, self._label, self._search_path)
            repair.run()
        self.has_written |= repair.has_written
        self.notes += [f"Submodule {_short(path.removeprefix(b'modules/'))}: {note}" for note in repair.notes]

    @contextlib.contextmanager
    def _enter(self, path: bytes) -> Iterator[int]:
        with contextlib.ExitStack() as stack:
            folder = self._folder
            for name in filter(None, path.split(b"/")):
                folder = stack.enter_context(writing.enter(name, folder, self._old))
            yield folder

    def _copy(self, path: bytes) -> None:
        entry = self._then.entries.get(path)
        if entry and entry.has_tree:
            with self._enter(path):
                pass
        elif entry and entry.kind is Kind.FILE:
            self._write(path, entry, None)

    def _write(self, path: bytes, like: Entry, content: bytes | None) -> None:
        parent, _, name = path.rpartition(b"/")
        chunks = self._packs.chunks(like.data) if content is None else [content]
        with self._enter(parent) as folder:
            writing.write(name, folder, like, chunks, self._now.entries.get(path))
        self.has_written = True

    def _has(self, object_id: bytes) -> bool:
        return self._git("cat-file", "-e", object_id.decode()) == 0

    def _is_ancestor(self, first: bytes, second: bytes) -> bool:
        return self._git("merge-base", "--is-ancestor", first.decode(), second.decode()) == 0

    def _git(self, *arguments: str, stdin: Iterable[bytes] = ()) -> int:
        """Ask Git about the objects, from an empty repository, so that it reads nobody's settings."""
        if not (git := shutil.which("git", path=self._search_path)):
            raise OSError(errno.ENOENT, "Git is not installed, and is needed to compare commits")
        is_sha256 = b"sha256" in self._then.read(b"config")
        with (
            tempfile.TemporaryDirectory(prefix="hermes-git-") as empty,
            writing.enter(b"objects", self._folder, self._old) as objects,
        ):
            Path(empty, "refs").mkdir()
            Path(empty, "HEAD").write_text("ref: refs/heads/none\n")
            Path(empty, "config").write_text(_SHA256_CONFIG if is_sha256 else "")
            if shallow := self._then.read(b"shallow"):
                Path(empty, "shallow").write_bytes(shallow)
            environment = {
                "GIT_DIR": empty,
                "GIT_OBJECT_DIRECTORY": _path_of(objects),
                "GIT_CONFIG_NOSYSTEM": "1",
            }
            try:
                return subprocess.run(
                    [git, *arguments],
                    input=b"".join(each + b"\n" for each in stdin),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd=empty,
                    env=environment,
                    pass_fds=[objects],
                    timeout=_GIT_SECONDS,
                ).returncode
            except subprocess.TimeoutExpired:
                raise OSError(errno.ETIMEDOUT, "Git took too long to compare commits") from None


def _path_of(folder: int) -> str:
    """Return a path by which a child that inherits the descriptor reaches the folder."""
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(folder, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return f"/proc/self/fd/{folder}"


def _short(name: bytes) -> str:
    """Return a ref or an object's id as Git shows it, as inline code."""
    text = name[:8] if _OBJECT_ID.fullmatch(name) else re.sub(rb"^refs/(heads/|tags/)?", b"", name)
    return shown(text)
