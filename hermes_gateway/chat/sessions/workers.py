"""One ordered worker for each session, which runs its turns and its commands."""

import asyncio
import contextlib
from collections.abc import Container, Iterator
from functools import partial
from typing import Literal, Protocol

from structlog.contextvars import unbind_contextvars

from hermes_gateway.agent.loop import Agent
from hermes_gateway.agent.turn import Turn, TurnResult
from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.inbound.forwards import ForwardMerger
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.inbound.merging import joined
from hermes_gateway.chat.inbound.user_text import as_steering
from hermes_gateway.chat.sessions.manager import SessionManager, expiry_reason
from hermes_gateway.chat.sessions.queues import Job, KeyedQueues
from hermes_gateway.chat.sessions.turn_runner import TurnRunner
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import SessionKey
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.store import sessions as stored_sessions
from hermes_gateway.store.inbox import Accepted, Item


class TurnCompanion(Protocol):
    """A part that takes a hand in every turn which answers a person, and is built after the workers."""

    def turn_began(self, turn: Turn, body: Accepted) -> None: ...

    def turn_ended(self, turn: Turn, body: Accepted, result: TurnResult) -> None:
        """What this stages on the turn's unit of work is committed with the reply."""


class SessionWorkers:
    """Keeps the work of each session in order, and lets a message stop, steer or join an earlier turn."""

    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        agent: Agent,
        sessions: SessionManager,
        inbox: Inbox,
        runner: TurnRunner,
        forwards: ForwardMerger,
        activity: ChatActivity,
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._agent = agent
        self._sessions = sessions
        self._inbox = inbox
        self._runner = runner
        self._forwards = forwards
        self._queues = KeyedQueues[SessionKey](after_job=activity.notify)
        self._running = runner.running
        self.companions: list[TurnCompanion] = []
        #: By session, the users whose current turn is to stop, begun or not. None stands for any user.
        self._stopping: dict[SessionKey, set[str | None]] = {}

    @property
    def busy_sessions(self) -> int:
        return len(self._queues)

    @property
    def turns_running(self) -> int:
        return len(self._running)

    def running_turn(self, key: SessionKey) -> Turn | None:
        return self._running.get(key)

    @contextlib.contextmanager
    def as_running_turn(self, key: SessionKey, turn: Turn) -> Iterator[None]:
        """Count a command's own work as the session's running turn, so that /stop reaches it."""
        self._running[key] = turn
        try:
            yield
        finally:
            del self._running[key]

    def depth(self, key: SessionKey) -> int:
        """Count the session's jobs, including the one that is running."""
        return self._queues.depth(key)

    def waiting(self, key: SessionKey) -> int:
        """Count the session's jobs together with its messages in the backlog."""
        on_disk = self._inbox.disk_queues.get(key)
        return self.depth(key) + (len(on_disk.ids) if on_disk else 0)

    def put(self, key: SessionKey, job: Job, turn_of: Item | None = None) -> None:
        """Queue a job among the session's turns, as anything that reads or changes a session must be."""
        self._forwards.queued(key, turn_of)
        self._queues.put(key, partial(self._run_job, key, job, turn_of))

    async def wait_for(self, key: SessionKey) -> None:
        """Wait until the session's present jobs have ended."""
        reached = asyncio.Event()

        async def note() -> None:
            reached.set()

        self.put(key, note)
        await reached.wait()

    def put_turn(
        self,
        key: SessionKey,
        item: Item,
        role: Role,
        uow: UnitOfWork,
        if_busy: Literal["queue", "interrupt", "steer"] = "queue",
    ) -> None:
        """Queue a message's turn. `if_busy` says what the message does to a turn that is running.

        Only the person whose turn is running can steer or interrupt it, since it has their rights.
        """
        job = partial(self.run_turn, key, item, role, uow)
        if (
            if_busy != "queue"
            and (turn := self._running.get(key))
            and not self._forwards.is_second_part(item)
        ):
            message = self._inbox.body(item).message
            is_theirs = message.source.user_id == turn.source.user_id != "" and role == turn.role
            if is_theirs and if_busy == "interrupt":
                turn.stop()
            elif is_theirs and message.text.strip() and not (message.attachments or message.unread):
                turn.steering[item.id] = as_steering(message, key)
                job = partial(self._run_unless_steered, turn.steering, key, item, role, uow)
        self.put(key, job, item)

    def background_keys(self, key: SessionKey) -> list[SessionKey]:
        """Return the keys of this conversation's background tasks."""
        return [each for each in self._queues if each != key and each.conversation == key]

    def stop_turn(self, key: SessionKey, only_of: str | None = None) -> bool:
        """Stop the session's current turn, and return whether there was one. `only_of` is a user's id."""
        if turn := self._running.get(key):
            if only_of not in (None, turn.source.user_id):
                return False
            turn.stop()
        if self.depth(key):
            self._stopping.setdefault(key, set()).add(only_of)
        return bool(self.depth(key))

    async def finish_running(self) -> None:
        """Start nothing more, and wait for what is running."""
        self._queues.pause()
        await self._queues.drain(None)

    async def stop(self, timeout: float) -> None:
        await self._queues.stop(timeout)

    async def expire_sessions_forever(self) -> None:
        """End expired sessions periodically, so that `session:end` does not wait for their next message."""
        while True:
            reset = self._settings.now.session_reset
            await asyncio.sleep(min(60, reset.idle_minutes * 30))
            if reset.mode != "none":
                rows = await self._recorder.database.scan(stored_sessions.all_open)
                for row in rows:
                    if row.next_seq and not self.depth(row.key) and expiry_reason(row, self._settings.now):
                        self.put(row.key, partial(self._expire, row.key))

    async def _expire(self, key: SessionKey) -> None:
        if (row := self._sessions.peek(key)) and (reason := expiry_reason(row, self._settings.now)):
            uow = self._recorder.begin(row.source, key)
            await self._sessions.end(uow, row, reason)
            await uow.commit()

    async def _run_job(self, key: SessionKey, job: Job, turn_of: Item | None) -> None:
        try:
            await job()
        finally:
            # A /stop for a first part also counts for the second, which answers both.
            if not (turn_of and self._forwards.ended(key, turn_of)):
                self._stopping.pop(key, None)

    async def _run_unless_steered(
        self, not_yet_seen: Container[int], key: SessionKey, item: Item, role: Role, uow: UnitOfWork
    ) -> None:
        """Give a steering message a turn of its own, if the turn that it was meant for ended without it."""
        if item.id in not_yet_seen:
            await self.run_turn(key, item, role, uow)
        else:
            self._inbox.discard(item, uow)
            await uow.commit()

    async def run_turn(self, key: SessionKey, item: Item, role: Role, uow: UnitOfWork) -> None:
        """Run a message's turn. Only a job of the session's worker may call this."""
        try:
            # A turn that began before a restart has its message in the transcript already.
            if not item.session_id and (second := await self._forwards.second_part_of(item)):
                await self._hand_over(item, second, uow)
            else:
                await self._runner.run(key, item, role, uow, partial(self._run_accompanied, key, item))
        except Exception as error:
            await self._inbox.give_up(item, uow.branch(), error, notifies=key.is_chat)
        finally:
            # The runner has bound it, and the worker goes on to other jobs.
            unbind_contextvars("turn")

    async def _hand_over(self, first: Item, second: Item, uow: UnitOfWork) -> None:
        """Join the first part to the second, whose turn is next and answers both."""
        whole = joined([self._inbox.body(part).message for part in (first, second)])
        self._inbox.discard(first, uow, merged_into=second)
        await self._inbox.rewrite(second, Accepted(whole, screened=True), uow)

    async def _run_accompanied(self, key: SessionKey, item: Item, turn: Turn) -> TurnResult:
        body = self._inbox.body(item)
        companions = () if body.assignment else self.companions
        for each in companions:
            each.turn_began(turn, body)
        result = await self._run_agent(key, item, turn)
        for each in companions:
            each.turn_ended(turn, body, result)
        if body.follow_up and result.outcome in ("capped", "failed", "empty", "timeout"):
            # The person sent nothing that this could answer, and would never hear of the finished work.
            return TurnResult(f"{body.follow_up.notice}\n\n{result.text}", result.outcome)
        return result

    async def _run_agent(self, key: SessionKey, item: Item, turn: Turn) -> TurnResult:
        turn.stopped = self._is_told_to_stop(key, turn) or self._forwards.leaves_answer(turn)
        result = await self._agent.run(turn)
        is_waiting = result.outcome == "stopped" and self._forwards.is_held(item)
        if is_waiting and not await self._forwards.second_part_of(item):
            # A hook or a limit dropped the second part, so the first is answered alone after all.
            return await self._run_agent(key, item, turn)
        return result

    def _is_told_to_stop(self, key: SessionKey, turn: Turn) -> bool:
        users = self._stopping.get(key, ())
        return None in users or turn.source.user_id in users
