"""Parse and apply the multi-file patch text that models write (`*** Update File: ...`)."""

import re
from bisect import bisect_left
from itertools import accumulate

from msgspec import Struct

from hermes_gateway.tools.base import ToolError

_HEADER = re.compile(r"\*\*\* ?(Add|Update|Delete|Move) File:(.+)")
_FRAME = re.compile(r"\*\*\* ?(Begin Patch|End Patch|End of File)\s*")


class Hunk(Struct):
    """One changed stretch of a file, with the unchanged lines around it."""

    #: Text of a line at or after which the hunk lies.
    anchor: str = ""
    #: Each starts with a space, - or +.
    lines: list[str] = []


class Section(Struct):
    """What a patch does to one file. `verb` is Add, Update, Delete or Move."""

    verb: str
    path: str
    move_to: str = ""
    hunks: list[Hunk] = []


def parse_patch(text: str) -> list[Section]:
    """Raises `ToolError`, with the number of the line, for text that is not a patch."""
    sections: list[Section] = []
    blanks = 0
    for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), 1):
        if not line:
            # Inside a hunk this is a line that lost its leading sign. At the end it is only spacing.
            blanks += 1
            continue
        if header := _HEADER.fullmatch(line):
            path, _, target = header[2].partition(" -> ") if header[1] == "Move" else (header[2], "", "")
            sections.append(Section(header[1], path.strip(), target.strip()))
        elif _FRAME.fullmatch(line):
            pass
        elif not sections:
            raise ToolError(f"Line {number} of the patch comes before any '*** Update File: PATH' line.")
        elif line.startswith("*** Move to:"):
            sections[-1].move_to = line.partition(":")[2].strip()
        elif line.startswith("@@"):
            anchor = re.sub(r"^-\d[\d,]* \+\d[\d,]*", "", line.strip("@ ")).strip("@ ")
            sections[-1].hunks.append(Hunk(anchor))
        elif line[0] in " -+":
            hunks = sections[-1].hunks = sections[-1].hunks or [Hunk()]
            if hunks[-1].lines:
                hunks[-1].lines += [" "] * blanks
            hunks[-1].lines.append(line)
        elif line[0] != "\\":
            raise ToolError(f"Line {number} of the patch must start with a space, -, + or @@.")
        blanks = 0
    if not sections:
        raise ToolError("The patch has no '*** Update File: PATH', Add File or Delete File line.")
    return sections


def apply_hunks(text: str, section: Section) -> str:
    """Return the text with the section's hunks applied. Raises `ToolError` if one does not fit."""
    carriage = "\r" if "\r\n" in text else ""
    lines = text.removesuffix("\n").split("\n") if text else []
    finder, new = _Finder(lines), []
    # The lines before `copied` are dealt with, and the next hunk lies at `position` or later.
    copied = position = 0
    for number, hunk in enumerate(section.hunks, 1):
        name = f"Hunk {number} for {section.path}"
        anchors = (i for i in range(position, len(lines)) if hunk.anchor in lines[i])
        anchor = next(anchors, None) if hunk.anchor else None
        if old := [line[1:] for line in hunk.lines if line[0] != "+"]:
            start = finder.find(old, position if anchor is None else anchor, anchor is not None, name)
        elif hunk.anchor and anchor is None:
            raise ToolError(f"{name}: no line holds {hunk.anchor!r}.")
        elif not hunk.lines:
            position = anchor or position
            continue
        else:
            start = len(lines) if anchor is None else anchor + 1
        new += lines[copied:start]
        originals = iter(lines[start : start + len(old)])
        for line in hunk.lines:
            written = line[1:] + carriage if line[0] == "+" else next(originals)
            if line[0] != "-":
                new.append(written)
        copied = position = start + len(old)
    joined = "\n".join(new := new + lines[copied:])
    return joined + "\n" if new and text[-1:] in ("", "\n") else joined.removesuffix("\r")


class _Finder:
    """Finds a run of lines, ignoring white space at their ends."""

    def __init__(self, lines: list[str]) -> None:
        bare = [line.rstrip() for line in lines]
        self._text = "\n".join(("", *bare, ""))
        #: The offset of the line break before each line.
        self._offsets = list(accumulate((len(line) + 1 for line in bare), initial=0))

    def find(self, wanted: list[str], start: int, take_first: bool, name: str) -> int:
        needle = "\n".join(("", *map(str.rstrip, wanted), ""))
        if (found := self._text.find(needle, self._offsets[start])) < 0:
            raise ToolError(f"{name} does not match the file. Read the file again. Nothing was changed.")
        if not take_first and self._text.find(needle, found + 1) >= 0:
            raise ToolError(f"{name} matches in several places. Give more context. Nothing was changed.")
        return bisect_left(self._offsets, found)
