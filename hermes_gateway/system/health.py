"""What is wrong right now, kept in one place so that no fault can hide from `status`."""

import time
from typing import Literal, NamedTuple

from msgspec import Struct


class Fault(Struct, frozen=True):
    #: The cause and, where there is one, the cure.
    text: str
    since: float


class Faults:
    """Current faults by the name of the part that has them, such as `mcp:github`."""

    def __init__(self) -> None:
        self.current: dict[str, Fault] = {}

    def report(self, part: str, text: str) -> None:
        known = self.current.get(part)
        self.current[part] = Fault(text, known.since if known else time.time())

    def clear(self, part: str) -> None:
        self.current.pop(part, None)


class Finding(NamedTuple):
    """One line in the report of `hermes doctor` or `hermes migrate`."""

    level: Literal["ok", "warning", "problem"]
    area: str
    text: str


class Direction(Struct):
    """Receiving or sending on one platform. They fail apart, so they are reported apart."""

    #: `starting`, `ok`, or a word for the trouble: `down`, `conflict`, `stopped`.
    state: str = "starting"
    last_success: float | None = None
    last_error: str = ""
    last_error_at: float | None = None
    failing_since: float | None = None
    #: A count tells whether there was a success since some moment, even if the clock has been set.
    successes: int = 0

    def succeeded(self) -> None:
        self.state, self.last_success, self.failing_since = "ok", time.time(), None
        self.successes += 1

    def failed(self, error: str, state: str = "down") -> None:
        self.state, self.last_error, self.last_error_at = state, error, time.time()
        self.failing_since = self.failing_since or self.last_error_at
