"""The SDK's transport to a local server, on a `Child`.

The SDK's own would leave the server running when the gateway is killed, and would miss those of its
children that leave its process group.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
from mcp.shared.message import SessionMessage

from hermes_gateway.config.mcp import McpServerSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.system.child_process import Child
from hermes_gateway.system.pipes import pipe_for_loop
from hermes_gateway.system.tasks import start_task
from hermes_gateway.system.uncancellable import end_of
from hermes_gateway.tools.mcp.messages import MAX_MESSAGE, read_message, write_message

_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TERM", "SHELL", "TMPDIR")


class ServerEnded(Exception):
    """A local server could not be started, or has ended. The text tells the operator why."""


class LocalServer:
    """A server that runs as a child process, with one JSON message a line on its input and output."""

    def __init__(self, server: McpServerSettings, settings: Settings, exit_timeout: float) -> None:
        self._server = server
        self._exit_timeout = exit_timeout
        self._settings = settings
        self._child: Child | None = None

    @property
    def stderr_tail(self) -> str:
        """The last lines that the server wrote to standard error, joined into one."""
        return " ".join(self._child.stderr.text().strip().splitlines()[-5:]) if self._child else ""

    @contextlib.asynccontextmanager
    async def transport(self, on_lost_answer: Callable[[], None]) -> AsyncIterator[Any]:
        """Start the server, yield the SDK's two streams of messages, and kill the server afterwards."""
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MAX_MESSAGE)
        async with contextlib.AsyncExitStack() as stack:
            (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
            unconnected = [to_it, from_it]
            stack.callback(_close_all, unconnected)
            try:
                self._child = child = self._spawn((its_input, its_output))
            finally:
                _close_all([its_input, its_output])
            running = start_task(child.wait(None))
            stack.push_async_callback(_end, running, self._exit_timeout)
            reading, _ = await loop.connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), pipe_for_loop(unconnected.pop(), "r")
            )
            stack.callback(reading.close)
            writing, _ = await loop.connect_write_pipe(
                asyncio.Protocol, pipe_for_loop(unconnected.pop(), "w")
            )
            stack.callback(lambda: None if writing.is_closing() else writing.abort())
            received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
            outgoing, to_send = anyio.create_memory_object_stream[SessionMessage](0)
            for stream in (received, incoming, outgoing, to_send):
                stack.callback(stream.close)

            async def receive() -> None:
                while line := await self._next_line(reader):
                    if message := read_message(line, on_lost_answer):
                        with contextlib.suppress(anyio.BrokenResourceError):
                            await received.send(SessionMessage(message))
                await asyncio.wait([running], timeout=self._exit_timeout)
                raise ServerEnded(f"It exited{f' with {running.result().code}' if running.done() else ''}.")

            async def send() -> None:
                async for each in to_send:
                    if not writing.is_closing():
                        writing.write(write_message(each.message) + b"\n")

            async with anyio.create_task_group() as group:
                group.start_soon(receive)
                group.start_soon(send)
                yield incoming, outgoing
                group.cancel_scope.cancel()

    async def _next_line(self, reader: asyncio.StreamReader) -> bytes:
        try:
            return await reader.readline()
        except ValueError:
            raise ServerEnded(f"It sent a message over the limit of {MAX_MESSAGE >> 20} MiB.") from None

    def _spawn(self, stdio: tuple[int, int]) -> Child:
        server, settings = self._server, self._settings
        inherited = {
            name: value
            for name, value in settings.environment.items()
            if name in _INHERITED or name.startswith("XDG_")
        }
        argv = [os.path.expanduser(word) for word in (server.command, *server.args)]
        try:
            # It does not start in the workspace, where the model could plant a module for `python -m` to run.
            folder = settings.home.root / os.path.expanduser(server.cwd)
            return Child(argv, env=inherited | server.env, cwd=folder, stdio=stdio, max_bytes=4000)
        except (OSError, ValueError) as error:
            cure = (
                "Put its arguments under `args`." if " " in server.command else "Check `command` and `cwd`."
            )
            raise ServerEnded(f"It cannot be started: {error}. {cure}") from None


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


async def _end(running: asyncio.Task[Any], timeout: float) -> None:
    """Give the server `timeout` to end, and then kill its whole tree, even if cancelled meanwhile."""
    try:
        await asyncio.wait([running], timeout=timeout)
    finally:
        running.cancel()
        await end_of(running)
