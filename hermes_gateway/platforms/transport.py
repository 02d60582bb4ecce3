"""Requests, sockets, files and access tokens for adapters, with every failure as a `PlatformError`.

aiohttp's own errors print URLs, and URLs hold tickets and reply addresses, so none of them gets out.
"""

import asyncio
import contextlib
import functools
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import aiohttp
import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.envelope import Upload
from hermes_gateway.models.speech.audio import Recording, measure
from hermes_gateway.platforms.errors import OutcomeUnknown, PlatformError, Refused
from hermes_gateway.system import net

log = structlog.get_logger("hermes.platforms")
T = TypeVar("T")
#: A WebSocket whose text frames arrive as bytes.
Socket = aiohttp.ClientWebSocketResponse[Literal[False]]

#: Frames that may be handled at once. Beyond that the socket is not read.
_MAX_FRAMES_AT_ONCE = 256
#: What reading a frame raises when it has the wrong shape, too deep a nesting or too large a number.
UNREADABLE = (ValueError, RecursionError, OverflowError)

#: Failures before any of a request has reached the platform.
NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)

_CALL_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=15)
FILE_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=15, sock_read=60)

_proxy_for = functools.lru_cache(maxsize=16)(net.proxy_for)


def _proxy(url: str) -> str | None:
    return _proxy_for("/".join(url.split("/", 3)[:3]))


def without_urls(text: str) -> str:
    """Shorten a platform's own words for a failure and take out their URLs, so that they can be logged."""
    return re.sub(r"https?://[!-~]+", "", text[:300])


class Answer(msgspec.Struct):
    """An HTTP response that has been read to its end."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self, shape: type[T]) -> T:
        try:
            return outside_json.decode(self.body, shape)
        except ValueError:
            raise PlatformError(f"an answer that cannot be read (HTTP {self.status})") from None


async def request(
    http: aiohttp.ClientSession,
    method: str,
    url: str,
    *,
    json: Any = None,
    limit: int = 1 << 22,
    timeout: aiohttp.ClientTimeout = _CALL_TIMEOUT,
    proxy: str | None = None,
    **options: Any,
) -> Answer:
    """Make one attempt, and read at most `limit` bytes. A 5xx status is raised, and any other returned.

    `proxy` is the environment's by default. An empty one means none.
    """
    if json is not None:
        # Raw UTF-8, since the platforms count bytes and an escaped Chinese character takes twice as many.
        options["data"] = aiohttp.BytesPayload(
            msgspec.json.encode(json), content_type="application/json; charset=utf-8"
        )
    proxy = _proxy(url) if proxy is None else proxy or None
    try:
        async with http.request(method, url, proxy=proxy, timeout=timeout, **options) as response:
            if response.status >= 500:
                raise PlatformError(f"HTTP {response.status}")
            body = await net.read_limited(response, limit if response.ok else 1 << 20)
    except aiohttp.InvalidURL:
        raise Refused("the address is not a URL") from None
    except NEVER_SENT as error:
        raise PlatformError(f"cannot connect ({type(error).__name__})") from None
    except (aiohttp.ClientError, OSError) as error:
        raise OutcomeUnknown(f"no answer ({type(error).__name__})") from None
    if body is None:
        raise Refused(f"it is larger than {limit} bytes")
    return Answer(response.status, response.headers, body)


async def download(
    http: aiohttp.ClientSession, url: str, limit: int, proxy: str | None = None
) -> bytes | None:
    """Download what a signed link leads to. Return None if the link has expired."""
    answer = await request(http, "GET", url, limit=limit, timeout=FILE_TIMEOUT, proxy=proxy)
    if answer.status not in (200, 403, 404):
        raise PlatformError(f"the download failed with HTTP {answer.status}")
    return answer.body if answer.status == 200 else None


async def read_upload(upload: Upload, limit: int) -> bytes:
    def read() -> bytes:
        if (path := Path(upload.path)).stat().st_size > limit:
            raise Refused(f"{upload.name} is larger than the {limit >> 20} MB that the platform takes")
        return path.read_bytes()

    try:
        return await asyncio.to_thread(read)
    except OSError as error:
        raise Refused(f"cannot read {upload.name}: {error.strerror}") from None


async def measure_voice(upload: Upload, limit: int) -> Recording | None:
    """Return the length and the waveform of a voice message in Ogg Opus, and None for any other file."""
    return await asyncio.to_thread(measure, await read_upload(upload, limit)) if upload.is_voice else None


class SocketLimits(msgspec.Struct, frozen=True):
    #: Seconds of silence after which a socket is pinged. With no answer in half that time it counts as dead.
    heartbeat: float = 30.0


SOCKET_LIMITS = SocketLimits()


class UpgradeRefused(PlatformError):
    """The server would not open a WebSocket. Its `headers` may say why."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(f"the socket was refused with HTTP {status}")
        self.headers = headers


