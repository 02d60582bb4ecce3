"""The work behind /rollback: listing checkpoints, comparing with one, and restoring one. It all blocks."""

import hashlib
import os
import threading
import time
from collections.abc import Iterator, Sequence

from msgspec import Struct

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.checkpoints import pruning
from hermes_gateway.tools.checkpoints.changes import changes, diff_lines, summary
from hermes_gateway.tools.checkpoints.folder_store import (
    LAST_SCAN,
    Author,
    Checkpoint,
    FolderStore,
    directories,
    directory_for,
    locked,
    records_in,
)
from hermes_gateway.tools.checkpoints.restoring import Outcome, Restorer
from hermes_gateway.tools.checkpoints.scanning import Limits, Scope, TooLarge
from hermes_gateway.tools.checkpoints.trees import find
from hermes_gateway.tools.checkpoints.wording import cause, shown
from hermes_gateway.tools.policy.path_rule import resolve, within

_MAX_DIFF_CHARS = 12_000


class CannotRestore(Exception):
    """Its text is a sentence for the person."""


def label_of(checkpoint_id: int) -> str:
    """Return the short hash by which people name a checkpoint."""
    return hashlib.sha256(b"%d" % checkpoint_id).hexdigest()[:8]


class TurnCheckpoints(Struct, frozen=True):
    """The checkpoints that one turn, or one rollback, has of its folders. The earliest is first."""

    parts: list[Checkpoint]

    @property
    def first(self) -> Checkpoint:
        return self.parts[0]

    @property
    def label(self) -> str:
        return label_of(self.first.id)


class Rollbacks:
    """Reads and restores the checkpoints of one home folder."""

    def __init__(self, settings: Settings, stopping: threading.Event) -> None:
        self._settings = settings
        self._stopping = stopping

    def all(self) -> list[TurnCheckpoints]:
        """Return every turn's checkpoints, newest first."""
        records = [each for path in directories(self._settings.home.checkpoints) for each in records_in(path)]
        by_turn: dict[int, list[Checkpoint]] = {}
        for record in sorted(records, key=lambda each: each.at):
            if record.id != LAST_SCAN:
                by_turn.setdefault(record.id, []).append(record)
        return [TurnCheckpoints(parts) for parts in reversed(by_turn.values())]

    def _directory(self, folder: str) -> str:
        return directory_for(self._settings.home.checkpoints, folder)

    def summaries(self, records: Sequence[Checkpoint]) -> dict[Checkpoint, str]:
        """Say for each checkpoint what has changed since. An open one with no change gets no words."""
        said = {}
        for folder in {each.folder for each in records}:
            ours = [each for each in records if each.folder == folder]
            try:
                with locked(self._directory(folder)) as store:
                    now = store.capture(folder, Limits(self._settings, self._stopping))
                    for record in ours:
                        found = changes(store.packs, record.root, now)
                        said[record] = summary(found) if found or not record.is_open else ""
            except (OSError, TooLarge) as error:
                said |= dict.fromkeys(ours, f"not compared, because {cause(error)}")
        pruning.limit_size(self._settings)
        return said

    def diff(self, turn: TurnCheckpoints) -> str:
        """Return the start of a diff from the checkpoints to the present. Its last line may be a notice."""
        lines, size = [], 0
        for line in self._diff_lines(turn):
            if (size := size + len(line) + 1) > _MAX_DIFF_CHARS:
                lines.append("[The rest is left out.]")
                break
            lines.append(line)
        pruning.limit_size(self._settings)
        return "\n".join(lines)

    def _diff_lines(self, turn: TurnCheckpoints) -> Iterator[str]:
        for record in turn.parts:
            with locked(self._directory(record.folder)) as store:
                found = changes(store.packs, record.root, self._capture(store, record))
                if found and len(turn.parts) > 1:
                    yield f"In {record.raw_folder.decode(errors='backslashreplace')}:"
                yield from diff_lines(store.packs, found)

    def _capture(self, store: FolderStore, target: Checkpoint) -> bytes:
        try:
            return store.capture_for_rollback(
                target, Limits(self._settings, self._stopping), Scope.EVERYTHING
            )
        except TooLarge:
            # The turn may itself have filled the folder, and the old files can come back all the same.
            limits = Limits(self._settings, self._stopping)
            return store.capture_for_rollback(target, limits, Scope.NOTHING_ELSE)

    def restore(self, turn: TurnCheckpoints, path: str, undo_id: int, author: Author) -> list[Outcome]:
        """Restore the turn's folders, or only `path`, after a checkpoint of each under the id `undo_id`."""
        outcomes = []
        # The earliest goes last. Where one folder lies in another, only that one has the turn's start.
        for record, only in [self._locate(turn, path)] if path else [(it, b"") for it in turn.parts[::-1]]:
            try:
                outcomes.append(self._restore(record, only, undo_id, author))
            except (OSError, TooLarge) as error:
                outcomes.append(
                    Outcome(record.folder, notes=[f"It was not restored, because {cause(error)}."])
                )
        pruning.limit_size(self._settings)
        return outcomes

    def _restore(self, record: Checkpoint, only: bytes, undo_id: int, author: Author) -> Outcome:
        settings = self._settings
        with locked(self._directory(record.folder)) as store:
            if store.get(record.id) is None:
                return Outcome(record.folder, notes=["Its checkpoint has just been deleted to make room."])
            now = self._capture(store, record)
            undo = Checkpoint(undo_id, record.raw_folder, time.time(), now, author, precedes_rollback=True)
            store.put(undo, durable=True)
            restorer = Restorer(
                record.folder,
                store.packs,
                label_of(record.id),
                settings.environment.get("PATH", os.defpath),
                resolve(f"{settings.workspace}/attachments"),
            )
            outcome = restorer.restore(record.root, now, only.split(b"/") if only else ())
            if not outcome.has_changed:
                store.delete(undo_id)
            pruning.limit_count(store, settings.checkpoints.max_snapshots)
            return outcome

    def _locate(self, turn: TurnCheckpoints, path: str) -> tuple[Checkpoint, bytes]:
        """Return the checkpoint that a path belongs to, and the path from its folder."""
        found: dict[str, tuple[Checkpoint, bytes]] = {}
        for record in turn.parts:
            whole = os.path.normpath(os.path.join(record.folder, path))
            if os.path.isabs(path) and not within(whole, record.folder):
                whole = os.path.join(resolve(os.path.dirname(whole)), os.path.basename(whole))
            if whole == record.folder:
                found.setdefault(whole, (record, b""))
            elif within(whole, record.folder):
                relative = os.fsencode(os.path.relpath(whole, record.folder))
                with locked(self._directory(record.folder)) as store:
                    entry = find(store.packs, record.root, relative)
                if entry and entry.is_left_out:
                    raise CannotRestore(f"Checkpoints do not cover {shown(whole)}.")
                if entry or os.path.lexists(whole):
                    found.setdefault(whole, (record, relative))
        if len(found) > 1:
            raise CannotRestore(f"Several of that turn's folders have {shown(path)}. Give its full path.")
        if not found:
            raise CannotRestore(f"Neither that checkpoint nor its folder has {shown(path)}.")
        return found.popitem()[1]
