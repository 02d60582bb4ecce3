"""The `write_file` and `patch` tools.

A file is replaced whole, so a crash leaves the old content or the new. A patch is worked out for all
its files before the first is written.
"""

import asyncio
import difflib
import os
import re
import threading
from typing import Literal

from msgspec import Struct

from hermes_gateway.config.secrets import MASK, Secrets
from hermes_gateway.tools import files
from hermes_gateway.tools.base import Arguments, Concern, ToolContext, ToolError
from hermes_gateway.tools.builtin.patch_format import Section, apply_hunks, parse_patch
from hermes_gateway.tools.calls import parse, result

MAX_PATCHED_BYTES = 8 << 20
MAX_SECTIONS = 100
_MAX_DIFF_LINES = 2000
_PREVIEW_CHARS = 3000
_BOM = "\ufeff"
#: Parallel calls often edit one file, and each must see the other's change.
_one_at_a_time = threading.Lock()


class Write(Struct):
    path: str
    content: str


class Patch(Struct):
    mode: Literal["replace", "patch", ""] = ""
    path: str = ""
    old_string: str = ""
    new_string: str | None = None
    replace_all: bool = False
    patch: str = ""

    def sections(self) -> list[Section]:
        """Empty in replace mode."""
        if self.mode == "patch" or (self.patch and not self.mode):
            if len(sections := parse_patch(self.patch)) > MAX_SECTIONS:
                raise ToolError(f"A patch changes at most {MAX_SECTIONS} files.")
            return sections
        if not self.path or not self.old_string or self.new_string is None:
            raise ToolError("Mode replace needs path, old_string and new_string.")
        return []


def _preview(text: str) -> str:
    hidden = len(text) - _PREVIEW_CHARS
    return text if hidden <= 0 else f"{text[:_PREVIEW_CHARS]}\n[... and {hidden} more characters]"


def review_write(arguments: Arguments, context: ToolContext) -> Concern | None:
    call = parse(arguments, Write)
    path = files.locate(call.path, context)
    return files.join_concerns(f"write {path}\n{_preview(call.content)}", [files.judge_write(path, context)])


def review_patch(arguments: Arguments, context: ToolContext) -> Concern | None:
    call = parse(arguments, Patch)
    sections = call.sections()
    names = [name for section in sections for name in (section.path, section.move_to) if name] or [call.path]
    paths = list(dict.fromkeys(files.locate(name, context) for name in names))
    concerns = [files.judge_write(path, context) for path in paths]
    # The diff shows what a file holds, and a move gives it an innocent name.
    concerns += [files.judge_read(path, context) for path in paths if os.path.exists(path)]
    change = call.patch if sections else f"- {call.old_string}\n+ {call.new_string}"
    return files.join_concerns(f"edit {', '.join(paths)}\n{_preview(change)}", concerns)


async def write(arguments: Arguments, context: ToolContext) -> str:
    call = parse(arguments, Write)
    path, content = files.locate(call.path, context), call.content.encode()

    def work() -> str:
        with _one_at_a_time, files.explained(path):
            new_folder = not os.path.isdir(os.path.dirname(path))
            mode = _mode_to_keep(path, context)
            if mode is not None and MASK in call.content:
                _keep_secrets(path, context)
            files.replace_file(path, content, mode)
        return result(bytes_written=len(content), dirs_created=new_folder)

    return await asyncio.to_thread(work)


async def patch(arguments: Arguments, context: ToolContext) -> str:
    call = parse(arguments, Patch)

    def work() -> str:
        with _one_at_a_time:
            draft = _Draft(context)
            for section in (sections := call.sections()):
                draft.apply(section)
            if not sections:
                draft.replace(call)
            return draft.save()

    return await asyncio.to_thread(work)


def _keep_secrets(path: str, context: ToolContext) -> None:
    """The model reads files masked, so writing one back whole would put the mask in a secret's place."""
    text = files.read_start(path, context.settings.home, MAX_PATCHED_BYTES).decode(errors="replace")
    if Secrets(context.settings).mask(text) != text:
        raise ToolError(f"{path} holds a secret, which {MASK} would overwrite. Use patch on the other lines.")


def _mode_to_keep(path: str, context: ToolContext) -> int | None:
    if not os.path.lexists(path):
        return None
    mode = files.check_ordinary(path, context.settings.home).st_mode
    if not os.access(path, os.W_OK):
        raise ToolError(f"{path} is read-only.")
    return mode


