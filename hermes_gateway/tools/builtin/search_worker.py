"""The process behind `search_files`: a request on standard input, the result on standard output."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import os
import re
import stat
import sys
from collections.abc import Iterator

from hermes_gateway.system import no_links
from hermes_gateway.tools.policy.path_rule import SCRATCH_FOLDER, PathRule, resolve, within

# Importing `typing` would take a seventh of a small search's time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_LINE_CHARS = 500
#: The rest of a longer line is not searched.
_LINE_CHARS = 1 << 24
#: With these, a pattern may match a line and yet not the block that holds it.
_SEES_LINE_ENDS = re.compile(r"\\[AZz]|\(\?<?!")
_SKIPPED_FOLDERS = {".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", ".mypy_cache"}

#: A line's number, its text, and the numbered lines around it.
Match = tuple[int, str, list[tuple[int, str]]]


class Page:
    """One page of results. It counts every result, and keeps those that were asked for."""

    def __init__(self, offset: int, limit: int, max_chars: int) -> None:
        self.items: list[Any] = []
        self.total = 0
        self._wanted, self._room = range(offset, offset + limit), max_chars

    def add(self, item: object) -> None:
        if self._room > 0 and self.total in self._wanted:
            self.items.append(item)
            self._room -= len(str(item))
        self.total += 1


class _Private(Exception):
    """A file may hold credentials, and nobody has approved reading it."""


class _Opener:
    """Opens the files of one search, and judges each by its name and by what was opened."""

    def __init__(self, rule: PathRule, request: dict[str, Any]) -> None:
        self._rule, self._root, self._approved = rule, request["path"], request["approved"]
        self._in_scratch = request["name"] != self._root
        self._secrets = rule.secret_identities()

    def open(self, path: str, folder: int | None) -> int | None:
        """Return a descriptor, or None if the path leads to no ordinary file. Raises `_Private`."""
        if folder is None and path != self._root:
            # A link in the sandbox's /tmp means something else out here.
            if self._in_scratch:
                return None
            path = resolve(path)
        is_approved = self._approved and within(path, self._root)
        if not (is_approved or self._in_scratch) and self._rule.reading(path, set()):
            raise _Private
        if folder is not None:
            descriptor = no_links.open_in(folder, path.rpartition("/")[2])
        elif os.path.isfile(path):
            descriptor = no_links.open_path(path)
        else:
            return None
        status = os.fstat(descriptor)
        is_secret = not is_approved and (status.st_dev, status.st_ino) in self._secrets
        if stat.S_ISREG(status.st_mode) and not is_secret:
            return descriptor
        os.close(descriptor)
        if is_secret:
            raise _Private
        return None


def _files(root: str, glob: str, rule: PathRule) -> Iterator[tuple[str, int | None]]:
    """Yield each path under `root` that fits the glob. An ordinary file comes with its open folder."""
    if not os.path.isdir(root):
        yield root, None
    # `*` crosses folders here, so `**/` adds nothing but the demand for a slash.
    shapes = [glob.replace("**/", "*") if "/" in glob.removeprefix("**/") else glob.removeprefix("**/")]
    if braces := re.fullmatch(r"(.*)\{(.*)\}(.*)", shapes[0]):
        shapes = [braces[1] + choice + braces[3] for choice in braces[2].split(",")]
    fits = re.compile("|".join(fnmatch.translate(shape or "*") for shape in shapes)).match
    pending, scratch = [root], {f"{home}/{SCRATCH_FOLDER}" for home in rule.homes}
    while pending:
        folder, below = pending.pop(), []
        # A folder that cannot be listed counts as empty.
        with contextlib.suppress(OSError), no_links.listed(folder) as (descriptor, entries):
            for entry in sorted(entries, key=lambda entry: entry.name):
                path, is_file = f"{folder.rstrip('/')}/{entry.name}", entry.is_file(follow_symlinks=False)
                if is_file or not os.path.isdir(path):
                    if fits(path[len(root) :].lstrip("/") if "/" in shapes[0] else entry.name):
                        yield path, descriptor if is_file else None
                elif not (
                    entry.is_symlink()
                    or entry.name in _SKIPPED_FOLDERS
                    or folder == "/proc"
                    or path in scratch
                ):
                    below.append(path)
        pending += reversed(below)


def matches_in(
    descriptor: int, pattern: re.Pattern[str], around: int, block_chars: int = 1 << 16
) -> Iterator[Match]:
    """Yield the matching lines of a text file, each with `around` lines of context.

    The file is searched in blocks, and only a block with a match is split into lines.
    """
    # The codec utf-8-sig is written in Python, and much slower to set up.
    with open(descriptor, encoding="utf-8", errors="replace", closefd=False) as file:
        if "\0" in (block := file.read(8192).removeprefix("\ufeff")):
            return
        # `lines[0]` has the number `first`. Those before `start` are kept only as context.
        first, start, lines = 1, 0, list[str]()
        by_line = around or _SEES_LINE_ENDS.search(pattern.pattern)
        while True:
            block += file.read(block_chars) + file.readline(_LINE_CHARS)
            while block[-1:] not in ("", "\n") and (rest := file.readline(_LINE_CHARS)):
                block += "\n" if rest.endswith("\n") else ""
            if block and (by_line or pattern.search(block)):
                lines += block.removesuffix("\n").split("\n")
            else:
                first += block.count("\n")
            # The last lines wait for the context that follows them.
            end = max(len(lines) - around, start) if block else len(lines)
            for index in range(start, end):
                if found := pattern.search(line := lines[index]):
                    column = max(found.start() - 100, 0) if len(line) > MAX_LINE_CHARS else 0
                    near = range(max(index - around, 0), min(index + around + 1, len(lines)))
                    context = [(first + i, lines[i][:MAX_LINE_CHARS]) for i in near if i != index]
                    yield first + index, line[column : column + MAX_LINE_CHARS], context
            if not block:
                return
            done = max(end - around, 0)
            first, start, lines, block = first + done, end - done, lines[done:], ""


def _as_text(matches: list[tuple[str, Match]]) -> str:
    by_file: dict[str, dict[int, str]] = {}
    for path, (number, line, context) in matches:
        lines = by_file.setdefault(path, {})
        lines[number] = f"{number}: {line}"
        for near, text in context:
            lines.setdefault(near, f"{near}- {text}")
    return "\n".join(
        "\n  ".join((path, *(lines[n] for n in sorted(lines)))) for path, lines in by_file.items()
    )


def search(request: dict[str, Any]) -> dict[str, Any]:
    """Return the tool's result for a request, which `search_files.run` builds."""
    rule, root, mode = PathRule(*request["folders"]), request["path"], request["output_mode"]
    page = Page(request["offset"], request["limit"], request["max_chars"])
    answer: dict[str, Any] = {}

    def shown(path: str) -> str:
        name: str = request["name"] + path[len(root) :]
        return name.removeprefix(request["working_folder"] + "/")

    if request["target"] == "files":
        glob, mode = request["pattern"], "files_only"
        for path, _ in _files(root, glob if re.search(r"[*?[{]", glob) else f"*{glob}*", rule):
            page.add(shown(path))
    else:
        pattern = re.compile(request["pattern"], re.MULTILINE)
        opener = _Opener(rule, request)
        for path, folder in _files(root, request["file_glob"], rule):
            try:
                if (descriptor := opener.open(path, folder)) is not None:
                    try:
                        _collect(page, shown(path), matches_in(descriptor, pattern, request["context"]), mode)
                    finally:
                        os.close(descriptor)
            except _Private:
                answer["skipped_credentials"] = answer.get("skipped_credentials", 0) + 1
            except OSError:
                answer["skipped_unreadable"] = answer.get("skipped_unreadable", 0) + 1
    if mode == "files_only":
        answer["files"] = page.items
    elif mode == "count":
        answer["counts"] = dict(page.items)
    elif len(page.items) >= 5 or request["context"]:
        answer["matches_text"] = _as_text(page.items)
    else:
        answer["matches"] = [{"path": path, "line": n, "content": line} for path, (n, line, _) in page.items]
    if page.total > request["offset"] + len(page.items):
        answer["truncated"] = True
    return {"total_count": page.total, **answer}


def _collect(page: Page, path: str, matches: Iterator[Match], mode: str) -> None:
    if mode == "content":
        for match in matches:
            page.add((path, match))
    elif mode == "files_only":
        if next(matches, None):
            page.add(path)
    elif count := sum(1 for _ in matches):
        page.add((path, count))


def main() -> None:
    try:
        answer = search(json.load(sys.stdin))
    except re.error as error:
        sys.exit(f"The pattern is not a valid regular expression: {error}.")
    sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False).encode(errors="replace"))
