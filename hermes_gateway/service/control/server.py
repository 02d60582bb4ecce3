"""The serving end of the control socket. Whoever can open it owns the home folder already."""

import asyncio
import contextlib
import inspect
import os
import socket
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any

import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.service.control.client import ControlError, socket_address
from hermes_gateway.service.lock import AlreadyRunning, hold_lock, holder
from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.builtin.send_message import Undeliverable

log = structlog.get_logger("hermes.control")

MAX_REQUEST = 8 << 20


class _Request(msgspec.Struct):
    method: str
    params: dict[str, Any] = {}


class ControlServer:
    """Answers `hermes` commands on a Unix socket in the home folder. client.py describes the protocol."""

    def __init__(self, home: Home, methods: Mapping[str, Callable[..., Any]]) -> None:
        """Each method takes keyword arguments, and returns a value, an awaitable or an async generator."""
        self._home = home
        self._methods = methods
        #: Until this is set, only `status` and `stop` are served. A message that was stored before recovery
        #: would be handled twice, since recovery would resume it as well.
        self.recovered = asyncio.Event()
        self._server: asyncio.Server | None = None

    async def open(self) -> None:
        self._home.socket.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with socket_address(self._home) as address:
            listener.bind(address)
        # Nobody can connect before the socket listens, so the mode is set in time.
        os.chmod(self._home.socket, 0o600)
        self._server = await asyncio.start_unix_server(
            self._serve, sock=listener, limit=MAX_REQUEST, backlog=512
        )

    async def follow_home(self) -> None:
        """Take the lock and listen again if the home folder was replaced, so that commands still find us."""
        if self._server and holder(self._home) is None:
            try:
                hold_lock(self._home)
                # Closing a server may delete whatever has its socket's name, so it comes first.
                self._server.close()
                await self.open()
            except (AlreadyRunning, OSError) as error:
                log.error(f"`hermes` commands cannot reach this gateway, so end it with SIGTERM. {error}")

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._home.socket.unlink(missing_ok=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def send(**line: Any) -> None:
            writer.write(outside_json.encode(line) + b"\n")
            await writer.drain()

        # uvloop raises RuntimeError on a write to a caller who has hung up.
        with (
            contextlib.closing(writer),
            contextlib.suppress(ConnectionError, RuntimeError, asyncio.CancelledError),
        ):
            try:
                request = outside_json.decode(await reader.readline(), _Request)
                if request.method not in ("status", "stop"):
                    await self.recovered.wait()
                if request.method not in self._methods:
                    raise ControlError(f"The running gateway cannot do {request.method}. Restart it.")
                answer = self._methods[request.method](**request.params)
                if inspect.isasyncgen(answer):
                    await _stream(answer, send, reader)
                else:
                    await send(item=await answer if inspect.isawaitable(answer) else answer)
            except (ControlError, ConfigError, Undeliverable, ValueError, msgspec.DecodeError) as error:
                await send(error=str(error))
            except Exception as error:
                if not writer.is_closing():
                    log.error("A control request failed", exc_info=error)
                    await send(error=f"The gateway failed at this: {error!r}")
            else:
                await send(done=True)


async def _stream(
    items: AsyncGenerator[Any, Any], send: Callable[..., Any], reader: asyncio.StreamReader
) -> None:
    """Send items until they end or the caller hangs up, which a quiet stream would otherwise not notice."""
    task = asyncio.current_task()
    assert task is not None

    async def cancel_on_hangup() -> None:
        with contextlib.suppress(ConnectionError):
            await reader.read(1)
        task.cancel()

    watching = start_task(cancel_on_hangup())
    try:
        async with contextlib.aclosing(items):
            async for item in items:
                await send(item=item)
    finally:
        watching.cancel()
