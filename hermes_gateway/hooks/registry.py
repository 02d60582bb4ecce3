"""The dispatcher, through which every event reaches the handlers of every kind of extension.

Handlers whose return value counts are called first, one after another. The others are *observers*: they
are called in order too, but the gateway waits only briefly for all of them together, and a slow one gets
its events later. The order is worked out when extensions load, so an event only walks a tuple of routes.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.hooks import catalog
from hermes_gateway.hooks.call import (
    Call,
    ExtensionVersion,
    Scope,
    Subscription,
    TimedOut,
    Unavailable,
    cause,
)
from hermes_gateway.hooks.effects import Effect, UnknownReturn
from hermes_gateway.hooks.events import Command, Event, ToolEvent
from hermes_gateway.hooks.extension import KINDS, Extension
from hermes_gateway.hooks.slot import BacklogLimits, ExtensionSlot

E = TypeVar("E", bound=Event)

#: For an event with a long `observer_timeout`, the share of it after which the next observer is called.
HEAD_START_SHARE = 0.25
#: An observer that has been busy with another event for this long is not waited for.
BLOCKED_SECONDS = 0.02


class Route(NamedTuple):
    """The way from one event to one handler."""

    slot: ExtensionSlot
    extension: ExtensionVersion
    subscription: Subscription
    #: The event's name as this handler knows it.
    name: str
    #: Whether the handler's return value counts. If not, it is an observer.
    result_counts: bool


class Outcome(msgspec.Struct, Generic[E]):
    """What the handlers of one event made of it."""

    #: The event, with every change applied.
    event: E
    #: The first block, `handled` or `redirect`.
    decision: Effect | None = None
    ask: Effect | None = None
    notes: tuple[str, ...] = ()
    #: The extension that decided, or else asked.
    by: str = ""
    #: The error of a guard that failed closed, if that is the reason for the block.
    failure: BaseException | None = None


class LoopCut(Unavailable):
    """The handler was not called, because it caused this event itself."""


class Busy(LoopCut, TimedOut):
    """The extension is waiting for the very action that it is asked about, so asking could only time out."""


class HookRegistry:
    """Holds the routes from events to handlers, and dispatches events along them."""

    def __init__(self, settings: LiveSettings, limits: BacklogLimits | None = None) -> None:
        self._limits = limits or BacklogLimits()
        self._settings = settings
        self._slots: Sequence[tuple[ExtensionSlot, Extension]] = ()
        #: The routes of each event that has any, by the event's name. It is replaced, never changed.
        self.table: dict[str, tuple[Route, ...]] = {}
        #: Whether any subscription is for some chats only.
        self.has_chat_filters = False
        self._subscribers: list[Callable[[Call], None]] = []

    def subscribe(self, subscriber: Callable[[Call], None]) -> None:
        """Call `subscriber` with each handler call once it is settled. It must be quick and never raise."""
        # The list is replaced, so that a subscriber may come or go while a call is handed out.
        self._subscribers = [*self._subscribers, subscriber]

    def unsubscribe(self, subscriber: Callable[[Call], None]) -> None:
        self._subscribers = [each for each in self._subscribers if each != subscriber]

    def new_slot(self, extension: Extension) -> ExtensionSlot:
        return ExtensionSlot(extension, self._on_settled, self._limits)

    def swap(self, slots: Iterable[ExtensionSlot]) -> None:
        """Route to the versions that these slots hold now. Within a kind, their order is kept."""
        self._slots = [(slot, slot.extension) for slot in slots]
        subscriptions = [each for _, extension in self._slots for each in extension.subscriptions]
        self.has_chat_filters = any(each.options.when and each.options.when.chat for each in subscriptions)
        # This runs after each extension that loads, so events that nobody names are ruled out first.
        patterns = {each.pattern for each in subscriptions}
        named = [name for name in catalog.EVENTS if any(catalog.matches(each, name) for each in patterns)]
        table = {name: self._routes(name) for name in named}
        # Commands are routed by the name that was typed, so their entry is only a flag.
        table[Command.name] = tuple(
            Route(slot, extension, each, Command.name, True)
            for slot, extension in self._slots
            for each in extension.subscriptions
            if each.pattern.startswith("command:") or catalog.is_glob(each.pattern)
        )
        self.table = {name: routes for name, routes in table.items() if routes}

    def can_change(self, *events: type[Event]) -> bool:
        """Whether any handler is in a position to change or block one of these events."""
        return any(route.result_counts for event in events for route in self.table.get(event.name, ()))

    async def emit(
        self, event: E, scope: Scope, only: ExtensionSlot | None = None, *, is_observed: bool = True
    ) -> Outcome[E]:
        """Dispatch an event, to the slot `only` if one is given. Observers see it with all changes made."""
        outcome = Outcome(event)
        if event.name not in self.table:
            return outcome
        routes = self._admitted(event, scope, only)
        payload = self._encode(event) if routes else b""
        for route in routes:
            if route.result_counts and not (outcome.decision and event.kind == "transform"):
                seen = outcome.event
                await self._call_for_result(route, payload, scope, outcome)
                if outcome.event is not seen:
                    payload = self._encode(outcome.event)
        # What a filter blocked, or could not filter, must not reach its observers either.
        if is_observed and not (outcome.decision and event.kind == "transform"):
            observers = [route for route in routes if not route.result_counts]
            if observers:
                await _ObserverRound(observers, payload, scope, event.observer_timeout).done
        return outcome

    def notify(self, event: Event, scope: Scope) -> None:
        """Dispatch an event without waiting for its handlers."""
        if event.name in self.table and (routes := self._admitted(event, scope, None)):
            _ObserverRound(routes, self._encode(event), scope, 0.0)

    def _admitted(self, event: Event, scope: Scope, only: ExtensionSlot | None) -> list[Route]:
        routes = self.table[event.name]
        if isinstance(event, Command):
            routes = self._routes(f"command:{event.raw_command}", f"command:{event.command}")
        tool = event.tool_name if isinstance(event, ToolEvent) else None
        return [
            route
            for route in routes
            if route.subscription.admits(scope.source, tool) and (only is None or route.slot is only)
        ]

    def _routes(self, name: str, canonical: str = "") -> tuple[Route, ...]:
        """Work out the routes of an event. For an alias of a command, `canonical` is its real name."""
        event = catalog.event_named(name)
        assert event is not None
        routes = []
        for slot, extension in self._slots:
            by_typed_name = [each.handler for each in extension.subscriptions if each.pattern == name]
            for each in extension.subscriptions:
                glob = catalog.is_glob(each.pattern)
                by_canonical_name = each.pattern == canonical and each.handler not in by_typed_name
                if not each.options.durable and (catalog.matches(each.pattern, name) or by_canonical_name):
                    result_counts = event.kind != "observe" and (not glob or each.pattern == Command.name)
                    # A hook that failed to load is routed to only so that it can fail closed.
                    if not extension.error or (result_counts and _fails_closed(each, event, None)):
                        routes.append(
                            Route(slot, extension, each, name if glob else each.pattern, result_counts)
                        )
        routes.sort(key=lambda it: (KINDS.index(it.extension.kind), catalog.is_glob(it.subscription.pattern)))
        return tuple(routes)

    def _encode(self, event: Event) -> bytes:
        return self._settings.secrets.mask_json(outside_json.encode(event))

    async def _call_for_result(self, route: Route, payload: bytes, scope: Scope, outcome: Outcome[E]) -> None:
        """Call one handler, wait for its return value, and apply that to `outcome`."""
        call = Call(route.extension, route.subscription, route.name, payload, scope)
        call.needs_result = True
        post(route, call)
        if not call.settled:
            settled: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            call.on_settled = lambda: None if settled.done() else settled.set_result(None)
            try:
                await settled
            except asyncio.CancelledError:
                call.on_settled = lambda: self._tell_subscribers(call)
                if call.settled:
                    call.on_settled()
                raise
        event, name = outcome.event, route.extension.name
        effect = None
        if call.error is None and call.value is not None:
            try:
                effect = event.read(call.value)
                if effect and effect.action == "change":
                    outcome.event = _apply_change(event, effect, payload)
            except (UnknownReturn, TypeError, ValueError, RecursionError) as error:
                route.slot.report(call, Unavailable(str(error)))
        if call.error and _fails_closed(call.subscription, type(event), call.error):
            effect = Effect("block", f"hook {name} failed closed: {call.error}")
            if outcome.decision is None:
                outcome.failure = call.error
        call.effect = effect
        self._tell_subscribers(call)
        if effect is None or effect.action == "change":
            return
        if effect.action == "note":
            outcome.notes += (effect.message,)
        elif effect.action == "ask":
            outcome.ask, outcome.by = outcome.ask or effect, outcome.by or name
        elif outcome.decision is None:
            outcome.decision, outcome.by = effect, name

    def _on_settled(self, call: Call) -> None:
        if not call.needs_result:
            self._tell_subscribers(call)

    def _tell_subscribers(self, call: Call) -> None:
        for subscriber in self._subscribers:
            subscriber(call)


def _fails_closed(subscription: Subscription, event: type[Event], error: BaseException | None) -> bool:
    if subscription.options.fail_closed is not None:
        return subscription.options.fail_closed
    return event.fails_closed_on == "anything" or (
        event.fails_closed_on == "timeout" and isinstance(error, TimedOut)
    )


def _apply_change(event: E, effect: Effect, payload: bytes) -> E:
    """Apply a change. Handlers see secrets masked, so a value that comes back as shown is left alone."""
    shown, values = msgspec.json.decode(payload), {}
    # The round trip refuses what JSON cannot hold, and detaches the values from the handler.
    for key, value in msgspec.json.decode(msgspec.json.encode(effect.values)).items():
        if isinstance(value, dict):
            new = {k: v for k, v in value.items() if k not in shown[key] or shown[key][k] != v}
            values[key] = getattr(event, key) | new
        elif value != shown[key]:
            values[key] = value
    return msgspec.structs.replace(event, **values) if values else event


def post(route: Route, call: Call) -> bool:
    """Queue the call, or fail it if it would close a loop. Returns whether it may be waited for."""
    if not (chain := cause.get()):
        route.slot.post(call)
        return True
    own = [link for link in chain if link.extension.key == route.extension.key]
    repeats = [link for link in own if link.event == route.name]
    is_waiting = any(link.direct for link in own)
    # A filter may see a message that it sent itself, but not one sent in answer to that.
    is_loop = len(repeats) > 1 or any(link.direct for link in repeats)
    # A plugin has other threads to answer on.
    if is_loop or (is_waiting and call.needs_result and route.extension.kind != "plugin"):
        path = " -> ".join(f"{link.extension.name} ({link.event})" for link in chain)
        error = (LoopCut if is_loop else Busy)(
            f"a loop was cut: {path} -> {route.extension.name} ({route.name})"
        )
        route.slot.settle(call, None, error)
    else:
        route.slot.post(call)
    return not is_waiting


class _ObserverRound:
    """Calls the observers of one event. Each waits for the one before it, until the timeout has passed.

    It moves on by callbacks, so it completes even if whoever emitted the event is cancelled.
    """

    def __init__(self, routes: Sequence[Route], payload: bytes, scope: Scope, timeout: float) -> None:
        self._loop = asyncio.get_running_loop()
        self.done: asyncio.Future[None] = self._loop.create_future()
        self._routes = iter(routes)
        self._calls = iter([Call(it.extension, it.subscription, it.name, payload, scope) for it in routes])
        self._chain = cause.get()
        self._timeout = timeout
        self._awaited: list[tuple[ExtensionSlot, Call]] = []
        self._timers: list[asyncio.TimerHandle] = []
        self._advance()
        if not self.done.done():
            self._timers.append(self._loop.call_later(timeout, self._give_up))

    def _advance(self) -> None:
        token = cause.set(self._chain)
        try:
            for route, call in zip(self._routes, self._calls, strict=True):
                may_wait = post(route, call)
                if may_wait and self._timeout and not call.settled and not route.slot.lagging:
                    call.on_settled = self._advance
                    self._awaited.append((route.slot, call))
                    if self._timeout > Event.observer_timeout:
                        head_start = self._timeout * HEAD_START_SHARE
                        self._timers.append(self._loop.call_later(head_start, self._overtake, call))
                    elif route.slot.backlog > 1:
                        self._timers.append(
                            self._loop.call_later(BLOCKED_SECONDS, self._skip_if_blocked, route.slot, call)
                        )
                    return
        finally:
            cause.reset(token)
        if not self._timeout or all(call.settled for _, call in self._awaited):
            for timer in self._timers:
                timer.cancel()
            for _, call in self._awaited:
                call.on_settled = None
            if not self.done.done():
                self.done.set_result(None)

    def _overtake(self, call: Call) -> None:
        if not call.settled:
            self._advance()

    def _skip_if_blocked(self, slot: ExtensionSlot, call: Call) -> None:
        """Stop waiting for an observer whose call is stuck behind another event's."""
        if call.on_settled and not (call.settled or call.started_at) and slot.has_run_for(BLOCKED_SECONDS):
            slot.lagging, call.on_settled = True, None
            self._awaited.remove((slot, call))
            self._advance()

    def _give_up(self) -> None:
        self._timeout = 0.0
        for slot, call in self._awaited:
            if not call.settled:
                slot.lagging = True
        self._advance()
