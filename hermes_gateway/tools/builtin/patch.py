"""The `patch` tool: replace a piece of text in one file, or apply a patch to several.

The new content of every file is worked out before the first is written, so a patch that does not fit
changes nothing. Each file is replaced whole, so a crash leaves its old content or the new.
"""

import asyncio
import os
import re
from typing import Literal

from msgspec import Struct

from hermes_gateway.system import no_links
from hermes_gateway.tools import editing, files
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.builtin.patch_format import Section, apply_hunks, parse_patch
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.editing import EDIT_LOCK, MAX_EDITED_BYTES
from hermes_gateway.tools.located import Located, find, read_concern, read_located

MAX_SECTIONS = 100
_MAX_DIFF_LINES = 2000
_BOM = "\ufeff"


class Call(Struct):
    """Mode `patch` uses only `patch`. Without a mode, it is chosen by whether `patch` is given."""

    mode: Literal["replace", "patch", ""] = ""
    path: str = ""
    old_string: str = ""
    new_string: str | None = None
    replace_all: bool = False
    patch: str = ""

    def sections(self) -> list[Section]:
        """Return the patch's sections, which is an empty list in replace mode."""
        if self.mode == "patch" or (self.patch and not self.mode):
            if len(sections := parse_patch(self.patch)) > MAX_SECTIONS:
                raise ToolError(f"A patch changes at most {MAX_SECTIONS} files.")
            return sections
        if not self.path or not self.old_string or self.new_string is None:
            raise ToolError("Mode replace needs path, old_string and new_string.")
        return []


def _named(call: Call, sections: list[Section], context: ToolContext) -> list[Located]:
    names = [name for section in sections for name in (section.path, section.move_to) if name] or [call.path]
    return [find(name, context) for name in dict.fromkeys(names)]


def review(call: Call, context: ToolContext) -> Concern | None:
    named = _named(call, sections := call.sections(), context)
    concerns = [editing.write_concern(file, context) for file in named]
    # The diff shows what a file holds, and a move gives it an innocent name.
    concerns += [read_concern(file, context) for file in named if file.identity]
    if not any(concerns):
        return None
    change = call.patch if sections else f"- {call.old_string}\n+ {call.new_string}"
    names = ", ".join(dict.fromkeys(file.name for file in named))
    action = f"edit {names}\n{editing.preview(change, named, context)}"
    return files.join_concerns(action + _text_moved_in(sections, context), concerns)


def _text_moved_in(sections: list[Section], context: ToolContext) -> str:
    """Return the text of the files that the patch moves, if it moves one to where it is run or obeyed."""
    moves = [section for section in sections if section.move_to]
    if not any(editing.is_protected(find(section.move_to, context), context) for section in moves):
        return ""
    text = ""
    for source in (find(section.path, context) for section in moves):
        if source.shown is None and not source.privacy:
            source.shown = read_located(source, context, MAX_EDITED_BYTES + 1) if source.identity else b""
        if source.shown:
            text += f"\n{source.name} holds:\n{source.shown.decode(errors='replace')}"
    return text


async def run(call: Call, context: ToolContext) -> str:
    sections = call.sections()

    def work() -> str:
        with EDIT_LOCK:
            draft = _Draft(context)
            for section in sections:
                draft.apply(section)
            if not sections:
                draft.replace(call)
            return draft.save()

    await editing.before_change(_named(call, sections, context), context)
    return await asyncio.to_thread(work)


