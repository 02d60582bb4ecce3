"""Saying what a checkpoint of a folder would leave out."""

import contextlib
import os
import threading
from collections.abc import Iterable, Sequence, Set

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.checkpoints.descriptors import open_root
from hermes_gateway.tools.checkpoints.folder_store import directory_for, locked
from hermes_gateway.tools.checkpoints.packs import Packs
from hermes_gateway.tools.checkpoints.scanning import Limits, Listing, Scanner, is_regenerable
from hermes_gateway.tools.checkpoints.trees import Difference, Kind, find, left_out_in
from hermes_gateway.tools.checkpoints.wording import describe_left_out
from hermes_gateway.tools.policy.path_rule import within


def could_matter(path: str, folder: str) -> bool:
    """Whether a path in a folder that has no checkpoint is anything but a cache or the output of a build."""
    return within(folder, path) or not any(map(is_regenerable, os.fsencode(path[len(folder) :]).split(b"/")))


def left_out(
    folder: str,
    paths: Sequence[str],
    turn_id: int,
    made: Set[bytes],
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
        found = {path: entry.kind for path, entry in listing.walk() if entry.is_left_out}
        if paths:
            record = store.get(turn_id)
            losses = _losses_in_turn(store.packs, record.root, listing, made) if record else None
            found = {
                path: kind
                for path, kind in (found if losses is None else losses).items()
                if kind not in (Kind.REGENERABLE, Kind.SPECIAL) and (record or path not in made)
                if any(_overlaps(f"{folder}/{os.fsdecode(path)}", each) for each in paths)
            }
    return describe_left_out(found.items(), settings.checkpoints.max_file_size_mb)


def _overlaps(left_out: str, path: str) -> bool:
    return within(left_out, path) or (within(path, left_out) and could_matter(path, left_out))


def _losses_in_turn(packs: Packs, root: bytes, now: Listing, made: Set[bytes]) -> dict[bytes, Kind]:
    """Return what the turn's checkpoint, `root`, lacks of the things that the session did not make."""
    before = {path: entry for path, entry in left_out_in(packs, root) if entry.kind is not Kind.REGENERABLE}
    present = dict(now.walk())
    new = {path for path, entry in present.items() if entry.is_left_out and not find(packs, root, path)}
    own = still_own(made, before.keys() - present.keys(), new)
    losses = {path: entry.kind for path, entry in present.items() if entry.is_left_out and path not in own}
    # A move, or an edit of .gitignore, can make a thing look covered that this checkpoint does not hold.
    by_inode = {entry.inode: entry.kind for path, entry in before.items() if path not in made}
    return losses | {path: by_inode[it.inode] for path, it in present.items() if it.inode in by_inode}


def removed_and_made(found: Iterable[Difference]) -> tuple[set[bytes], set[bytes]]:
    """Return the left-out paths, other than caches, that have gone, and those that are new."""
    left_out = [each for each in found if each.is_left_out]
    removed = {
        each.path for each in left_out if each.old and not each.new and each.old.kind is not Kind.REGENERABLE
    }
    return removed, {each.path for each in left_out if not each.old}


def still_own(made: Set[bytes], removed: Set[bytes], new: Set[bytes]) -> set[bytes]:
    """Return the left-out paths that are the session's own work, once it has removed and made these."""
    # Something of the person's that has gone may have been moved into any of them.
    return {*made, *new} - removed if removed <= made else set()
