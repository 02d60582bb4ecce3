"""A script that prints a page's title and then its text.

The HTML comes on standard input. The arguments are its URL and the number of characters that are wanted.
"""

import contextlib
import re
import sys
from html.parser import HTMLParser
from urllib.parse import quote, urljoin

_UNSEEN = {"script", "style", "noscript", "template", "svg", "nav", "select", "title"}
_PARAGRAPHS = {"p", "pre", "blockquote", "table", "ul", "ol", "dl", "h1", "h2", "h3", "h4", "h5", "h6"}
_LINES = {"br", "div", "tr", "dt", "dd", "hr", "section", "article", "header", "footer", "figcaption"}
_LEADS = {"li": "\n- ", "td": " | ", "th": " | ", **{f"h{n}": "#" * n + " " for n in range(1, 7)}}

#: In text, each of these is taken for the end of a URL. So is a bracket that is not one of a plain pair.
_ENDS_LINK = re.compile(r'[\s<>"`\\“”‘«»…—\u200b\u3000-\u303f\uff01-\uff20]|[,;|](?=https?://)')
_PAIR = re.compile(r"\([^][()]*\)|\[[^][()]*\]")
_BRACKET = re.compile(r"[][()]")


class PageText(HTMLParser):
    """Turns HTML into text, with headings, lists and links written as in Markdown."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.title = ""
        self._url, self._link = url, ""
        self._parts = ["\n"]
        self._unseen: list[str] = []
        self._preformatted = False

    def read(self, html: str, enough: int) -> None:
        """Parse the page. This may stop once there are more than `enough` characters of text."""
        # The steps double in size, since the parser looks at an unfinished tag or script anew each time.
        done = 0
        while done < len(html):
            self.feed(html[done : (done := 2 * done + enough + 1)])
            if len(self.text()) > enough:
                return
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _UNSEEN:
            self._unseen.append(tag)
        if self._unseen:
            return
        self._break_at(tag)
        if tag in _LEADS:
            self._parts.append(_LEADS[tag])
        self._preformatted |= tag == "pre"
        if tag == "base":
            with contextlib.suppress(ValueError):
                self._url = urljoin(self._url, (dict(attrs).get("href") or "").strip())
        if tag == "a" and not (target := dict(attrs).get("href") or "#").startswith(("#", "javascript:")):
            with contextlib.suppress(ValueError):
                self._link = _as_one_word(urljoin(self._url, target.strip()))
                self._parts.append("[")

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            if tag in self._unseen:
                del self._unseen[self._unseen.index(tag) :]
            return
        self._break_at(tag)
        self._preformatted &= tag != "pre"
        if tag == "a" and self._link:
            self._parts.append(f"]({self._link})")
            self._link = ""

    def handle_data(self, data: str) -> None:
        if self._unseen == ["title"]:
            self.title += data
        elif not self._unseen:
            if not self._preformatted:
                data = re.sub(r"\s+", " ", data)
                data = data.lstrip() if self._parts[-1][-1].isspace() else data
            if data:
                self._parts.append(data)

    def _break_at(self, tag: str) -> None:
        if tag in _PARAGRAPHS:
            self._parts.append("\n\n")
        elif tag in _LINES and self._parts[-1][-1] != "\n":
            self._parts.append("\n")

    def text(self) -> str:
        lines = "".join(self._parts).split("\n")
        return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in lines)).strip()


def _as_one_word(link: str) -> str:
    """Escape whatever would end the link early for a reader of the text."""
    if _BRACKET.search(_PAIR.sub("", link)):
        link = _BRACKET.sub(lambda mark: quote(mark[0]), link)
    return _ENDS_LINK.sub(lambda mark: quote(mark[0]), link)


if __name__ == "__main__":
    page = PageText(sys.argv[1])
    page.read(sys.stdin.read(), int(sys.argv[2]))
    print(" ".join(page.title.split()), page.text(), sep="\n", end="")
