"""Making a folder's files match a stored tree.

It works from two trees: the wanted one, and one that was taken just before. It removes or replaces only what
that second tree holds, so all that it does can be undone. A failure costs one file, and is reported.
"""

import errno
import os
import re
from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from hermes_gateway.tools.checkpoints import writing
from hermes_gateway.tools.checkpoints.descriptors import open_root
from hermes_gateway.tools.checkpoints.packs import Packs
from hermes_gateway.tools.checkpoints.trees import Entry, Kind, children, differences, read_tree
from hermes_gateway.tools.checkpoints.wording import cause
from hermes_gateway.tools.policy.path_rule import resolve
from hermes_gateway.tools.sandbox.git.repository import DISARMED
from hermes_gateway.tools.sandbox.placeholders import is_placeholder

#: A `.git` file comes back only if it points to a place that Git made. Any other could hold planted settings.
_KEPT_BY_GIT = re.compile(r"/\.git/(modules|worktrees)/")
_DISARMED = DISARMED.encode()


class Outcome(Struct):
    """What a rollback did in one folder. Paths are relative to it."""

    folder: str
    restored: list[bytes] = field(default_factory=list)
    removed: list[bytes] = field(default_factory=list)
    #: What was deleted, and is in no checkpoint.
    lost: list[bytes] = field(default_factory=list)
    #: What was left as it is, by the reason.
    skipped: dict[str, list[bytes]] = field(default_factory=dict)
    #: What was left, because somebody else has changed it too.
    conflicts: list[bytes] = field(default_factory=list)
    #: Further sentences, such as those about Git.
    notes: list[str] = field(default_factory=list)
    has_changed: bool = False

    def skip(self, path: bytes, reason: str) -> None:
        self.skipped.setdefault(reason, []).append(path)


class Restorer:
    """Restores one folder once."""

    def __init__(self, folder: str, packs: Packs, attachments: str) -> None:
        """New files below `attachments` stay, since people sent them."""
        self._packs = packs
        self._attachments = os.fsencode(os.path.relpath(attachments, folder)) + b"/"
        self._outcome = Outcome(folder)
        #: The inode and mode of each thing that is gone from its place, and that no checkpoint holds.
        self._missing: set[tuple[int, int]] = set()

    def restore(self, wanted: bytes, present: bytes, only: Sequence[bytes] = ()) -> Outcome:
        """Turn the tree `present` into `wanted`. `only` holds the parts of the one path to restore."""
        old, new = read_tree(self._packs, wanted).entries, read_tree(self._packs, present).entries
        gone = (each.old for each in differences(self._packs, wanted, present) if not each.new)
        self._missing = {(it.inode, it.mode) for it in gone if it and it.is_left_out and not it.is_expendable}
        with open_root(self._outcome.folder, create=True) as root:
            self._restore_all(root, b"", old, new, only)
        return self._outcome

    def _restore_all(
        self,
        folder: int,
        prefix: bytes,
        wanted: Mapping[bytes, Entry],
        present: Mapping[bytes, Entry],
        only: Sequence[bytes] = (),
    ) -> None:
        # Removals come first, for file systems on which README and readme are one name.
        for name in only[:1] or sorted(wanted.keys() | present.keys(), key=lambda it: (it in wanted, it)):
            # The checkpoint may have caught a planted hook in the moment before it was disarmed.
            if name + _DISARMED in present and name + _DISARMED not in wanted and name in wanted:
                self._outcome.skip(prefix + name, "it was disarmed as a planted Git hook or setting")
                continue
            try:
                self._restore(folder, prefix + name, wanted.get(name), present.get(name), only[1:])
            except OSError as error:
                self._outcome.skip(prefix + name, cause(error))

    def _restore(
        self, folder: int, path: bytes, old: Entry | None, new: Entry | None, only: Sequence[bytes]
    ) -> None:
        outcome, name = self._outcome, path.rpartition(b"/")[2]
        if old and old.is_left_out:
            if new is None and not old.is_expendable:
                outcome.lost.append(path)
        elif new and new.is_left_out:
            if old or not new.is_expendable:
                outcome.skip(path, "no checkpoint holds what is there now")
        elif old and old.is_same(new):
            pass
        elif new and not old and (new.inode, new.mode) in self._missing:
            outcome.skip(path, "it may be the only copy of something that was moved")
        elif any(each and each.kind in (Kind.HISTORY, Kind.GIT_POINTER) for each in (old, new)):
            self._restore_git(folder, path, old, new)
        elif only:
            if new and not new.has_tree:
                outcome.skip(path, "it is not a folder")
            elif like := old if old and old.has_tree else new:
                with writing.enter(name, folder, like) as inside:
                    wanted, present = children(self._packs, old), children(self._packs, new)
                    self._restore_all(inside, path + b"/", wanted, present, only)
        elif old:
            if new and new.has_tree != old.has_tree:
                self._remove(folder, path, new)
                new = None
            self._put_back(folder, path, old, new)
        elif new and _DISARMED not in name and not (path + b"/").startswith(self._attachments):
            self._remove(folder, path, new)

    def _put_back(self, folder: int, path: bytes, old: Entry, new: Entry | None) -> None:
        name = path.rpartition(b"/")[2]
        if not old.has_tree:
            writing.write(name, folder, old, self._packs.chunks(old.data), new)
            self._record(self._outcome.restored, path)
            return
        with writing.enter(name, folder, old, sets_mode=True) as inside:
            if new.mode != old.mode if new else not old.data:
                self._record(self._outcome.restored, path + b"/")
            self._restore_all(inside, path + b"/", children(self._packs, old), children(self._packs, new))

    def _remove(self, folder: int, path: bytes, new: Entry) -> None:
        name = path.rpartition(b"/")[2]
        if not new.has_tree:
            writing.require_unchanged(name, folder, new)
            os.unlink(name, dir_fd=folder)
            self._record(self._outcome.removed, path)
            return
        with writing.enter(name, folder, new) as inside:
            self._restore_all(inside, path + b"/", {}, children(self._packs, new))
        # Removing it would lift the protection that a running command has mounted on it.
        if is_placeholder(os.path.join(self._outcome.folder, os.fsdecode(path))):
            return
        try:
            os.rmdir(name, dir_fd=folder)
        except OSError as error:
            # It holds something that no checkpoint does.
            if error.errno != errno.ENOTEMPTY:
                raise
        else:
            self._outcome.has_changed = True
            if not new.data:
                self._outcome.removed.append(path + b"/")

    def _record(self, paths: list[bytes], path: bytes) -> None:
        paths.append(path)
        self._outcome.has_changed = True

    def _restore_git(self, folder: int, path: bytes, old: Entry | None, new: Entry | None) -> None:
        """Restore a `.git` file. A `.git` folder is left to `HistoryRepair`."""
        outcome, parent = self._outcome, path.rpartition(b"/")[0]
        if old is None or (new and (new.kind, old.kind) != (Kind.HISTORY, Kind.HISTORY)):
            outcome.skip(path, "a rollback never removes a Git repository")
        elif old.kind is Kind.GIT_POINTER:
            target = self._packs.read(old.data).removeprefix(b"gitdir: ").rstrip(b"\r\n")
            place = os.fsdecode(os.path.join(os.fsencode(outcome.folder), parent, target))
            if "\0" not in place and _KEPT_BY_GIT.search(resolve(place)):
                self._put_back(folder, path, old, None)
            else:
                outcome.skip(path, "it points Git to settings that cannot be trusted")
