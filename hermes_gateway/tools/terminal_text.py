"""Turning what a program wrote to a terminal into the plain lines that a person would have seen there.

Moves within a line are followed, so a progress bar leaves only its last state. All other codes are dropped.
"""

import re

#: A move to the right goes no further than this column, or the end of the line.
_WIDTH = 200
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f"
_HAS_CONTROL = re.compile(f"[{_CONTROLS}]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TOKEN = re.compile(
    rf"(?P<text>[^{_CONTROLS}]+)"
    r"|\x1b\[(?P<count>\d{0,4})(?P<move>[CDGKP])"
    # A mode, a title or a link, and the short codes. The output may end in the middle of one.
    r"|\x1b\[[0-?]*[ -/]*[@-~]?|\x1b[\]PX^_][^\x07\x1b]*|\x1b[ -/]*[0-~]?"
    r"|.",
    re.DOTALL,
)


def plain_text(written: str) -> str:
    """Return the text without control characters, except tabs and newlines. It keeps its number of lines."""
    # Most output has nothing but colours, and is spared the slow way through each line.
    written = _COLOUR.sub("", written).replace("\r\n", "\n")
    if not _HAS_CONTROL.search(written):
        return written
    return "\n".join(_plain_line(line) if _HAS_CONTROL.search(line) else line for line in written.split("\n"))


def _plain_line(written: str) -> str:
    cells: list[str] = []
    column = 0
    for token in _TOKEN.finditer(written):
        if text := token["text"]:
            column = min(column, max(_WIDTH, len(cells)))
            cells += " " * (column - len(cells))
            cells[column : column + len(text)] = text
            column += len(text)
        elif token[0] == "\r":
            column = 0
        elif token[0] == "\b":
            column = max(column - 1, 0)
        elif move := token["move"]:
            count = int(token["count"] or 0)
            if move == "K" and count == 1:
                erased = min(column + 1, len(cells), _WIDTH)
                cells[:erased] = " " * erased
            elif move == "K":
                del cells[0 if count else column :]
            elif move == "P":
                del cells[column : column + (count or 1)]
            else:
                wanted = {"C": column + (count or 1), "D": column - (count or 1), "G": count - 1}[move]
                column = max(wanted, 0)
    return "".join(cells)
