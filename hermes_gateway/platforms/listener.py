"""Receiving on a port of the gateway's own, which strangers may reach."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError

from hermes_gateway.platforms.errors import PlatformError
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.system import net
from hermes_gateway.system.health import Direction

log = structlog.get_logger("hermes.platforms")


async def listen_on(
    host: str, port: int, route: web.RouteDef, receiving: Direction, prefix: str, max_body: int = 1 << 20
) -> None:
    """Serve the route until cancelled, and mark `receiving` as working once the port is open."""
    async with listening(host, port, route, prefix, max_body):
        receiving.succeeded()
        await asyncio.Event().wait()


@contextlib.asynccontextmanager
async def listening(
    host: str, port: int, route: web.RouteDef, prefix: str, max_body: int = 1 << 20
) -> AsyncIterator[None]:
    """Serve the route inside the block. An error names the variables `<prefix>_HOST` and `<prefix>_PORT`."""

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await route.handler(request)
        except web.RequestPayloadError:
            raise web.HTTPBadRequest from None

    logging.getLogger("aiohttp.server").addFilter(_unless_malformed)
    try:
        async with net.serve(host, port, [web.route(route.method, route.path, handle)], max_body):
            yield
    except OSError as error:
        raise PlatformError(
            f"cannot listen on {host}:{port} ({error.strerror}). Check {prefix}_HOST and {prefix}_PORT."
        ) from None


_malformed = LogThrottle()


def _unless_malformed(record: logging.LogRecord) -> bool:
    """Drop aiohttp's traceback for a request that it cannot parse, which would hold pieces of the request."""
    if not (
        record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError)
    ):
        return True
    if _malformed.add():
        log.warning("Refused a request that is not valid HTTP", refused_so_far=_malformed.count)
    return False
