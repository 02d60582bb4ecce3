"""Downloading a URL for a tool, from public addresses only.

The address is checked as each socket is made. That covers redirects, odd spellings of a host and
names whose answer changes between look-ups, and it is why no proxy is used.
"""

import asyncio
import io
import socket
import time
from collections.abc import Callable
from typing import BinaryIO

import aiohttp
from msgspec import Struct

from hermes_gateway import __version__
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.policy.hosts import Networks, may_connect
from hermes_gateway.tools.vouching.visit import Visit

MAX_SECONDS = 30
MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)


class Fetched(Struct, frozen=True):
    file: BinaryIO
    content_type: str
    #: As the header names it, or an empty string.
    charset: str
    #: The name that the server offers for saving it, or else the last part of the URL.
    name: str

    @property
    def body(self) -> bytes:
        self.file.seek(0)
        return self.file.read()


async def fetch(
    visit: Visit, allowed: Networks, limit_for: Callable[[str], int], into: BinaryIO | None = None
) -> Fetched:
    """Follow the visit to its end, and return what is there. Raises `ToolError`.

    `limit_for` returns the most bytes that a content type may have, or raises to refuse the type.
    The body is written to the file `into`, or else kept in memory.
    """
    refused = []

    def checked_socket(address: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (host, *_) = address
        if not may_connect(str(host), allowed):
            refused.append(host)
            raise PermissionError(host)
        return socket.socket(family, kind, protocol)

    # A question about a redirect may take minutes, so only the requests count against the time.
    seconds_left = float(MAX_SECONDS)
    try:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(socket_factory=checked_socket),
            headers={"User-Agent": f"hermes-gateway/{__version__}"},
            # Some large sites send a security policy that is longer than the default of 8 KiB.
            max_field_size=1 << 16,
        ) as session:
            for _ in range(MAX_REDIRECTS + 1):
                began = time.monotonic()
                async with (
                    asyncio.timeout(seconds_left),
                    session.get(visit.url, allow_redirects=False) as response,
                ):
                    location = response.headers.get("Location")
                    if not (location and response.status in _REDIRECTS):
                        return await _read(response, limit_for, into or io.BytesIO())
                seconds_left -= time.monotonic() - began
                await visit.follow(location)
    except TimeoutError:
        raise ToolError(f"The page did not arrive within {MAX_SECONDS} s. Try again later.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        if refused:
            raise ToolError(
                f"{refused[-1]} is a private address. The operator can allow it under web.allowed_addresses "
                "in config.yaml."
            ) from None
        raise ToolError(f"The page could not be fetched: {type(error).__name__}: {error}") from None
    raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")


async def _read(response: aiohttp.ClientResponse, limit_for: Callable[[str], int], file: BinaryIO) -> Fetched:
    if (status := response.status) >= 400:
        if status in (401, 403):
            cure = "It needs a login, or refuses programs. Try a browser, or another source."
        else:
            cure = (
                "Try again later." if status == 429 or status >= 500 else "Check the URL, or search for it."
            )
        raise ToolError(f"The server answered with status {status}. {cure}")
    limit = limit_for(response.content_type)
    too_large = ToolError(f"It is larger than {limit >> 20} MiB. Download it with a command instead.")
    if (response.content_length or 0) > limit:
        raise too_large
    async for chunk in response.content.iter_any():
        file.write(chunk)
        if file.tell() > limit:
            raise too_large
    file.flush()
    offered = response.content_disposition and response.content_disposition.filename
    return Fetched(file, response.content_type, response.charset or "", offered or response.url.name)
