"""The `web_extract` tool. Its workings are in tools/web/, which is loaded at the first call."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct

from hermes_gateway.tools.base import Tool, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.policy.hosts import Networks, allowed_networks

MAX_URLS = 5
#: Whatever the settings say, a result stays below the size at which every tool's is cut.
MAX_CHARS = 150_000


class Call(Struct):
    urls: Annotated[list[str], Meta(min_length=1, max_length=100)] | str
    char_limit: Annotated[int, Meta(ge=0)] = 0
    offset: Annotated[int, Meta(ge=0)] = 0
    full: bool = False


async def run(allowed: Networks, call: Call, context: ToolContext) -> str:
    from hermes_gateway.tools.web.extract import extract

    urls = [call.urls] if isinstance(call.urls, str) else call.urls
    urls, surplus = urls[:MAX_URLS], urls[MAX_URLS:]
    usual = context.settings.web.extract_char_limit
    shared = min(max(context.settings.tool_output.max_bytes, usual), MAX_CHARS)
    limit = max(min(call.char_limit or usual, shared // len(urls)), 1)

    async def entry(url: str) -> dict[str, Any]:
        try:
            return await extract(url, call.offset, limit, call.full, allowed, context)
        except ToolError as error:
            return {"url": url, "error": str(error)}

    pages = await asyncio.gather(*map(entry, urls))
    pages += (
        {"url": url, "error": f"A call reads {MAX_URLS} pages. Call again for this one."} for url in surplus
    )
    return result(results=pages, error=pages[0]["error"] if all("error" in page for page in pages) else None)


def web_extract_tool(allowed_addresses: Iterable[str] = ()) -> Tool:
    return define_tool(
        "web_extract",
        "Read up to 5 web pages or PDFs as text. To read on, pass a page's next_offset as offset.",
        toolset="web",
        arguments=Call,
        run=partial(run, allowed_networks(allowed_addresses)),
    )
