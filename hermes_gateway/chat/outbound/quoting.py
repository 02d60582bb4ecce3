"""Quoting somebody else's text in a chat message, so that it cannot break out of its Markdown."""

import re

from hermes_gateway.system.printable import printable

_EXCERPT_LENGTH = 60


def excerpt(text: str, length: int = _EXCERPT_LENGTH) -> str:
    """Return the start of the text as one line that can stand between backticks.

    Mask secrets first, or the cut may leave half of one.
    """
    words = " ".join(text[: length + 140].replace("`", "'").split())
    return f"{words[:length]}…" if len(words) > length else words


def fenced(text: str) -> str:
    """Return the text as a code block, with a fence that is longer than any run of backticks in it."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}\n{printable(text)}\n{fence}"


def quoted(text: str) -> str:
    """Return `excerpt` of the text as inline code, which is never empty."""
    return f"`{excerpt(text) or '(no words)'}`"
