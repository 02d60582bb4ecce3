"""The form that all platforms share: *runs*, which are stretches of text with the styles that cover them."""

import re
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
    """Return False only if the text is sure to be plain, so that it needs no parser."""
    return bool(
        _MARK.search(text)
        or _OPENING_UNDERSCORE.search(text)
        or _BLOCK_START.search("\n" + text)
        or _ENTITY.search(text)
        or text.count("$") > 1
    )


def shared_depth(one: tuple[Style, ...], other: tuple[Style, ...]) -> int:
    """Return how many outer styles carry on from one run to the next."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((depth for depth, (a, b) in pairs if a != b), min(len(one), len(other)))