class _Draft:
    """The changes of one call, before they are written. A content of None is a file that does not exist."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._before: dict[str, str | None] = {}
        self._after: dict[str, str | None] = {}
        self._modes: dict[str, int | None] = {}
        #: How the model named each file.
        self._names: dict[str, str] = {}

    def replace(self, call: Call) -> None:
        path, text = self._existing(call.path)
        old, new = call.old_string, call.new_string or ""
        if "\r\n" in text and text.count("\r\n") == text.count("\n"):
            old, new = (re.sub(r"\r?\n", "\r\n", part) for part in (old, new))
        if not (count := text.count(old)):
            raise ToolError(f"old_string is not in {path}. Read the file again and copy it exactly.")
        if count > 1 and not call.replace_all:
            raise ToolError(f"old_string occurs {count} times in {path}. Add context, or set replace_all.")
        if len(text) + count * (len(new) - len(old)) > MAX_EDITED_BYTES:
            raise ToolError(f"{path} would grow past 8 MiB.")
        self._after[path] = text.replace(old, new)

    def apply(self, section: Section) -> None:
        if section.verb == "Add":
            lines = (line for hunk in section.hunks for line in hunk.lines)
            self._after[self._vacant(section.path)] = "".join(f"{line[1:]}\n" for line in lines)
            return
        path, text = self._existing(section.path)
        if section.verb == "Delete" or section.move_to:
            folder, name = os.path.split(files.absolute(section.path, self._context))
            if any(os.path.islink(f"{each}/{name}") for each in (folder, find(folder, self._context).path)):
                raise ToolError(f"{section.path} is a link. Move or delete it in the terminal.")
            self._after[path] = None
        if section.verb != "Delete":
            target = self._vacant(section.move_to) if section.move_to else path
            bom = _BOM if text.startswith(_BOM) else ""
            self._after[target] = bom + apply_hunks(text.removeprefix(bom), section)
            self._modes[target] = self._modes[path]

    def save(self) -> str:
        """Write and report each file that has changed, and return the tool's result."""
        changed: dict[str, list[str]] = {"files_modified": []}
        diff = ""
        # Deletions come last, so that a move that fails halfway loses nothing.
        for path, after in sorted(self._after.items(), key=lambda item: item[1] is None):
            if after == (before := self._before[path]):
                continue
            place = find(self._names[path], self._context).path
            with files.explained(path):
                if after is None:
                    no_links.unlink(place)
                else:
                    files.write_resolved(place, after.encode(errors="surrogateescape"), self._modes[path])
            self._context.changed_files.report(self._names[path])
            kind = "deleted" if after is None else "created" if before is None else "modified"
            changed.setdefault(f"files_{kind}", []).append(path)
            diff += _diff(path, before or "", after or "")
        diff = diff[: self._context.settings.tool_output.max_bytes].encode(errors="replace").decode()
        return result(success=True, diff=diff, **changed)

    def _load(self, name: str) -> tuple[str, str | None]:
        file = find(name, self._context)
        if (path := file.name) not in self._after:
            with files.explained(path):
                self._modes[path] = editing.mode_to_keep(file, self._context)
            text = None if self._modes[path] is None else self._read(file)
            self._before[path] = self._after[path] = text
            self._names[path] = name
        return path, self._after[path]

    def _read(self, file: Located) -> str:
        # Nobody was asked about reading a credential that did not exist.
        if not file.identity and read_concern(file, self._context):
            raise ToolError(f"{file.name} appeared after it was checked. Nothing was changed.")
        content = read_located(file, self._context, MAX_EDITED_BYTES + 1)
        if len(content) > MAX_EDITED_BYTES:
            raise ToolError(f"{file.name} is larger than 8 MiB. Edit it in the terminal.")
        for each in self._context.located.values():
            if each.path == file.path and each.shown not in (None, content):
                raise ToolError(f"{file.name} has changed since it was shown. Nothing was changed.")
        return content.decode(errors="surrogateescape")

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
    import difflib  # It is slow to import, and most gateways never patch a file.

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
    """Split into lines as `read_file` numbers them. `splitlines` would also break at a form feed."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _shared_start(old: str, new: str) -> int:
    """Return the length of the prefix that two texts have in common."""
    at = 0
    for step in (4096, 64, 1):
        while at < len(old) and old[at : at + step] == new[at : at + step]:
            at += step
    return min(at, len(old))


TOOL = define_tool(
    "patch",
    "Edit files. Mode replace (default): old_string must occur once in path, unless replace_all. "
    "Mode patch: sections '*** Update File: P' (hunks after '@@', lines led by space, - or +), "
    "'*** Add File: P', '*** Delete File: P'.",
    toolset="file",
    arguments=Call,
    run=run,
    review=review,
)
