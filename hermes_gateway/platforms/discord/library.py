"""The one module that uses discord.py's private names.

The adapter wants only two parts of the library: the rate-limit buckets of its HTTP client, and the
protocol of its gateway socket. The public way to them is `discord.Client`, which also caches every
server and member, and moves on before an event is stored. So the two are set up here by hand, and
pyproject.toml pins the library to the exact version. Check this file before changing that pin.

The library is slow to import. `http_client` imports it on a thread, and has to be called first.
"""

from __future__ import annotations

import asyncio
import importlib
import logging
import math
import time
import zlib
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

import aiohttp

from hermes_gateway import outside_json
from hermes_gateway.platforms.content import Json

if TYPE_CHECKING:
    from discord.http import HTTPClient


async def http_client(token: str, session: aiohttp.ClientSession, proxy: str | None) -> HTTPClient:
    """Return the library's HTTP client as its log-in leaves it, without that request or a second session."""
    # Below this level the library logs message text and the tokens of interactions.
    logging.getLogger("discord").setLevel(logging.WARNING)
    module = await asyncio.to_thread(importlib.import_module, "discord.http")
    client: Any = module.HTTPClient(asyncio.get_running_loop(), proxy=proxy)
    client.token, client._HTTPClient__session = token, session
    client._global_over = asyncio.Event()
    client._global_over.set()
    return cast("HTTPClient", client)


class GatewaySocket:
    """The library's gateway socket, which hands over raw events in place of filling a client's caches.

    Its methods raise the library's `ReconnectWebSocket` and `ConnectionClosed`.
    """

    def __init__(
        self,
        socket: aiohttp.ClientWebSocketResponse,
        token: str,
        events: Iterable[str],
        *,
        message_content: bool,
        before_identify: Callable[[], Awaitable[None]],
    ) -> None:
        from discord import Intents
        from discord.gateway import DiscordWebSocket

        self._arrived: list[tuple[str, Json]] = []
        self._heartbeat: Any = None
        ws: Any = DiscordWebSocket(socket, loop=asyncio.get_running_loop())
        self._ws = ws
        intents = Intents(guilds=True, messages=True, message_content=message_content)
        ws.token, ws.shard_id, ws._initial_identify = token, None, True
        ws._connection = SimpleNamespace(_intents=intents, _activity=None, _status=None)
        ws._discord_parsers = {name: partial(self._keep, name) for name in events}
        ws._decompressor = _Decompressor()
        ws.call_hooks = lambda *_, **__: before_identify()

    @property
    def session_id(self) -> str:
        return self._ws.session_id or ""

    @property
    def sequence(self) -> int:
        """The number of the last event that was read."""
        return self._ws.sequence or 0

    @property
    def close_code(self) -> int | None:
        code: int | None = self._ws.socket.close_code
        return code

    @property
    def was_closed_by_us(self) -> bool:
        """Whether the library closed the socket, as it does when Discord asks for a new one."""
        return self._ws._close_code is not None

    async def read_greeting(self, timeout: float) -> bool:
        """Read the first frame, and return whether it was the greeting that starts the heartbeat."""
        self._ws._max_heartbeat_timeout = timeout
        await self._ws.poll_event()
        if not (heartbeat := self._ws._keep_alive) or not heartbeat.interval:
            return False
        # The library would count any frame as a sign of life, and wait a fixed minute for one.
        heartbeat.heartbeat_timeout = math.inf
        self._heartbeat = heartbeat
        return True

    async def identify(self) -> None:
        await self._ws.identify()

    async def resume(self, session_id: str, sequence: int) -> None:
        self._ws.session_id, self._ws.sequence = session_id, sequence
        await self._ws.resume()

    async def read_event(self) -> tuple[str, Json]:
        """Read one frame, and return its event's name and data. Both are empty for any other frame.

        The socket counts as dead once no heartbeat has been acknowledged for one and a half intervals.
        """
        deadline = self._heartbeat._last_ack + self._heartbeat.interval * 1.5
        self._ws._max_heartbeat_timeout = max(deadline - time.perf_counter(), 0.001)
        await self._ws.poll_event()
        return self._arrived.pop() if self._arrived else ("", {})

    async def close(self, code: int) -> None:
        await self._ws.close(code)

    def _keep(self, name: str, data: Json) -> None:
        self._arrived.append((name, data))


class _Decompressor:
    """Takes the place of discord.py's, which fails on a byte that is not UTF-8 and lets half an emoji in."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj()
        self._frame = b""

    def decompress(self, data: bytes) -> str | None:
        """Return the frame's text, or None until the frame is complete."""
        self._frame += self._stream.decompress(data)
        if not data.endswith(b"\x00\x00\xff\xff"):
            return None
        frame, self._frame = self._frame, b""
        return outside_json.repair_unicode(frame).decode()
