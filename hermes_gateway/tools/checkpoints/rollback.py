"""The work behind /rollback: listing checkpoints, comparing with one, and restoring one. It all blocks."""

import contextlib
import functools
import hashlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.checkpoints import pruning, writing
from hermes_gateway.tools.checkpoints.changes import changes, diff_lines, summary
from hermes_gateway.tools.checkpoints.descriptors import open_root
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
from hermes_gateway.tools.checkpoints.git_history import HistoryRepair, Versions
from hermes_gateway.tools.checkpoints.restoring import Outcome, Restorer
from hermes_gateway.tools.checkpoints.scanning import Limits, TooLarge
from hermes_gateway.tools.checkpoints.trees import Kind, find
from hermes_gateway.tools.checkpoints.undoing import Change, changes_since, undone
from hermes_gateway.tools.checkpoints.wording import cause, first_few, shown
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
        self._limits = partial(Limits, settings, stopping)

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
        """Say what each turn changed. Where that is not known, say what has changed since, if anything."""
        said = {}
        for folder in {each.folder for each in records}:
            with locked(self._directory(folder)) as store:
                now = functools.cache(partial(store.capture, folder, self._limits()))
                for record in (each for each in records if each.folder == folder):
                    try:
                        end = (record.after or b"") if record.is_complete else now()
                        found = changes(store.packs, record.root, end)
                        said[record] = summary(found) if found or record.is_complete else ""
                    except (OSError, TooLarge) as error:
                        said[record] = f"not known, because {cause(error)}"
        pruning.limit_size(self._settings)
        return said

    def diff(self, turn: TurnCheckpoints, force: bool) -> str:
        """Return the start of a diff of what a rollback would undo. Its last line may be a notice."""
        lines, size = [], 0
        for line in self._diff_lines(turn, force):
            if (size := size + len(line) + 1) > _MAX_DIFF_CHARS:
                lines.append("[The rest is left out.]")
                break
            lines.append(line)
        pruning.limit_size(self._settings)
        return "\n".join(lines)

    def _diff_lines(self, turn: TurnCheckpoints, force: bool) -> Iterator[str]:
        for record in turn.parts:
            with locked(self._directory(record.folder)) as store:
                now = store.capture_against(record, self._limits)
                wanted, conflicts = undone(store.packs, _to_undo(store, record, now, force), now)
                found = changes(store.packs, wanted, now)
                if (found or conflicts) and len(turn.parts) > 1:
                    yield f"In {record.raw_folder.decode(errors='backslashreplace')}:"
                for path in conflicts:
                    yield f"{path.decode(errors='backslashreplace')}: changed again since, so that would stay"
                yield from diff_lines(store.packs, found)

    def restore(
        self, turn: TurnCheckpoints, path: str, force: bool, undo_id: int, author: Author
    ) -> list[Outcome]:
        """Undo a turn and later ones, or with `force` everything since, in its folders or only at `path`.

        Each folder first gets a checkpoint under the id `undo_id`.
        """
        outcomes: list[Outcome] = []
        done: set[bytes] = set()
        # Where one folder lies in another, only the earlier checkpoint has the turn's start.
        parts = [(each, b"") for each in turn.parts[:: -1 if force else 1]]
        for record, only in [self._locate(turn, path)] if path else parts:
            undo = Checkpoint(undo_id, record.raw_folder, 0, author=author, precedes_rollback=True)
            try:
                outcome = self._restore(record, only, force, undo)
            except (OSError, TooLarge) as error:
                outcome = Outcome(record.folder, notes=[f"The rollback failed here, because {cause(error)}."])
            top = record.raw_folder + b"/"
            outcome.conflicts = [each for each in outcome.conflicts if top + each not in done]
            done.update(top + each for each in outcome.restored + outcome.removed)
            outcomes.append(outcome)
        pruning.limit_size(self._settings)
        return outcomes

    def _restore(self, record: Checkpoint, only: bytes, force: bool, undo: Checkpoint) -> Outcome:
        with locked(self._directory(record.folder)) as store:
            if store.get(record.id) is None:
                return Outcome(record.folder, notes=["Its checkpoint has just been deleted to make room."])
            now = store.capture_against(record, self._limits)
            to_undo = _to_undo(store, record, now, force)
            wanted, conflicts = undone(store.packs, to_undo, now)
            undo = replace(undo, at=time.time(), root=now)
            store.put(undo, durable=True)
            restorer = Restorer(
                record.folder, store.packs, resolve(f"{self._settings.workspace}/attachments")
            )
            outcome = restorer.restore(wanted, now, only.split(b"/") if only else ())
            outcome.conflicts = [path for path in conflicts if _is_in(path, only) or _is_in(only, path)]
            for change in reversed(to_undo):
                if not change.is_rollback:
                    self._repair_histories(store, record, change, only, outcome)
            if outcome.has_changed:
                # Failing that, it is like a turn that was cut short, and can be undone by force.
                with contextlib.suppress(OSError, TooLarge):
                    after = store.capture_against(record, self._limits)
                    store.put(replace(undo, after=after, ended_at=time.time()))
            else:
                store.delete(undo.id)
            pruning.limit_count(store, self._settings.checkpoints.max_snapshots)
            return outcome

    def _repair_histories(
        self, store: FolderStore, record: Checkpoint, change: Change, only: bytes, outcome: Outcome
    ) -> None:
        search_path = self._settings.environment.get("PATH", os.defpath)
        for found in changes(store.packs, change.before, change.after):
            path, before = found.path, found.old
            if not (before and before.kind is Kind.HISTORY and _is_in(path, only)):
                continue
            parent, _, name = os.path.join(record.raw_folder, path).rpartition(b"/")
            try:
                now = find(store.packs, store.capture_against(record, self._limits), path)
                was_deleted_since = found.new and not now
                if was_deleted_since or any(each and not each.has_tree for each in (found.new, now)):
                    continue
                with open_root(os.fsdecode(parent)) as above, writing.enter(name, above, before) as folder:
                    versions = Versions(before, found.new, now)
                    repair = HistoryRepair(store.packs, folder, versions, label_of(record.id), search_path)
                    try:
                        repair.run()
                    finally:
                        outcome.has_changed |= repair.has_written
                        note = f"{shown(path)}: {first_few(repair.notes)}"
                        if repair.notes and note not in outcome.notes:
                            outcome.notes.append(note)
            except (OSError, TooLarge) as error:
                outcome.skip(path, cause(error))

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


def _to_undo(store: FolderStore, target: Checkpoint, now: bytes, force: bool) -> list[Change]:
    return [Change(target.root, now)] if force else changes_since(target, records_in(store.directory))


def _is_in(path: bytes, folder: bytes) -> bool:
    return not folder or (path + b"/").startswith(folder + b"/")
