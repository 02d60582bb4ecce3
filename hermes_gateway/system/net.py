"""Helpers for HTTP: the shared client session, proxies, reading within a limit, and serving on a port."""

from __future__ import annotations

import contextlib
import urllib.request
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import aiohttp

from hermes_gateway import __version__

if TYPE_CHECKING:
    from aiohttp import web

#: How long an idle connection is kept. This spares most turns of a conversation a TLS handshake, and is
#: less than the 60 s after which many load balancers close an idle connection.
KEEPALIVE_SECONDS = 50


def open_session() -> aiohttp.ClientSession:
    """Return a new client session, which keeps no cookies. The gateway opens one, and its parts share it."""
    # Long polls, sockets and model streams share it, so neither connections nor total time are capped.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_SECONDS),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=15),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"hermes-gateway/{__version__}"},
    )


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for this URL, if any.

    Callers ask once and keep the answer. aiohttp's `trust_env` would look it up for every request.
    """
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get({"ws": "http", "wss": "https"}.get(parts.scheme, parts.scheme))


async def read_limited(response: aiohttp.ClientResponse, limit: int) -> bytes | None:
    """Return the response's body, or None as soon as it is known to be larger than `limit` bytes."""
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
    # The server half of aiohttp is large, and most gateways listen on no port.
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
