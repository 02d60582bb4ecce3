"""What a reader makes of a page or a file."""

from collections.abc import Iterable
from typing import NamedTuple

MAX_TEXT_CHARS = 4_000_000
#: A call reads five pages, and one emoji makes a string take four bytes for every character.
MAX_PAGE_CHARS = 2_000_000


class Text(NamedTuple):
    """Not a msgspec struct, since importing msgspec would slow the start of every worker."""

    content: str
    title: str = ""
    #: Tells the model what the content leaves out, if anything.
    note: str = ""


class Unreadable(Exception):
    """The file cannot be read. The message gives the cause and the cure."""


def joined_lines(lines: Iterable[str], is_page: bool = False) -> Text:
    """Join the lines, and stop asking for more at the limit."""
    limit = MAX_PAGE_CHARS if is_page else MAX_TEXT_CHARS
    kept, room = [], limit
    for line in lines:
        kept.append(line[:room])
        if (room := room - len(line) - 1) < 0:
            cure = "download it with a command" if is_page else "split the file"
            note = f"Only the first {limit:,} characters were read. For the rest, {cure}."
            return Text("\n".join(kept), note=note)
    return Text("\n".join(kept))


def table_row(cells: Iterable[str]) -> str:
    """Return a row as one line of Markdown."""
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"