@contextlib.asynccontextmanager
async def open_socket(
    http: aiohttp.ClientSession, url: str, limits: SocketLimits = SOCKET_LIMITS
) -> AsyncIterator[Socket]:
    """Open a WebSocket that notices a dead peer, and close it afterwards."""
    try:
        async with asyncio.timeout(_CALL_TIMEOUT.total):
            socket = await http.ws_connect(
                url,
                proxy=_proxy(url),
                heartbeat=limits.heartbeat,
                timeout=aiohttp.ClientWSTimeout(ws_close=0.5),
                # Otherwise aiohttp closes the socket over one byte that is not UTF-8.
                decode_text=False,
            )
    except aiohttp.WSServerHandshakeError as error:
        raise UpgradeRefused(error.status, error.headers or {}) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise PlatformError(f"cannot open the socket ({type(error).__name__})") from None
    async with socket:
        yield socket


async def handle_frames(socket: Socket, handle: Callable[[Any], Coroutine[Any, Any, None]]) -> None:
    """Start `handle` on each frame in order, until the socket closes and every frame is dealt with.

    The calls overlap, so that messages which arrive together share a commit.
    """
    room = asyncio.Semaphore(_MAX_FRAMES_AT_ONCE)

    # Nothing may raise inside the group: it would cancel the other frames, and could swallow a stop.
    async def handle_one(data: Any) -> None:
        try:
            await handle(data)
        except ConnectionError:
            pass  # An acknowledgement found the socket gone, which the loop below notices by itself.
        except PlatformError as error:
            log.warning("A frame is left for the platform to send again", error=str(error))
        except Exception:
            log.exception("A frame could not be handled, and is not acknowledged")
        finally:
            room.release()

    async with asyncio.TaskGroup() as group:
        with contextlib.suppress(ConnectionError):
            async for frame in socket:
                if frame.type is aiohttp.WSMsgType.ERROR:
                    break
                await room.acquire()
                group.create_task(handle_one(frame.data))


class TokenRejected(PlatformError):
    """The platform no longer takes this access token."""


class AccessToken:
    """An access token that all callers share. It is renewed shortly before it expires, or when rejected."""

    def __init__(self, fetch: Callable[[], Awaitable[tuple[str, float]]]) -> None:
        """`fetch` returns a token and the seconds that it has left."""
        self._fetch = fetch
        self._lock = asyncio.Lock()
        self._value = ""
        self._renew_at = 0.0

    async def use(self, call: Callable[[str], Awaitable[T]]) -> T:
        """Call with a token, and once more with a new one if that raises `TokenRejected`."""
        token = await self._get()
        try:
            return await call(token)
        except TokenRejected:
            return await call(await self._get(rejected=token))

    async def _get(self, rejected: str = "") -> str:
        async with self._lock:
            if self._value == rejected or time.monotonic() >= self._renew_at:
                try:
                    self._value, seconds = await self._fetch()
                except (OutcomeUnknown, Refused) as error:
                    # The caller's own request never left, so it is neither in doubt nor to blame.
                    raise PlatformError(f"no access token: {error}") from None
                self._renew_at = time.monotonic() + seconds * 0.9
            return self._value
