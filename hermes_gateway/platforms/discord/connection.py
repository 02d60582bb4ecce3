"""One gateway socket, from identify or resume to its end. discord.py speaks the protocol."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
import zlib
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import aiohttp
import structlog
from yarl import URL

from hermes_gateway import outside_json
from hermes_gateway.platforms.content import Json
from hermes_gateway.platforms.discord.progress import Progress
from hermes_gateway.platforms.discord.rest import BAD_TOKEN, Rest
from hermes_gateway.platforms.errors import Misconfigured, PlatformError, Throttled

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from discord.gateway import DiscordWebSocket

log = structlog.get_logger("hermes.discord")

_WANTED = (
    *("READY", "RESUMED", "MESSAGE_CREATE", "MESSAGE_UPDATE", "INTERACTION_CREATE"),
    *("GUILD_CREATE", "GUILD_DELETE", "CHANNEL_UPDATE", "THREAD_CREATE", "THREAD_UPDATE"),
)
_SHARDING = "This bot is in too many servers for one connection. Set DISCORD_BOT_TOKEN to another bot's."
_OUTDATED = "Discord no longer accepts this version's requests. Upgrade hermes-gateway and discord.py."
_FATAL = {
    4004: BAD_TOKEN,
    4010: _SHARDING,
    4011: _SHARDING,
    4012: _OUTDATED,
    4013: _OUTDATED,
    4014: "Switch on Message Content Intent on the Bot page of Discord's Developer Portal, and restart. "
    "Or set DISCORD_MESSAGE_CONTENT=false: the bot then reads only direct messages and mentions.",
}
_SESSION_ENDED = (4007, 4009)
#: Identifies that we leave of Discord's own count, which other programs with this token add to.
_RESERVE = 50
#: After trying for this long, the session is over and its host may be gone too.
_RESUME_SECONDS = 300
_OPENING_SECONDS = 20


class Event(NamedTuple):
    #: Empty for a sign of life that needs no handling.
    name: str
    data: Json
    sequence: int


class _Decompressor:
    """Takes the place of discord.py's, which fails on a byte that is not UTF-8 and lets half an emoji in."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj()
        self._frame = b""

    def decompress(self, data: bytes) -> str | None:
        """Returns None until the frame is complete."""
        self._frame += self._stream.decompress(data)
        if not data.endswith(b"\x00\x00\xff\xff"):
            return None
        frame, self._frame = self._frame, b""
        return outside_json.mended(frame).decode()


class Connection:
    def __init__(self, rest: Rest, progress: Progress, *, message_content: bool) -> None:
        self._rest, self._progress, self._message_content = rest, progress, message_content
        #: When the attempts began that have not yet led to a READY or RESUMED.
        self._trying_since: float | None = None
        #: The last session that Discord declared over.
        self._ended_session: str | None = None

    async def run(self, take: Callable[[Event], Awaitable[None]]) -> None:
        """Pass events on. Returns when Discord asks for a new socket, and raises when it is lost."""
        position, client = self._progress.position, await self._rest.client()
        from discord.errors import ConnectionClosed
        from discord.gateway import DiscordWebSocket, ReconnectWebSocket

        self._trying_since = self._trying_since or time.monotonic()
        if (
            time.monotonic() - self._trying_since > _RESUME_SECONDS
            or position.session_id == self._ended_session
        ):
            position.session_id = ""
        resuming = bool(position.session_id)
        url = URL(position.resume_url if resuming else await self._identify_url())
        url = url.with_query(v=10, encoding="json", compress="zlib-stream")
        try:
            async with asyncio.timeout(_OPENING_SECONDS):
                ws = DiscordWebSocket(await client.ws_connect(str(url)), loop=asyncio.get_running_loop())
        except (aiohttp.ClientError, OSError) as error:
            raise PlatformError(f"cannot open Discord's socket ({type(error).__name__})") from None
        try:
            await self._converse(ws, take)
        except (ReconnectWebSocket, ConnectionClosed, aiohttp.ClientError, ConnectionError) as error:
            code, asked = ws.socket.close_code, ws._close_code is not None
            if code in _FATAL:
                raise Misconfigured(f"Discord closed with {code}. {_FATAL[code]}") from None
            invalid = isinstance(error, ReconnectWebSocket) and not error.resume
            if invalid and self._trying_since and not resuming:
                raise Throttled(5) from None  # Discord allows one identify in that time.
            if invalid or code in _SESSION_ENDED:
                log.info("Discord ended the session, so missed messages come from history")
                self._ended_session = ws.session_id or position.session_id
            elif self._trying_since or not asked:
                raise PlatformError(f"Discord's socket closed or went silent (code {code})") from None
        finally:
            # 4000 keeps the session for the next process. A dead peer would never confirm the close.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await ws.close(4000)

    async def _identify_url(self) -> str:
        self._progress.check_identify_budget()
        answer = await self._rest.call("GET", "/gateway/bot")
        limit = answer["session_start_limit"]
        if limit["remaining"] < _RESERVE:
            raise PlatformError(
                f"Discord allows this token only {limit['remaining']} more sessions today, so the next waits "
                f"{limit['reset_after'] // 60_000 + 1} min. Is another program using DISCORD_BOT_TOKEN?"
            )
        return str(answer["url"])

    async def _converse(self, ws: DiscordWebSocket, take: Callable[[Event], Awaitable[None]]) -> None:
        position, arrived = self._progress.position, list[tuple[str, Json]]()
        self._equip(ws, arrived)
        await ws.poll_event()
        if not (heart := ws._keep_alive) or not heart.interval:
            raise PlatformError("Discord's socket did not start with a greeting")
        # The library would count any frame as a sign of life, and wait a fixed minute for one.
        heart.heartbeat_timeout, patience = math.inf, heart.interval * 1.5
        if position.session_id:
            ws.session_id, ws.sequence = position.session_id, position.sequence
            await ws.resume()
        else:
            await ws.identify()
        while True:
            ws._max_heartbeat_timeout = max(heart._last_ack + patience - time.perf_counter(), 0.001)
            try:
                await ws.poll_event()
            except (ValueError, RecursionError) as error:
                # A new socket would be sent the same frame again.
                log.warning("Skipped a frame that cannot be read", reason=str(error)[:200])
            name, data = arrived.pop() if arrived else ("", {})
            if name in ("READY", "RESUMED"):
                self._trying_since = None
            await take(Event(name, data, ws.sequence or 0))

    def _equip(self, ws: Any, arrived: list[tuple[str, Json]]) -> None:
        """Give the socket what a `discord.Client` would, with raw events in place of its caches."""
        from discord import Intents

        intents = Intents(guilds=True, messages=True, message_content=self._message_content)
        ws.token, ws.shard_id, ws._initial_identify = self._rest.token, None, True
        ws._connection = SimpleNamespace(_intents=intents, _activity=None, _status=None)
        ws._discord_parsers = {name: lambda data, name=name: arrived.append((name, data)) for name in _WANTED}
        ws._decompressor = _Decompressor()
        ws._max_heartbeat_timeout = _OPENING_SECONDS
        ws.call_hooks = lambda *_, **__: self._progress.spend_identify()
