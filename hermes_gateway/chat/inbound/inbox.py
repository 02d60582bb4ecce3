"""Accepted messages, from when they are stored until their answer is.

A message is either *open*, which means queued in memory or being worked on, or it waits in its session's
*disk queue*, with only its id in memory. `backlog` decides which. An open message may be *unloaded*: its
body is then read from disk whenever it is needed.
"""

import asyncio
import time
from array import array
from collections import OrderedDict
from collections.abc import Callable, MutableSequence

import msgspec
import structlog

from hermes_gateway.chat.activity import ChatActivity, Outcome
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.manager import session_key
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Inbound, SessionKey
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.store import inbox, state
from hermes_gateway.store.database import Database
from hermes_gateway.store.inbox import Accepted, Item
from hermes_gateway.store.outbox import Outgoing, Preview
from hermes_gateway.store.schema import Write

log = structlog.get_logger("hermes.chat")

FAILED = "Something went wrong on my side, so this message is set aside. `hermes logs` has the details."
#: A text of more characters, such as a joined paste, is unloaded however few messages are open.
LONG_TEXT = 10_000
_PREVIEWS = "previews"


class DiskQueue(msgspec.Struct, gc=False):
    """The ids of one session's messages that nothing has looked at yet, in rising order."""

    to: Address
    ids: MutableSequence[int] = msgspec.field(default_factory=lambda: array("q"))
    #: None until the queue has been full.
    refusals: LogThrottle | None = None


