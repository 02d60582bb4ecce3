"""Cut runs into pieces that fit, at the best boundary that leaves a piece reasonably full."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import TypeVar

from hermes_gateway.markdown.runs import Run

T = TypeVar("T")

#: Best first: what to cut after, and the share of the room that the piece must fill.
_BOUNDARIES = ((("\n\n",), 0.5), (("\n",), 0.5), ((" ", "\n", "\t", "。", "，", "、", "！", "？"), 0.25))
_JOINER = "\u200d"


def split(runs: list[Run], limit: int, write: Callable[[list[Run]], tuple[T, float]]) -> Iterator[T]:
    """Yield what `write` makes of each piece of the runs. A piece is what fits in one message.

    `write` returns a piece's final form, and the share of a message that this takes.
    No message holds more than `limit` characters. Each try reads at most that many, so time is linear.
    """
    text = "".join(run.text for run in runs)
    ends = list(accumulate(len(run.text) for run in runs))

    def piece(start: int, end: int) -> list[Run]:
        return [
            Run(text[max(start, ends[i] - len(runs[i].text)) : min(end, ends[i])], runs[i].styles)
            for i in range(bisect_right(ends, start), bisect_left(ends, end) + 1)
        ]

    start, room = 0, limit
    while start < len(text):
        end = boundary(text, start, start + room)
        words = text[start:end].rstrip()
        if words:
            # Blank lines go, but the indentation of the first line of code stays.
            blank = words.rfind("\n", 0, len(words) - len(words.lstrip())) + 1
            written, load = write(piece(start + blank, start + len(words)))
            if load > 1 and end - start > 1:
                room = max(int((end - start) / load * 0.98), 1)
                continue
            yield written
        # After dense markup more is likely to follow, and a try that is far too long is wasted.
        start, room = end, min(limit, room * 3)


def boundary(text: str, start: int, end: int) -> int:
    """Return the best position to cut, after `start` and at or before `end`."""
    if end >= len(text):
        return len(text)
    for marks, share in _BOUNDARIES:
        earliest = start + int((end - start) * share)
        found, mark = max((text.rfind(mark, earliest, end), mark) for mark in marks)
        if found >= 0:
            return found + len(mark)
    cuts = range(end, max(start, end - 32), -1)
    return next((cut for cut in cuts if _between_graphemes(text, start, cut)), end)


def _between_graphemes(text: str, start: int, cut: int) -> bool:
    before, after = text[cut - 1], text[cut]
    if _is_flag_letter(after):
        first = next((i for i in range(cut, start, -1) if not _is_flag_letter(text[i - 1])), start)
        return (cut - first) % 2 == 0
    return not (
        _JOINER in (before, after)
        or unicodedata.category(after).startswith("M")
        or unicodedata.combining(before) == 9  # a virama, which joins consonants
        or "\U0001f3fb" <= after <= "\U0001f3ff"  # skin tones
        or "\U000e0020" <= after <= "\U000e007f"  # the tags of regional flags
        or "\u1160" <= after <= "\u11ff"  # vowels and finals of decomposed Hangul
    )


def _is_flag_letter(char: str) -> bool:
    return "\U0001f1e6" <= char <= "\U0001f1ff"