class _Draft:
    """Changes not yet written. None stands for a file that does not exist."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._before: dict[str, str | None] = {}
        self._after: dict[str, str | None] = {}
        self._modes: dict[str, int | None] = {}

    def replace(self, call: Patch) -> None:
        path, text = self._existing(call.path)
        old, new = call.old_string, call.new_string or ""
        if "\r\n" in text and text.count("\r\n") == text.count("\n"):
            old, new = (re.sub(r"\r?\n", "\r\n", part) for part in (old, new))
        if not (count := text.count(old)):
            raise ToolError(f"old_string is not in {path}. Read the file again and copy it exactly.")
        if count > 1 and not call.replace_all:
            raise ToolError(f"old_string occurs {count} times in {path}. Add context, or set replace_all.")
        if len(text) + count * (len(new) - len(old)) > MAX_PATCHED_BYTES:
            raise ToolError(f"{path} would grow past 8 MiB.")
        self._after[path] = text.replace(old, new)

    def apply(self, section: Section) -> None:
        if section.verb == "Add":
            lines = (line for hunk in section.hunks for line in hunk.lines)
            self._after[self._vacant(section.path)] = "".join(f"{line[1:]}\n" for line in lines)
            return
        path, text = self._existing(section.path)
        if section.verb == "Delete" or section.move_to:
            if os.path.islink(files.spell_out(section.path, self._context)):
                raise ToolError(f"{section.path} is a link. Move or delete it in the terminal.")
            self._after[path] = None
        if section.verb != "Delete":
            target = self._vacant(section.move_to) if section.move_to else path
            bom = _BOM if text.startswith(_BOM) else ""
            self._after[target] = bom + apply_hunks(text.removeprefix(bom), section)
            self._modes[target] = self._modes[path]

    def save(self) -> str:
        changed: dict[str, list[str]] = {"files_modified": []}
        diff = ""
        # Deletions come last, so that a move that fails halfway loses nothing.
        for path, after in sorted(self._after.items(), key=lambda item: item[1] is None):
            if after == (before := self._before[path]):
                continue
            with files.explained(path):
                if after is None:
                    os.unlink(path)
                else:
                    files.replace_file(path, after.encode(errors="surrogateescape"), self._modes[path])
            kind = "deleted" if after is None else "created" if before is None else "modified"
            changed.setdefault(f"files_{kind}", []).append(path)
            diff += _diff(path, before or "", after or "")
        diff = diff[: self._context.settings.tool_output.max_bytes].encode(errors="replace").decode()
        return result(success=True, diff=diff, **changed)

    def _load(self, name: str) -> tuple[str, str | None]:
        path = files.locate(name, self._context)
        if path not in self._after:
            text = None
            with files.explained(path):
                self._modes[path] = _mode_to_keep(path, self._context)
                if self._modes[path] is not None:
                    content = files.read_start(path, self._context.settings.home, MAX_PATCHED_BYTES + 1)
                    if len(content) > MAX_PATCHED_BYTES:
                        raise ToolError(f"{path} is larger than 8 MiB. Edit it in the terminal.")
                    text = content.decode(errors="surrogateescape")
            self._before[path] = self._after[path] = text
        return path, self._after[path]

    def _existing(self, name: str) -> tuple[str, str]:
        path, text = self._load(name)
        if text is None:
            raise ToolError(f"{path} does not exist.")
        return path, text

    def _vacant(self, name: str) -> str:
        path, text = self._load(name)
        if text is not None:
            raise ToolError(f"{path} exists already. Nothing was changed.")
        return path


def _diff(path: str, before: str, after: str) -> str:
    # difflib takes quadratic time, so it sees only the changed stretch and three lines around it.
    start = _shared_start(before, after)
    end = len(before) - _shared_start(before[start:][::-1], after[start:][::-1])
    for _ in range(4):
        start = before.rfind("\n", 0, max(start, 0))
        end = before.find("\n", end) + 1 or len(before)
    old, new = _lines(before[start + 1 : end]), _lines(after[start + 1 : end + len(after) - len(before)])
    if max(len(old), len(new)) > _MAX_DIFF_LINES:
        return f"--- {path}\n+++ {path}\n[too long to show]\n"
    above = before.count("\n", 0, start + 1)
    return "".join(
        (re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + above), line) if line[0] == "@" else line) + "\n"
        for line in difflib.unified_diff(old, new, path, path, lineterm="")
    )


def _lines(text: str) -> list[str]:
    """As `read_file` numbers them. `splitlines` would also break at a form feed."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _shared_start(old: str, new: str) -> int:
    at = 0
    for step in (4096, 64, 1):
        while at < len(old) and old[at : at + step] == new[at : at + step]:
            at += step
    return min(at, len(old))
