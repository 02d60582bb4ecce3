"""Matching paths against .gitignore files.

The model can write the patterns, and a regular expression holds up every thread while it runs. So each `*`
and `**` but the last commits to its first fit, which gives the same answers without exponential backtracking.
"""

import bisect
import functools
import hashlib
import re
from collections.abc import Callable

from msgspec import Struct

#: Longer patterns, and whatever follows this much of a file, are skipped. Their files are then covered.
_MAX_PATTERN_BYTES = 256
MAX_FILE_BYTES = 32 << 10
_TOKEN = re.compile(rb"\\.|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\])*+\]|.", re.DOTALL)
_SET_MEMBER = re.compile(rb"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    b"alnum": rb"a-zA-Z0-9",
    b"alpha": rb"a-zA-Z",
    b"digit": rb"0-9",
    b"lower": rb"a-z",
    b"space": rb"\s",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9a-fA-F",
}


class _Pattern(Struct, frozen=True):
    regex: re.Pattern[bytes]
    ignores: bool
    only_folders: bool
    #: It is matched against the path from the .gitignore's folder, and not against the name alone.
    is_anchored: bool


class IgnoreRules:
    """The .gitignore files that apply in one folder."""

    def __init__(
        self,
        key: bytes,
        files: tuple[tuple[bytes, bytes], ...] = (),
        repository: bytes = b"",
        tracked: Callable[[], list[bytes]] = list,
    ) -> None:
        """Folders are given as prefixes of paths. `tracked` returns the sorted paths in `repository`."""
        #: Differs whenever the rules do.
        self.key = key
        #: The folder of each file, and its text. The innermost comes first.
        self._files = files
        self._repository = repository
        self._tracked = tracked
        self._folders: dict[bytes, bool] = {b"": False}

    def with_file(self, prefix: bytes, text: bytes) -> "IgnoreRules":
        key = hashlib.sha256(b"\0".join((self.key, prefix, text))).digest()[:12]
        return IgnoreRules(key, ((prefix, text), *self._files), self._repository, self._tracked)

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        """Whether the rules name this path or a folder above it, and Git tracks nothing there."""
        return self._is_named(path, is_folder) and not self.is_tracked(path, is_folder)

    def is_tracked(self, path: bytes, is_folder: bool) -> bool:
        paths, inner = self._tracked(), path[len(self._repository) :]
        at = bisect.bisect_left(paths, inner)
        if paths[at : at + 1] == [inner]:
            return True
        at = bisect.bisect_left(paths, inner + b"/")
        return is_folder and at < len(paths) and paths[at].startswith(inner + b"/")

    def _is_named(self, path: bytes, is_folder: bool) -> bool:
        parent, _, name = path.rpartition(b"/")
        if parent not in self._folders:
            self._folders[parent] = self._is_named(parent, True)
        if self._folders[parent]:
            return True
        for prefix, text in self._files:
            for pattern in _parse(text) if path.startswith(prefix) else ():
                subject = path[len(prefix) :] if pattern.is_anchored else name
                if pattern.regex.fullmatch(subject) and (is_folder or not pattern.only_folders):
                    return pattern.ignores
        return False


@functools.lru_cache(maxsize=32)
def _parse(text: bytes) -> list[_Pattern]:
    """Return a file's patterns, the last one first. Neighbours of one sort are joined, for speed."""
    runs: list[tuple[bool, dict[tuple[bool, bool], list[bytes]]]] = []
    for line in text.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
        line = line.removesuffix(b"\r")
        trimmed = line.rstrip(b" ")
        if (len(trimmed) - len(trimmed.rstrip(b"\\"))) % 2:
            trimmed = line[: len(trimmed) + 1]
        glob = trimmed.removeprefix(b"!").removesuffix(b"/")
        if not glob or line.startswith(b"#") or len(glob) > _MAX_PATTERN_BYTES:
            continue
        ignores = not line.startswith(b"!")
        if not runs or runs[-1][0] != ignores:
            runs.append((ignores, {}))
        sort = trimmed.endswith(b"/"), b"/" in glob
        runs[-1][1].setdefault(sort, []).append(_path_regex(glob.removeprefix(b"/")))
    return [
        _Pattern(re.compile(b"|".join(regexes), re.DOTALL), ignores, *sort)
        for ignores, sorts in reversed(runs)
        for sort, regexes in sorts.items()
    ]


def _path_regex(glob: bytes) -> bytes:
    parts: list[list[bytes]] = [[]]
    for token in _TOKEN.findall(glob):
        if token == b"/":
            parts.append([])
        else:
            parts[-1].append(token)
    stretches = [b""]
    for position, part in enumerate(parts, 1):
        is_last = position == len(parts)
        if len(part) > 1 and set(part) == {b"*"}:
            stretches.append(rb"[^/]+" if is_last else b"")
        else:
            stretches[-1] += _name_regex(part) + (b"" if is_last else b"/")
    return _with_gaps(stretches, rb"(?:[^/]++/)*")


def _name_regex(tokens: list[bytes]) -> bytes:
    stretches = [b""]
    for token in tokens:
        if token == b"*":
            stretches.append(b"")
        else:
            stretches[-1] += _character_regex(token)
    return _with_gaps(stretches, rb"[^/]*")


def _with_gaps(stretches: list[bytes], gap: bytes) -> bytes:
    if len(stretches) == 1:
        return stretches[0]
    first, *middle, last = stretches
    return first + b"".join(b"(?>%s?%s)" % (gap, each) for each in middle) + gap + last


def _character_regex(token: bytes) -> bytes:
    if token == b"?":
        return rb"[^/]"
    if token in (b"[", b"\\"):
        return rb"(?!)"  # Git matches nothing with an open bracket or a dangling escape.
    if not token.startswith(b"["):
        return re.escape(token[-1:])
    is_negated = token[1:2] in b"!^"
    members = b""
    for name, low, high in _SET_MEMBER.findall(token[1 + is_negated : -1]):
        if name:
            members += _CLASSES.get(name, b"")
        else:
            members += rb"\x%02x-\x%02x" % (low[0], max(low, high)[0])
    return rb"(?!/)[%s%s]" % (b"^" if is_negated else b"", members or b"/")
