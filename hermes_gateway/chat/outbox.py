"""The one way out: a text is stored, then rendered, then delivered.

Each chat has one message in flight, so a throttled chat delays only itself. A long backlog waits
on disk, with only its ids in memory.
"""

import asyncio
import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal

import msgspec
import structlog

from hermes_gateway.backoff import backoff
from hermes_gateway.chat import outgoing_files
from hermes_gateway.chat.delivery import Delivery, Later, Progress
from hermes_gateway.chat.queues import KeyedQueues
from hermes_gateway.chat.rendering import Rendering, RestNotSaved
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address
from hermes_gateway.health import Faults
from hermes_gateway.hooks.call import Link, cause
from hermes_gateway.hooks.events import MessageSent
from hermes_gateway.hooks.trail import Recorder, Trail
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.errors import PlatformError, Refused, TextRefused
from hermes_gateway.store import outbox
from hermes_gateway.store.outbox import Item, Outgoing

log = structlog.get_logger("hermes.outbox")

IN_MEMORY = 200
#: A text of more characters waits on disk however short the backlog is.
LONG_TEXT = 50_000
#: Until a text is rendered, one of up to this many characters is taken to fit in one message.
ONE_PART = 2000
UNSAVED_NOTICE = "I could not send a long message, since I cannot write a file. `hermes outbox list` has it."
HELD_NOTICE = "A message for you is waiting: a filter that must check it first is not working."
REVIEW_NOTICE = "The platform's content review refused my message. `hermes outbox list` says why."


class _Pending(msgspec.Struct, eq=False):
    item: Item
    #: Where the text stands in the transcript, so that the event log need not copy it.
    seq: int | None = None
    chain: tuple[Link, ...] = ()
    is_shelved: bool = False
    progress: Progress | None = None
    #: The person whom it answers, who may stop it if it has several parts.
    asked_by: str = ""
    has_several_parts: bool = False
    is_stopped: bool = False
    #: Its sending has begun. For one that overtakes, that can be before its turn in the queue.
    has_begun: bool = False

    def count_parts(self) -> None:
        body, parts = self.item.body, self.item.parts
        expected = len(body.uploads) + math.ceil(len(body.text) / ONE_PART)
        self.has_several_parts = (expected if parts is None else len(parts)) > 1

    def shelve(self) -> None:
        self.item, self.is_shelved = Item(self.item.id, Outgoing(self.item.body.to, ""), parts=()), True


