"""The `web_search` tool. Its workings are in tools/web/, which is loaded at the first call."""

from typing import Annotated

from msgspec import Meta, Struct

from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.definition import define_tool

MAX_RESULTS = 100


class Call(Struct):
    query: Annotated[str, Meta(max_length=2000)]
    limit: int = 5


async def run(call: Call, context: ToolContext) -> str:
    from hermes_gateway.tools.web.search import search

    return await search(call.query, min(max(call.limit, 1), MAX_RESULTS), context)


TOOL = define_tool(
    "web_search",
    "Search the web. Gives limit (5) titles, URLs and snippets.",
    toolset="web",
    arguments=Call,
    run=run,
)
