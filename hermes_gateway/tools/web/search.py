"""One search: asking the backend, tidying its results, and vouching for their URLs."""

import asyncio

from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.vouching.search_results import links_found
from hermes_gateway.tools.vouching.urls import MAX_URL_CHARS, wire_form
from hermes_gateway.tools.web import backends, keyless
from hermes_gateway.tools.web.links import as_one_word
from hermes_gateway.tools.web.service import Hit

MAX_TITLE_CHARS = 200
#: Some backends send whole paragraphs, which every later request of the conversation would pay for.
MAX_DESCRIPTION_CHARS = 600


async def search(query: str, limit: int, context: ToolContext) -> str:
    if not (query := " ".join(query.split())):
        raise ToolError("The query is empty. Give the words to search for.")
    try:
        service = backends.search_service(context.settings)
        hits = await (service.search(query, limit) if service else keyless.search(query, limit, context))
    except ToolError as error:
        backends.report(error, context)
        return result(success=False, error=str(error))
    found = _entries(hits, limit, context.settings.tool_output.max_bytes)
    urls = "\n".join(str(entry["url"]) for entry in found)
    await context.vouching.add(await asyncio.to_thread(links_found, {"query": query}, urls))
    if not found and service is None:
        return result(success=True, data={"web": []}, note=keyless.NOTHING_FOUND)
    return result(success=True, data={"web": found})


def _entries(hits: list[Hit], limit: int, max_chars: int) -> list[dict[str, str | int]]:
    """Return the first `limit` distinct web pages. Their descriptions share half of `max_chars`."""
    by_url: dict[str, Hit] = {}
    for hit in hits:
        url = as_one_word((hit.url or "").strip())
        if len(by_url) < limit and len(url) <= MAX_URL_CHARS and wire_form(url):
            by_url.setdefault(url, hit)
    room = min(MAX_DESCRIPTION_CHARS, max_chars // 2 // max(len(by_url), 1))
    return [
        {
            "title": _shortened(hit.title, MAX_TITLE_CHARS),
            "url": url,
            "description": _shortened(hit.description, room),
            "position": position,
        }
        for position, (url, hit) in enumerate(by_url.items(), 1)
    ]


def _shortened(text: str | None, limit: int) -> str:
    line = " ".join((text or "").split())
    return line if len(line) <= limit else f"{line[:limit]}…"
