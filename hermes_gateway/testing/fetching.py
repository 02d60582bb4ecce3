"""Which addresses a chat service, or its app, fetches for a message that nobody has clicked."""

import re
from html.parser import HTMLParser

from markdown_it import MarkdownIt

_URL = re.compile(r"https?://[^\s<>)]+")
_WITH_CODE = MarkdownIt("commonmark")
_WITHOUT_CODE = MarkdownIt("commonmark").disable(["backticks", "fence", "code"])


def links_in(text: str) -> list[str]:
    """Return the addresses that a service with link previews may fetch for this text."""
    return _URL.findall(text)


def images_in(markdown: str, *, knows_code: bool = True) -> list[str]:
    """Return the addresses that are loaded when this Markdown is shown, with the HTML in it."""
    page = _Page()
    html = (_WITH_CODE if knows_code else _WITHOUT_CODE).render(markdown)
    page.feed(html.replace("<![", "&lt;!["))  # The parser raises an error at that.
    return page.loaded


class _Page(HTMLParser):
    """Collects every address in a tag, except that of a link."""

    def __init__(self) -> None:
        super().__init__()
        self.loaded: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = (value or "" for name, value in attrs if name != "class" and (tag, name) != ("a", "href"))
        self.loaded += [url for value in values for url in links_in(value)]
