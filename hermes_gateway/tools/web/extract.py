"""Reading one page: getting its text, cutting out the part that was asked for, and vouching for its links."""

import os
import re
import tempfile
from typing import Any

from msgspec import Struct
from yarl import URL

from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.documents import charsets
from hermes_gateway.tools.documents.cache import TextCache
from hermes_gateway.tools.documents.conversion import SMALL_PAGE_BYTES, convert
from hermes_gateway.tools.documents.formats import HEAD_BYTES, is_document
from hermes_gateway.tools.documents.text import Text
from hermes_gateway.tools.files import explained
from hermes_gateway.tools.policy.hosts import Networks
from hermes_gateway.tools.vouching.urls import MAX_URL_CHARS
from hermes_gateway.tools.vouching.visit import Visit
from hermes_gateway.tools.web import backends
from hermes_gateway.tools.web.fetch import Fetched, fetch
from hermes_gateway.tools.web.public_urls import is_public

MAX_PAGE_BYTES = 5 << 20
MAX_DOCUMENT_BYTES = 20 << 20
_NOT_TEXT = "The page is {}, not text or a document."
_STARTS_AS_HTML = re.compile(rb"\s*<(?:!doctype html|html)", re.IGNORECASE)
#: No URL has one of these in it.
_BETWEEN_URLS = ' \n\t"<>'


class _Reading(Struct, frozen=True):
    text: Text
    full: bool
    #: When the page was fetched, its host had been sent nothing of the model's making.
    vouches: bool


_pages: TextCache[_Reading] = TextCache()


async def extract(
    url: str, offset: int, limit: int, full: bool, allowed: Networks, context: ToolContext
) -> dict[str, Any]:
    """Return the entry for one URL in the tool's result. Raises `ToolError`."""
    visit = await Visit.begin(url, context)
    key = (context.session_id, str(visit.url))
    # The start of a page is always fetched anew, since it may be read to see what has changed.
    reading = _pages.get(key) if offset else None
    # An offset counts in the text that was last returned, even if the model forgets to repeat `full`.
    if reading is None or (full and not reading.full):
        text = await _text_at(visit, full, allowed, context)
        reading = _Reading(text, full, not visit.may_repeat_the_model())
        _pages.put(key, reading, reading.text.content)
    text, content = reading.text, reading.text.content
    if offset > len(content):
        raise ToolError(f"The page has only {len(content)} characters. Give a smaller offset.")
    end = end_of_part(content, offset, limit)
    if reading.vouches:
        await context.vouching.add(with_whole_urls(content, offset, end))
    entry = {
        "url": url,
        "title": text.title[:300],
        "content": content[offset:end],
        "truncated": end < len(content),
    }
    if end < len(content):
        entry |= {"next_offset": end, "total_chars": len(content)}
    return entry | ({"note": text.note} if text.note else {})


def end_of_part(text: str, start: int, limit: int) -> int:
    """Return where a part of at most `limit` characters ends: after a line or a word, if one is near."""
    end = start + limit
    if end >= len(text):
        return len(text)
    earliest = end - limit // 5
    return text.rfind("\n", earliest, end) + 1 or text.rfind(" ", earliest, end) + 1 or end


def with_whole_urls(text: str, start: int, end: int) -> str:
    """Return the part, widened so that it cuts no URL.

    The model chooses where a part starts and ends. Half of a URL would therefore be of its own making.
    """
    before, after = text[max(start - MAX_URL_CHARS, 0) : start], text[end : end + MAX_URL_CHARS]
    part = before + text[start:end] + after
    # Where a word is too long to be a URL, the cut moves inwards and leaves it out.
    gaps = [gap.start() for gap in re.finditer(f"[{_BETWEEN_URLS}]", part)]
    if start <= MAX_URL_CHARS:
        gaps.insert(0, 0)
    if end + MAX_URL_CHARS >= len(text):
        gaps.append(len(part))
    if not gaps:
        return ""
    first = max((gap for gap in gaps if gap <= len(before)), default=gaps[0])
    last = min((gap for gap in gaps if gap >= len(part) - len(after)), default=gaps[-1])
    return part[first:last]


async def _text_at(visit: Visit, full: bool, allowed: Networks, context: ToolContext) -> Text:
    service = backends.reading_service(context.settings)
    # A service follows redirects unseen, so it gets no URL whose redirects would have to be judged.
    if service and not visit.may_repeat_the_model() and await is_public(visit.url, allowed):
        try:
            return await service.read(str(visit.url), full)
        except ToolError as error:
            backends.report(error, context)
            raise
    # Any number of downloads may be waiting for a worker. They wait on disk, and /tmp is often memory.
    folder = context.settings.home.root / "cache" / "web"
    with explained(str(folder)):
        folder.mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    with file:
        return await _text_of(await fetch(visit, allowed, _limit_for, file), visit.url, full, context)


def _limit_for(content_type: str) -> int:
    if content_type.startswith("text/") or content_type.endswith(("json", "xml", "yaml", "javascript")):
        return MAX_PAGE_BYTES
    if content_type.startswith(("image/", "audio/", "video/", "font/")):
        raise ToolError(_NOT_TEXT.format(content_type))
    return MAX_DOCUMENT_BYTES


async def _text_of(page: Fetched, url: URL, full: bool, context: ToolContext) -> Text:
    kind, head = page.content_type, os.pread(page.file.fileno(), HEAD_BYTES, 0)
    # A URL's name may be that of a script, which says nothing of what it sends.
    if is_document(head, page.name) or is_document(head, ""):
        return await convert(page.file, context, "document")
    if b"\0" in head and not kind.startswith("text/") and not head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ToolError(_NOT_TEXT.format(kind))
    if "html" in kind or (kind == "application/octet-stream" and _STARTS_AS_HTML.match(head)):
        return await convert(page.file, context, "page" if full else "article", page.charset, str(url))
    is_markup = kind.endswith("xml")
    # A large text waits its turn for a worker too, so that few are in memory at once.
    is_small = page.file.tell() <= SMALL_PAGE_BYTES
    if is_small and (content := charsets.decode(page.body, page.charset, is_markup)) is not None:
        return Text(content)
    return await convert(page.file, context, "xml" if is_markup else "text", page.charset)
