"""Wording a turn's tool calls for people: as lines in a chat, or in logs/tool_calls.log."""

import os
import time
from collections import deque
from typing import Any, Literal

import structlog
from msgspec import Struct

from hermes_gateway import outside_json
from hermes_gateway.chat.outbound.quoting import excerpt
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address
from hermes_gateway.system.printable import printable

log = structlog.get_logger("hermes.chat")

#: How much a line says: the tool's name, also its main argument, the same but only when the tool changes,
#: or all its arguments.
Detail = Literal["names", "all", "new", "verbose"]

MAX_ENDED_LINES = 5
MAX_RUNNING_LINES = 8
VERBOSE_CHARS = 200
WAITING = "⏸ Waiting for an answer"
#: The arguments that say best what a call is about. Models write arguments in any order.
_SUBJECTS = ("command", "query", "pattern", "path", "url", "urls", "goal", "question", "name", "action")


class _Line(Struct, eq=False):
    name: str
    words: str
    #: The `id` of the arguments of each of its calls that is still running.
    running: set[int]


class ToolLines:
    """The calls of one turn that are running, and the last few that have ended."""

    def __init__(self, settings: LiveSettings, detail: Detail) -> None:
        self._settings = settings
        self._detail = detail
        self._running: list[_Line] = []
        self._ended: deque[_Line] = deque(maxlen=MAX_ENDED_LINES)
        self._ended_count = 0
        self._last: _Line | None = None

    def start(self, name: str, arguments: dict[str, Any]) -> None:
        line = self._last
        if self._detail == "new" and line and line.name == name:
            if line in self._ended:
                self._ended.remove(line)
                self._ended_count -= 1
            # The first call's argument would misdescribe the later ones.
            line.words = name
        else:
            line = self._last = _Line(name, _describe(self._settings, name, arguments, self._detail), set())
        if not line.running:
            self._running.append(line)
        line.running.add(id(arguments))

    def end(self, arguments: dict[str, Any]) -> None:
        if line := next((each for each in self._running if id(arguments) in each.running), None):
            line.running.remove(id(arguments))
            if not line.running:
                self._running.remove(line)
                self._ended.append(line)
                self._ended_count += 1

    def markdown(self, is_waiting: bool) -> str:
        """Return the lines, or an empty string before the first call."""
        hidden = self._ended_count - len(self._ended)
        lines = [f"… {hidden} earlier"] if hidden else []
        lines += [f"· `{each.words}`" for each in self._ended]
        lines += [f"⚙ `{each.words}`" for each in self._running[:MAX_RUNNING_LINES]]
        if len(self._running) > MAX_RUNNING_LINES:
            lines.append(f"⚙ and {len(self._running) - MAX_RUNNING_LINES} more")
        if lines and is_waiting:
            lines.append(WAITING)
        elif lines and not self._running:
            lines.append("⚙ Thinking…")
        return "\n".join(lines)


def log_tool_call(settings: LiveSettings, to: Address, name: str, arguments: dict[str, Any]) -> None:
    """Append a line to logs/tool_calls.log. A full file replaces the one earlier file that is kept."""
    now = settings.now
    path = now.home.log.with_name("tool_calls.log")
    words = _describe(settings, name, arguments, "verbose")
    line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {printable(excerpt(str(to), VERBOSE_CHARS))} {words}\n"
    try:
        path.parent.mkdir(exist_ok=True)
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(line.encode())
            if file.tell() > now.logging.max_size_mb * (1 << 20):
                path.replace(f"{path}.1")
    except OSError as error:
        log.warning(f"A tool call is not in {path}: {error.strerror}")


def _describe(settings: LiveSettings, name: str, arguments: dict[str, Any], detail: Detail) -> str:
    """Return one line without secrets that can stand between backticks."""
    if detail == "verbose":
        # JSON escapes would hide a secret from the mask, so that comes first.
        masked = settings.secrets.mask_json(outside_json.encode(arguments)).decode() if arguments else ""
        subject = excerpt(masked, VERBOSE_CHARS)
    else:
        subject = "" if detail == "names" else excerpt(settings.shown(_subject(arguments)))
    return printable(f"{excerpt(name)} {subject}".strip())


def _subject(arguments: dict[str, Any]) -> str:
    for value in (*map(arguments.get, _SUBJECTS), *arguments.values()):
        first = value[0] if isinstance(value, list) and value else value
        if isinstance(first, str) and first.strip():
            return first
    return ""
