"""Answering a forward together with the message that its sender wrote just before it.

Telegram delivers the comment on a forward first, as an ordinary message, and Feishu does the same with a
single forwarded message. Nothing says that a second part follows, and waiting for one would delay every
message. So the first part goes its way, and is held when the second arrives:

- If its turn has not begun, the two become one message.
- If the model is at work on it, the turn is stopped, and the second part's turn finds it in the history.
- If a tool has been called or the answer is written, each part is answered by itself.
"""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping

from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.envelope import WRITTEN_WITHIN, Inbound, SessionKey
from hermes_gateway.store.inbox import Item


class ForwardMerger:
    """Knows each session's newest message, and holds it while a second part is screened."""

    def __init__(self, inbox: Inbox, running: Mapping[SessionKey, Turn]) -> None:
        self._inbox = inbox
        self._running = running
        #: By session key, the last thing queued, if that is a message's turn.
        self._newest: dict[SessionKey, Item] = {}
        #: By the id of a first part: its second part once that is queued, or None if that was dropped.
        self._held: dict[int, asyncio.Future[Item | None]] = {}
        #: The same futures by the id of the second part, with the session key of both.
        self._arriving: dict[int, tuple[SessionKey, asyncio.Future[Item | None]]] = {}

    def queued(self, key: SessionKey, item: Item | None) -> None:
        """Note a job that the session's worker was given. `item` is None unless it is a message's turn."""
        if item is None:
            self._newest.pop(key, None)
            return
        self._newest[key] = item
        if (arriving := self._arriving.get(item.id)) and arriving[0] == key:
            arriving[1].set_result(item)

    def ended(self, key: SessionKey, item: Item) -> bool:
        """Forget a message whose turn has ended. Returns whether it left its answer to a second part."""
        if self._newest.get(key) is item:
            del self._newest[key]
        second = self._held.pop(item.id, None)
        return bool(second and second.done() and second.result())

    def is_held(self, item: Item) -> bool:
        return item.id in self._held

    def leaves_answer(self, turn: Turn) -> bool:
        """Whether the turn is to stop, and leave the answer to its second part."""
        return turn.id in self._held and _has_done_nothing(turn)

    def is_second_part(self, item: Item) -> bool:
        return item.id in self._arriving

    async def second_part_of(self, item: Item) -> Item | None:
        """Return the message's second part once that is screened, or None if none gets a turn."""
        if item.id not in self._held:
            return None
        if (second := await asyncio.shield(self._held[item.id])) is None:
            del self._held[item.id]
        return second

    @contextlib.contextmanager
    def holding(self, key: SessionKey, item: Item, message: Inbound) -> Iterator[bool]:
        """Hold a message's first part, if any, while it is screened. Yields whether there is one."""
        first = self._newest.get(key)
        if first is None or not self._belong_together(first, message):
            yield False
            return
        turn = self._running.get(key)
        if turn and turn.id == first.id and _has_done_nothing(turn):
            turn.stop()
        second = self._held[first.id] = asyncio.get_running_loop().create_future()
        self._arriving[item.id] = key, second
        try:
            yield True
        finally:
            del self._arriving[item.id]
            if not second.done():
                second.set_result(None)

    def _belong_together(self, first: Item, second: Inbound) -> bool:
        if first.id not in self._inbox.open:
            return False
        body = self._inbox.body(first)
        message = body.message
        return (
            not (body.assignment or body.prompt or message.edited or second.edited)
            and message.source == second.source
            and abs(second.sent_at - message.sent_at) <= WRITTEN_WITHIN
            and (second.forwarded or second.quoted_id == message.message_id != "")
        )


def _has_done_nothing(turn: Turn) -> bool:
    """Whether the transcript has nothing of the turn but, at most, the person's message."""
    return turn.first_seq is None or turn.session.row.next_seq <= turn.first_seq + 1
