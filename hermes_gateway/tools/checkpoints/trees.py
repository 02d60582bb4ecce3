"""The stored form of a folder, and the differences between two of them.

A tree lists one folder, and refers to files and subfolders by digest. So two checkpoints share whatever did
not change. Names are bytes, since they need not be UTF-8.
"""

import enum
import os
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct

from hermes_gateway.tools.checkpoints.packs import Packs


class Kind(enum.IntEnum):
    """What an entry is. The numbers are stored."""

    FILE = 1
    LINK = 2
    FOLDER = 3
    #: A `.git` folder or a bare repository.
    HISTORY = 4
    #: A `.git` file, which says where the history of a submodule or worktree is.
    GIT_POINTER = 5
    # The rest are left out. Only their names are kept, so that a rollback knows that they are not new.
    REGENERABLE = 10
    IGNORED = 11
    OVERSIZED = 12
    PRIVATE = 13
    UNREADABLE = 14
    SPECIAL = 15
    GIT_SETTINGS = 16
    LARGE_HISTORY = 17
    NO_ROOM = 18


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """One name in a folder."""

    kind: Kind
    mode: int
    uid: int
    gid: int
    inode: int
    #: The digest of a file's content or a folder's tree, or the target of a link.
    data: bytes = b""
    size: int = 0
    mtime: float = 0
    #: It is zero if the file was so fresh that a further change might have left its times as they were.
    ctime: float = 0

    @classmethod
    def of(cls, kind: Kind, status: os.stat_result, data: bytes = b"") -> "Entry":
        return cls(kind, status.st_mode, status.st_uid, status.st_gid, status.st_ino, data)

    @property
    def is_left_out(self) -> bool:
        return self.kind >= Kind.REGENERABLE

    @property
    def is_expendable(self) -> bool:
        return self.kind in (Kind.REGENERABLE, Kind.SPECIAL)

    @property
    def has_tree(self) -> bool:
        return self.kind in (Kind.FOLDER, Kind.HISTORY)

    def is_same(self, other: "Entry | None") -> bool:
        return other is not None and (self.kind, self.mode, self.data) == (other.kind, other.mode, other.data)


class Tree(Struct, frozen=True, array_like=True):
    entries: dict[bytes, Entry]
    #: Identifies the rules that decided which entries are left out.
    rules: bytes = b""


EMPTY = Tree({})
encode_tree = msgspec.msgpack.encode
_decode_tree = msgspec.msgpack.Decoder(Tree).decode


def read_tree(packs: Packs, digest: bytes) -> Tree:
    """Return a tree. The empty digest stands for an empty one."""
    return _decode_tree(packs.read(digest)) if digest else EMPTY


def children(packs: Packs, entry: Entry | None) -> Mapping[bytes, Entry]:
    """Return what a folder holds. Anything else holds nothing."""
    return read_tree(packs, entry.data).entries if entry and entry.has_tree else {}


def find(packs: Packs, root: bytes, path: bytes) -> Entry | None:
    """Return the entry at a relative path, or that of the left-out folder in which the path lies."""
    entry, entries = None, dict(read_tree(packs, root).entries)
    for name in path.split(b"/"):
        if (entry := entries.get(name)) is None or entry.is_left_out:
            break
        entries = dict(children(packs, entry))
    return entry


class Difference(Struct, frozen=True):
    """A path that is not the same in two trees. None means that it does not exist there."""

    path: bytes
    old: Entry | None
    new: Entry | None

    @property
    def is_left_out(self) -> bool:
        return any(each and each.is_left_out for each in (self.old, self.new))

    @property
    def was_covered(self) -> bool:
        return bool(self.old and not self.old.is_left_out)

    @property
    def is_history(self) -> bool:
        return any(each and each.kind in (Kind.HISTORY, Kind.GIT_POINTER) for each in (self.old, self.new))


def differences(packs: Packs, old: bytes, new: bytes, prefix: bytes = b"") -> Iterator[Difference]:
    """Compare two trees. A folder is named itself only if its mode differs or its content tells nothing."""
    if old == new:
        return
    before, after = read_tree(packs, old).entries, read_tree(packs, new).entries
    for name in sorted(before.keys() | after.keys()):
        was, now = before.get(name), after.get(name)
        if was and was.is_same(now):
            continue
        whole = Difference(prefix + name, was, now)
        if whole.is_left_out or whole.is_history:
            yield whole
            continue
        trees = [each.data if each and each.has_tree else b"" for each in (was, now)]
        inside = list(differences(packs, trees[0], trees[1], prefix + name + b"/"))
        if was and now:
            if not (was.has_tree and was.mode == now.mode):
                yield whole
        elif all(each.is_left_out for each in inside):
            yield whole
        yield from inside


def add_reachable(packs: Packs, digest: bytes, found: set[bytes], visited: set[bytes]) -> None:
    """Add the digests that a tree needs to `found`. `visited` holds the trees that are done."""
    if digest in visited:
        return
    visited.add(digest)
    found.add(digest)
    for entry in read_tree(packs, digest).entries.values():
        if entry.has_tree:
            add_reachable(packs, entry.data, found, visited)
        elif entry.kind in (Kind.FILE, Kind.GIT_POINTER):
            found.add(entry.data)


def left_out_in(packs: Packs, digest: bytes, prefix: bytes = b"") -> Iterator[tuple[bytes, Entry]]:
    """Yield the paths that a tree leaves out."""
    for name, entry in read_tree(packs, digest).entries.items():
        if entry.is_left_out:
            yield prefix + name, entry
        elif entry.has_tree:
            yield from left_out_in(packs, entry.data, prefix + name + b"/")
