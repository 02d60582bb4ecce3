"""Deliver every outgoing message in order, across restarts.

A message is stored first, then rendered into its platform's parts, then delivered, and only then removed.
Each chat has one message in flight, so a throttled chat delays only itself. A long backlog waits on disk,
with only its ids in memory.

A message whose `message:outbound` filter fails is *held* until the filter works. One that the platform
will not take is *parked*: it stays in the database for `hermes outbox retry`.
"""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial

import msgspec
import structlog

from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.outbound import outgoing_files, parking
from hermes_gateway.chat.outbound.delivery import Delivery, Progress, RetryLater
from hermes_gateway.chat.outbound.open_preview import OpenPreview, deleting_progress_last
from hermes_gateway.chat.outbound.rendering import Renderer
from hermes_gateway.chat.outbound.send_order import Outcome, Pending, SendOrder
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, SessionKey
from hermes_gateway.hooks.call import cause
from hermes_gateway.hooks.events import MessageSent
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.errors import PlatformError, Refused
from hermes_gateway.store import outbox
from hermes_gateway.store.outbox import Item, Outgoing
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.outbox")

#: While more messages than this are waiting, the texts of further ones are kept only on disk.
IN_MEMORY = 200
#: A text of more characters waits on disk however short the backlog is.
LONG_TEXT = 50_000
HELD_NOTICE = "A message for you is waiting: a filter that must check it first is not working."


