"""The gateway's end of a script's socket. All that arrives there is the model's work, and is checked here."""

import asyncio
import contextlib
import socket

import msgspec
from msgspec import Struct

from hermes_gateway import outside_json
from hermes_gateway.tools.base import Arguments, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.code_execution.hermes_tools import MAX_CALL_BYTES
from hermes_gateway.tools.code_execution.turn_tools import TurnTools

SCRIPT_TOOLS = ("web_search", "web_extract", "read_file", "write_file", "search_files", "patch", "terminal")
MAX_PARALLEL_CALLS = 8
#: How often it is noted whether a person is being asked.
_TICK_SECONDS = 0.1


class _Request(Struct):
    id: int
    name: str
    arguments: Arguments


class CallServer:
    """Sends one script its code, and then answers its calls."""

    def __init__(self, tools: TurnTools, turn_id: int, max_calls: int) -> None:
        self._tools, self._turn_id, self._max_calls = tools, turn_id, max_calls
        self.calls_made = 0
        self.seconds_asking = 0.0
        #: Why calls were not made. A script may not print that, so the model is told.
        self.notes: dict[str, None] = {}
        self._slots = asyncio.Semaphore(MAX_PARALLEL_CALLS)
        self._running = 0

    async def serve(self, connection: socket.socket, code: str) -> None:
        """Serve until cancelled, which also cancels the calls that are running."""
        reader, writer = await asyncio.open_connection(sock=connection, limit=MAX_CALL_BYTES)
        try:
            writer.write(outside_json.encode(code) + b"\n")
            async with asyncio.TaskGroup() as group:
                group.create_task(self._count_asking())
                while request := await self._next_request(reader):
                    await self._slots.acquire()
                    group.create_task(self._answer(request, writer))
                writer.transport.abort()
        finally:
            writer.transport.abort()

    async def _next_request(self, reader: asyncio.StreamReader) -> _Request | None:
        try:
            line = await reader.readline()
            return msgspec.json.decode(line, type=_Request) if line.endswith(b"\n") else None
        except ConnectionError:
            return None
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            self.notes[f"The script sent a call that could not be read, and no more were taken: {error}."] = (
                None
            )
            return None

    async def _answer(self, request: _Request, writer: asyncio.StreamWriter) -> None:
        try:
            text = await self._call(request)
            with contextlib.suppress(ConnectionError):
                if not writer.is_closing():
                    writer.write(outside_json.encode((request.id, text)) + b"\n")
                    await writer.drain()
        finally:
            self._slots.release()

    async def _call(self, request: _Request) -> str:
        try:
            self._check(request)
        except ToolError as error:
            self.notes[str(error)] = None
            return result(error=str(error))
        self.calls_made += 1
        self._running += 1
        try:
            return await self._tools.call(self._turn_id, request.name, request.arguments)
        finally:
            self._running -= 1

    def _check(self, request: _Request) -> None:
        if self.calls_made >= self._max_calls:
            raise ToolError(
                f"A script can make {self._max_calls} tool calls (code_execution.max_tool_calls), so the "
                "later ones were not made."
            )
        offered = self._tools.names(self._turn_id)
        if request.name not in (usable := [name for name in SCRIPT_TOOLS if name in offered]):
            raise ToolError(
                f"A script in this conversation can call only these tools: {', '.join(usable) or 'none'}."
            )
        if request.name == "terminal" and request.arguments.get("background"):
            raise ToolError("A script cannot start a background command. Call the terminal tool for that.")

    async def _count_asking(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            began = clock()
            await asyncio.sleep(_TICK_SECONDS)
            if self._running and self._tools.is_asking(self._turn_id):
                self.seconds_asking += clock() - began
