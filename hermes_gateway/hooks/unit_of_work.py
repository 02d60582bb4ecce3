"""Commit the events of a piece of work in the same transactions as its writes.

A *unit of work*, such as one turn, dispatches each event at once but only stages its row for the event log.
Each `commit` stores all that was staged since the last one. So after a crash, the log holds exactly the
events of the steps whose writes survived.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, SessionKey, Source
from hermes_gateway.hooks.call import CauseLink, Scope, cause
from hermes_gateway.hooks.events import Command, Event, MessageInbound, PreGatewayDispatch
from hermes_gateway.hooks.registry import E, HookRegistry, Outcome
from hermes_gateway.store import events as event_log
from hermes_gateway.store.database import Database
from hermes_gateway.store.known_ids import KnownIds
from hermes_gateway.store.schema import Write

#: Given the event's name in the log, the event, and whose event it is.
EventSubscriber = Callable[[str, Event, Scope], None]
#: Given the time under which an event that extensions caused is logged, and the chain of those extensions.
OnCaused = Callable[[float, tuple[CauseLink, ...]], None]


class EventRecorder:
    """Begins units of work, and lets parts of the gateway subscribe to the events that those log."""

    def __init__(
        self,
        settings: LiveSettings,
        hooks: HookRegistry,
        database: Database,
        on_caused: OnCaused | None = None,
    ) -> None:
        self.settings = settings
        self.hooks = hooks
        self.database = database
        self.known_ids = KnownIds(database)
        self._subscribers: list[EventSubscriber] = []
        self._on_caused = on_caused

    def subscribe(self, subscriber: EventSubscriber) -> None:
        """Call `subscriber` with each event, before that is committed. It must be quick and never raise."""
        # The list is replaced, so that a subscriber may come or go while an event is handed out.
        self._subscribers = [*self._subscribers, subscriber]

    def unsubscribe(self, subscriber: EventSubscriber) -> None:
        self._subscribers = [each for each in self._subscribers if each != subscriber]

    def publish(self, name: str, event: Event, scope: Scope, at: float) -> None:
        """Tell the subscribers of an event that a unit of work is logging under the time `at`."""
        for subscriber in self._subscribers:
            subscriber(name, event, scope)
        if self._on_caused and (chain := cause.get()):
            self._on_caused(at, chain)

    def begin(
        self,
        source: Source | None = None,
        session_key: SessionKey = SessionKey(),
        session_id: str = "",
        turn_id: int | None = None,
    ) -> "UnitOfWork":
        """Start a unit of work whose events belong to this sender, session and turn."""
        source = source and self.known_ids.after_moves(source)
        return UnitOfWork(self, Scope(source, session_key, session_id, turn_id))

    def source_of(self, logged: event_log.LoggedEvent) -> Source | None:
        """Return the sender and chat of a logged event, or None for one of the gateway's own."""
        at = Address(logged.platform, logged.chat_id, logged.thread_id)
        return self.known_ids.as_remembered(at, logged.user_id) if logged.platform else None

    async def announce(self, event: E, source: Source | None = None) -> Outcome[E]:
        """Emit and log an event that belongs to no other write."""
        uow = self.begin(source)
        outcome = await uow.emit(event)
        uow.commit()
        return outcome


class UnitOfWork:
    """The events and writes of one piece of work that are not committed yet."""

    __slots__ = ("_callbacks", "_recorder", "_rows", "_writes", "scope")

    def __init__(self, recorder: EventRecorder, scope: Scope) -> None:
        self._recorder = recorder
        self.scope = scope
        self._rows: list[event_log.Row] = []
        self._writes: list[Write] = []
        self._callbacks: tuple[Callable[[], object], ...] = ()

    async def emit(self, event: E, **stored: Any) -> Outcome[E]:
        """Dispatch and log. `stored` replaces fields in the log, mostly by references to the transcript."""
        if event.kind == "observe":
            self.record(event, **stored)
            return await self._recorder.hooks.emit(event, self.scope)
        at = time.time()
        outcome = await self._recorder.hooks.emit(event, self.scope)
        # The log holds what came of it, so that what a filter removed is not kept or passed on.
        if not (outcome.decision and event.kind == "transform"):
            self._log(outcome.event, stored if outcome.event is event else {}, at)
        return outcome

    async def consult(self, event: E) -> Outcome[E]:
        """Ask what the handlers would make of an event. It does not happen, so it has no observers or log."""
        return await self._recorder.hooks.emit(event, self.scope, is_observed=False)

    def notify(self, event: Event, **stored: Any) -> None:
        """Log and dispatch, without waiting for the handlers."""
        self.record(event, **stored)
        self._recorder.hooks.notify(event, self.scope)

    def record(self, event: Event, **stored: Any) -> None:
        """Log without dispatching."""
        self._log(event, stored, time.time())

    def refer_to_transcript(self, stored_text: str, seq: int) -> None:
        """Replace the text in an inbound message's staged events by a reference to transcript row `seq`."""
        for index, (at, name, turn_id, _, platform, chat_id, user_id, payload, thread) in enumerate(
            self._rows
        ):
            if name in (MessageInbound.name, PreGatewayDispatch.name):
                fields = msgspec.json.decode(payload)
                if stored_text.startswith(text := fields["text"]):
                    payload = outside_json.encode(fields | {"text": event_log.TextAt(seq, len(text))})
                    where = (turn_id, self.scope.session_id, platform, chat_id, user_id)
                    self._rows[index] = (at, name, *where, payload, thread)

    def branch(self) -> "UnitOfWork":
        """Return a unit of work with the same scope, for work that runs alongside and commits by itself."""
        return UnitOfWork(self._recorder, self.scope)

    def stage(self, *writes: Write) -> None:
        """Add writes to the next commit."""
        self._writes += writes

    def when_committed(self, callback: Callable[[], object]) -> None:
        """Call back once the next commit is on disk, and not at all if there is none or it fails."""
        self._callbacks += (callback,)

    def commit(self, *writes: Write) -> asyncio.Future[None]:
        """Store these writes, and everything staged or logged since the last commit, as one transaction."""
        staged, self._writes = [*self._writes, *writes], []
        if self._rows:
            staged.append(event_log.add(self._rows))
            self._rows = []
        stored = self._recorder.database.commit(*staged)
        for callback in self._callbacks:
            stored.add_done_callback(partial(_call_if_stored, callback))
        self._callbacks = ()
        return stored

    def _log(self, event: Event, stored: dict[str, Any], at: float) -> None:
        scope, recorder = self.scope, self._recorder
        name = f"command:{event.command}" if isinstance(event, Command) else event.name
        recorder.publish(name, event, scope, at)
        payload = outside_json.encode(msgspec.structs.replace(event, **stored) if stored else event)
        source = scope.source or _NOBODY
        where = (scope.turn_id, scope.session_id, source.platform, source.chat_id, source.user_id)
        self._rows.append((at, name, *where, recorder.settings.secrets.mask_json(payload), source.thread_id))


def _call_if_stored(callback: Callable[[], object], stored: asyncio.Future[None]) -> None:
    if stored.exception() is None:
        callback()


_NOBODY = Source("")
