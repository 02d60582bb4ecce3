"""Records of what is wrong at the moment, which `hermes gateway status` and `hermes doctor` report."""

import asyncio
import time
from typing import Literal, NamedTuple

from msgspec import Struct


class Fault(Struct, frozen=True):
    """Something that is wrong, and the time at which it began."""

    #: The cause and, where there is one, the cure.
    text: str
    since: float


class Faults:
    """Current faults by the name of the part that has them, such as `mcp:github`."""

    def __init__(self) -> None:
        self.current: dict[str, Fault] = {}

    def report(self, part: str, text: str) -> None:
        """Record a fault. If the part has one already, the text is replaced and the start time kept."""
        known = self.current.get(part)
        self.current[part] = Fault(text, known.since if known else time.time())

    def clear(self, part: str) -> None:
        self.current.pop(part, None)


class Finding(NamedTuple):
    """One line in the report of `hermes doctor` or `hermes migrate`."""

    level: Literal["ok", "warning", "problem"]
    area: str
    text: str


class Direction(Struct, dict=True):
    """The health of receiving, or of sending, on one platform. Either can fail while the other works."""

    #: `starting`, `ok`, or a word for the trouble: `down`, `conflict`, `stopped`.
    state: str = "starting"
    last_success: float | None = None
    last_error: str = ""
    last_error_at: float | None = None
    failing_since: float | None = None
    #: A count tells whether there was a success since some moment, even if the clock has been set.
    successes: int = 0

    def __post_init__(self) -> None:
        # This is not a field, since `status` shows every field.
        self._waiters: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}

    def succeeded(self) -> None:
        """Record a success. A plugin's adapter calls this from a thread of its own."""
        self.state, self.last_success, self.failing_since = "ok", time.time(), None
        self.successes += 1
        for event, loop in self._waiters.copy().items():
            loop.call_soon_threadsafe(event.set)

    def failed(self, error: str, state: str = "down") -> None:
        """Record a failure. `failing_since` keeps the time of the first one since the last success."""
        self.state, self.last_error, self.last_error_at = state, error, time.time()
        self.failing_since = self.failing_since or self.last_error_at


async def wait_for_success(*directions: Direction, after: int) -> None:
    """Wait until these directions together have had more than `after` successes."""
    event = asyncio.Event()
    for each in directions:
        each._waiters[event] = asyncio.get_running_loop()
    try:
        while sum(each.successes for each in directions) <= after:
            await event.wait()
            event.clear()
    finally:
        for each in directions:
            del each._waiters[event]
