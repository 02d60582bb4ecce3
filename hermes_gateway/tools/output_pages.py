"""Numbered pages of a command's output, of which the middle may no longer be kept."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from hermes_gateway.tools.program import Output


class Page(NamedTuple):
    text: str
    total_lines: int
    #: Which lines these are, in words.
    showing: str


async def read_page(
    output: Output, clean: Callable[[str], Awaitable[str]], offset: int, limit: int, max_bytes: int
) -> Page:
    """Return `limit` lines from line `offset`, counted from 1, or the last lines if that is 0.

    A page has fewer lines where more would pass `max_bytes`, but at least one. It ends or begins at the gap.
    """
    (start, end), newlines, has_gap = output.ends(), output.newlines, output.truncated
    head = _lines(await clean(start.decode(errors="replace") + "\n" * has_gap))
    tail = _lines(await clean(end.decode(errors="replace")))
    lost = max(newlines + (not end.endswith(b"\n")) - len(head) - len(tail), 0) if has_gap else 0
    before_tail = len(head) + lost
    total = before_tail + len(tail)
    if not offset:
        lines = _fitting((tail or head)[: -limit - 1 : -1], max_bytes)[::-1]
        first = total - len(lines) + 1
    elif offset <= len(head):
        first, lines = offset, _fitting(head[offset - 1 : offset - 1 + limit], max_bytes)
    else:
        first = max(offset, before_tail + 1)
        lines = _fitting(tail[first - before_tail - 1 :][:limit], max_bytes)
    showing = f"lines {first}-{first + len(lines) - 1}" if lines else "no lines"
    if lost:
        showing += f" (lines {len(head) + 1}-{before_tail} are no longer kept)"
    return Page("\n".join(lines), total, showing)


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _fitting(lines: list[str], max_bytes: int) -> list[str]:
    for count, line in enumerate(lines):
        if (max_bytes := max_bytes - len(line.encode()) - 1) < 0:
            return lines[: count or 1]
    return lines
