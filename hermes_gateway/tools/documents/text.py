"""What a reader makes of a page or a file."""

from collections.abc import Iterable

from msgspec import Struct

MAX_TEXT_CHARS = 4_000_000


class Text(Struct, frozen=True):
    content: str
    title: str = ""
    #: Tells the model what the content leaves out, if anything.
    note: str = ""


class Unreadable(Exception):
    """The file cannot be read. The message gives the cause and the cure."""


def joined_lines(lines: Iterable[str]) -> Text:
    """Join the lines, and stop asking for more at `MAX_TEXT_CHARS`."""
    kept, room = [], MAX_TEXT_CHARS
    for line in lines:
        kept.append(line[:room])
        if (room := room - len(line) - 1) < 0:
            note = f"Only the first {MAX_TEXT_CHARS:,} characters were read. For the rest, split the file."
            return Text("\n".join(kept), note=note)
    return Text("\n".join(kept))


def table_row(cells: Iterable[str]) -> str:
    """Return a row as one line of Markdown."""
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"
