"""Calls in both directions between the gateway and the browser's worker, as lines of JSON on a socket."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from hermes_gateway import outside_json
from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import ToolError

#: The longest line. The largest message is a screenshot.
MAX_MESSAGE_BYTES = 16 << 20

Handler = Callable[[str, dict[str, Any]], Awaitable[Any]]


class BrowserEnded(ToolError):
    def __init__(self) -> None:
        super().__init__(
            "The browser crashed, and its pages are gone. Logins are kept. Call browser_navigate to go on."
        )


class Channel:
    """One end. A `ToolError` of the handler is raised by the other end's `call`, and cancelling passes on."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handler: Handler) -> None:
        self._reader, self._writer, self._handler = reader, writer, handler
        self._ids = itertools.count()
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._answering: dict[int, asyncio.Task[None]] = {}
        self._tasks = TaskSet()

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing()

    async def call(self, name: str, /, **arguments: Any) -> Any:
        if not self.is_open:
            raise BrowserEnded
        number = next(self._ids)
        self._awaited[number] = answer = asyncio.get_running_loop().create_future()
        self._send("call", number, [name, arguments])
        try:
            return await answer
        finally:
            del self._awaited[number]
            if answer.cancelled():
                self._send("cancel", number, None)

    async def serve(self) -> None:
        """Take messages until either end closes."""
        try:
            with contextlib.suppress(OSError):
                while (line := await self._reader.readline()).endswith(b"\n"):
                    self._take(*outside_json.decode(line))
        finally:
            self.close()
            for answer in self._awaited.values():
                if not answer.done():
                    answer.set_exception(BrowserEnded())
            await self._tasks.close()

    def close(self) -> None:
        self._writer.transport.abort()

    def _take(self, kind: str, number: int, value: Any) -> None:
        if kind == "call":
            self._answering[number] = task = self._tasks.start(self._answer(number, *value))
            task.add_done_callback(lambda _: self._answering.pop(number))
        elif kind == "cancel":
            if number in self._answering:
                self._answering[number].cancel()
        elif (answer := self._awaited.get(number)) and not answer.done():
            if kind == "error":
                answer.set_exception(ToolError(value))
            else:
                answer.set_result(value)

    async def _answer(self, number: int, name: str, arguments: dict[str, Any]) -> None:
        try:
            self._send("result", number, await self._handler(name, arguments))
        except Exception as error:
            # The caller must hear of a bug too, or it would wait until its time is up.
            self._send("error", number, str(error) if isinstance(error, ToolError) else repr(error))

    def _send(self, kind: str, number: int, value: Any) -> None:
        line = outside_json.encode([kind, number, value]) + b"\n"
        if len(line) > MAX_MESSAGE_BYTES:
            raise ToolError(f"The data is larger than {MAX_MESSAGE_BYTES >> 20} MiB. Ask for less of it.")
        if self.is_open:
            self._writer.write(line)
