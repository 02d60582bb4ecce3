"""What has changed in a folder between two of its trees, in a count, in words or as a diff."""

import difflib
from collections.abc import Iterator, Sequence

from hermes_gateway.tools.checkpoints.git_history import history_differs
from hermes_gateway.tools.checkpoints.packs import Packs
from hermes_gateway.tools.checkpoints.trees import Difference, Entry, Kind, differences
from hermes_gateway.tools.checkpoints.wording import examples

#: Comparing takes quadratic time at worst, so longer files are only named.
_MAX_DIFF_BYTES, _MAX_DIFF_LINES = 200_000, 3000


def changes(packs: Packs, old: bytes, new: bytes) -> list[Difference]:
    """Return the differences that a rollback could act on."""
    return [each for each in differences(packs, old, new) if _counts(packs, each)]


def _counts(packs: Packs, found: Difference) -> bool:
    if found.is_left_out:
        # A file that has outgrown the limit still has its old content in the checkpoint.
        return found.was_covered
    return not found.is_history or history_differs(packs, found.old, found.new)


def summary(found: Sequence[Difference]) -> str:
    """Return a phrase such as "changed `a.py`; deleted `b.py`"."""
    files = [each for each in found if not each.is_history]
    groups = {
        "changed": [each.path for each in files if each.old and each.new],
        "deleted": [each.path for each in found if not each.new],
        "added": [each.path for each in found if not each.old],
        "Git history in": [each.path for each in found if each.is_history and each.old and each.new],
    }
    return "; ".join(f"{verb} {examples(paths)}" for verb, paths in groups.items() if paths) or "no change"


def diff_lines(packs: Packs, found: Sequence[Difference]) -> Iterator[str]:
    """Yield a unified diff. Whatever is no short text file gets one line."""
    for each in found:
        name = each.path.decode(errors="backslashreplace")
        old, new = _lines(packs, each.old), _lines(packs, each.new)
        if old is None or new is None or old == new:
            yield f"{name}: {'added' if not each.old else 'changed' if each.new else 'deleted'}"
        else:
            names = f"a/{name}" if each.old else "/dev/null", f"b/{name}" if each.new else "/dev/null"
            yield from difflib.unified_diff(old, new, *names, lineterm="")


def _lines(packs: Packs, entry: Entry | None) -> list[str] | None:
    if entry is None:
        return []
    if entry.kind is not Kind.FILE or entry.size > _MAX_DIFF_BYTES:
        return None
    content = packs.read(entry.data)
    if b"\0" in content or content.count(b"\n") > _MAX_DIFF_LINES:
        return None
    return content.decode(errors="backslashreplace").splitlines()
