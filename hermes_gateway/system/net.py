"""The one HTTP client session, and the one way to listen on a port."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

import aiohttp

from hermes_gateway import __version__

if TYPE_CHECKING:
    from aiohttp import web

#: Long enough to spare most turns of a conversation their TLS handshakes, and short of the 60 s
#: at which many load balancers close an idle connection.
KEEP_SECONDS = 50


def open_session() -> aiohttp.ClientSession:
    # Long polls, sockets and model streams share it, so neither connections nor total time are capped.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_SECONDS),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=15),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"hermes-gateway/{__version__}"},
    )


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for this URL. Ask once: `trust_env` would ask per request."""
    import urllib.request
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get({"ws": "http", "wss": "https"}.get(parts.scheme, parts.scheme))


async def read_limited(response: aiohttp.ClientResponse, limit: int) -> bytes | None:
    """The body, or None as soon as it is known to be larger than `limit` bytes."""
    if (response.content_length or 0) > limit:
        return None
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


@contextlib.asynccontextmanager
async def serve(
    host: str, port: int, routes: Iterable[web.AbstractRouteDef], max_body: int = 1 << 20
) -> AsyncIterator[int]:
    """Listen until the block ends. Yields the port, which the system picks when `port` is 0."""
    from aiohttp import web

    app = web.Application(client_max_size=max_body)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
