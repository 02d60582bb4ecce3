"""Which accepted messages are worked on, when there are too many for memory.

Platforms deliver in order, so to stop acknowledging would shut out /stop too. A message for which there
is no room is therefore stored like any other, and waits on disk in its session's line. Lines take turns,
urgent commands pass them, and a line has a greatest length, so that no one chat can fill the backlog.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping

import structlog

from hermes_gateway.chat.commands import registry
from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.inbox import FOR_A_CHAT, Inbox, SessionQueue
from hermes_gateway.chat.inbound.merging import MOST_PIECES, MessageMerger
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.queues import KeyedQueues
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Inbound, SessionKey, Source
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.store.inbox import Accepted, Item

log = structlog.get_logger("hermes.chat")

#: Sessions that are ready for a turn, besides those that may have one.
READY_SESSIONS = 500
#: In memory, in and out together. A chat costs about 8 KB there, and a message 1 KB.
CHATS = 4000
MESSAGES = 20_000
#: Past this many messages in memory, a chat gets its next only when it has none.
AHEAD = 5000
#: How far past `CHATS` and `MESSAGES` urgent commands may go.
RESERVE = 1.25
LONGEST_LINE = 5000
TOO_MANY = (
    f"{LONGEST_LINE:,} messages from this chat are waiting, so this one is not taken, nor are others "
    "until there are fewer. Send it again later."
)
_LOOK_EVERY = 0.05


class Backlog:
    def __init__(
        self,
        settings: LiveSettings,
        commands: CommandRegistry,
        inbox: Inbox,
        outbox: Outbox,
        workers: SessionWorkers,
        screening: KeyedQueues[SessionKey],
        gathering: Mapping[Source, MessageMerger],
        key: Callable[[Accepted], SessionKey],
        release: Callable[[Item], None],
    ) -> None:
        """`gathering` holds the senders whose next piece is awaited. `release` takes what leaves a line."""
        self._settings, self._followed = settings, settings.now
        self._key = key
        self._commands = commands
        self._inbox, self._lines = inbox, inbox.lines
        self._outbox = outbox
        self._workers = workers
        self._screening = screening
        self._gathering = gathering
        self._release = release
        self._timer: asyncio.TimerHandle | None = None
        self._overloads = LogThrottle(seconds=60)
        #: The latest senders with a piece in line whose next piece may still come.
        self.continuing: deque[Source] = deque(maxlen=MOST_PIECES)

    def refuses(self, key: SessionKey, message: Inbound) -> bool:
        line = self._lines.get(key)
        return bool(line and len(line.ids) >= LONGEST_LINE and not self.may_pass(key, message))

    def notice(self, key: SessionKey) -> str:
        """What to tell a sender whose message is refused: nothing, but for once a minute."""
        line = self._lines[key]
        refusals = line.refusals = line.refusals or LogThrottle(seconds=60)
        if not refusals.add():
            return ""
        log.warning(
            "Refused a message from a chat with too many waiting", chat=key.text, so_far=refusals.count
        )
        return TOO_MANY

    def may_pass(self, key: SessionKey, message: Inbound) -> bool:
        """Whether it is an urgent command for which there is room."""
        meant = self._commands.resolve(registry.name_in(message.text), "")
        if not (meant and meant[0].urgent and self._is_within(RESERVE)):
            return False
        # It may be the turn itself that fills its chat with messages.
        ends_turn = meant[0].name == "stop" and key in self._workers.running
        is_needed = ends_turn or self._workers.approvals.awaits(message)
        return is_needed or self._load(key, message.source.address) < 2 * FOR_A_CHAT

    def keeps(self, key: SessionKey, item: Item, message: Inbound) -> bool:
        """Put it in line, unless it is to be worked on now."""
        self._follow_settings()
        line, to = self._lines.get(key), message.source.address
        if self.may_pass(key, message):
            if line and not self._work_in(key):
                # So that /stop and /status find the message that is next.
                self._advance(key)
            return False
        load, series = self._load(key, to), self._gathering.get(message.source)
        # In a shared session, somebody else's message may have begun a line between two pieces.
        if series and series.expects(message) and load < 2 * FOR_A_CHAT:
            return False
        if not line:
            if self._has_room() and not self._is_crowded() and self._may_add(load):
                return False
            line = self._lines[key] = SessionQueue(to)
        self._inbox.line_up(line, item)
        if message.continues:
            self.continuing.append(message.source)
        if not self._timer:
            self._look_later()
            if self._overloads.add():
                log.info("More comes than can be answered, so messages wait their turn on disk")
        return True

    def _follow_settings(self) -> None:
        """A line left under its old key would be overtaken, and would not see the load that it makes."""
        before, now = self._followed, self._settings.now
        self._followed = now
        if (
            before.group_sessions_per_user != now.group_sessions_per_user
            or before.thread_sessions_per_user != now.thread_sessions_per_user
        ):
            self._inbox.regroup(self._key)

    def _look_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_LOOK_EVERY, self._go_round)

    def _go_round(self) -> None:
        if not self._lines:
            self._timer = None
            return
        self._look_later()
        self._follow_settings()
        for _ in range(len(self._lines)):
            if self._screening.is_paused or not self._has_room():
                return
            key, line = next(iter(self._lines.items()))
            self._lines.move_to_end(key)
            while line.ids and self._may_add(self._load(key, line.to)):
                self._advance(key)

    def _advance(self, key: SessionKey) -> None:
        """Release the line's first message, with the other pieces of its series."""
        unfinished: set[Source] = set()
        for _ in range(MOST_PIECES):
            if item := self._inbox.next_in_line(key):
                message = self._inbox.body(item).message
                (unfinished.add if message.continues else unfinished.discard)(message.source)
                self._release(item)
            if not (unfinished and key in self._lines):
                return

    def _work_in(self, key: SessionKey) -> int:
        return self._screening.depth(key) + self._workers.depth(key)

    def _load(self, key: SessionKey, to: Address) -> int:
        """Replies count, since a chat can write faster than its platform lets it be answered."""
        return self._work_in(key) + self._outbox.waiting_for(to)

    @property
    def _most_sessions(self) -> int:
        return self._settings.now.gateway.max_concurrent_turns + READY_SESSIONS

    @property
    def _sessions(self) -> int:
        return len(self._screening) + self._workers.busy_sessions

    @property
    def _messages(self) -> int:
        return len(self._inbox.open) + self._outbox.depth

    def _is_within(self, share: float) -> bool:
        chats = self._sessions + self._outbox.busy_chats
        return chats < max(CHATS, 2 * self._most_sessions) * share and self._messages < MESSAGES * share

    def _has_room(self) -> bool:
        return self._sessions < self._most_sessions and self._is_within(1)

    def _is_crowded(self) -> bool:
        """Whether a line may be waiting for room, which then nobody may take out of turn or keep."""
        return self._sessions + len(self._lines) >= self._most_sessions

    def _may_add(self, load: int) -> bool:
        return not load or (load < FOR_A_CHAT and self._messages < AHEAD and not self._is_crowded())
