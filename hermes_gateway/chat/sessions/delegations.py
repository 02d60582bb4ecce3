"""Children that work in the background of a conversation, and the one report that they send back.

Each child is a message in the inbox, with a session and a worker of its own. So it takes a slot like any
turn, and resumes after a crash like any turn. Its parent does not wait for it, so a full gateway cannot
deadlock. Two transactions make the work happen once:

- The children are stored together with the result of the call that starts them.
- A child's last step is stored together with its result, and the last child's also with the report.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import structlog
from msgspec import Struct, field
from structlog.contextvars import bind_contextvars

from hermes_gateway.agent.session import Session
from hermes_gateway.agent.turn import Choice, Turn, TurnResult
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.tool_lines import log_tool_call
from hermes_gateway.chat.sessions import delegation_report
from hermes_gateway.chat.sessions.approvals import ChatApprovals
from hermes_gateway.chat.sessions.follow_ups import FollowUpTurns, origin_of
from hermes_gateway.chat.sessions.late_results import LateResults
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.chat.sessions.presence import Presence
from hermes_gateway.chat.sessions.turn_limiter import TurnLimiter, TurnSlot
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Inbound, SessionKey, Source
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.store import approvals as stored_approvals
from hermes_gateway.store import delegations as stored
from hermes_gateway.store import inbox as stored_inbox
from hermes_gateway.store import sessions as stored_sessions
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.delegations import ChildResult, ChildTask, Delegation
from hermes_gateway.store.inbox import Accepted, ChildOf, Item, Prompt
from hermes_gateway.tools.base import Checkpoints, Concern, ToolError

if TYPE_CHECKING:
    from hermes_gateway.agent.children import ChildRunner

log = structlog.get_logger("hermes.chat")

CRASHED = "The gateway stopped each time that it worked on this task, so the task was given up."
NOT_SERVED = "The person is no longer served here, or their conversation was deleted."


class _Running(Struct):
    """A delegation in memory."""

    record: Delegation
    #: It is false until the call's result is on disk.
    is_stored: bool = True
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class Delegations:
    """Starts, runs, resumes and stops the background children of all conversations."""

    def __init__(
        self,
        recorder: EventRecorder,
        children: Callable[[], ChildRunner],
        checkpoints: Checkpoints,
        sessions: SessionManager,
        inbox: Inbox,
        outbox: Outbox,
        approvals: ChatApprovals,
        limiter: TurnLimiter,
        workers: SessionWorkers,
        follow_ups: FollowUpTurns,
        late_results: LateResults,
        role_of: Callable[[Source], Role | None],
    ) -> None:
        self._recorder = recorder
        self._settings = recorder.settings
        self._database = recorder.database
        self._children = children
        self._checkpoints = checkpoints
        self._sessions = sessions
        self._inbox = inbox
        self._outbox = outbox
        self._approvals = approvals
        self._limiter = limiter
        self._workers = workers
        self._follow_ups = follow_ups
        self._late_results = late_results
        self._role_of = role_of
        #: By the id of the calling turn, the delegations that it has started.
        self._started_by: dict[int, list[_Running]] = {}

    @cached_property
    def _running(self) -> dict[int, _Running]:
        return {record.id: _Running(record) for record in stored.unfinished(self._database.reader)}

    def turn_began(self, turn: Turn, body: Accepted) -> None:
        # A /background task's session ends with its turn, so it has to wait for its children.
        if not turn.session.row.key.is_background_task:
            turn.dispatch = partial(self._dispatch, body)

    def turn_ended(self, turn: Turn, body: Accepted, result: TurnResult) -> None:
        """Forget the delegations of calls that were cut short before they had a result."""
        for each in self._started_by.pop(turn.id, ()):
            if not each.is_stored:
                del self._running[each.record.id]

    def keys_of(self, key: SessionKey) -> list[SessionKey]:
        """Return the session keys of the conversation's children that have not ended."""
        return [it for each in self._of(key) for it in self._keys(each)]

    def stop(self, key: SessionKey, only_of: str | None) -> int:
        """Stop the conversation's children for good, and return their number. `only_of` is a user's id."""
        theirs = [each for each in self._of(key) if only_of in (None, each.record.origin.source.user_id)]
        return sum(len(self._stop(each)) for each in theirs)

    async def stop_and_wait(self, key: SessionKey, session_id: str) -> None:
        """Stop the children of one session, and return once none of them writes any more."""
        its = [each for each in self._of(key) if each.record.origin.session_id == session_id]
        for child_key in [it for each in its for it in self._stop(each)]:
            await self._workers.wait_for(child_key)

    def _stop(self, running: _Running) -> list[SessionKey]:
        """Return the keys of the children that had not ended."""
        running.record.is_stopped = True
        if running.is_stored:
            self._database.commit(stored.put(running.record))
        keys = self._keys(running)
        for turn in filter(None, map(self._workers.running_turn, keys)):
            turn.stop()
        return keys

    def queue(self, item: Item, key: SessionKey, of: ChildOf) -> None:
        """Give a stored child to a worker of its own."""
        self._workers.put(key, partial(self._run, item, key, of))

    def _of(self, key: SessionKey) -> list[_Running]:
        here = (each for each in self._running.values() if each.record.origin.conversation == key.text)
        return [each for each in here if self._unfinished(each)]

    def _keys(self, running: _Running) -> list[SessionKey]:
        return [running.record.origin.key.for_background_task(it) for it in self._unfinished(running)]

    def _unfinished(self, running: _Running) -> list[int]:
        """A child whose message is gone, since its session was deleted, is not waited for."""
        record = running.record
        waited_for = (it for it, result in zip(record.child_ids, record.results, strict=True) if not result)
        return [it for it in waited_for if it in self._inbox.open or not running.is_stored]

    def _dispatch(
        self, body: Accepted, turn: Turn, uow: UnitOfWork, tasks: Sequence[ChildTask]
    ) -> dict[str, Any] | None:
        """Stage the children on the call's unit of work. Returns None if the conversation has too many."""
        origin = origin_of(turn, body)
        if len(self._of(origin.key)) >= self._settings.now.delegation.max_concurrent_children:
            return None
        new_id = self._database.new_id
        record = Delegation(
            id=new_id(),
            origin=origin,
            turn_id=turn.id,
            first_seq=turn.first_seq,
            model_name=turn.model_name,
            tasks=tuple(tasks),
            child_ids=[new_id() for _ in tasks],
            results=[None] * len(tasks),
        )
        running = self._running[record.id] = _Running(record, is_stored=False)
        self._started_by.setdefault(turn.id, []).append(running)
        uow.stage(stored.put(record))
        uow.when_committed(partial(self._mark_stored, running))
        for index, child_id in enumerate(record.child_ids):
            message = Inbound(f"child:{child_id:x}", turn.source, "")
            prompt = Prompt("", session_key=origin.key.for_background_task(child_id).text)
            self._inbox.stage_own(
                uow, Accepted(message, prompt=prompt, child=ChildOf(record.id, index)), child_id
            )
        return delegation_report.receipt(record)

    def _mark_stored(self, running: _Running) -> None:
        running.is_stored = True
        # The calling turn may have ended while the commit was under way.
        self._running[running.record.id] = running

    async def _run(self, item: Item, key: SessionKey, of: ChildOf) -> None:
        if (running := self._running.get(of.delegation_id)) is None:
            await self._inbox.finish(item, self._recorder.begin(), outcome="ignored")
            return
        source = running.record.origin.source
        bind_contextvars(platform=source.platform, chat=source.chat_id, turn=f"{item.id:x}")
        try:
            async with TurnSlot(self._limiter, self._sessions.unload) as slot:
                uow, result = await self._run_child(running, of.index, item, key, slot)
        except Exception as error:
            # The others' results must not wait for ever for this one.
            is_bug = not isinstance(error, ToolError)
            log.error(f"A child could not run: {error}", exc_info=is_bug)
            why = "Something went wrong. `hermes logs` has the details." if is_bug else str(error)
            uow, result = self._recorder.begin(), ChildResult(of.index, "error", "", 0, 0, why)
            uow.stage(stored_approvals.close_all(item.id))
            if row := self._sessions.peek(key):
                uow.stage(stored_sessions.end(row.id, time.time(), "finished"))
        # Nothing is awaited from here to the commit, so no sibling can store this result ahead of it.
        running.record.results[of.index] = result
        if self._unfinished(running):
            uow.stage(stored.put(running.record))
        else:
            self._report(running.record, uow)
        await self._inbox.finish(item, uow)

    async def _run_child(
        self, running: _Running, index: int, item: Item, key: SessionKey, slot: TurnSlot
    ) -> tuple[UnitOfWork, ChildResult]:
        record, children = running.record, self._children()
        child = await children.prepare(
            self._parent(running, slot), record.tasks[index], index, item.id, item.session_id or ""
        )
        turn = slot.turn = child.turn
        if item.interruptions >= self._settings.now.internal_limits.park_after_crashes:
            turn.uow.stage(stored_approvals.close_all(item.id))
            return turn.uow, await children.end(child, TurnResult(CRASHED, "failed"), 0)
        turn.uow.stage(stored_inbox.begin(item.id, turn.session.id, 0))
        turn.stopped, turn.while_tools_run = record.is_stopped, slot.while_tools_run
        with self._workers.as_running_turn(key, turn):
            return turn.uow, await children.run(child)

    def _parent(self, running: _Running, slot: TurnSlot) -> Turn:
        """Build a stand-in for the calling turn, which may be long over, with the person's present rights.

        It has the delegation's id, so that the children share a checkpoint until the last has ended.
        """
        record = running.record
        origin, source = record.origin, record.origin.source
        role, row = self._role_of(source), stored_sessions.by_id(self._database.reader, origin.session_id)
        if role is None or row is None:
            raise ToolError(NOT_SERVED)
        uow = self._recorder.begin(source, origin.key, row.id, record.turn_id)
        uow.scope.role = role
        presence = Presence(self._outbox, None, source.address)
        if self._settings.now.display.tool_progress_on(source.platform) == "log":
            presence.log_tool = partial(log_tool_call, self._settings, source.address)
        return Turn(
            id=record.id,
            uow=uow,
            source=source,
            session=Session(row, []),
            role=role,
            text="",
            operators_words=self._sessions.chat_settings(source).prompt,
            first_seq=record.first_seq,
            # In a group an owner may be there to answer for a guest.
            approver=partial(self._ask, slot) if role.approves or source.chat_type != "dm" else None,
            asking=running.asking,
            in_chat=True,
            is_unguarded_now=lambda: (
                role.approves and source.user_id in self._sessions.unguarded.get(origin.key, ())
            ),
            model_name=record.model_name,
            watcher=presence,
        )

    async def _ask(self, slot: TurnSlot, turn: Turn, request: Request, concern: Concern) -> Choice:
        with slot.while_person_decides():
            return await self._approvals.ask(turn, request, concern)

    def _report(self, record: Delegation, uow: UnitOfWork) -> None:
        """Stage the end of the delegation, and its one report."""
        del self._running[record.id]
        self._checkpoints.turn_ended(record.id)
        uow.stage(stored.delete(record.id))
        origin, text = record.origin, delegation_report.for_the_model(record)
        if record.is_stopped:
            # Whoever sent /stop wants no more work, but may ask what was done.
            self._late_results.keep(uow, origin.key, origin.session_id, text, "I stopped, as you asked.")
        else:
            notice = delegation_report.for_the_chat(record)
            self._follow_ups.stage(uow, origin, delegation_report.name_of(record), text, notice)
