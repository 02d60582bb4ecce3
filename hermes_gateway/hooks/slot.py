"""Queue the calls to one extension, across reloads.

Each extension has one *slot*, which outlasts its versions. The slot hands calls to the current version:
one at a time per session, in order, with a bounded backlog and a deadline. Waiting calls belong to the
slot and not to a version, so a reload neither loses nor doubles any.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Collection

import structlog
from msgspec import Struct

from hermes_gateway.envelope import SessionKey
from hermes_gateway.hooks.call import Call, ExtensionVersion, Subscription, TimedOut, Unavailable
from hermes_gateway.hooks.extension import DEFAULT_TIMEOUT, Extension
from hermes_gateway.hooks.missing_imports import cure_for

log = structlog.get_logger("hermes.hooks")

TIMEOUTS_BEFORE_FAILING_FAST = 3
FAILURES_BEFORE_FAULTY = 5


class BacklogLimits(Struct, frozen=True):
    """How far one extension may fall behind before further calls to it fail."""

    calls: int = 2000
    #: The size of their payloads as JSON. Calls that have started hold about three times as much.
    payload_bytes: int = 16 << 20


class ExtensionSlot:
    """The queues, deadlines and failure counts of one extension. It is used on the gateway's loop only."""

    def __init__(
        self, extension: Extension, on_settled: Callable[[Call], None], limits: BacklogLimits
    ) -> None:
        self.extension = extension
        #: While it is lagging, nobody waits for its observers. That ends when its backlog is empty.
        self.lagging = False
        #: Calls posted and not yet finished, including those that overran their deadline.
        self.backlog = 0
        self.overflowed = 0
        self.failures = 0
        self.last_error = ""
        self._on_settled = on_settled
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._backlog_bytes = 0
        self._paused = False
        #: One queue for each session. The first call of each is running, unless the slot is paused.
        self._queues: dict[SessionKey, deque[Call]] = {}
        self.running: set[Call] = set()
        #: Set when a call settles or leaves. It exists only while somebody waits, to keep calls cheap.
        self._changed: asyncio.Event | None = None

    @property
    def failing_fast(self) -> bool:
        subscriptions = self.extension.subscriptions
        return any(each.timeouts_in_a_row >= TIMEOUTS_BEFORE_FAILING_FAST for each in subscriptions)

    @property
    def problem(self) -> str:
        """What is wrong with its handlers, for `status`. Empty if nothing is."""
        if self.failing_fast:
            return "it keeps timing out"
        for each in self.extension.subscriptions:
            # Each failure of one that fails closed costs somebody a message or a tool call.
            if each.failures_in_a_row >= (1 if each.options.fail_closed else FAILURES_BEFORE_FAULTY):
                return f"its handler for {each.pattern} keeps failing: {self.last_error}"
        stuck = (call.name for call in self.running if call.settled and call.name != "gateway:startup")
        return f"its handler for {name} timed out and has not returned" if (name := next(stuck, "")) else ""

    def post(self, call: Call) -> None:
        """Queue a call. It is always settled in the end, perhaps before this returns."""
        subscription = call.subscription
        if subscription.timeouts_in_a_row >= TIMEOUTS_BEFORE_FAILING_FAST:
            if (now := time.monotonic()) < subscription.next_trial:
                self.settle(call, None, TimedOut("it keeps timing out, so it is not called for now"))
                return
            subscription.next_trial = now + 2 * _timeout(subscription)
        if self.backlog >= self._limits.calls or self._backlog_bytes > self._limits.payload_bytes:
            self.overflowed += 1
            self.settle(call, None, TimedOut("it is too far behind; `durable: true` would lose nothing"))
            return
        self.backlog += 1
        self._backlog_bytes += len(call.payload)
        call.on_finish = self._finish_from_any_thread
        call.timer = self._loop.call_later(_timeout(subscription), self._check_deadline, call)
        queue = self._queues.setdefault(call.scope.session_key, deque())
        queue.append(call)
        if len(queue) == 1 and not self._paused:
            self._start(call)

    def has_run_for(self, seconds: float) -> bool:
        """Whether any of its calls has been running for that long."""
        since = time.monotonic() - seconds
        return any(0 < call.started_at <= since and not call.ended_at for call in self.running)

    def pause(self) -> None:
        """Hold back calls that have not started, until the next `install`."""
        self._paused = True

    def install(self, extension: Extension) -> None:
        """Switch to another version. The old one may be hung, so calls that it has not begun move over."""
        self.extension, self._paused = extension, False
        for call in [call for call in self.running if call.extension is not extension]:
            if call.settled:
                self._forget(call)
            elif call.take_back and call.take_back(call):
                self.running.discard(call)
        for queue in list(self._queues.values()):
            if queue[0] not in self.running:
                self._start(queue[0])
        self._wake_waiters()

    async def wait_for_calls(self, version: Extension, timeout: float) -> None:
        """Wait, for at most `timeout` seconds, until no unsettled call runs on that version."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while any(call.extension is version and not call.settled for call in self.running):
                    await self.wait_for_change()

    async def wait_for_change(self) -> None:
        """Wait until a call has settled or left the backlog, or another version is installed."""
        self._changed = self._changed or asyncio.Event()
        await self._changed.wait()

    def settle(self, call: Call, value: object, error: BaseException | None) -> None:
        """Make this the call's outcome, and tell whoever waits for it. The handler may still be running."""
        call.settled, call.value, call.error = True, value, error
        if call.timer:
            call.timer.cancel()
            call.timer = None
        call.subscription.failures_in_a_row = call.subscription.failures_in_a_row + 1 if error else 0
        if error:
            self.report(call, error)
        if self._changed:
            self._wake_waiters()
        self._on_settled(call)
        if call.on_settled:
            call.on_settled()

    def report(self, call: Call, error: BaseException) -> None:
        """Count and log the failure of a call."""
        call.error = error
        self.failures += 1
        self.last_error = (str(error) or type(error).__name__) + cure_for(error)
        # A hook that is stuck fails on every event, which must not flood the log.
        if not call.started_at and self.failures > 10 and self.failures % 100:
            return
        log.error(
            f"[hooks] Error in handler for '{call.name}': {self.last_error}",
            hook=call.extension.name,
            failures=self.failures,
            exc_info=None if isinstance(error, Unavailable) else error,
        )

    def _start(self, call: Call) -> None:
        self.running.add(call)
        subscription: Subscription | None = call.subscription
        if call.extension is not self.extension:
            subscription = _counterpart(call.subscription, call.extension, self.extension)
            call.extension, call.subscription = self.extension, subscription or call.subscription
        if subscription is None:
            call.finish()
        elif subscription.handler is None:
            call.finish(error=Unavailable(f"it is not loaded: {self.extension.error}"))
        else:
            subscription.handler(call)

    def _finish_from_any_thread(self, call: Call, value: object, error: BaseException | None) -> None:
        # Every call passes here, and `contextlib.suppress` is measurably slower.
        try:
            self._loop.call_soon_threadsafe(self._finished, call, value, error)
        except RuntimeError:  # The gateway has stopped.
            return

    def _finished(self, call: Call, value: object, error: BaseException | None) -> None:
        if call in self.running:
            self._forget(call)
        if not call.settled:
            call.subscription.timeouts_in_a_row = 0
            self._leave_queue(call)
            self.settle(call, value, error)
        elif not isinstance(error, asyncio.CancelledError):
            # The answer came too late, but it shows that the handler is moving again.
            call.subscription.next_trial = 0.0

    def _forget(self, call: Call) -> None:
        self.running.discard(call)
        self.backlog -= 1
        self._backlog_bytes -= len(call.payload)
        if not self.backlog:
            self.lagging = False
        if self._changed:
            self._wake_waiters()

    def _wake_waiters(self) -> None:
        changed, self._changed = self._changed, None
        if changed:
            changed.set()

    def _leave_queue(self, call: Call) -> None:
        queue = self._queues[call.scope.session_key]
        queue.remove(call)
        if not queue:
            del self._queues[call.scope.session_key]
        elif not self._paused and queue[0] not in self.running:
            self._start(queue[0])

    def _check_deadline(self, call: Call) -> None:
        subscription, limit, now = call.subscription, _timeout(call.subscription), time.monotonic()
        is_on_old_version = call in self.running and call.extension is not self.extension
        if not call.needs_result and not is_on_old_version:
            # An observer's time runs from when it starts, so one that only queued is not skipped.
            left = call.started_at + limit - now if call.started_at else limit
            if left > 0.001:
                call.timer = self._loop.call_later(left, self._check_deadline, call)
                return
        subscription.timeouts_in_a_row += 1
        subscription.next_trial = now + max(limit, 1)
        if call not in self.running or is_on_old_version:
            self._forget(call)
        # Start-up handlers often do long work on purpose.
        if call.cancel and call.name != "gateway:startup":
            call.cancel()
        self._leave_queue(call)
        self.settle(call, None, TimedOut(f"it timed out after {limit:g} s"))


async def catch_up(slots: Collection[ExtensionSlot], timeout: float) -> None:
    """Wait, for at most `timeout` seconds, until none of the slots has a backlog."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while busy := next((slot for slot in slots if slot.backlog), None):
                await busy.wait_for_change()


def _timeout(subscription: Subscription) -> float:
    return subscription.options.timeout or DEFAULT_TIMEOUT


def _counterpart(subscription: Subscription, old: ExtensionVersion, new: Extension) -> Subscription | None:
    """Return the new version's subscription that has the same pattern and position as the old one."""
    before = [each for each in old.subscriptions if each.pattern == subscription.pattern]
    after = [each for each in new.subscriptions if each.pattern == subscription.pattern]
    return dict(zip(before, after, strict=False)).get(subscription)