class Outbox:
    """Stores messages, and takes each through rendering and delivery when `SendOrder` says so."""

    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        adapters: Mapping[str, BasePlatformAdapter],
        hooks_steady: asyncio.Event,
        faults: Faults,
        activity: ChatActivity,
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._database = recorder.database
        self._adapters = adapters
        self._activity = activity
        self._delivery = Delivery(settings, recorder.database, activity)
        self.rendering = Renderer(settings, recorder.database, recorder.hooks, adapters, hooks_steady, faults)
        self._order = SendOrder(settings, recorder.known_ids, faults, self, activity)
        self._queues = self._order.queues
        self._is_open = False
        #: The agent's answers that are not yet sent in full, by id.
        self._answers: dict[int, Pending] = {}
        self._open_previews: set[OpenPreview] = set()
        #: How many messages are waiting or being sent.
        self.depth = 0

    def recover(self, after_crash: bool, open_questions: Container[str] = ()) -> None:
        """Queue the messages that the last run left unsent."""
        # A request for approval that is still open is sent again, with buttons of its own.
        for key, shown in self._delivery.shown_buttons("").items():
            if key.partition(":")[0] not in open_questions:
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
        """Start sending. Until then, messages are only stored."""
        self._is_open = True
        self._queues.resume()

    async def close(self, timeout: float) -> None:
        """Go on sending for `timeout` seconds, and then finish only the requests that are in flight."""
        await self._queues.drain(timeout)
        await self._delivery.close(timeout=5)
        if self._queues:
            # A send that is being recorded has yet to leave its queue and to remove its files.
            await asyncio.wait([self._database.commit()], timeout=3)
        await self._queues.stop(0)

    @property
    def busy_chats(self) -> int:
        return len(self._queues)

    def queue_of(self, address: Address) -> Address:
        """Return the key of the chat's queue, which is the topic under which its jobs' ends are told."""
        return self._order.queue_of(address)

    def is_sending_to(self, address: Address) -> bool:
        return bool(self._queues.depth(self._order.queue_of(address)))

    async def wait_until_idle(self, address: Address) -> None:
        """Wait until nothing is queued for this chat. A message that is held does not count as queued."""
        while self.is_sending_to(address):
            await self._activity.next_change(self.queue_of(address))

    async def wait_until_all_idle(self) -> None:
        """Wait until nothing is queued for any chat, or the outbox is closed."""
        while self._queues and not self._queues.is_paused:
            await self._queues.drain(None)

    def takes_files(self, address: Address) -> bool:
        adapter = self._adapters.get(address.platform)
        return adapter is not None and adapter.capabilities.uploads

    def takes_voice(self, address: Address) -> bool:
        """Whether audio reaches the chat, as a voice message or else as a file."""
        adapter = self._adapters.get(address.platform)
        return adapter is not None and (adapter.capabilities.voice or adapter.capabilities.uploads)

    def track_preview(self, preview: OpenPreview) -> None:
        """Until `untrack_preview`, mark the preview as buried when a message is stored for its chat."""
        self._open_previews.add(preview)

    def untrack_preview(self, preview: OpenPreview) -> None:
        self._open_previews.discard(preview)

    def waiting_for(self, address: Address) -> int:
        """Count the messages that are queued or held for this chat."""
        return self._order.waiting_for(address)

    async def send(self, message: Outgoing, uow: UnitOfWork | None = None) -> int:
        """Store a message, in one transaction with whatever is staged on `uow`, and return its id."""
        uow = uow or self.begin_uow(message)
        pending = self._stage(message, uow, None)
        self._enqueue(pending, stored := uow.commit())
        await stored
        return pending.item.id

    def store_all(
        self, messages: Sequence[Outgoing], uow: UnitOfWork, seq: int | None = None
    ) -> asyncio.Future[None]:
        """Commit `uow` together with these messages. `seq` is their text's position in the transcript."""
        staged = [self._stage(message, uow, seq) for message in deleting_progress_last(messages)]
        stored = uow.commit()
        for pending in staged:
            self._enqueue(pending, stored)
        return stored

    def _stage(self, message: Outgoing, uow: UnitOfWork, seq: int | None) -> Pending:
        if (text := self._settings.shown(message.text)) is not message.text:
            message = msgspec.structs.replace(message, text=text)
        chain = tuple(dataclasses.replace(link, direct=False) for link in cause.get())
        pending = Pending(item := Item(self._database.new_id(), message), seq, chain)
        for preview in self._open_previews:
            preview.note_later_message(message)
        if message.preview and not (text or message.uploads):
            item.parts = ()
        elif self._is_open:
            self.rendering.render_if_trivial(item, uow, seq)
        uow.stage(outbox.add(item))
        return pending

    def enqueue(self, item: Item) -> None:
        """Queue a message that is already on disk."""
        self._enqueue(Pending(item))

    def remove_buttons(self, to: Address, question: str) -> None:
        """Remove a question's buttons. This is queued, since the question may still be on its way."""
        if (adapter := self._adapters.get(to.platform)) and adapter.capabilities.edit_interval:
            self._queues.put(
                self._order.queue_of(to), partial(self._delivery.remove_buttons, adapter, question)
            )

    def drop_answers(self, to: Address, user_id: str, uow: UnitOfWork) -> bool:
        """Drop what is unsent of this person's answers of several parts. Returns whether there were any.

        It takes effect at once, and on disk with the next commit of `uow`. A part in flight still arrives.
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
            uow.stage(*outbox.drop_unsent(pending.item.id))
        return bool(dropped)

    def retry_held(self) -> None:
        """Try the held messages again, since the hooks have changed."""
        self._order.retry_held()

    async def send_pending(
        self, pending: Pending, must_pause: Callable[[], bool], only_prepares: bool
    ) -> Outcome:
        attempt = partial(self._attempt, pending, must_pause, only_prepares)
        return await self._delivery.retry(pending.item.body.to.platform, attempt)

    def forget(self, pending: Pending) -> None:
        self.depth -= 1
        self._answers.pop(pending.item.id, None)

    def _enqueue(self, pending: Pending, stored: asyncio.Future[None] | None = None) -> None:
        self.depth += 1
        message = pending.item.body
        if message.origin == "reply" and message.user_id:
            pending.asked_by, self._answers[pending.item.id] = message.user_id, pending
            pending.count_parts()
        self._order.put(pending, stored)
        if self._waits_on_disk(message):
            pending.unload()

    def _waits_on_disk(self, message: Outgoing) -> bool:
        return self.depth > IN_MEMORY or len(message.text) > LONG_TEXT

    def begin_uow(self, message: Outgoing, at: Address | None = None) -> UnitOfWork:
        to = message.to
        source = self._recorder.known_ids.as_remembered(at or to, message.user_id)
        return self._recorder.begin(
            source, SessionKey(message.session_key or str(to)), message.session_id, message.turn_id
        )

    async def _attempt(
        self, pending: Pending, must_pause: Callable[[], bool], only_prepares: bool
    ) -> Outcome:
        """Render and send the message, and then remove or park it. Raises `RetryLater`."""
        if pending.is_unloaded:
            pending.item = outbox.by_id(self._database.reader, pending.item.id) or pending.item
            pending.is_unloaded = False
        item, message = pending.item, pending.item.body
        uow, to = self.begin_uow(message), message.to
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
                self._recorder.hooks.has_chat_filters
                and (at := await self._delivery.locate(adapter, to)) != to
            ):
                uow = self.begin_uow(message, at)
            if item.parts is None and not await self.rendering.prepare(adapter, item, uow, pending.seq):
                return "held"
            pending.count_parts()
            if only_prepares:
                return "prepared"
            pending.progress = pending.progress or Progress(message.preview)
            if not await self._delivery.send(adapter, item, pending.progress, must_pause):
                return "paused"
        except RetryLater:
            # A message that a hook blocked has no parts. That is not on disk, so it stays in memory.
            if self._waits_on_disk(message) and item.parts:
                pending.unload()
            raise
        except Exception as error:
            self._park(item, error, uow)
            # Its files stay, for `hermes outbox retry`.
            finished_with = []
        else:
            if item.parts:
                uow.notify(_sent_event(item, pending.progress.message_id))
            uow.stage(outbox.remove(item.id))
            finished_with = outgoing_files.owned_by(item, home)
        self._answers.pop(item.id, None)
        await uow.commit()
        self.depth -= 1
        outgoing_files.delete(finished_with)
        return "finished"

    def _park(self, item: Item, error: Exception, uow: UnitOfWork) -> None:
        message, reason = item.body, self._settings.shown(str(error))
        trace = None if isinstance(error, Refused) else error
        log.error(f"Parked a message: {reason}", id=item.id, chat=str(message.to), exc_info=trace)
        uow.stage(outbox.set_parked(item.id, reason))
        if notice := parking.notice_for(item, error, reason, self._settings.now.home):
            self._send_later_files_apart(item, uow)
            self.store_all([Outgoing(message.to, notice, "notice")], uow)

    def _send_later_files_apart(self, item: Item, uow: UnitOfWork) -> None:
        """Move the files that follow a refused file into a message of their own. This commits `uow`."""
        parts = item.parts or ()
        if not ((later := parts[item.sent + 1 :]) and parts[item.sent].upload):
            return
        uploads = tuple(part.upload for part in later if part.upload)
        body = msgspec.structs.replace(item.body, text="", uploads=uploads, preview=None)
        apart = Item(self._database.new_id(), body, later)
        stored = uow.commit(outbox.replace_parts(item.id, parts[: item.sent + 1]), outbox.add(apart))
        self._enqueue(Pending(apart), stored)

    async def send_held_notice(self, pending: Pending) -> None:
        """Tell the chat that a message is held. The notice is not stored, and passes through no hook."""
        item = pending.item
        adapter, to = self._adapters[item.body.to.platform], item.body.to
        try:
            notice = adapter.render(HELD_NOTICE)[0]
            await adapter._deliver(to, notice, key=f"{item.id:x}-held", reply_to="")
            self._activity.part_sent(to, notice)
        except PlatformError as error:
            log.warning(f"Could not say that a message is waiting: {error}", chat=str(to))


def _sent_event(item: Item, message_id: str) -> MessageSent:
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
