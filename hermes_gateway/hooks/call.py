"""A subscription to an event, one call of its handler, and the chain of causes that led to that call.

A call is *finished* when its handler has returned, and *settled* when the gateway has its outcome. The two
usually come together, but a call that times out is settled first, and may finish much later or never.

The *chain of causes* lists the handlers whose actions led to the current work, oldest first. The
dispatcher cuts a loop when it finds a handler in the chain of the event that it is about to give it.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
import structlog

from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.system.tasks import start_task

if TYPE_CHECKING:
    from hermes_gateway.config.roles import Role
    from hermes_gateway.hooks.effects import Effect
    from hermes_gateway.hooks.options import Options


class Scope(msgspec.Struct, eq=False):
    """Whose event it is. The gateway's own events have no source."""

    source: Source | None = None
    session_key: SessionKey = SessionKey()
    session_id: str = ""
    turn_id: int | None = None
    #: The role of the event's turn, if it has one. An agent that a hook runs for the event gets no more.
    role: Role | None = None


#: Starts a call without blocking the gateway's loop, and sees to it that `call.finish` follows.
Handler = Callable[["Call"], None]


class Subscription(msgspec.Struct, eq=False):
    """One handler's interest in one event name or glob, with the count of its recent failures."""

    pattern: str
    #: None while the code is not loaded, which fails every call.
    handler: Handler | None
    options: Options
    #: A further test of the tool's name.
    matcher: Callable[[str], object] | None = None
    matcher_text: str = ""
    timeouts_in_a_row: int = 0
    failures_in_a_row: int = 0
    #: While it keeps timing out, calls fail at once until this time.
    next_trial: float = 0.0

    def admits(self, source: Source | None, tool: str | None) -> bool:
        if self.matcher and tool is not None and not self.matcher(tool):
            return False
        return self.options.when is None or self.options.when.admits(source, tool)


class ExtensionVersion(Protocol):
    """What a call needs to know of the `Extension` that it goes to, whose module imports this one."""

    id: str
    name: str
    subscriptions: list[Subscription]

    @property
    def kind(self) -> str: ...

    @property
    def key(self) -> str: ...


@dataclass(slots=True, frozen=True)
class CauseLink:
    """An extension's part in causing what is happening now."""

    extension: ExtensionVersion
    event: str
    scope: Scope
    #: False once the effect has passed through a queue, where the extension cannot be waiting for it.
    direct: bool = True


#: Set where extension code runs, and carried along by whatever that code asks of the gateway.
cause: contextvars.ContextVar[tuple[CauseLink, ...]] = contextvars.ContextVar("cause", default=())

#: Keeps the handlers' tasks alive. Each belongs to its call, which can cancel it.
_tasks: set[asyncio.Future[Any]] = set()


class Unavailable(Exception):
    """The handler gave no answer, and it was not its own code that raised. No traceback is logged."""


class TimedOut(Unavailable):
    """The handler did not answer in time, or was not called because it could not have."""


class Call:
    """The state of one call, which the gateway's loop shares with the thread that runs the handler."""

    __slots__ = (
        "cancel",
        "context",
        "effect",
        "ended_at",
        "error",
        "extension",
        "name",
        "needs_result",
        "on_finish",
        "on_settled",
        "payload",
        "scope",
        "settled",
        "started_at",
        "subscription",
        "take_back",
        "timer",
        "value",
    )

    #: Reports the handler's result to the slot, which sets this. Any thread may call it.
    on_finish: Callable[[Call, object, BaseException | None], object]

    def __init__(
        self, extension: ExtensionVersion, subscription: Subscription, name: str, payload: bytes, scope: Scope
    ) -> None:
        self.extension = extension
        self.subscription = subscription
        self.name = name
        #: JSON, so that decoding it gives each handler a copy of its own.
        self.payload = payload
        self.scope = scope
        self.context = contextvars.copy_context()
        #: Whether the gateway waits for its return value. If so, its timeout includes its time in the queue.
        self.needs_result = False
        #: By the monotonic clock. Each is zero until it has happened.
        self.started_at = self.ended_at = 0.0
        self.settled = False
        self.value: object = None
        self.error: BaseException | None = None
        #: What its value, or its failure, asked for.
        self.effect: Effect | None = None
        #: Called on the gateway's loop when it is settled.
        self.on_settled: Callable[[], object] | None = None
        #: Stops the handler, where that is possible. Safe from any thread.
        self.cancel: Callable[[], object] | None = None
        #: Withdraws the call that it is given, and returns true, unless that call has started.
        self.take_back: Callable[[Call], object] | None = None
        self.timer: asyncio.TimerHandle | None = None

    def begin(self) -> dict[str, Any]:
        """Mark the call as started, and return a copy of the payload. Call it in `self.context`."""
        self.started_at = time.monotonic()
        cause.set((*cause.get(), CauseLink(self.extension, self.name, self.scope)))
        structlog.contextvars.bind_contextvars(hook=self.extension.name)
        payload: dict[str, Any] = msgspec.json.decode(self.payload)
        return payload

    def finish(self, value: object = None, error: BaseException | None = None) -> None:
        """Report the handler's result. Call it exactly once, from any thread, even after a timeout."""
        self.ended_at = time.monotonic()
        if error is not None:
            try:
                str(error)
            except Exception:  # Reporting it would fail too, and leave its turn waiting for good.
                error = RuntimeError(type(error).__name__).with_traceback(error.__traceback__)
        self.on_finish(self, value, error)

    def run(self, function: Callable[[str, dict[str, Any]], object]) -> None:
        """Call a sync or async handler here and now. An async one needs this thread to have a loop."""
        if self.settled:
            self.finish()
            return
        try:
            value = function(self.name, self.begin())
        except BaseException as error:  # `sys.exit` in a hook is that hook's failure, no more.
            self.finish(error=error)
            return
        if value is None or not inspect.isawaitable(value):
            self.finish(value)
            return
        loop = asyncio.get_running_loop()
        task = start_task(self._await(value))
        _tasks.add(task)
        self.cancel = lambda: loop.is_closed() or loop.call_soon_threadsafe(task.cancel)

    async def _await(self, awaitable: Awaitable[object]) -> None:
        try:
            value = await awaitable
        except BaseException as error:
            self.finish(error=error)
        else:
            self.finish(value)
        # A done-callback would cost the handler's thread one more round of its loop.
        _tasks.discard(asyncio.current_task())


def on_gateway_loop(work: Callable[[Call], Coroutine[Any, Any, object]]) -> Handler:
    """Make a handler of the gateway's own code that talks to a child process or a URL.

    `work` runs on the gateway's loop, and calls `begin` itself once it has waited for its turn.
    """

    def start(call: Call) -> None:
        def ended(task: asyncio.Task[object]) -> None:
            _tasks.discard(task)
            error = asyncio.CancelledError() if task.cancelled() else task.exception()
            call.finish(None if error else task.result(), error)

        loop = asyncio.get_running_loop()
        task = start_task(work(call), context=call.context)
        _tasks.add(task)
        task.add_done_callback(ended)
        call.cancel = lambda: loop.call_soon_threadsafe(task.cancel)

    return start
