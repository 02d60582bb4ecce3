"""Making one message of an album, of a paste that the client split, or of forwards and their comment.

Every piece is in the inbox by itself until one transaction replaces them all with the whole, so a
crash before that only means gathering them again.
"""

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec

from hermes_gateway.envelope import WRITTEN_WITHIN, Inbound
from hermes_gateway.store.inbox import Item

#: How long the next piece is waited for.
PATIENCE = 1.0
MOST_PIECES = 100


class MessageMerger:
    def __init__(self, first: Inbound) -> None:
        self._pieces = [first]
        #: The inbox's items for all pieces but the first.
        self.followers: list[Item] = []
        self._is_open = True
        self._news = asyncio.Event()

    def expects(self, message: Inbound) -> bool:
        is_near = abs(message.sent_at - self._pieces[-1].sent_at) <= WRITTEN_WITHIN
        return self._is_open and is_near and not message.edited

    def take(self, item: Item, message: Inbound, stands_alone: bool) -> bool:
        """Whether the sender's next message belongs to it. One that does not ends it."""
        belongs = self.expects(message) and not stands_alone
        if belongs:
            self._pieces.append(message)
            self.followers.append(item)
        self._is_open = belongs and message.continues and len(self._pieces) < MOST_PIECES
        self._news.set()
        return belongs

    async def whole(self) -> Inbound:
        with contextlib.suppress(TimeoutError):
            while self._is_open:
                self._news.clear()
                await asyncio.wait_for(self._news.wait(), PATIENCE)
        self._is_open = False
        return joined(self._pieces)


def joined(pieces: Sequence[Inbound]) -> Inbound:
    """One message with the words, files and first quote of all. A quote of another piece is left out."""
    own_ids = {piece.message_id for piece in pieces} - {""}
    quoting = next((it for it in pieces if it.quoted_text and it.quoted_id not in own_ids), None)
    # Each picture of an album repeats the quote.
    files = (file for piece in pieces for file in piece.attachments if piece is quoting or not file.quoted)
    is_forward = any(piece.forwarded for piece in pieces)
    gap = "\n\n" if is_forward else "\n"
    own_words = gap.join(piece.own_words for piece in pieces if piece.own_words)
    return msgspec.structs.replace(
        pieces[0],
        text=gap.join(piece.text for piece in pieces if piece.text),
        attachments=tuple(files),
        addressed=any(piece.addressed for piece in pieces),
        quoted_id=quoting.quoted_id if quoting else "",
        quoted_text=quoting.quoted_text if quoting else "",
        quoted_author=quoting.quoted_author if quoting else "",
        unread=tuple(dict.fromkeys(what for piece in pieces for what in piece.unread)),
        typed=None if all(it.typed is None for it in pieces) else own_words,
        forwarded=is_forward,
        continues=False,
    )
