"""Reading the entries of a Git index, whose format is in gitformat-index(5)."""

import contextlib
import os
from collections.abc import Iterator

from hermes_gateway.system import no_links
from hermes_gateway.tools.checkpoints.descriptors import open_file

_MAX_BYTES = 16 << 20
_TIMES_AND_MODE_BYTES = 40


def entries(index: bytes) -> list[tuple[bytes, bytes]]:
    """Return each path with its object's id, sorted by path. What is no index has no entries."""
    # Only the repository's settings say whether its ids are SHA-1 or SHA-256.
    for id_bytes in (20, 32) if index.startswith(b"DIRC") else ():
        with contextlib.suppress(ValueError, IndexError):
            return list(_parse(index, id_bytes))
    return []


def _parse(index: bytes, id_bytes: int) -> Iterator[tuple[bytes, bytes]]:
    at, path, shares_prefixes = 12, b"", index[7] == 4
    for _ in range(int.from_bytes(index[8:12])):
        flags_at = at + _TIMES_AND_MODE_BYTES + id_bytes
        flags = int.from_bytes(index[flags_at : flags_at + 2])
        start, shared = flags_at + (4 if flags & 0x4000 else 2), b""
        if shares_prefixes:
            dropped = index[start] & 127
            while index[start] & 128 and dropped < len(path):
                start += 1
                dropped = (dropped + 1) << 7 | index[start] & 127
            start, shared = start + 1, path[: len(path) - dropped]
        end = index.index(0, start)
        path = shared + index[start:end]
        if len(path) != flags & 0xFFF:
            raise ValueError
        yield path, index[flags_at - id_bytes : flags_at]
        at = end + 1 if shares_prefixes else at + (end - at + 8 & ~7)


def tracked_paths(repository: str) -> list[bytes]:
    """Return the sorted paths that Git tracks in a repository, a submodule or a linked worktree."""
    git = f"{repository}/.git"
    try:
        if not os.path.isdir(git):
            target = os.fsdecode(_read(git).removeprefix(b"gitdir: ").rstrip(b"\r\n"))
            git = os.path.realpath(os.path.join(repository, target))
        return [path for path, _ in entries(_read(f"{git}/index"))]
    except (OSError, ValueError):
        return []


def _read(path: str) -> bytes:
    with no_links.parent_of(path) as (folder, name):
        file, status = open_file(os.fsencode(name), folder)
    with file:
        return file.read(min(status.st_size, _MAX_BYTES))
