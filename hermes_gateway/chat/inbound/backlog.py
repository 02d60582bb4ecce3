"""Which accepted messages are worked on, when there are too many for memory.

Platforms deliver in order, so to stop acknowledging would shut out /stop too. A message for which memory
has no room is therefore stored like any other, and waits in its session's *disk queue*, which holds only
ids. The *backlog* is all those queues. They are served round-robin, and urgent commands skip them.

A chat's *load* is the number of its messages and replies in memory.
"""

import asyncio
import contextvars
import time
from collections import deque

import structlog

from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.commands import parsing
from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.inbound.merging import MOST_PIECES, MessageMerger
from hermes_gateway.chat.inbound.screening_queue import ScreeningQueue
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.approvals import ChatApprovals
from hermes_gateway.chat.sessions.questions import ChatQuestions
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.internal_limits import InternalLimits
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Inbound, SessionKey, Source
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.store.inbox import Accepted, Item
from hermes_gateway.system.tasks import TaskSet

log = structlog.get_logger("hermes.chat")

#: Urgent commands may fill memory up to this multiple of its limits on chats and messages.
URGENT_RESERVE = 1.25


class Backlog:
    """Keeps messages on disk while memory has no room, and releases them for screening when it has."""

    def __init__(
        self,
        settings: LiveSettings,
        commands: CommandRegistry,
        approvals: ChatApprovals,
        questions: ChatQuestions,
        inbox: Inbox,
        outbox: Outbox,
        merger: MessageMerger,
        screening: ScreeningQueue,
        workers: SessionWorkers,
        activity: ChatActivity,
    ) -> None:
        self._settings = settings
        #: The settings under which the disk queues got their session keys.
        self._grouped_under = settings.now
        self._commands = commands
        self._approvals = approvals
        self._questions = questions
        self._inbox = inbox
        self._queues = inbox.disk_queues
        self._outbox = outbox
        self._merger = merger
        self._screening = screening
        self._workers = workers
        self._activity = activity
        self._in_use = asyncio.Event()
        self._tasks = TaskSet()
        self._overloads = LogThrottle(seconds=60)
        #: The latest senders with a piece on disk whose next piece may still come.
        self._continuing: deque[Source] = deque(maxlen=MOST_PIECES)

    def start(self) -> None:
        self._tasks.start(self._release_forever(), context=contextvars.Context())

    def stop(self) -> None:
        self._tasks.cancel()

    def awaits_piece_from(self, sender: Source) -> bool:
        """Whether the sender's next message may continue an album or a paste that waits on disk."""
        return bool(self._queues) and sender in self._continuing

    def may_skip(self, key: SessionKey, message: Inbound) -> bool:
        """Whether the message is an urgent command or an answer, for which there is room."""
        # The messages ahead of an answer wait for the turn that waits for it.
        if self._questions.open and self._questions.answerable_by(message):
            return self._is_within(URGENT_RESERVE)
        meant = self._commands.resolve(parsing.name_in(message.text), "")
        if not (meant and meant[0].urgent and self._is_within(URGENT_RESERVE)):
            return False
        # It may be the turn itself that fills its chat with messages.
        ends_turn = meant[0].name == "stop" and self._workers.running_turn(key) is not None
        is_needed = ends_turn or self._approvals.awaits(message)
        return is_needed or self._load(key, message.source.address) < 2 * self._limits.messages_per_chat

    def keeps(self, item: Item, body: Accepted) -> bool:
        """Put the message in its disk queue and return True, unless it is to be worked on at once."""
        if body.assignment or body.child:
            # Whoever assigns work has a limit of their own.
            return False
        self._follow_settings()
        key, message = self._inbox.key_of(body), body.message
        has_queue = key in self._queues
        if self.may_skip(key, message):
            if has_queue and not self._work_in(key):
                # This lets /stop and /status find the message that is next.
                self._release_next(key)
            return False
        load = self._load(key, message.source.address)
        # In a shared session, somebody else's message may have begun a disk queue between two pieces.
        if self._merger.expects(message) and load < 2 * self._limits.messages_per_chat:
            return False
        if not has_queue and self._has_room() and not self._is_crowded() and self._may_add(load):
            return False
        self._inbox.queue_on_disk(key, message.source.address, item)
        if message.continues:
            self._continuing.append(message.source)
        if not self._in_use.is_set() and self._overloads.add():
            log.info("More comes than can be answered, so messages wait their turn on disk")
        self._in_use.set()
        self._activity.notify()
        return True

    async def _release_forever(self) -> None:
        while True:
            if not self._queues:
                self._in_use.clear()
                await self._in_use.wait()
            next_round_at = time.monotonic() + self._limits.backlog_round_interval
            try:
                if not self._release_round():
                    await self._activity.next_change()
            except Exception:
                # The messages are still on disk, so the next round tries them again.
                log.exception("Could not release messages from the backlog")
            # A round may visit thousands of queues, so changes that come in quick succession share one.
            await asyncio.sleep(next_round_at - time.monotonic())

    def _release_round(self) -> bool:
        """Visit each disk queue once, for as long as there is room. Returns whether it released anything."""
        self._follow_settings()
        has_released = False
        for _ in range(len(self._queues)):
            if not self._has_room():
                break
            key, queue = next(iter(self._queues.items()))
            self._queues.move_to_end(key)
            while queue.ids and self._may_add(self._load(key, queue.to)):
                self._release_next(key)
                has_released = True
        return has_released

    def _release_next(self, key: SessionKey) -> None:
        """Release the session's first message on disk, with the other pieces of its album or paste."""
        unfinished: set[Source] = set()
        for _ in range(MOST_PIECES):
            if item := self._inbox.take_from_disk(key):
                body = self._inbox.body(item)
                if body.message.continues:
                    unfinished.add(body.message.source)
                else:
                    unfinished.discard(body.message.source)
                self._screening.put_from_backlog(item, body)
            if not (unfinished and key in self._queues):
                return

    def _follow_settings(self) -> None:
        """Form the disk queues anew if a reload has changed who shares a session.

        A queue left under its old key would be overtaken, and would not see the load that it makes.
        """
        before, now = self._grouped_under, self._settings.now
        self._grouped_under = now
        if (
            before.group_sessions_per_user != now.group_sessions_per_user
            or before.thread_sessions_per_user != now.thread_sessions_per_user
        ):
            self._inbox.regroup()

    def _work_in(self, key: SessionKey) -> int:
        return self._screening.depth(key) + self._workers.depth(key)

    def _load(self, key: SessionKey, to: Address) -> int:
        # Replies count, since a chat can write faster than its platform lets it be answered.
        return self._work_in(key) + self._outbox.waiting_for(to)

    @property
    def _limits(self) -> InternalLimits:
        return self._settings.now.internal_limits

    @property
    def _most_sessions(self) -> int:
        return self._settings.now.gateway.max_concurrent_turns + self._limits.ready_sessions

    @property
    def _sessions(self) -> int:
        return self._screening.busy_sessions + self._workers.busy_sessions

    @property
    def _messages(self) -> int:
        return len(self._inbox.open) + self._outbox.depth

    def _is_within(self, share: float) -> bool:
        """Whether the chats and messages in memory are below this share of their limits."""
        chats = self._sessions + self._outbox.busy_chats
        most_chats = max(self._limits.chats_in_memory, 2 * self._most_sessions)
        return chats < most_chats * share and self._messages < self._limits.messages_in_memory * share

    def _has_room(self) -> bool:
        return self._sessions < self._most_sessions and self._is_within(1)

    def _is_crowded(self) -> bool:
        """Whether a disk queue may be waiting for room, which nobody may then take out of turn or keep."""
        return self._sessions + len(self._queues) >= self._most_sessions

    def _may_add(self, load: int) -> bool:
        """Whether a chat with this load may have one more message in memory."""
        if not load:
            return True
        is_below = load < self._limits.messages_per_chat and self._messages < self._limits.read_ahead
        return is_below and not self._is_crowded()
