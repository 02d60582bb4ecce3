"""The links that a web search by an MCP or plugin tool has found, which may be fetched unasked.

Other such tools may only read back what the model wrote, so a web search has to be known by its name.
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
    found = []
    for mention in mentions(_unescaped(result)):
        url = wire_form(trimmed(mention))
        if url and url.raw_host not in with_paths and not (url.raw_host in names and is_front_page(url)):
            found.append(mention)
    return "\n".join(found)


def _unescaped(json_text: str) -> str:
    """Return the text with JSON's line breaks as spaces, so that they do not touch the next word."""
    return re.sub(r"\\+[nrt]", " ", json_text)
