"""The way in: store a message, and hand it to `screening` in its session's order.

Work on a message starts while it is still being synced. Nothing that leaves the process can overtake
that, because every later commit is ordered behind it.
"""

import asyncio
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import msgspec
import structlog

from hermes_gateway.chat.commands import registry
from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.chat.inbound.admission import Admission
from hermes_gateway.chat.inbound.inbox import FOR_A_CHAT, Inbox, answer
from hermes_gateway.chat.inbound.screening import Screening
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.queues import Job, KeyedQueues
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Inbound, SessionKey, Source
from hermes_gateway.hooks.events import PreGatewayDispatch
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.store import inbox as stored
from hermes_gateway.store.inbox import Accepted, Assignment, Item
from hermes_gateway.system.backoff import backoff

if TYPE_CHECKING:
    from hermes_gateway.chat.inbound.backlog import Backlog
    from hermes_gateway.chat.inbound.merging import MessageMerger

log = structlog.get_logger("hermes.chat")

#: Interruptions of one message, from which it resumes after a delay, and at which it is given up.
DELAY_FROM = 3
PARK_AT = 8
#: For this long after a crash, work on a message starts only once it is synced.
WARY_SECONDS = 300
#: Past either only urgent commands are acknowledged, so the rest waits at the platform.
MAX_WAITING = 500_000
MAX_WAITING_CHATS = 25_000
PARKED = "I could not finish with this message: the gateway stopped each time it tried. It is set aside."


