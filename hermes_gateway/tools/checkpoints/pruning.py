"""Keeping checkpoints within their limits on number, age and size. The oldest go first."""

import contextlib
import os
import shutil
import time

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.checkpoints.folder_store import (
    FORMAT,
    LAST_SCAN,
    Checkpoint,
    FolderStore,
    directories,
    directory_for,
    locked,
    records_in,
)
from hermes_gateway.tools.checkpoints.scanning import MEGABYTE

#: Checkpoints of turns that have not been seen to end do not count towards `max_snapshots`, up to this many.
MAX_OPEN = 256
_BLOCK_BYTES = 4096


def limit_count(store: FolderStore, max_snapshots: int) -> bool:
    """Delete a folder's surplus checkpoints, and return whether there were any."""
    records = [each for each in records_in(store.directory) if each.id != LAST_SCAN]
    surplus = [each for each in records if not each.is_open][max_snapshots:]
    surplus += [each for each in records if each.is_open][MAX_OPEN:]
    for each in surplus:
        store.delete(each.id)
    return bool(surplus)


def prune(settings: Settings, only_if_expired: bool = False) -> None:
    """Apply every limit to every folder, or only to those that have a checkpoint which is too old."""
    oldest = time.time() - settings.checkpoints.retention_days * 86_400
    # Another version's checkpoints cannot be read, and they expire all the same.
    for other in settings.home.checkpoints.glob("*/"):
        if other.suffix != FORMAT and other.stat().st_mtime < oldest:
            shutil.rmtree(other, ignore_errors=True)
    for directory in directories(settings.home.checkpoints):
        if only_if_expired and all(record.at >= oldest for record in records_in(directory)):
            continue
        with locked(directory) as store:
            limit_count(store, settings.checkpoints.max_snapshots)
            for record in records_in(directory):
                if record.at < oldest:
                    store.delete(record.id)
            store.free_space(thorough=True)
    if not only_if_expired:
        limit_size(settings)


def verify(settings: Settings) -> None:
    """Drop the stored copies that are damaged. The next checkpoint then stores those files anew."""
    for directory in directories(settings.home.checkpoints):
        with locked(directory) as store:
            store.packs.verify()


def limit_size(settings: Settings) -> list[Checkpoint]:
    """Bring the store within `max_total_size_mb`, and return the checkpoints that this cost.

    It takes one folder's lock at a time, so the caller must hold none.
    """
    root, limit = settings.home.checkpoints, settings.checkpoints.max_total_size_mb * MEGABYTE
    sizes = {directory: _size_on_disk(directory) for directory in directories(root)}
    if sum(sizes.values()) <= limit:
        return []
    for directory in sizes:
        with locked(directory) as store:
            sizes[directory] = _size_once_freed(store)
    # Running turns lose theirs last.
    records = [record for directory in sizes for record in records_in(directory)]
    deleted = []
    for record in sorted(records, key=lambda each: (each.is_open and each.id != LAST_SCAN, each.at)):
        if sum(sizes.values()) <= limit:
            break
        with locked(directory_for(root, record.folder)) as store:
            store.delete(record.id)
            sizes[store.directory] = _size_once_freed(store)
        deleted.append(record)
    for directory in sizes:
        with locked(directory) as store:
            store.free_space(thorough=True)
    return deleted


def _size_once_freed(store: FolderStore) -> int:
    if not records_in(store.directory):
        return 0
    # Each file, and the directory, may waste a block.
    files = len(os.listdir(store.directory)) + 2
    return store.packs.size_of(store.needed_contents()) + files * _BLOCK_BYTES


def _size_on_disk(directory: str) -> int:
    size = _BLOCK_BYTES
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(directory):
            with contextlib.suppress(FileNotFoundError):
                size += -(-os.stat(f"{directory}/{name}").st_size // _BLOCK_BYTES) * _BLOCK_BYTES
    return size
