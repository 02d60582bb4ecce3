"""Saying what a checkpoint of a folder would leave out."""

import contextlib
import os
import threading
from collections.abc import Collection, Sequence

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.checkpoints.descriptors import open_root
from hermes_gateway.tools.checkpoints.folder_store import FolderStore, directory_for, locked
from hermes_gateway.tools.checkpoints.scanning import Limits, Scanner, is_regenerable
from hermes_gateway.tools.checkpoints.trees import Entry, Kind, find, left_out_in
from hermes_gateway.tools.checkpoints.wording import describe_left_out
from hermes_gateway.tools.policy.path_rule import within


def could_matter(path: str, folder: str) -> bool:
    """Whether a path in a folder that has no checkpoint is anything but a cache or the output of a build."""
    return within(folder, path) or not any(map(is_regenerable, os.fsencode(path[len(folder) :]).split(b"/")))


def left_out(
    folder: str,
    paths: Sequence[str],
    turn_id: int,
    made: Collection[bytes],
    settings: Settings,
    stopping: threading.Event,
) -> str:
    """Return a list in words, which may be empty. It blocks, and raises `TooLarge` or `OSError`.

    With `paths`, only what would be a loss there counts. That excludes what can be made again, what this turn
    has made, and `made`, which is what earlier turns of the session have.
    """
    with locked(directory_for(settings.home.checkpoints, folder)) as store:
        with contextlib.ExitStack() as stack:
            try:
                root = stack.enter_context(open_root(folder))
            except FileNotFoundError:
                return ""
            listing = Scanner(folder, store.packs, Limits(settings, stopping)).scan(root, store.last_scan)
        found = dict(listing.left_out())
        if paths:
            harmless = {*made, *_made_in_turn(store, turn_id, found)}
            found = {
                path: entry
                for path, entry in found.items()
                if entry.kind not in (Kind.REGENERABLE, Kind.SPECIAL) and path not in harmless
                if any(_overlaps(f"{folder}/{os.fsdecode(path)}", each) for each in paths)
            }
    kinds = ((path, entry.kind) for path, entry in found.items())
    return describe_left_out(kinds, settings.checkpoints.max_file_size_mb)


def _overlaps(left_out: str, path: str) -> bool:
    return within(left_out, path) or (within(path, left_out) and could_matter(path, left_out))


def _made_in_turn(store: FolderStore, turn_id: int, now: dict[bytes, Entry]) -> list[bytes]:
    if (record := store.get(turn_id)) is None:
        return []
    # If something that was left out has gone, a new path may be that thing, moved.
    for path, entry in left_out_in(store.packs, record.root):
        if entry.kind is not Kind.REGENERABLE and path not in now:
            return []
    return [path for path in now if find(store.packs, record.root, path) is None]
