"""Making one message of an album, of a paste that the client split, or of forwards and their comment.

Such messages are the *pieces* of a *series*. Every piece is in the inbox by itself until one transaction
replaces them all with the whole, so a crash before that only means gathering them again.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import partial

import msgspec

from hermes_gateway.chat.commands import parsing
from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.forwards import ForwardMerger
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.sessions.queues import Job
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import WRITTEN_WITHIN, Inbound, Source
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.store.inbox import Accepted, Item

MOST_PIECES = 100


class Series:
    """The pieces of one sender's message, as far as they have arrived."""

    def __init__(self, first: Inbound) -> None:
        self._pieces = [first]
        #: The inbox's items for all pieces but the first.
        self.followers: list[Item] = []
        self._is_open = True
        self._changed = asyncio.Event()

    def expects(self, message: Inbound) -> bool:
        is_near = abs(message.sent_at - self._pieces[-1].sent_at) <= WRITTEN_WITHIN
        return self._is_open and is_near and not message.edited

    def take(self, item: Item, message: Inbound, stands_alone: bool) -> bool:
        """Add the sender's next message and return True if it belongs. Any other ends the series."""
        belongs = self.expects(message) and not stands_alone
        if belongs:
            self._pieces.append(message)
            self.followers.append(item)
        self._is_open = belongs and message.continues and len(self._pieces) < MOST_PIECES
        self._changed.set()
        return belongs

    async def whole(self, timeout: float) -> Inbound:
        """Return the joined message once the last piece has come, or none has for `timeout` seconds."""
        with contextlib.suppress(TimeoutError):
            while self._is_open:
                self._changed.clear()
                await asyncio.wait_for(self._changed.wait(), timeout)
        self._is_open = False
        return joined(self._pieces)


class MessageMerger:
    """Gathers each sender's series, and replaces its pieces with the whole before that is screened."""

    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        commands: CommandRegistry,
        inbox: Inbox,
        forwards: ForwardMerger,
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._commands = commands
        self._inbox = inbox
        self._forwards = forwards
        #: By sender, the series whose next piece may still come.
        self._series: dict[Source, Series] = {}

    def awaits_piece_from(self, sender: Source) -> bool:
        return sender in self._series

    def expects(self, message: Inbound) -> bool:
        """Whether the message comes in time to continue its sender's series."""
        series = self._series.get(message.source)
        return series is not None and series.expects(message)

    def add_to_series(self, item: Item, body: Accepted) -> bool:
        """Returns True if the message became a piece of an earlier one, and so is not screened alone."""
        message = body.message
        if not (self._series and (series := self._series.get(message.source))):
            return False
        is_command = bool(self._commands.find(parsing.name_in(message.text)))
        return series.take(item, message, stands_alone=is_command or body.screened or bool(item.session_id))

    def merging_before(self, screen: Job, item: Item, body: Accepted) -> Job:
        """Return a job that does whatever merging the message needs, and then runs `screen`."""
        message = body.message
        if message.continues and not body.assignment:
            series = self._series[message.source] = Series(message)
            return partial(self._join, item, series, screen)
        if message.quoted_id or message.forwarded:
            return partial(self._screen_second_part, item, screen)
        return screen

    async def _join(self, item: Item, series: Series, screen: Job) -> None:
        first = self._inbox.body(item)
        with self._forwards.holding(self._inbox.key_of(first), item, first.message) as has_comment:
            whole = await series.whole(self._settings.now.internal_limits.next_piece_timeout)
            if self._series.get(whole.source) is series:
                del self._series[whole.source]
            uow = self._recorder.begin()
            for follower in series.followers:
                self._inbox.discard(follower, uow, merged_into=item)
            # A forward cannot mention the bot, so its comment does that for it.
            whole = msgspec.structs.replace(whole, addressed=whole.addressed or has_comment)
            await self._inbox.rewrite(item, Accepted(whole), uow)
            self._inbox.unload_if_long_or_crowded(item)
            await screen()

    async def _screen_second_part(self, item: Item, screen: Job) -> None:
        """Screen a reply, or a forward that was gathered before a restart, while its comment is held."""
        body = self._inbox.body(item)
        with self._forwards.holding(self._inbox.key_of(body), item, body.message):
            await screen()


def joined(pieces: Sequence[Inbound]) -> Inbound:
    """Make one message of the pieces' words and files, with the first quote that is not of another piece."""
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
        relayed=tuple(dict.fromkeys(each for piece in pieces for each in piece.relayed)),
        continues=False,
    )
