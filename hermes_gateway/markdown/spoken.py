"""Markdown as prose that can be read aloud."""

import re
from collections.abc import Iterator, Sequence

from markdown_it.token import Token

from hermes_gateway.markdown.grammar import GRAMMAR

_URL = re.compile(r"https?://(?:[^\s/@]*@)?(?:www\.)?([\w.-]*\w)(?:[!-~]*[A-Za-z0-9/=])?", re.I | re.A)
#: Voices read out the names of emoji.
_EMOJI = re.compile("[\U0001f000-\U0001faff\u2600-\u27bf\u2b00-\u2bff\ufe0f\u20e3]")
_CHECKBOX = re.compile(r"\[[ xX]\] ")
_ENDS_IN_PAUSE = re.compile(r"""[.!?:;,…。！？：；，؟।]["'”’)]*$""")


def to_prose(markdown: str) -> str:
    """Return the words without markup, a line for each block. Code blocks and emoji are left out."""
    lines = []
    for block in _blocks(markdown.encode(errors="replace").decode()):
        words = " ".join(_EMOJI.sub("", _URL.sub(r"\1", block)).split())
        words = words[4:] if _CHECKBOX.match(words) else words
        if any(map(str.isalnum, words)):
            # Without a full stop, a voice runs a heading or an item into the next line.
            lines.append(words if _ENDS_IN_PAUSE.search(words[-8:]) else f"{words}.")
    return "\n".join(lines)


def _blocks(markdown: str) -> Iterator[str]:
    number = ""
    for token in GRAMMAR.parse(markdown):
        if token.type == "list_item_open":
            number = f"{token.info}. " if token.info else ""
        elif token.type == "inline":
            yield from (number + _words(token.children or ())).split("\n")
            number = ""
        elif token.type == "table":
            for row in token.meta["rows"]:
                cells = (_words(GRAMMAR.parseInline(cell)[0].children or ()) for cell in row)
                yield ", ".join(filter(None, cells))


def _words(tokens: Sequence[Token]) -> str:
    return "".join("\n" if token.type.endswith("break") else token.content for token in tokens)
