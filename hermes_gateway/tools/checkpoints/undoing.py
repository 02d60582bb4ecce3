"""Working out what a folder should hold once the agent's changes are undone, and nobody else's.

What changed while a turn ran counts as the agent's. What changed between turns counts as the person's.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.tools.checkpoints.folder_store import Checkpoint
from hermes_gateway.tools.checkpoints.packs import Packs
from hermes_gateway.tools.checkpoints.trees import Entry, Kind, Tree, differences, encode_tree, read_tree

_Step = tuple[Entry | None, Entry | None]


class Change(Struct, frozen=True):
    """The trees of a folder at the start and the end of a turn, or of turns that overlapped."""

    before: bytes
    after: bytes
    is_rollback: bool = False


def changes_since(target: Checkpoint, records: Iterable[Checkpoint]) -> list[Change]:
    """Return the changes of a turn and of the later ones, oldest first. Turns without an end have none."""
    found: list[Change] = []
    last_end = 0.0
    for record in sorted(records, key=lambda each: each.at):
        if record.at < target.at or record.after is None:
            continue
        if record.at >= last_end:
            found.append(Change(record.root, record.after, record.precedes_rollback))
        elif record.ended_at > last_end:
            found[-1] = Change(found[-1].before, record.after)
        last_end = max(last_end, record.ended_at)
    return found


def undone(packs: Packs, changes: Sequence[Change], present: bytes) -> tuple[bytes, list[bytes]]:
    """Store the tree `present` without these changes. Return it, and the paths that others changed too."""
    undoer = _Undoer(packs)
    wanted = undoer.tree([(each.before, each.after) for each in changes], present, b"")
    packs.commit()
    return wanted, undoer.conflicts


class _Undoer:
    """Each step is a pair of what was at one path before and after a change. The oldest comes first."""

    def __init__(self, packs: Packs) -> None:
        self._packs = packs
        self.conflicts: list[bytes] = []

    def tree(self, steps: Sequence[tuple[bytes, bytes]], now: bytes, prefix: bytes) -> bytes:
        trees = {each: read_tree(self._packs, each).entries for each in {now}.union(*steps)}
        wanted = {}
        for name in sorted({name for tree in trees.values() for name in tree}):
            inner = [(trees[before].get(name), trees[after].get(name)) for before, after in steps]
            if entry := self._entry(inner, trees[now].get(name), prefix + name):
                wanted[name] = entry
        return self._packs.add([encode_tree(Tree(wanted))]) if wanted else b""

    def _entry(self, steps: Sequence[_Step], now: Entry | None, path: bytes) -> Entry | None:
        steps = self._joined(steps)
        if not steps or self._same(steps[0][0], now):
            return now
        wanted, left = now, list(steps)
        while left and any(self._same(each, wanted) for each in left[-1]):
            wanted = left.pop()[0]
        if not left:
            return wanted
        kinds = {each.kind for step in left for each in (*step, wanted) if each}
        (first, _), (before, after) = left[0], left[-1]
        if wanted and kinds == {Kind.FOLDER}:
            tree = self.tree([(_tree(old), _tree(new)) for old, new in steps], _tree(now), path + b"/")
            mode = first.mode if first and after and after.mode == wanted.mode else wanted.mode
            return replace(wanted, data=tree, mode=mode) if tree or first else None
        if wanted and wanted.kind is Kind.HISTORY:
            # History is compared ref by ref, elsewhere. A new repository stays, and is named in the reply.
            return wanted if first else None
        if Kind.HISTORY not in kinds and not (before and before.is_left_out):
            self.conflicts.append(path)
        return wanted

    def _joined(self, steps: Sequence[_Step]) -> list[_Step]:
        """Join steps with nothing between them, and drop those that then change nothing."""
        joined: list[_Step] = []
        for before, after in steps:
            if joined and self._same(joined[-1][1], before):
                before = joined.pop()[0]
            if not self._same(before, after):
                joined.append((before, after))
        return joined

    def _same(self, one: Entry | None, other: Entry | None) -> bool:
        if one and other and one.kind is other.kind is Kind.FOLDER and one.mode == other.mode:
            # The digest of a tree also covers its files' times, which do not count.
            return not any(differences(self._packs, one.data, other.data))
        return one.is_same(other) if one else other is None


def _tree(entry: Entry | None) -> bytes:
    return entry.data if entry and entry.kind is Kind.FOLDER else b""