class Inbox:
    """Stores messages, knows which are unfinished, and ends each in one transaction with its replies."""

    def __init__(
        self, settings: LiveSettings, database: Database, outbox: Outbox, activity: ChatActivity
    ) -> None:
        self._settings = settings
        self._database = database
        self._outbox = outbox
        self._activity = activity
        #: The messages that are on their way to the disk, by the platform's key.
        self._storing: dict[str, Item] = {}
        #: The ids of the unfinished messages that are in no disk queue.
        self.open: set[int] = set()
        #: In the order in which they are served. None of them is empty.
        self.disk_queues: OrderedDict[SessionKey, DiskQueue] = OrderedDict()
        self._queued_on_disk = 0
        #: Queues a message of the gateway's own once it is on disk. It is set when that queue is built.
        self.queue_own: Callable[[Item, Accepted], None] = lambda _item, _body: None
        #: By message id. Whatever ends a message also hands its preview to the outbox.
        self.previews = {
            int(key): msgspec.convert(row, Preview)
            for key, row in state.get_all(database.reader, _PREVIEWS).items()
        }

    @property
    def waiting(self) -> int:
        """The number of unfinished messages."""
        return len(self.open) + self._queued_on_disk

    def key_of(self, body: Accepted) -> SessionKey:
        """Return the key of the session that the message belongs to under the current settings."""
        given = body.assignment or body.prompt
        if given and given.session_key:
            return SessionKey(given.session_key)
        return session_key(body.message.source, self._settings.now)

    def queue_on_disk(self, key: SessionKey, to: Address, item: Item) -> None:
        """Add the message to the end of its session's disk queue."""
        if (queue := self.disk_queues.get(key)) is None:
            queue = self.disk_queues[key] = DiskQueue(to)
        self.open.discard(item.id)
        queue.ids.append(item.id)
        self._queued_on_disk += 1

    def take_from_disk(self, key: SessionKey) -> Item | None:
        """Open the first message of a disk queue. Returns None if the database refused to store it."""
        ids = self.disk_queues[key].ids
        item = self._waiting_item(ids[0])
        del ids[0]
        self._queued_on_disk -= 1
        if not ids:
            del self.disk_queues[key]
        if item:
            self.open.add(item.id)
        return item

    def regroup(self) -> None:
        """Form the disk queues of groups anew, in the order of arrival. It reads every message in them."""
        keys = [key for key in self.disk_queues if not key.is_direct_chat]
        ids = sorted(each for key in keys for each in self.disk_queues.pop(key).ids)
        self._queued_on_disk -= len(ids)
        for item in filter(None, map(self._waiting_item, ids)):
            body = self.body(item)
            self.queue_on_disk(self.key_of(body), body.message.source.address, item)

    def _waiting_item(self, item_id: int) -> Item | None:
        if item := inbox.by_id(self._database.reader, item_id):
            self.unload_if_long_or_crowded(item)
        elif not (item := next((each for each in self._storing.values() if each.id == item_id), None)):
            log.error("A waiting message is not in the database", id=item_id)
        return item

    def new_key(self, message: Inbound) -> str | None:
        """Return the message's `repeat_key`, or None if it is itself a repeat."""
        key = repeat_key(message)
        return None if key in self._storing or inbox.was_seen(self._database.reader, key) else key

    def store(self, offered: list[Accepted]) -> tuple[list[Item], asyncio.Future[None]]:
        """Begin to store the messages that are new, and return them with their commit.

        The commit also covers a repeat whose first copy is still being stored.
        """
        items, keys, now = [], [], time.time()
        writes: list[Write] = []
        for body in offered:
            if key := self.new_key(body.message):
                item = self._storing[key] = Item(self._database.new_id(), body)
                keys.append(key)
                items.append(item)
                self.open.add(item.id)
                self._activity.message_became(key, item.id)
                writes += inbox.mark_seen(key, now), inbox.add(item)

        def stored(_: object) -> None:
            for key in keys:
                self._unload_if_crowded(self._storing.pop(key))

        commit = self._database.commit(*writes, delay_sync=True)
        commit.add_done_callback(stored)
        return items, commit

    def stage_own(self, uow: UnitOfWork, body: Accepted, item_id: int = 0) -> bool:
        """Add a message of the gateway's own to the caller's next commit. Returns False for a repeat."""
        if (key := self.new_key(body.message)) is None:
            return False
        item = Item(item_id or self._database.new_id(), body)
        uow.stage(inbox.add_unless_seen(item, key), inbox.mark_seen(key, time.time()))

        def queue() -> None:
            # Of two with one key that were on their way to the disk together, only the first is stored.
            if inbox.by_id(self._database.reader, item.id):
                self.open.add(item.id)
                self.queue_own(item, body)

        uow.when_committed(queue)
        return True

    @property
    def _is_crowded(self) -> bool:
        return len(self.open) > self._settings.now.internal_limits.texts_in_memory

    def _unload_if_crowded(self, item: Item) -> None:
        if self._is_crowded:
            item.body = None

    def unload_if_long_or_crowded(self, item: Item) -> None:
        """Drop a stored message's body from memory if its text is long or many messages are open."""
        if self._is_crowded or (item.body and len(item.body.message.text) > LONG_TEXT):
            item.body = None

    def commit_screening_if_crowded(self, item: Item, message: Inbound, uow: UnitOfWork) -> None:
        """Commit the events of screening early, since they hold the text and would wait in memory."""
        if item.body is None or self._is_crowded:
            uow.commit(inbox.rewrite(Item(item.id, Accepted(message, screened=True))))

    def body(self, item: Item) -> Accepted:
        return item.body or inbox.body_of(self._database.reader, item.id)

    def record_preview(self, item_id: int, preview: Preview) -> asyncio.Future[None]:
        self.previews[item_id] = preview
        return self._database.commit(state.put(_PREVIEWS, str(item_id), preview))

    async def rewrite(self, item: Item, body: Accepted, uow: UnitOfWork, *replies: Outgoing) -> None:
        """Replace the message's body, in one transaction with these replies."""
        item.body = body
        uow.stage(inbox.rewrite(item))
        await self._outbox.store_all(replies, uow)
        self._unload_if_crowded(item)

    def discard(self, item: Item, uow: UnitOfWork, merged_into: Item | None = None) -> None:
        """End a message that was merged into another or has steered a turn. The caller commits `uow`."""
        uow.stage(inbox.finish(item.id))
        self.open.discard(item.id)
        if merged_into:
            self._activity.message_became(item.id, merged_into.id)
        else:
            self._activity.message_ended(item.id, "steered")

    async def finish(
        self,
        item: Item,
        uow: UnitOfWork,
        *replies: Outgoing,
        seq: int | None = None,
        outcome: Outcome = "answered",
    ) -> None:
        """Remove or park the message and put its replies in the outbox, in one transaction."""
        uow.stage(inbox.park(item.id) if outcome == "parked" else inbox.finish(item.id))
        if preview := self.previews.pop(item.id, None):
            uow.stage(state.put(_PREVIEWS, str(item.id), None))
            first = replies[0] if replies else Outgoing(preview.to, "")
            replies = (msgspec.structs.replace(first, preview=preview), *replies[1:])
        stored = self._outbox.store_all(replies, uow, seq)
        self.open.discard(item.id)
        try:
            await stored
        except Exception:
            if outcome == "parked":
                self._activity.message_ended(item.id, "failed")
            else:
                # The database refused it, so the message is still there, for `give_up` to park.
                self.open.add(item.id)
                if preview:
                    self.previews[item.id] = preview
            raise
        self._activity.message_ended(item.id, outcome)

    async def give_up(self, item: Item, uow: UnitOfWork, error: Exception, notifies: bool) -> None:
        """Park a message after an unexpected error. `uow` must be new, without the half-done work."""
        log.error("Could not handle a message", id=item.id, exc_info=error)
        if item.id in self.open:
            notice = answer(self.body(item).message, uow, FAILED if notifies else "", "notice")
            await self.finish(item, uow, *notice, outcome="parked")


def repeat_key(message: Inbound) -> str:
    """Return the key by which the message is known if its platform delivers it again."""
    return f"{message.source.platform}:{message.key}"


def unread_notice(message: Inbound) -> str:
    return f"I could not read {', '.join(message.unread)}."


def answer(message: Inbound, uow: UnitOfWork, text: str | None, origin: str) -> tuple[Outgoing, ...]:
    """Return the reply to a message as a tuple of one, or of none if there is no text."""
    if not text:
        return ()
    scope = uow.scope
    return (
        Outgoing(
            message.source.address,
            text,
            origin,
            reply_to=message.message_id,
            user_id=message.source.user_id,
            session_key=scope.session_key.text,
            session_id=scope.session_id,
            turn_id=scope.turn_id,
        ),
    )
