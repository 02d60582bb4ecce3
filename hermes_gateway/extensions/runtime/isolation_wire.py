"""What an isolated hook's process reports to the gateway."""

from typing import Any

from msgspec import Struct

MAX_REPORT = 8 << 20
#: The child's exit status when it has reached its memory limit.
OUT_OF_MEMORY = 113


class HookFailed(Exception):
    """An exception in the child. Its note is the traceback from there."""


class Done(Struct, tag=True):
    """The outcome of a request: its value, or an error and perhaps a traceback."""

    value: Any = None
    error: str = ""
    trace: str = ""

    def exception(self) -> HookFailed | None:
        """Return the exception that the hook raised, if it raised one."""
        if not self.trace:
            return None
        error = HookFailed(self.error)
        error.add_note(self.trace)
        return error


class LogLine(Struct, tag=True):
    level: int
    logger: str
    text: str


class MessengerRequest(Struct, tag=True):
    """The hook asks to send a message (target, text, origin), or else for the list of targets."""

    id: int
    send: tuple[str, str, str] | None = None


Report = Done | LogLine | MessengerRequest
