"""One gateway socket, from identify or resume to its end. discord.py speaks the protocol."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import aiohttp
import structlog
from msgspec import Struct
from yarl import URL

from hermes_gateway.platforms.content import Json
from hermes_gateway.platforms.discord.library import GatewaySocket
from hermes_gateway.platforms.discord.progress import Progress
from hermes_gateway.platforms.discord.rest import BAD_TOKEN, Rest
from hermes_gateway.platforms.errors import Misconfigured, PlatformError, Throttled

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
#: This many of the token's daily identifies are left unused, since other programs may share the token.
_RESERVE = 50
_OPENING_SECONDS = 20


class Event(NamedTuple):
    """One frame from Discord."""

    #: Empty for a sign of life that needs no handling.
    name: str
    data: Json
    sequence: int


class ConnectionLimits(Struct, frozen=True):
    #: After trying to resume for this long, the session is over and its host may be gone too.
    resume_seconds: float = 300


class Connection:
    """Opens one socket after another, resuming the stored session where Discord allows that."""

    def __init__(
        self, rest: Rest, progress: Progress, limits: ConnectionLimits, *, message_content: bool
    ) -> None:
        self._rest, self._progress, self._limits = rest, progress, limits
        self._message_content = message_content
        #: When the attempts began that have not yet led to a READY or RESUMED.
        self._trying_since: float | None = None
        #: The last session that Discord declared over.
        self._ended_session: str | None = None

    async def run(self, take: Callable[[Event], Awaitable[None]]) -> None:
        """Pass events to `take`. Return when Discord asks for a new socket, and raise when it is lost."""
        position, client = self._progress.position, await self._rest.client()
        # The call above has imported the library, on a thread.
        from discord.errors import ConnectionClosed
        from discord.gateway import ReconnectWebSocket

        self._trying_since = self._trying_since or time.monotonic()
        if (
            time.monotonic() - self._trying_since > self._limits.resume_seconds
            or position.session_id == self._ended_session
        ):
            position.session_id = ""
        resuming = bool(position.session_id)
        url = URL(position.resume_url if resuming else await self._identify_url())
        url = url.with_query(v=10, encoding="json", compress="zlib-stream")
        try:
            async with asyncio.timeout(_OPENING_SECONDS):
                socket = await client.ws_connect(str(url))
        except (aiohttp.ClientError, OSError) as error:
            raise PlatformError(f"cannot open Discord's socket ({type(error).__name__})") from None
        ws = GatewaySocket(
            socket,
            self._rest.token,
            _WANTED,
            message_content=self._message_content,
            before_identify=self._progress.spend_identify,
        )
        try:
            await self._read_events(ws, take)
        except (ReconnectWebSocket, ConnectionClosed, aiohttp.ClientError, ConnectionError) as error:
            code = ws.close_code
            if code in _FATAL:
                raise Misconfigured(f"Discord closed with {code}. {_FATAL[code]}") from None
            invalid = isinstance(error, ReconnectWebSocket) and not error.resume
            if invalid and self._trying_since and not resuming:
                raise Throttled(5) from None  # Discord allows one identify in that time.
            if invalid or code in _SESSION_ENDED:
                log.info("Discord ended the session, so missed messages come from history")
                self._ended_session = ws.session_id or position.session_id
            elif self._trying_since or not ws.was_closed_by_us:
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

    async def _read_events(self, ws: GatewaySocket, take: Callable[[Event], Awaitable[None]]) -> None:
        position = self._progress.position
        if not await ws.read_greeting(_OPENING_SECONDS):
            raise PlatformError("Discord's socket did not start with a greeting")
        if position.session_id:
            await ws.resume(position.session_id, position.sequence)
        else:
            await ws.identify()
        while True:
            try:
                name, data = await ws.read_event()
            except (ValueError, RecursionError) as error:
                # A new socket would be sent the same frame again.
                log.warning("Skipped a frame that cannot be read", reason=str(error)[:200])
                name, data = "", {}
            if name in ("READY", "RESUMED"):
                self._trying_since = None
            await take(Event(name, data, ws.sequence))
