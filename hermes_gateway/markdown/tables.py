"""Tables for chats, which have none: a grid where a phone can show it, else one record per row."""

import unicodedata

from hermes_gateway.markdown.runs import Run, Style

Cell = list[Run]
Row = list[Cell]

_WIDEST_GRID = 44
#: Records repeat the headings, so longer ones would swamp the values.
_LONGEST_LABEL = 60
#: How much the repeated headings may add to a table, in characters.
_MAX_REPEATED = 30_000


def lay_out(rows: list[Row]) -> list[Run]:
    """Return a table, whose first row holds the headings, as a grid, as records, or else as plain lines."""
    texts = [["".join(run.text for run in cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    # Nothing in a code block can be tapped.
    runs = (run for row in rows for cell in row for run in cell)
    has_links = any("://" in run.text or any(style.kind == "link" for style in run.styles) for run in runs)
    if not has_links and sum(widths) + 2 * (len(widths) - 1) <= _WIDEST_GRID:
        return [Run(_grid(texts, widths), (Style("pre"),))]
    # A heading shows only beside a value, so one over an empty column would be lost.
    filled = len(rows) > 1 and all(any(column) for column in zip(*texts[1:], strict=True))
    labels = sum(
        len(run.text) + 2 + sum(len(style.value) for style in run.styles) for cell in rows[0] for run in cell
    )
    if filled and max(map(len, texts[0])) <= _LONGEST_LABEL and labels * (len(rows) - 2) <= _MAX_REPEATED:
        return _join([_record(rows[0], row) for row in rows[1:]], "\n\n")
    return _join([_join(row, " | ") for row in rows], "\n")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide - sum(unicodedata.combining(char) > 0 for char in text)


def _grid(texts: list[list[str]], widths: list[int]) -> str:
    lines = [
        "  ".join(text + " " * (width - _width(text)) for text, width in zip(row, widths, strict=True))
        for row in (texts[0], ["-" * width for width in widths], *texts[1:])
    ]
    return "\n".join(line.rstrip() for line in lines)


def _record(headings: Row, row: Row) -> list[Run]:
    lines = [_join([heading, cell], ": ") for heading, cell in zip(headings, row, strict=True) if cell]
    bold = Style("bold")
    lines[:1] = [
        [Run(run.text, (bold, *(style for style in run.styles if style != bold))) for run in line]
        for line in lines[:1]
    ]
    return _join(lines, "\n")


def _join(pieces: list[list[Run]], separator: str) -> list[Run]:
    return [run for piece in pieces if piece for run in (Run(separator), *piece)][1:]
