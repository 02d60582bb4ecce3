"""Copying what a scan found to be new into the packs."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import BinaryIO

from msgspec.structs import replace

from hermes_gateway.tools.checkpoints.descriptors import open_file, open_folder
from hermes_gateway.tools.checkpoints.git_config import harmless_settings
from hermes_gateway.tools.checkpoints.packs import CHUNK_BYTES, Packs
from hermes_gateway.tools.checkpoints.scanning import Limits, Listing
from hermes_gateway.tools.checkpoints.trees import Entry, Kind, Tree, encode_tree

#: Two changes this close together may get the same time stamp. Some file systems count whole seconds.
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.05, 2.05


def save(listing: Listing, folder: int, packs: Packs, limits: Limits) -> bytes:
    """Store a scanned folder, and return the digest of its tree. It uses `folder` only to read files."""
    entries = listing.entries
    for name in listing.unread:
        limits.check_time()
        entries[name] = _save_file(name, entries[name], folder, listing.is_git_folder, packs, limits)
    for name, inner in listing.subfolders.items():
        with contextlib.ExitStack() as stack:
            try:
                inside = stack.enter_context(open_folder(name, folder)) if inner.needs_reading else -1
            except OSError:
                entries[name] = replace(entries[name], kind=Kind.UNREADABLE)
            else:
                entries[name] = replace(entries[name], data=save(inner, inside, packs, limits))
    if not entries:
        return b""
    tree = Tree(entries, listing.rules)
    return listing.previous_digest if tree == listing.previous else packs.add([encode_tree(tree)])


def _save_file(
    name: bytes, scanned: Entry, folder: int, in_git_folder: bool, packs: Packs, limits: Limits
) -> Entry:
    now = time.time()
    try:
        file, status = open_file(name, folder)
    except OSError:
        return Entry(Kind.UNREADABLE, scanned.mode, scanned.uid, scanned.gid, scanned.inode)
    with file:
        # It may have been replaced since the scan.
        if (status.st_dev, status.st_ino) in limits.linked_secrets:
            return Entry.of(Kind.PRIVATE, status)
        if status.st_size > max(scanned.size, limits.file_bytes):
            return Entry.of(Kind.OVERSIZED, status)
        if in_git_folder and name == b"config":
            digest = packs.add([harmless_settings(file.read(CHUNK_BYTES))])
        else:
            digest = packs.add(_chunks(file, status))
    tick = _TICK_SECONDS if status.st_ctime % 1 else _COARSE_TICK_SECONDS
    ctime = status.st_ctime if status.st_ctime < now - tick else 0
    entry = Entry.of(scanned.kind, status, digest)
    return replace(entry, size=status.st_size, mtime=status.st_mtime, ctime=ctime)


def _chunks(file: BinaryIO, status: os.stat_result) -> Iterator[bytes]:
    """Read no further than the size that the file had, since something may be adding to it."""
    left = status.st_size
    while left and (chunk := file.read(min(left, CHUNK_BYTES))):
        left -= len(chunk)
        yield chunk
