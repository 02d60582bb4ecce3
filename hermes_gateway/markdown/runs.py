"""The neutral form: stretches of text, each with the styles that cover it."""

import functools
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

Kind = Literal["quote", "heading", "bold", "italic", "strike", "link", "code", "pre", "marker"]
#: The marker of an item in a list that has neither numbers nor signs.
BULLET = "•"


class Style(NamedTuple):
    #: A `marker` is the bullet or number of a list item, with its indentation.
    kind: Kind
    #: A link's URL, a code block's language, or a heading's `#` signs.
    value: str = ""


class Run(NamedTuple):
    text: str
    #: Outermost first, each kind at most once. `pre` stands alone.
    styles: tuple[Style, ...] = ()


# Each begins with a fixed character, which a search finds many times faster than one of several branches.
_MARK = re.compile(r"[*`~\[\\|<\t\r\0]")
_OPENING_UNDERSCORE = re.compile(r"_(?<![^\W_]_)")
_ENTITY = re.compile(r"&#?\w+;")
_BLOCK_START = re.compile(r"\n(?: *[-+>#=]| {4})")


def has_markup(text: str) -> bool:
    return bool(
        _MARK.search(text)
        or _OPENING_UNDERSCORE.search(text)
        or _BLOCK_START.search("\n" + text)
        or _ENTITY.search(text)
        or text.count("$") > 1
    )


@functools.cache
def _parser() -> Callable[[str, int], list[Run]]:
    from hermes_gateway.markdown.parser import parse

    return parse


def must_load_parser(markdown: str) -> bool:
    """Whether `read` would first import the parser, which takes too long for an event loop."""
    return not _parser.cache_info().currsize and has_markup(markdown)


def read(markdown: str, *, longest_url: int) -> list[Run]:
    """A link to a URL of more than `longest_url` bytes is written out, since text can be cut."""
    # A model can emit half of a surrogate pair, which no platform accepts.
    markdown = markdown.encode(errors="replace").decode()
    if has_markup(markdown):
        runs = _parser()(markdown, longest_url)
        if any(run.text.strip() for run in runs):
            return runs
    return [Run(markdown.strip())]


def shared_depth(one: tuple[Style, ...], other: tuple[Style, ...]) -> int:
    """How many outer styles carry on from one run to the next."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((depth for depth, (a, b) in pairs if a != b), min(len(one), len(other)))
