"""From Markdown to runs. The parser is loaded only for the first text that has any markup."""

import functools
from collections.abc import Callable

from hermes_gateway.markdown.runs import Run, has_markup


@functools.cache
def _parser() -> Callable[[str, int], list[Run]]:
    # It imports markdown-it, which is slow to load and which plain text does not need.
    from hermes_gateway.markdown.parser import parse

    return parse


def must_load_parser(markdown: str) -> bool:
    """Whether `read` would first import the parser, which takes too long for an event loop."""
    return not _parser.cache_info().currsize and has_markup(markdown)


def read(markdown: str, *, longest_url: int) -> list[Run]:
    """Return the text as styled runs.

    A link to a URL of more than `longest_url` bytes is written out as text, since only text can be cut.
    """
    # A model can emit half of a surrogate pair, which no platform accepts.
    markdown = markdown.encode(errors="replace").decode()
    if has_markup(markdown):
        runs = _parser()(markdown, longest_url)
        if any(run.text.strip() for run in runs):
            return runs
    return [Run(markdown.strip())]