class Ingress:
    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        access: AccessControl,
        commands: CommandRegistry,
        inbox: Inbox,
        outbox: Outbox,
        workers: SessionWorkers,
        adapters: Mapping[str, BasePlatformAdapter],
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._database = recorder.database
        self._admission = Admission(recorder, access, outbox)
        screening = Screening(settings, recorder, self._admission, commands, inbox, workers, adapters)
        self._key, self._screen = screening.key, screening.screen
        self._commands = commands
        self._inbox = inbox
        self._outbox = outbox
        self._workers = workers
        self._queues = KeyedQueues[SessionKey](paused=True)
        self._times_full = LogThrottle(seconds=60)
        #: Keeps in order the callers who wait for room in a full backlog.
        self._held_back = asyncio.Lock()
        self._is_wary = False
        #: The newest message that is from before this start.
        self._last_recovered = 0
        #: By sender, the messages whose next piece may still come.
        self._series: dict[Source, MessageMerger] = {}

    def open(self) -> None:
        self._queues.resume()

    async def stop(self, patience: float) -> None:
        """What arrives from now on is stored, and handled after the next start."""
        await self._queues.stop(patience)

    async def accept(
        self, messages: Sequence[Inbound], assignment: Assignment | None = None, may_refuse: bool = True
    ) -> list[int]:
        """Returns the ids of those that were new and taken, once they are on disk."""
        messages = [self._with_answer_marked(message) for message in messages]
        # Strangers cost no write, unless a hook has asked to see them.
        if not assignment and PreGatewayDispatch.name not in self._recorder.hooks.table:
            messages = self._admitted(messages)
        if not messages:
            return []
        bodies = [Accepted(message, assignment) for message in messages]
        if self._is_calm(len(bodies)):
            return await self._store(bodies, is_calm=True)
        bodies, ids = [body for body in bodies if not (may_refuse and self._is_one_too_many(body))], []
        if self.is_full() or self._held_back.locked():
            urgent = [body for body in bodies if self._backlog.may_pass(self._key(body), body.message)]
            bodies = [body for body in bodies if body not in urgent]
            ids = await self._store(urgent) if urgent else []
        if bodies:
            async with self._held_back:
                while self.is_full():
                    await asyncio.sleep(0.1)
        return ids + await self._store(bodies)

    def recover(self, after_crash: bool) -> None:
        """A crash counts against each session's first message, unless that still stands in line."""
        suspects = []
        for item in stored.items(self._database.reader):
            key = self._key(body := self._inbox.body(item))
            self._inbox.open.add(item.id)
            self._last_recovered = item.id
            is_first = not (self._queues.depth(key) or key in self._inbox.lines)
            if self._is_calm() or body.assignment or not self._backlog.keeps(key, item, body.message):
                self._inbox.shelve_if_long(item)
                self._put(item, body, partial(self._resume, item))
            if after_crash and is_first and (item.session_id or key not in self._inbox.lines):
                item.interruptions += 1
                suspects.append(stored.count_interruption(item.id))
        if self._inbox.waiting:
            log.info("Resuming unfinished messages", count=self._inbox.waiting)
        if after_crash:
            self._database.commit(*suspects)
            self._is_wary = True
            asyncio.get_running_loop().call_later(WARY_SECONDS, setattr, self, "_is_wary", False)

    def is_full(self) -> bool:
        messages, chats = self._inbox.waiting + self._outbox.depth, len(self._inbox.lines)
        if messages < MAX_WAITING and chats < MAX_WAITING_CHATS:
            return False
        if self._times_full.add():
            log.warning(
                "The backlog is full, so new messages wait at the platform", messages=messages, chats=chats
            )
        return True

    def _is_calm(self, coming: int = 0) -> bool:
        """Whether so little waits that no limit can be near."""
        return not self._inbox.lines and len(self._inbox.open) + self._outbox.depth + coming <= FOR_A_CHAT

    @cached_property
    def _backlog(self) -> "Backlog":
        from hermes_gateway.chat.inbound.backlog import Backlog

        parts = self._commands, self._inbox, self._outbox, self._workers, self._queues, self._series
        return Backlog(self._settings, *parts, self._key, self._release)

    def _is_one_too_many(self, body: Accepted) -> bool:
        if not self._backlog.refuses(key := self._key(body), body.message):
            return False
        # The notice is not for a repeat of what was taken, nor for what would not be answered anyway.
        if self._inbox.new_key(body.message) and self._admission.role(body.message):
            self._admission.turn_away(body.message, self._backlog.notice(key))
        return True

    async def _store(self, bodies: list[Accepted], is_calm: bool = False) -> list[int]:
        items, commit = self._inbox.store(bodies)
        for item in items:
            body = self._inbox.body(item)
            # Whoever assigns work has a limit of their own.
            if is_calm or body.assignment or not self._backlog.keeps(self._key(body), item, body.message):
                self._put(item, body, partial(self._screen, item))
        await commit
        return [item.id for item in items]

    def _release(self, item: Item) -> None:
        is_old = item.id <= self._last_recovered
        handle = partial(self._resume, item, was_in_line=True) if is_old else partial(self._screen, item)
        self._put(item, self._inbox.body(item), handle)

    def _with_answer_marked(self, message: Inbound) -> Inbound:
        """An answer that the bot asked for needs no mention. That is stored, since the question may close."""
        is_answer = self._workers.approvals.awaits(message)
        return msgspec.structs.replace(message, addressed=True) if is_answer else message

    def _admitted(self, messages: Sequence[Inbound]) -> list[Inbound]:
        """In a group only one piece of a series mentions the bot, and that need not be the first."""
        admitted, continuing = [], set()
        for message in messages:
            is_piece = message.source in continuing or self._awaits(message.source)
            if (
                self._admission.role(message)
                or is_piece
                or (message.continues and self._admission.serves(message.source))
            ):
                admitted.append(message)
                if message.continues:
                    continuing.add(message.source)
        return admitted

    def _awaits(self, sender: Source) -> bool:
        return sender in self._series or (bool(self._inbox.lines) and sender in self._backlog.continuing)

    def _put(self, item: Item, body: Accepted, handle: Job) -> None:
        message = body.message
        if self._series and (series := self._series.get(message.source)):
            is_command = bool(self._commands.find(registry.name_in(message.text)))
            if series.take(item, message, stands_alone=is_command or body.screened or bool(item.session_id)):
                return
        if message.continues and not body.assignment:
            from hermes_gateway.chat.inbound.merging import MessageMerger

            series = self._series[message.source] = MessageMerger(message)
            handle = partial(self._join, item, series, handle)
        elif message.quoted_id or message.forwarded:
            handle = partial(self._screen_second_part, item, handle)
        self._queues.put(self._key(body), partial(self._handle, item, handle))

    async def _handle(self, item: Item, handle: Job) -> None:
        try:
            if self._is_wary:
                # It may kill the process again, which is counted only if it is on disk by then.
                await self._database.commit()
            await handle()
        except Exception as error:
            tells = item.id in self._inbox.open and self._may_be_told(self._inbox.body(item))
            await self._inbox.give_up(item, self._recorder.begin(), error, tells)

    def _may_be_told(self, body: Accepted) -> bool:
        return not body.assignment and self._admission.role(body.message) is not None

    async def _join(self, item: Item, series: "MessageMerger", handle: Job) -> None:
        first = self._inbox.body(item)
        with self._workers.first_parts.holding(self._key(first), item, first.message) as has_comment:
            whole, uow = await series.whole(), self._recorder.begin()
            if self._series.get(whole.source) is series:
                del self._series[whole.source]
            for follower in series.followers:
                self._inbox.discard(follower, uow)
            # A forward cannot mention the bot, so its comment does that for it.
            whole = msgspec.structs.replace(whole, addressed=whole.addressed or has_comment)
            await self._inbox.rewrite(item, Accepted(whole), uow)
            self._inbox.shelve_if_long(item)
            await handle()

    async def _screen_second_part(self, item: Item, handle: Job) -> None:
        """For a reply, and for a forward that was gathered before a restart."""
        body = self._inbox.body(item)
        with self._workers.first_parts.holding(self._key(body), item, body.message):
            await handle()

    async def _resume(self, item: Item, was_in_line: bool = False) -> None:
        if item.interruptions >= PARK_AT:
            body = self._inbox.body(item)
            log.error(
                "Parked a message that was interrupted too often",
                id=item.id,
                chat=str(body.message.source.address),
            )
            uow = self._recorder.begin(body.message.source, self._key(body))
            notice = answer(body.message, uow, PARKED * self._may_be_told(body), "notice")
            await self._inbox.finish(item, uow, *notice, parks=True)
            return
        if item.interruptions >= DELAY_FROM:
            await asyncio.sleep(
                backoff(item.interruptions - DELAY_FROM + 1, 1, self._settings.now.gateway.max_retry_delay)
            )
        await self._screen(item, resumed=True, was_in_line=was_in_line)
