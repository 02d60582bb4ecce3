"""Having html-to-markdown write a parsed page as Markdown, with every link absolute."""

import contextlib
import re
from functools import cache, partial
from typing import Any
from urllib.parse import unquote, urljoin

import lxml.etree
import lxml.html
from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

from hermes_gateway.tools.web.links import as_one_word

_OPTIONS = ConversionOptions(
    # The part to read is already chosen, so the library must leave out nothing more.
    preprocessing=PreprocessingOptions(enabled=False),
    hidden_content="all",
    extract_metadata=False,
    compact_tables=True,
    bullets="-",
    autolinks=False,
    sup_symbol="<sup>",
    preserve_links_in_pre=True,
    include_blockquote_citations=False,
)
#: Both libraries escape a link's letters outside ASCII. That spoils a host's name, and makes a path
#: unreadable and several times as long.
_LINK = re.compile(r"\]\(https?://[^\s)]*")
_ESCAPED_BYTES = re.compile(r"(?:%[89A-F][0-9A-F])+")


def as_markdown(part: Any, base: str) -> str:
    """Return the element's content as Markdown. The element is changed on the way."""
    _rewrite_tables(part)
    _rewrite_links(part, base)
    markup = lxml.html.tostring(part, encoding="unicode", with_tail=False)
    text = convert(markup, _OPTIONS).content or ""
    return _LINK.sub(lambda link: _ESCAPED_BYTES.sub(_as_letters, link[0]), text).strip()


def _as_letters(escaped: re.Match[str]) -> str:
    """Return the letters, unless the bytes are in another character set or would be invisible."""
    letters = unquote(escaped[0], errors="surrogateescape")
    return as_one_word(letters) if letters.isprintable() else escaped[0]


def absolute(base: str, target: str) -> str:
    """Return the link in full, or an empty string for one that leads to no other place."""
    target = target.strip()
    if target and not target.lower().startswith(("#", "javascript:", "data:")):
        with contextlib.suppress(ValueError):
            return as_one_word(urljoin(base, target))
    return ""


def _rewrite_tables(part: Any) -> None:
    for table in part.xpath("descendant-or-self::table[@role='presentation' or .//table or .//h1 or .//h2]"):
        # It only lays the page out, and a cell in Markdown would put all of its text on one line.
        for each in (table, *table.xpath("./tr | ./tr/td | ./tbody/tr | ./tbody/tr/td")):
            each.tag = "div"
    # The library may write a table that has no header as a list, which loses its columns.
    for cell in part.xpath("descendant-or-self::table[not(.//th)]/descendant::td[1]"):
        cell.tag = "th"


def _rewrite_links(part: Any, base: str) -> None:
    """Make each link and picture absolute, or else plain text."""
    resolve = cache(partial(absolute, base))
    for element in part.iter("a", "img", "iframe", "frame"):
        # An index has thousands of links that differ only in their fragments.
        page, mark, fragment = element.get("href" if element.tag == "a" else "src", "").strip().partition("#")
        link = resolve(page) and as_one_word(resolve(page) + mark + fragment)
        words = " ".join(element.get("alt", "").split())
        element.attrib.clear()
        if element.tag == "img":
            # A picture with no description is mostly decoration.
            if link and words and next(element.iterancestors("a"), None) is None:
                element.attrib.update({"src": link, "alt": words})
            else:
                element.tag, element.text = "span", words
        elif link:
            if element.tag != "a":
                element.tag, element.text, element.tail = "a", "Frame", f" {element.tail or ''}"
            element.set("href", link)
        else:
            element.tag = "span"
            # Manuals put such a link to itself after each heading.
            if element.text in ("¶", "#"):
                element.text = None
    # The library would link to a player's file, which no reader here can use.
    lxml.etree.strip_tags(part, "span", "audio", "video")
