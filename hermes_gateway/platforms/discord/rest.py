"""Single attempts at Discord's REST API, paced by the buckets that discord.py learns."""

from __future__ import annotations

import asyncio
import email.utils
import time
from typing import TYPE_CHECKING, Any, NamedTuple

import aiohttp
import msgspec

from hermes_gateway import outside_json
from hermes_gateway.platforms import transport
from hermes_gateway.platforms.base import Host
from hermes_gateway.platforms.content import Json
from hermes_gateway.platforms.discord import library
from hermes_gateway.platforms.errors import (
    Misconfigured,
    OutcomeUnknown,
    PlatformError,
    Refused,
    TextRefused,
    Throttled,
)
from hermes_gateway.system import net
from hermes_gateway.system.tasks import TaskSet

if TYPE_CHECKING:
    from discord.http import HTTPClient, Route

BAD_TOKEN = (
    "Discord refuses the bot's token. Get a new one on the Bot page of the Developer Portal, "
    "set DISCORD_BOT_TOKEN in .env, and restart."
)
#: The codes of a text that a server's AutoMod, or the filter for harmful links, has blocked.
_BLOCKED = (200000, 240000)
_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=15, sock_read=30)


class File(NamedTuple):
    """A message's attachment."""

    name: str
    content: bytes
    #: With None, the name's ending decides.
    type: str | None = None


class ApiError(Refused):
    """Discord refused a request with this error code."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"Discord answered: {message} (code {code})")
        self.code = code


class _ErrorBody(msgspec.Struct):
    message: str
    code: int = 0
    retry_after: float = 1.0
    is_global: bool = msgspec.field(name="global", default=False)


class Rest:
    """Calls Discord's REST API, and raises every failure as a `PlatformError`."""

    def __init__(self, host: Host, token: str, base_url: str, proxy: str) -> None:
        self._host, self.token, self._base_url = host, token, base_url
        self.proxy = proxy or net.proxy_for(base_url)
        self._client: HTTPClient | None = None
        self._loading = asyncio.Lock()
        self._paused_until = 0.0
        #: Discord's time less the monotonic clock, while ours is wrong.
        self._clock_offset: float | None = None
        self._requests = TaskSet()

    def now(self) -> float:
        """Return the time by Discord's clock, from which its ids come. Our own clock may be wrong."""
        return time.time() if self._clock_offset is None else time.monotonic() + self._clock_offset

    async def client(self) -> HTTPClient:
        async with self._loading:
            if self._client is None:
                self._client = await library.http_client(self.token, self._host.http, self.proxy)
            return self._client

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        file: File | None = None,
        query: Json | None = None,
        **ids: str,
    ) -> Any:
        """Make one attempt. `ids` fill the path: `channel_id`, `guild_id` or `webhook_id` pick the bucket."""
        client = self._client or await self.client()
        from discord.http import Route

        wait = self._paused_until - time.monotonic()
        if wait > 0 and not path.startswith("/interactions/"):
            raise Throttled(wait)
        route = Route(method, path, metadata=None, **ids)
        route.url = self._base_url + route.url.removeprefix(Route.BASE)
        options: Json = {"params": query, "timeout": _TIMEOUT}
        if file:
            options["form"] = [
                {"name": "payload_json", "value": msgspec.json.encode(body).decode()},
                {"name": "files[0]", "filename": file.name, "value": file.content, "content_type": file.type},
            ]
        elif body is not None:
            options["json"] = body
        try:
            return await self._request(client, route, options)
        except transport.NEVER_SENT as error:
            raise PlatformError(f"cannot connect to Discord ({type(error).__name__})") from None
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise OutcomeUnknown(f"no answer from Discord ({type(error).__name__})") from None

    async def call_when_allowed(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        """Like `call`, but waits out a rate limit. It is for requests that no outbox would repeat."""
        while True:
            try:
                return await self.call(method, path, body, **options)
            except Throttled as throttled:
                await asyncio.sleep(throttled.seconds)

    async def close(self) -> None:
        await self._requests.close()

    async def _request(self, client: HTTPClient, route: Route, options: Json) -> Any:
        """discord.py keeps the answer that empties a bucket until it refills, so we take it as it arrives."""
        answer = asyncio.get_running_loop().create_future()

        async def arrived(response: aiohttp.ClientResponse) -> None:
            await self._check(response)
            body = await response.read()
            if not answer.done():
                answer.set_result(outside_json.decode(body) if body else None)

        async def send() -> None:
            try:
                await client.request(route, raise_for_status=arrived, **options)
            except Exception as error:
                if not answer.done():
                    answer.set_exception(error)

        request = self._requests.start(send())
        request.add_done_callback(lambda _: answer.cancel())
        try:
            return await answer
        except asyncio.CancelledError:
            request.cancel()
            raise

    async def _check(self, response: aiohttp.ClientResponse) -> None:
        """Raise for a failure before discord.py sees it, which would retry for half a minute unseen."""
        status = response.status
        if date := email.utils.parsedate_tz(response.headers.get("Date")):
            theirs = email.utils.mktime_tz(date)
            # The header has whole seconds, so ours is the better clock for as long as the two agree.
            self._clock_offset = theirs - time.monotonic() if abs(theirs - time.time()) > 5 else None
        if status < 300 and (status == 204 or response.content_type == "application/json"):
            return
        try:
            error = outside_json.decode(await response.read(), _ErrorBody)
        except msgspec.DecodeError:
            error = None
        finally:
            response.release()
        if status == 429:
            # One that is not JSON is Cloudflare's ban of this whole address.
            header = response.headers.get("Retry-After", "")
            wait = error.retry_after if error else float(header) if header.isdecimal() else 60.0
            if error is None or error.is_global:
                self._paused_until = time.monotonic() + wait
            raise Throttled(wait)
        if status == 401:
            raise Misconfigured(BAD_TOKEN)
        if status == 413:
            raise Refused("the file is too large for Discord")
        if error and error.code in _BLOCKED:
            raise TextRefused(f"Discord answered: {error.message}")
        if error and status < 500:
            raise ApiError(error.code, error.message)
        raise PlatformError(f"HTTP {status} ({response.content_type}) instead of an answer from Discord")
