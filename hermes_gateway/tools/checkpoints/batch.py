"""One scan of a folder, which serves all turns that are about to change it and all that have just ended."""

import os
import threading
import time
from collections.abc import Callable
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.checkpoints import pruning
from hermes_gateway.tools.checkpoints.changes import changes
from hermes_gateway.tools.checkpoints.coverage import removed_and_made
from hermes_gateway.tools.checkpoints.folder_store import Checkpoint, FolderStore, directory_for, locked
from hermes_gateway.tools.checkpoints.packs import Damaged
from hermes_gateway.tools.checkpoints.scanning import Limits
from hermes_gateway.tools.checkpoints.trees import Kind, differences, read_tree


class Batch(Struct):
    """What is asked of one scan, and then what came of it."""

    folder: str
    #: Checkpoints to take. They lack their time and their tree.
    starting: list[Checkpoint] = field(default_factory=list)
    #: The turns that have ended, and for each whether it started a background command.
    ending: dict[int, bool] = field(default_factory=dict)

    has_large_history: bool = False
    #: For each turn that has ended: its session, and the left-out paths that it removed and made.
    left_out: list[tuple[str, set[bytes], set[bytes]]] = field(default_factory=list)
    #: The checkpoints, of any folder, that were deleted to make room.
    evicted: list[Checkpoint] = field(default_factory=list)

    def run(self, settings: Settings, stopping: threading.Event) -> None:
        """Do the work. It blocks, and raises `TooLarge` or `OSError` if the folder cannot be stored."""
        store = None
        try:
            with locked(directory_for(settings.home.checkpoints, self.folder)) as store:
                self._run(store, settings, stopping)
        finally:
            if store and store.packs.has_grown:
                self.evicted = pruning.limit_size(settings)

    def _run(self, store: FolderStore, settings: Settings, stopping: threading.Event) -> None:
        limits = partial(Limits, settings, stopping)
        ended = [record for turn_id in self.ending if (record := store.get(turn_id))]
        missing = []
        for record in self.starting:
            # A turn that resumes after a restart has its checkpoint already.
            if earlier := store.get(record.id):
                store.put(replace(earlier, after=None))
            else:
                missing.append(record)
        if not (ended or missing):
            return
        root = None
        try:
            root = store.capture(self.folder, limits())
        finally:
            now = time.time()
            for record in ended:
                self._end(store, replace(record, ended_at=now), root, limits)
            if ended or len(os.listdir(store.directory)) > pruning.MAX_OPEN:
                pruning.limit_count(store, settings.checkpoints.max_snapshots)
        for record in missing:
            store.put(replace(record, at=now, root=root))
        top = read_tree(store.packs, root).entries
        self.has_large_history = b".git" in top and top[b".git"].kind is Kind.LARGE_HISTORY
        # This is left to the end of a turn, which nobody waits for.
        if ended and store.packs.has_grown and store.packs.is_fragmented:
            store.free_space(thorough=False)

    def _end(
        self, store: FolderStore, record: Checkpoint, root: bytes | None, limits: Callable[[], Limits]
    ) -> None:
        """Note what a turn left behind, or drop its checkpoint. `root` is None if the scan has failed."""
        try:
            found = [] if root is None else list(differences(store.packs, record.root, root))
            if root is None or any(each.was_covered and each.is_left_out for each in found):
                root = store.capture_against(record, limits)
            self.left_out.append((record.author.session_id, *removed_and_made(found)))
            outlasts_turn = record.outlasts_turn or self.ending[record.id]
            if outlasts_turn or changes(store.packs, record.root, root):
                store.put(replace(record, after=root, outlasts_turn=outlasts_turn))
            else:
                store.delete(record.id)
        except Damaged:
            # The checkpoint stays without an end, so that /rollback can say what is wrong with it.
            return
