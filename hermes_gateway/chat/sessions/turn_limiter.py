"""The limits on turns that run together, which bound memory and concurrent model calls.

A turn needs a *slot* to call the model. Slots are given first come, first served, while both their number
and the total size of their histories are below the limits. A session asks for one at a time, so no chat
can starve another.

A turn whose tools are slow is *suspended*: it gives up its slot, frees the memory of its history, and
queues for a slot again when the tools are done. Suspended turns still hold processes and results, so their
number has a limit too, past which a turn keeps its slot until another is no longer suspended. No tool
needs a slot to finish, so there is no deadlock.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator

from hermes_gateway.agent.session import Session
from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings


class TurnLimiter:
    """Counts the slots that are taken, and lets turns wait for one in order."""

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._most_turns = settings.now.gateway.max_concurrent_turns
        self._holders: set[TurnSlot] = set()
        self._first_waiter = asyncio.Lock()
        self._freed = asyncio.Event()
        self._suspended: set[TurnSlot] = set()
        #: Turns with slow tools that are not yet suspended, oldest first.
        self._slow: dict[TurnSlot, None] = {}

    def holds(self, slot: "TurnSlot") -> bool:
        return slot in self._holders

    async def acquire(self, slot: "TurnSlot") -> None:
        """Wait for room, behind all who asked earlier, and take it."""
        async with self._first_waiter:
            while self._is_full():
                self._freed.clear()
                await self._freed.wait()
        self._holders.add(slot)

    def take_back(self, slot: "TurnSlot") -> None:
        """Count a turn again without waiting, even if that goes past the limits."""
        self._holders.add(slot)

    def release(self, slot: "TurnSlot") -> None:
        self._holders.discard(slot)
        self._freed.set()

    def suspend_if_slow(self, slot: "TurnSlot") -> asyncio.TimerHandle:
        """Return a timer that suspends the turn, unless it is cancelled because the tools are done."""
        delay = self._settings.now.internal_limits.slow_tool_seconds
        return asyncio.get_running_loop().call_later(delay, self._add_slow, slot)

    def end_suspension(self, slot: "TurnSlot") -> None:
        """Stop counting the turn as suspended or as due for that, which may make room for another."""
        self._slow.pop(slot, None)
        self._suspended.discard(slot)
        self._suspend_slow()

    def _add_slow(self, slot: "TurnSlot") -> None:
        if self.holds(slot):
            self._slow[slot] = None
            self._suspend_slow()

    def _suspend_slow(self) -> None:
        most = self._settings.now.internal_limits.turns_waiting_for_tools
        while self._slow and len(self._suspended) < most:
            slot = next(iter(self._slow))
            del self._slow[slot]
            self._suspended.add(slot)
            slot.step_aside()

    def _is_full(self) -> bool:
        # The limit looks low because a turn holds about five times its history, in objects and the request.
        most_bytes = self._settings.now.gateway.max_history_mb * 2**20
        if len(self._holders) >= self._most_turns:
            return True
        return sum([slot.turn.session.size for slot in self._holders if slot.turn]) >= most_bytes


class TurnSlot:
    """One turn's claim on the limiter, as a context manager that lasts from before the turn to its end."""

    def __init__(self, limiter: TurnLimiter, unload: Callable[[Session], None]) -> None:
        """`unload` frees the memory of a session's history until that is read again."""
        self._limiter = limiter
        self._unload = unload
        #: The runner sets it once the slot has allowed loading the history, whose size then counts.
        self.turn: Turn | None = None
        self._are_tools_running = False

    async def __aenter__(self) -> "TurnSlot":
        await self._limiter.acquire(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.turn = None
        self._limiter.release(self)

    def step_aside(self) -> None:
        """Give up the slot, and also the history's memory if tools are running, for then it is on disk."""
        self._limiter.release(self)
        if self.turn and self._are_tools_running:
            self._unload(self.turn.session)

    @contextlib.asynccontextmanager
    async def while_tools_run(self) -> AsyncIterator[None]:
        """Suspend the turn if this round of tools is slow, and have a slot again before the model is called.

        A turn that is stopped or fails meanwhile calls no model, and so ends without waiting for a slot.
        """
        timer = self._limiter.suspend_if_slow(self)
        self._are_tools_running = True
        try:
            yield
            if self.turn and not self._limiter.holds(self):
                await self._wait_again(self.turn)
        finally:
            timer.cancel()
            self._are_tools_running = False
            self._limiter.end_suspension(self)

    @contextlib.contextmanager
    def while_person_decides(self) -> Iterator[None]:
        """Give up the slot at once. The turn does not count as suspended, since a person may take minutes."""
        # After a round of tools, the slot is taken again anyway.
        must_retake = self._limiter.holds(self) and not self._are_tools_running
        self._limiter.end_suspension(self)
        self.step_aside()
        try:
            yield
        finally:
            if must_retake and self.turn:
                self._limiter.take_back(self)

    async def _wait_again(self, turn: Turn) -> None:
        if turn.deadline and not (turn.stopped or turn.deadline.expired()):
            # The wait is not the step's fault. The agent loop sets a new deadline for the next step.
            turn.deadline.reschedule(None)
        await self._limiter.acquire(self)
