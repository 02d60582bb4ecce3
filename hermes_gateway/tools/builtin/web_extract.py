"""The `web_extract` tool: pages as text, from public addresses only.

The address is checked as each socket is made. That covers redirects, odd spellings of a host and
names whose answer changes between look-ups, and it is why no proxy is used.
"""

import asyncio
import socket
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import aiohttp
from msgspec import Meta, Struct

from hermes_gateway import __version__
from hermes_gateway.system.net import read_limited
from hermes_gateway.tools.base import Tool, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.policy.hosts import Networks, allowed_networks, may_connect
from hermes_gateway.tools.program import Program, python_argv

if TYPE_CHECKING:
    from hermes_gateway.tools.vouching.visit import Visit

MAX_PAGE_BYTES = 5 << 20
MAX_SECONDS = 30
MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)


class Call(Struct):
    urls: Annotated[list[str], Meta(min_length=1, max_length=5)] | str


async def run(allowed: Networks, call: Call, context: ToolContext) -> str:
    urls = [call.urls] if isinstance(call.urls, str) else call.urls
    max_chars = context.settings.tool_output.max_bytes // len(urls)

    async def extract(url: str) -> dict[str, Any]:
        try:
            title, text = await _page(url, allowed, max_chars, context)
        except ToolError as error:
            return {"url": url, "error": str(error)}
        return {"url": url, "title": title, "content": text[:max_chars], "truncated": len(text) > max_chars}

    pages = await asyncio.gather(*map(extract, urls))
    return result(results=pages, error=pages[0]["error"] if all("error" in page for page in pages) else None)


async def _page(url: str, allowed: Networks, max_chars: int, context: ToolContext) -> tuple[str, str]:
    """Return the page's title and its text, which may be cut anywhere past `max_chars`."""
    # Its patterns take a while to compile, which a gateway that fetches nothing is spared.
    from hermes_gateway.tools.vouching.visit import Visit

    visit = await Visit.begin(url, context)
    response, text = await _fetch(visit, allowed)
    title = ""
    if "html" in response.content_type:
        # A crafted page can keep the parser busy for minutes, so it runs in a process that can be killed.
        argv = python_argv(str(Path(__file__).with_name("page_text.py")), str(response.url), str(max_chars))
        program = Program(argv, stdin=text.encode(errors="replace"))
        finished = await context.executor.start(program).wait(MAX_SECONDS)
        if finished.code:
            raise ToolError("The page's HTML could not be read.")
        title, _, text = finished.stdout.partition("\n")
    await visit.vouch_for_links(text[:max_chars])
    return title[:300], text


async def _fetch(visit: "Visit", allowed: Networks) -> tuple[aiohttp.ClientResponse, str]:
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
        ) as session:
            for _ in range(MAX_REDIRECTS + 1):
                began = time.monotonic()
                async with (
                    asyncio.timeout(seconds_left),
                    session.get(visit.url, allow_redirects=False) as response,
                ):
                    location = response.headers.get("Location")
                    if not (location and response.status in _REDIRECTS):
                        return response, await _text_of(response)
                seconds_left -= time.monotonic() - began
                await visit.follow(location)
    except TimeoutError:
        raise ToolError(f"The page did not arrive within {MAX_SECONDS} s.") from None
    except (aiohttp.ClientError, OSError, ValueError, LookupError) as error:
        if refused:
            raise ToolError(
                f"{refused[-1]} is a private address. The operator can allow it under web.allowed_addresses "
                "in config.yaml."
            ) from None
        raise ToolError(f"The page could not be fetched: {type(error).__name__}: {error}") from None
    raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")


async def _text_of(response: aiohttp.ClientResponse) -> str:
    kind = response.content_type
    if response.status >= 400:
        raise ToolError(f"The server answered with status {response.status}.")
    if not kind.startswith("text/") and not kind.endswith(("json", "xml", "yaml", "javascript")):
        raise ToolError(f"The page is {kind}, not text.")
    if (body := await read_limited(response, MAX_PAGE_BYTES)) is None:
        raise ToolError("The page is larger than 5 MiB.")
    return body.decode(response.charset or "utf-8", errors="replace")


def web_extract_tool(allowed_addresses: Iterable[str] = ()) -> Tool:
    return define_tool(
        "web_extract",
        "Fetch up to 5 web pages as text.",
        toolset="web",
        arguments=Call,
        run=partial(run, allowed_networks(allowed_addresses)),
    )