class Outbox:
    def __init__(
        self,
        settings: LiveSettings,
        recorder: Recorder,
        adapters: Mapping[str, BasePlatformAdapter],
        hooks_steady: asyncio.Event,
        faults: Faults,
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._database = recorder.database
        self._adapters = adapters
        self._faults = faults
        self._delivery = Delivery(settings, recorder.database)
        self.rendering = Rendering(
            settings, recorder.database, recorder.hooks, adapters, hooks_steady, faults
        )
        self._queues = KeyedQueues(paused=True)
        self._is_open = False
        #: Messages whose filter failed, by chat. They are tried again before anything newer.
        self._held: dict[Address, list[_Pending]] = {}
        self._retries: dict[Address, tuple[int, asyncio.TimerHandle]] = {}
        #: Chats whose last news was that a message is held.
        self._told: set[Address] = set()
        #: The agent's answers that are not yet over, by id.
        self._answers: dict[int, _Pending] = {}
        #: Stored messages that go ahead of the others in their chat, by its queue.
        self._overtaking: dict[Address, list[_Pending]] = {}
        self.depth = 0
        #: Sees each message as it is stored.
        self.on_message: Callable[[Outgoing], None] | None = None

    def recover(self, after_crash: bool) -> None:
        # A question that is still open is asked again, with buttons of its own.
        for key, shown in self._delivery.shown_buttons("").items():
            self.remove_buttons(shown.to, key)
        waiting: set[Address] = set()
        for item in outbox.items(self._database.reader):
            adapter, to = self._adapters.get(item.body.to.platform), item.body.to
            may_repeat = after_crash and item.parts and adapter and not adapter.capabilities.idempotent
            is_first = to not in waiting
            waiting.add(to)
            if may_repeat and is_first:
                log.warning(
                    "This part may have been on the wire, and may arrive twice",
                    chat=str(to),
                    part=item.sent + 1,
                )
            self.enqueue(item)

    def open(self) -> None:
        self._is_open = True
        self._queues.resume()

    async def close(self, patience: float) -> None:
        await self._queues.drain(patience)
        self._delivery.closing = True
        deadline = time.monotonic() + 5
        while self._delivery.on_the_wire and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        if self._queues:
            # A send that is being recorded has yet to leave its queue and to remove its files.
            await asyncio.wait([self._database.commit()], timeout=3)
        await self._queues.stop(0)

    @property
    def busy_chats(self) -> int:
        return len(self._queues)

    def is_sending_to(self, address: Address) -> bool:
        return bool(self._queues.depth(self._queue_of(address)))

    def takes_files(self, address: Address) -> bool:
        adapter = self._adapters.get(address.platform)
        return adapter is not None and adapter.capabilities.uploads

    def waiting_for(self, address: Address) -> int:
        address = self._queue_of(address)
        return self._queues.depth(address) + len(self._held.get(address, ()))

    async def send(self, message: Outgoing, trail: Trail | None = None) -> int:
        """Returns its id once it is stored, in one transaction with whatever the trail holds."""
        trail = trail or self._trail(message)
        pending = self._stage(message, trail, None)
        self._enqueue(pending, stored := trail.commit())
        await stored
        return pending.item.id

    def store_all(
        self, messages: Sequence[Outgoing], trail: Trail, seq: int | None = None
    ) -> asyncio.Future[None]:
        """Commit the trail with these. `seq` is the place of their text in the transcript."""
        staged = [self._stage(message, trail, seq) for message in messages]
        stored = trail.commit()
        for pending in staged:
            self._enqueue(pending, stored)
        return stored

    def _stage(self, message: Outgoing, trail: Trail, seq: int | None) -> _Pending:
        if (text := self._settings.shown(message.text)) is not message.text:
            message = msgspec.structs.replace(message, text=text)
        chain = tuple(dataclasses.replace(link, direct=False) for link in cause.get())
        pending = _Pending(item := Item(self._database.new_id(), message), seq, chain)
        if self.on_message:
            self.on_message(message)
        if message.preview and not (text or message.uploads):
            item.parts = ()
        elif self._is_open:
            self.rendering.try_at_once(item, trail, seq)
        trail.stage(outbox.add(item))
        return pending

    def enqueue(self, item: Item) -> None:
        """For one that is already on disk."""
        self._enqueue(_Pending(item))

    def remove_buttons(self, to: Address, question: str) -> None:
        """In its turn, since the question itself may still be on its way."""
        if (adapter := self._adapters.get(to.platform)) and adapter.capabilities.edit_interval:
            self._queues.put(self._queue_of(to), partial(self._delivery.remove_buttons, adapter, question))

    def drop_answers(self, to: Address, user_id: str, trail: Trail) -> bool:
        """Drop what is unsent of this person's answers of several parts. Returns whether there were any.

        It holds at once, and on disk from the trail's next commit. A part that is on the wire still arrives.
        """
        lasting = self._recorder.known_ids.lasting_address
        dropped = [
            pending
            for pending in self._answers.values()
            if pending.asked_by == user_id
            and pending.has_several_parts
            and lasting(pending.item.body.to) == lasting(to)
        ]
        for pending in dropped:
            pending.is_stopped = True
            del self._answers[pending.item.id]
            trail.stage(*outbox.drop_unsent(pending.item.id))
        return bool(dropped)

    def retry_held(self) -> None:
        for address in self._held:
            self._queues.put(address, partial(self._work, address))

    def _enqueue(self, pending: _Pending, stored: asyncio.Future[None] | None = None) -> None:
        self.depth += 1
        message = pending.item.body
        address = self._queue_of(message.to)
        if message.origin == "reply" and message.user_id:
            pending.asked_by, self._answers[pending.item.id] = message.user_id, pending
            pending.count_parts()
        if message.overtakes and self._queues.depth(address):
            self._let_overtake(address, pending, stored)
        if self.depth > IN_MEMORY or len(message.text) > LONG_TEXT:
            pending.shelve()
        self._queues.put(address, partial(self._work, address, pending, stored))

    def _let_overtake(self, address: Address, pending: _Pending, stored: asyncio.Future[None] | None) -> None:
        if stored is not None and not stored.done():
            stored.add_done_callback(partial(self._let_overtake, address, pending))
        elif not (pending.has_begun or (stored and stored.exception())):
            self._overtaking.setdefault(address, []).append(pending)

    def _queue_of(self, to: Address) -> Address:
        """A chat has one queue, whichever of its ids a message is for. One that is in use is kept."""
        is_in_use = self._queues.depth(to) or to in self._held
        return to if is_in_use else self._recorder.known_ids.lasting_address(to)

    def _trail(self, message: Outgoing, at: Address | None = None) -> Trail:
        to = message.to
        source = self._recorder.known_ids.as_remembered(at or to, message.user_id)
        return self._recorder.trail(
            source, message.session_key or str(to), message.session_id, message.turn_id
        )

    async def _work(
        self, address: Address, new: _Pending | None = None, stored: asyncio.Future[None] | None = None
    ) -> None:
        if stored is not None:
            try:
                await stored
            except Exception:
                # It was never stored, which its sender hears from the same commit.
                self.depth -= 1
                self._answers.pop(new.item.id if new else 0, None)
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
            again = partial(self._queues.put, address, partial(self._work, address))
            wait = backoff(failures + 1, 1, 2 * self._settings.now.gateway.max_retry_delay)
            self._retries[address] = failures + 1, asyncio.get_running_loop().call_later(wait, again)
            if new in held and address not in self._told:
                self._told.add(address)
                await self._say_it_is_held(held[-1].item)
        elif failures and not self._held:
            self._faults.clear("outbox")

    async def _send_overtaking(self, address: Address, held: list[_Pending]) -> None:
        for pending in self._overtaking.pop(address, ()):
            await self._send_or_hold(address, pending, held)

    async def _send_again(self, address: Address, held: list[_Pending]) -> None:
        waiting, held[:] = held[:], ()
        for pending in waiting:
            await self._send_or_hold(address, pending, held)

    async def _send_or_hold(self, address: Address, pending: _Pending, held: list[_Pending]) -> None:
        pending.has_begun = True
        insist = partial(self._delivery.insist, pending.item.body.to.platform)
        outcome = await insist(partial(self._send, address, pending, only_prepares=bool(held)))
        if outcome == "prepared":
            # The filter works again, or fails only on some texts. Either way those get to go first.
            await self._send_again(address, held)
        while outcome in ("prepared", "paused"):
            await self._send_overtaking(address, held)
            outcome = await insist(partial(self._send, address, pending))
        if outcome == "held":
            held.append(pending)
        else:
            self._told.discard(self._queue_of(pending.item.body.to))
        pending.shelve()

    async def _send(
        self, address: Address, pending: _Pending, only_prepares: bool = False
    ) -> Literal["over", "held", "prepared", "paused"]:
        """One attempt. It is held if it must wait for a filter, and paused when stopped or overtaken."""

        def must_pause() -> bool:
            return pending.is_stopped or (address in self._overtaking and not pending.item.body.overtakes)

        if pending.is_shelved:
            pending.item = outbox.by_id(self._database.reader, pending.item.id) or pending.item
            pending.is_shelved = False
        item, message = pending.item, pending.item.body
        trail, to = self._trail(message), message.to
        cause.set(pending.chain)
        home = self._settings.now.home
        if pending.is_stopped:
            outgoing_files.delete(
                [*outgoing_files.owned_by(item, home), outgoing_files.rest_path(home, item.id)]
            )
            item.parts = (item.parts or ())[: item.sent]
        try:
            if (adapter := self._adapters.get(to.platform)) is None:
                raise Refused(f"the platform {to.platform} is not switched on")
            if (
                self._recorder.hooks.tells_chats_apart
                and (at := await self._delivery.locate(adapter, to)) != to
            ):
                trail = self._trail(message, at)
            if item.parts is None and not await self.rendering.prepare(adapter, item, trail, pending.seq):
                return "held"
            pending.count_parts()
            if only_prepares:
                return "prepared"
            pending.progress = pending.progress or Progress(message.preview)
            if not await self._delivery.send(adapter, item, pending.progress, must_pause):
                return "paused"
        except Later:
            # That a hook blocked it is not on disk.
            if (self.depth > IN_MEMORY or len(message.text) > LONG_TEXT) and item.parts:
                pending.shelve()
            raise
        except Exception as error:
            self._park(item, error, trail)
            # Its files stay, for `hermes outbox retry`.
            finished_with = []
        else:
            if item.parts:
                trail.notify(_sent(item, pending.progress.message_id))
            trail.stage(outbox.remove(item.id))
            finished_with = outgoing_files.owned_by(item, home)
        self._answers.pop(item.id, None)
        await trail.commit()
        self.depth -= 1
        outgoing_files.delete(finished_with)
        return "over"

    def _park(self, item: Item, error: Exception, trail: Trail) -> None:
        message, reason = item.body, self._settings.shown(str(error))
        trace = None if isinstance(error, Refused) else error
        log.error(f"Parked a message: {reason}", id=item.id, chat=str(message.to), exc_info=trace)
        trail.stage(outbox.set_parked(item.id, reason))
        unsent = (item.parts or ())[item.sent :]
        if unsent and (upload := unsent[0].upload):
            text = f"I could not send `{upload.name}`: {reason}"
            if upload.path == outgoing_files.rest_path(self._settings.now.home, item.id):
                text += f"\n\n{outgoing_files.where_the_rest_is(item.id)}"
            self._send_later_files_apart(item, trail)
            self.store_all([Outgoing(message.to, text, "notice")], trail)
        elif isinstance(error, RestNotSaved):
            self.store_all([Outgoing(message.to, UNSAVED_NOTICE, "notice")], trail)
        elif isinstance(error, TextRefused) and message.origin != "notice":
            self.store_all([Outgoing(message.to, REVIEW_NOTICE, "notice")], trail)

    def _send_later_files_apart(self, item: Item, trail: Trail) -> None:
        """A file that the platform refuses must not keep back the files after it. It commits the trail."""
        parts = item.parts or ()
        if not (later := parts[item.sent + 1 :]):
            return
        uploads = tuple(part.upload for part in later if part.upload)
        body = msgspec.structs.replace(item.body, text="", uploads=uploads, preview=None)
        apart = Item(self._database.new_id(), body, later)
        stored = trail.commit(outbox.replace_parts(item.id, parts[: item.sent + 1]), outbox.add(apart))
        self._enqueue(_Pending(apart), stored)

    async def _say_it_is_held(self, item: Item) -> None:
        adapter, to = self._adapters[item.body.to.platform], item.body.to
        try:
            await adapter._deliver(to, adapter.render(HELD_NOTICE)[0], key=f"{item.id:x}-held", reply_to="")
        except PlatformError as error:
            log.warning(f"Could not say that a message is waiting: {error}", chat=str(to))


def _sent(item: Item, message_id: str) -> MessageSent:
    message, to = item.body, item.body.to
    return MessageSent(
        platform=to.platform,
        chat_id=to.chat_id,
        thread_id=to.thread_id,
        origin=message.origin,
        session_id=message.session_id,
        message_id=message_id,
        parts=len(item.parts or ()),
        duration_ms=round(max(0, time.time() * 1000 - item.id / 1000), 3),
    )
