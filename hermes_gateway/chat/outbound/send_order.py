"""The order in which each chat's stored messages are sent.

A chat has one message in flight, and its messages go in the order in which they were stored, with two
exceptions. One that *overtakes* goes ahead of all that waits, even between the parts of another. One whose
filter fails is *held*: later messages pass it, and it is tried again before each of them.
"""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from typing import Literal, Protocol

import msgspec

from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.outbound.delivery import Progress
from hermes_gateway.chat.sessions.queues import KeyedQueues
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address
from hermes_gateway.hooks.call import CauseLink
from hermes_gateway.store.known_ids import KnownIds
from hermes_gateway.store.outbox import Item, Outgoing
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.health import Faults

#: Until a text is rendered, one of up to this many characters is taken to fit in one message.
ONE_PART = 2000

#: How an attempt left a message. A `finished` one is sent or parked. A `prepared` one is rendered, with no
#: part sent yet. A `paused` one was stopped or overtaken between two parts.
Outcome = Literal["finished", "held", "prepared", "paused"]


class Pending(msgspec.Struct, eq=False):
    """A stored message that is not finished yet, with what is known of it only in memory."""

    item: Item
    #: Where the text stands in the transcript, so that the event log need not copy it.
    seq: int | None = None
    #: The extensions that caused it, by which a loop of hooks is recognised.
    chain: tuple[CauseLink, ...] = ()
    #: Its text and parts are only on disk, and are read again when its turn comes.
    is_unloaded: bool = False
    progress: Progress | None = None
    #: The person whom it answers, who may stop it if it has several parts.
    asked_by: str = ""
    has_several_parts: bool = False
    is_stopped: bool = False
    #: Its sending has begun. For one that overtakes, that can be before its turn in the queue.
    has_begun: bool = False

    def count_parts(self) -> None:
        """Set `has_several_parts`, by an estimate if the message is not rendered yet."""
        body, parts = self.item.body, self.item.parts
        expected = len(body.uploads) + math.ceil(len(body.text) / ONE_PART)
        self.has_several_parts = (expected if parts is None else len(parts)) > 1

    def unload(self) -> None:
        """Free the memory of its text and parts, keeping only its id and address."""
        self.item, self.is_unloaded = Item(self.item.id, Outgoing(self.item.body.to, ""), parts=()), True


class Sender(Protocol):
    """What is done with a message when its turn comes."""

    async def send_pending(
        self, pending: Pending, must_pause: Callable[[], bool], only_prepares: bool
    ) -> Outcome:
        """Render the message, and unless `only_prepares`, send its parts until `must_pause` says to stop."""

    async def send_held_notice(self, pending: Pending) -> None:
        """Tell the chat that this message is held."""

    def forget(self, pending: Pending) -> None:
        """Stop counting a message that the database refused to store."""


class SendOrder:
    """Keeps a queue for each chat, and hands its messages to the `Sender` one at a time.

    The queues are paused until the gateway has started.
    """

    def __init__(
        self,
        settings: LiveSettings,
        known_ids: KnownIds,
        faults: Faults,
        sender: Sender,
        activity: ChatActivity,
    ) -> None:
        self._settings = settings
        self._known_ids = known_ids
        self._faults = faults
        self._sender = sender
        self.queues = KeyedQueues[Address](paused=True, after_job=activity.notify)
        self._held: dict[Address, list[Pending]] = {}
        #: For each chat with held messages, how often they were tried and the timer of the next try.
        self._retries: dict[Address, tuple[int, asyncio.TimerHandle]] = {}
        #: The chats in which the latest message is the notice that another is held.
        self._notified: set[Address] = set()
        self._overtaking: dict[Address, list[Pending]] = {}

    def queue_of(self, to: Address) -> Address:
        """Return the key of the chat's queue. A chat with a new id keeps its queue while that is in use."""
        is_in_use = self.queues.depth(to) or to in self._held
        return to if is_in_use else self._known_ids.lasting_address(to)

    def waiting_for(self, to: Address) -> int:
        address = self.queue_of(to)
        return self.queues.depth(address) + len(self._held.get(address, ()))

    def put(self, pending: Pending, stored: asyncio.Future[None] | None) -> None:
        """Queue a message. `stored` is the commit that writes it, or None if it is on disk already."""
        message = pending.item.body
        address = self.queue_of(message.to)
        if message.overtakes and self.queues.depth(address):
            self._let_overtake(address, pending, stored)
        self.queues.put(address, partial(self._work, address, pending, stored))

    def retry_held(self) -> None:
        for address in self._held:
            self.queues.put(address, partial(self._work, address))

    def _let_overtake(self, address: Address, pending: Pending, stored: asyncio.Future[None] | None) -> None:
        if stored is not None and not stored.done():
            stored.add_done_callback(partial(self._let_overtake, address, pending))
        elif not (pending.has_begun or (stored and stored.exception())):
            self._overtaking.setdefault(address, []).append(pending)

    async def _work(
        self, address: Address, new: Pending | None = None, stored: asyncio.Future[None] | None = None
    ) -> None:
        """Send the new message, or with none, retry the chat's held ones. Then schedule the next retry."""
        if new is not None and stored is not None:
            try:
                await stored
            except Exception:
                # Whoever made the message hears of it from the same commit.
                self._sender.forget(new)
                return
        held = self._held.pop(address, [])
        await self._send_overtaking(address, held)
        if new is None:
            await self._send_again(address, held)
        elif not new.has_begun:
            await self._send_or_hold(address, new, held)
        failures, timer = self._retries.pop(address, (0, None))
        if timer:
            timer.cancel()
        if held:
            self._held[address] = held
            again = partial(self.queues.put, address, partial(self._work, address))
            wait = backoff(failures + 1, 1, 2 * self._settings.now.gateway.max_retry_delay)
            self._retries[address] = failures + 1, asyncio.get_running_loop().call_later(wait, again)
            if new in held and address not in self._notified:
                self._notified.add(address)
                await self._sender.send_held_notice(held[-1])
        elif failures and not self._held:
            self._faults.clear("outbox")

    async def _send_overtaking(self, address: Address, held: list[Pending]) -> None:
        for pending in self._overtaking.pop(address, ()):
            await self._send_or_hold(address, pending, held)

    async def _send_again(self, address: Address, held: list[Pending]) -> None:
        waiting, held[:] = held[:], ()
        for pending in waiting:
            await self._send_or_hold(address, pending, held)

    async def _send_or_hold(self, address: Address, pending: Pending, held: list[Pending]) -> None:
        def must_pause() -> bool:
            return pending.is_stopped or (address in self._overtaking and not pending.item.body.overtakes)

        pending.has_begun = True
        outcome = await self._sender.send_pending(pending, must_pause, only_prepares=bool(held))
        if outcome == "prepared":
            # The filter works again, or fails only on some texts. Either way the held messages go first.
            await self._send_again(address, held)
        while outcome in ("prepared", "paused"):
            await self._send_overtaking(address, held)
            outcome = await self._sender.send_pending(pending, must_pause, only_prepares=False)
        if outcome == "held":
            held.append(pending)
        else:
            self._notified.discard(self.queue_of(pending.item.body.to))
        pending.unload()
