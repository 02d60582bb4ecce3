"""Downloading an image for a tool, from public addresses only."""

import asyncio
import socket

import aiohttp

from hermes_gateway import __version__
from hermes_gateway.system.net import read_limited
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.policy.hosts import allowed_networks, may_connect
from hermes_gateway.tools.vouching.visit import Visit

MAX_SECONDS = 30
MAX_REDIRECTS = 10


async def download_image(url: str, limit: int, context: ToolContext) -> bytes:
    """Return at most `limit` bytes, or raise `ToolError`."""
    allowed, refused = allowed_networks(context.settings.web.allowed_addresses), []

    def checked_socket(address: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (host, *_) = address
        if not may_connect(str(host), allowed):
            refused.append(host)
            raise PermissionError(host)
        return socket.socket(family, kind, protocol)

    visit = await Visit.begin(url, context)
    try:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(socket_factory=checked_socket),
            headers={"User-Agent": f"hermes-gateway/{__version__}"},
        ) as session:
            for _ in range(MAX_REDIRECTS + 1):
                async with (
                    asyncio.timeout(MAX_SECONDS),
                    session.get(visit.url, allow_redirects=False) as response,
                ):
                    if response.status >= 400:
                        raise ToolError(f"The server answered with status {response.status}.")
                    if response.status < 300 or not (location := response.headers.get("Location")):
                        if (body := await read_limited(response, limit)) is None:
                            raise ToolError(f"The image is larger than {limit >> 20} MiB.")
                        return body
                await visit.follow(location)
    except TimeoutError:
        raise ToolError(f"The image did not arrive within {MAX_SECONDS} s.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        if refused:
            raise ToolError(
                f"{refused[-1]} is a private address. The operator can allow it under web.allowed_addresses "
                "in config.yaml."
            ) from None
        raise ToolError(f"The image could not be fetched: {type(error).__name__}: {error}") from None
    raise ToolError(f"The URL redirects more than {MAX_REDIRECTS} times.")
