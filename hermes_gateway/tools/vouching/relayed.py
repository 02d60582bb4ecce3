"""Which links in a forward or a quote were written by somebody other than the model.

Where the platform names no author, the text may be a reply of the bot's that has come back. A link in it is
then the model's if the transcripts show that the model wrote it before any person did.
"""

import html
from collections.abc import Iterable, Sequence
from itertools import islice
from urllib.parse import unquote

from hermes_gateway.envelope import Relayed
from hermes_gateway.models.base import Message
from hermes_gateway.tools.vouching.urls import mentions, trimmed

#: The most links without a named author that are looked up for one message.
MAX_LOOKUPS = 50
_NOT_ALPHANUMERIC = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


def mentions_by_others(relayed: Sequence[Relayed], history: Iterable[Message]) -> list[str]:
    """Return the links that may be opened unasked. `history` is read only if needed, and is oldest first."""
    found = [mention for each in relayed if each.by_person for mention in mentions(each.text)]
    unsigned = (mention for each in relayed if not each.by_person for mention in mentions(each.text))
    undecided = {it: _letters(trimmed(it).split("://", 1)[-1]) for it in islice(unsigned, MAX_LOOKUPS)}
    for message in history if undecided else ():
        calls = (call.function.arguments for call in message.tool_calls)
        written = _letters(" ".join((message.content or "", *calls)))
        for mention in [mention for mention, letters in undecided.items() if letters in written]:
            del undecided[mention]
            if message.role == "user":
                found.append(mention)
    return [*found, *undecided]


def _letters(text: str) -> bytes:
    """Return the ASCII letters and digits, which stay the same when Markdown is rendered and read back."""
    return unquote(html.unescape(text)).encode(errors="ignore").translate(None, _NOT_ALPHANUMERIC).lower()
