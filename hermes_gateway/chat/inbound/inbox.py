"""Accepted messages, counted from when they are stored until their answer is.

A long backlog waits on disk, with only its ids in memory. `backlog` decides what stands in line.
"""

import asyncio
import time
from array import array
from collections import OrderedDict
from collections.abc import Callable, MutableSequence

import msgspec
import structlog

from hermes_gateway.chat.outbound.outbox import Outbox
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
IN_MEMORY = 1000
#: A text of more characters, such as a joined paste, waits on disk however short the backlog is.
LONG_TEXT = 10_000
#: Messages and replies of one chat that are worked on or queued. Further messages stand in line.
FOR_A_CHAT = 100
_PREVIEWS = "previews"


class SessionQueue(msgspec.Struct, gc=False):
    """One session's messages that nothing has looked at yet."""

    to: Address
    ids: MutableSequence[int] = msgspec.field(default_factory=lambda: array("q"))
    #: None until it has been full.
    refusals: LogThrottle | None = None


class Inbox:
    def __init__(self, database: Database, outbox: Outbox) -> None:
        self._database = database
        self._outbox = outbox
        #: What is on its way to the disk, by the platform's key.
        self._storing: dict[str, Item] = {}
        #: Ids of the messages that are not yet fully handled, but for those in line.
        self.open: set[int] = set()
        #: By session key, in the order of their turns. None is empty.
        self.lines: OrderedDict[SessionKey, SessionQueue] = OrderedDict()
        self._in_line = 0
        #: By message id. Whatever ends a message also hands its preview to the outbox.
        self.previews = {
            int(key): msgspec.convert(row, Preview)
            for key, row in state.get_all(database.reader, _PREVIEWS).items()
        }

    @property
    def waiting(self) -> int:
        return len(self.open) + self._in_line

    def holds(self, key: SessionKey, item_id: int) -> bool:
        """Whether this message of that session is still to be handled."""
        return item_id in self.open or (key in self.lines and item_id in self.lines[key].ids)

    def line_up(self, line: SessionQueue, item: Item) -> None:
        self.open.discard(item.id)
        line.ids.append(item.id)
        self._in_line += 1

    def next_in_line(self, key: SessionKey) -> Item | None:
        """None if the database refused to store it."""
        ids = self.lines[key].ids
        item = self._waiting_item(ids[0])
        del ids[0]
        self._in_line -= 1
        if not ids:
            del self.lines[key]
        if item:
            self.open.add(item.id)
        return item

    def regroup(self, key_of: Callable[[Accepted], SessionKey]) -> None:
        """Form the lines of groups anew, in the order of arrival. It reads every message in them."""
        keys = [key for key in self.lines if not key.is_direct_chat]
        ids = sorted(each for key in keys for each in self.lines.pop(key).ids)
        self._in_line -= len(ids)
        for item in filter(None, map(self._waiting_item, ids)):
            body = self.body(item)
            self.line_up(self.lines.setdefault(key_of(body), SessionQueue(body.message.source.address)), item)

    def _waiting_item(self, item_id: int) -> Item | None:
        if item := inbox.by_id(self._database.reader, item_id):
            self.shelve_if_long(item)
        elif not (item := next((each for each in self._storing.values() if each.id == item_id), None)):
            log.error("A waiting message is not in the database", id=item_id)
        return item

    def new_key(self, message: Inbound) -> str | None:
        """What tells it from all others. None for a repeat of one that was taken."""
        key = f"{message.source.platform}:{message.key}"
        return None if key in self._storing or inbox.was_seen(self._database.reader, key) else key

    def store(self, offered: list[Accepted]) -> tuple[list[Item], asyncio.Future[None]]:
        """Those that are new. The commit also covers a repeat whose first copy is still being stored."""
        items, keys, now = [], [], time.time()
        writes: list[Write] = []
        for body in offered:
            if key := self.new_key(body.message):
                item = self._storing[key] = Item(self._database.new_id(), body)
                keys.append(key)
                items.append(item)
                self.open.add(item.id)
                writes += inbox.mark_seen(key, now), inbox.add(item)

        def stored(_: object) -> None:
            for key in keys:
                self.shelve(self._storing.pop(key))

        commit = self._database.commit(*writes, lingers=True)
        commit.add_done_callback(stored)
        return items, commit

    def shelve(self, item: Item) -> None:
        """For one whose body is on disk."""
        if len(self.open) > IN_MEMORY:
            item.body = None

    def shelve_if_long(self, item: Item) -> None:
        """Its text or the backlog."""
        self.shelve(item)
        if item.body and len(item.body.message.text) > LONG_TEXT:
            item.body = None

    def shelve_screened(self, item: Item, message: Inbound, uow: UnitOfWork) -> None:
        """The trail's events hold the text, and in a long backlog must not wait in memory for the turn."""
        if item.body is None or len(self.open) > IN_MEMORY:
            uow.commit(inbox.rewrite(Item(item.id, Accepted(message, screened=True))))

    def body(self, item: Item) -> Accepted:
        return item.body or inbox.body_of(self._database.reader, item.id)

    def record_preview(self, item_id: int, preview: Preview) -> asyncio.Future[None]:
        self.previews[item_id] = preview
        return self._database.commit(state.put(_PREVIEWS, str(item_id), preview))

    async def rewrite(self, item: Item, body: Accepted, uow: UnitOfWork, *replies: Outgoing) -> None:
        item.body = body
        uow.stage(inbox.rewrite(item))
        await self._outbox.store_all(replies, uow)
        self.shelve(item)

    def discard(self, item: Item, uow: UnitOfWork) -> None:
        """For one whose text goes elsewhere in the trail's next commit."""
        uow.stage(inbox.finish(item.id))
        self.open.discard(item.id)

    async def finish(
        self, item: Item, uow: UnitOfWork, *replies: Outgoing, seq: int | None = None, parks: bool = False
    ) -> None:
        """The message leaves the inbox and its replies enter the outbox, in one transaction."""
        uow.stage((inbox.park if parks else inbox.finish)(item.id))
        if preview := self.previews.pop(item.id, None):
            uow.stage(state.put(_PREVIEWS, str(item.id), None))
            first = replies[0] if replies else Outgoing(preview.to, "")
            replies = (msgspec.structs.replace(first, preview=preview), *replies[1:])
        stored = self._outbox.store_all(replies, uow, seq)
        self.open.discard(item.id)
        try:
            await stored
        except Exception:
            # The database refused it, so the message is still there, for `give_up` to park.
            if not parks:
                self.open.add(item.id)
                if preview:
                    self.previews[item.id] = preview
            raise

    async def give_up(self, item: Item, uow: UnitOfWork, error: Exception, tells: bool) -> None:
        """For an error that nothing expected. `trail` is a new one, without the work that was half done."""
        log.error("Could not handle a message", id=item.id, exc_info=error)
        if item.id in self.open:
            notice = answer(self.body(item).message, uow, FAILED * tells, "notice")
            await self.finish(item, uow, *notice, parks=True)


def unread_notice(message: Inbound) -> str:
    return f"I could not read {', '.join(message.unread)}."


def answer(message: Inbound, uow: UnitOfWork, text: str | None, origin: str) -> tuple[Outgoing, ...]:
    """A reply to this message, if there is anything to say."""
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
