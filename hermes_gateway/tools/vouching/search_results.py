"""The links that a web search has found, which may be fetched unasked.

An MCP or plugin tool may only read back what the model wrote, so its web search has to be known by its name.
"""

import re
from urllib.parse import unquote

import msgspec

from hermes_gateway.tools.base import Arguments
from hermes_gateway.tools.vouching.urls import (
    is_bare_name,
    is_front_page,
    mentions,
    trimmed,
    wire_form,
    with_scheme,
)

_ENGINES = {"web", "bing", "brave", "ddg", "ddgs", "duckduckgo", "exa", "firecrawl", "kagi", "searxng"}
_ENGINES |= {"serpapi", "serper", "tavily"}
_QUERY = ("q", "query")


def is_web_search(tool_name: str) -> bool:
    """Whether the name says so, as `web_search` and `mcp__tavily__search` do, and `search_files` does not."""
    words = set(re.split(r"[^a-z]+", tool_name.lower()))
    return "websearch" in words or ("search" in words and not words.isdisjoint(_ENGINES))


def links_found(arguments: Arguments, result: str) -> str:
    """Return the result's links, one to a line, without any that may be an echo of the query."""
    # A bare name, as in `site:python.org`, can come back as its front page. A URL can come back in any form.
    names: set[str | None] = set()
    with_paths: set[str | None] = set()
    for mention in mentions(_unescaped(unquote(msgspec.json.encode(arguments).decode()))):
        if url := wire_form(with_scheme(trimmed(mention))):
            (names if is_bare_name(mention) else with_paths).add(url.raw_host)
    queries = {
        _words(value) for name, value in arguments.items() if name in _QUERY and isinstance(value, str)
    } - {()}
    found = []
    for mention in mentions(_unescaped(result)):
        url = wire_form(trimmed(mention))
        if not url or url.raw_host in with_paths or (url.raw_host in names and is_front_page(url)):
            continue
        # Some engines offer a link that runs the same search on another site.
        if queries.isdisjoint(map(_words, url.query.values())):
            found.append(mention)
    return "\n".join(found)


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


def _unescaped(json_text: str) -> str:
    """Return the text with JSON's line breaks as spaces, so that they do not touch the next word."""
    return re.sub(r"\\+[nrt]", " ", json_text)
