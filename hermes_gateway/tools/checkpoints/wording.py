"""Putting paths, and what a checkpoint leaves out, into words."""

import os
from collections.abc import Iterable, Sequence

from hermes_gateway.system.printable import printable
from hermes_gateway.tools.checkpoints.trees import Kind

_EXAMPLES = 3
_LONGEST_NAME = 120
_LEFT_OUT = {
    Kind.IGNORED: "files that .gitignore names",
    Kind.OVERSIZED: "files over {limit:g} MB",
    Kind.PRIVATE: "credentials",
    Kind.LARGE_HISTORY: "Git history that is too large",
    Kind.UNREADABLE: "what cannot be read",
    Kind.GIT_SETTINGS: "Git's hooks and settings",
    Kind.SPECIAL: "pipes, sockets and devices",
    Kind.REGENERABLE: "caches and build output",
}


def shown(path: bytes | str) -> str:
    """Return a path as inline code on one line, whatever bytes it holds."""
    text = printable(os.fsencode(path).decode(errors="backslashreplace"))
    text = text.replace("\n", "\\n").replace("`", "'")
    return f"`{text}`" if len(text) <= _LONGEST_NAME else f"`…{text[-_LONGEST_NAME:]}`"


def examples(paths: Sequence[bytes]) -> str:
    """Name the first few paths, and count the rest."""
    rest = f" and {len(paths) - _EXAMPLES:,} more" if len(paths) > _EXAMPLES else ""
    return ", ".join(map(shown, paths[:_EXAMPLES])) + rest


def first_few(sentences: Sequence[str]) -> str:
    rest = f" There are {len(sentences) - 8} more such changes." if sentences[8:] else ""
    return " ".join(sentences[:8]) + rest


def describe_left_out(left_out: Iterable[tuple[bytes, Kind]], max_file_size_mb: float) -> str:
    """Return a list such as "credentials (`.env`); files over 10 MB (`a.iso`)", which may be empty."""
    by_kind: dict[Kind, list[bytes]] = {}
    for path, kind in left_out:
        by_kind.setdefault(kind, []).append(path)
    return "; ".join(
        f"{words.format(limit=max_file_size_mb)} ({examples(by_kind[kind])})"
        for kind, words in _LEFT_OUT.items()
        if kind in by_kind
    )


def cause(error: Exception) -> str:
    """Return why a checkpoint failed, as a clause."""
    text = (isinstance(error, OSError) and error.strerror) or str(error) or type(error).__name__
    if isinstance(error, OSError) and isinstance(error.filename, str) and os.path.isabs(error.filename):
        text += f" ({shown(error.filename)})"
    return text if text.startswith("Git") else text[0].lower() + text[1:]
