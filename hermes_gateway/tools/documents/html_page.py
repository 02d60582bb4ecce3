"""Parsing an HTML page, and choosing the part of it that is read."""

import re
import sys
from itertools import islice
from typing import Any

import lxml.etree
import lxml.html

from hermes_gateway.tools.documents.html_markdown import absolute, as_markdown
from hermes_gateway.tools.documents.main_text import MIN_ARTICLE_CHARS, find_article, text_size
from hermes_gateway.tools.documents.text import Text, joined_lines

#: The parser needs about 700 bytes of memory for each, with its text and attributes.
MAX_ELEMENTS = 80_000
_UNSEEN = ("script", "style", "template", "svg", "select", "title")
#: These only change how text looks. Highlighted code has one for each word.
_STYLES = ("span", "font", "b", "strong", "i", "em", "u")
#: lxml refuses to store control characters.
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
#: Browsers go on after the closing tags, and the parser does not. The rest are control characters too.
#: Each pattern starts with fixed bytes, which makes it many times faster than one for all.
_UNPARSED = (
    rb"</(?i:body|html)\s*>",
    rb"\xef\xbf[\xbe\xbf]",
    rb"&#(?i:0*(?:[1-8]|1[124-9]|2\d|3[01]|6553[45])(?!\d)|x0*(?:[1-8bcef]|1[\da-f]|fff[ef])(?![\da-f]));?",
)
_MAIN_TEXT_ONLY = "This is the main text. For menus, comments and the like too, pass full=true."
_NEEDS_SCRIPTS = "The page has almost no text without JavaScript. Use a browser, or another source."


def read_html(markup: bytes, url: str, full: bool) -> Text:
    """`markup` is in UTF-8."""
    # The parser nests up to 2048 elements, and the search for the article recurses through them.
    sys.setrecursionlimit(10_000)
    notes = []
    if surplus := next(islice(re.finditer(rb"<[a-zA-Z]", markup), MAX_ELEMENTS, None), None):
        markup = markup[: surplus.start()]
        notes.append("The page is so large that only its first part was read.")
    root = _parsed(markup)
    title = " ".join(root.xpath("string((//title[not(ancestor::svg)])[1])").split())
    base = absolute(url, root.xpath("string(//base/@href)")) or url
    has_scripts = root.find(".//script") is not None
    lxml.etree.strip_elements(root, *_UNSEEN, with_tail=False)
    lxml.etree.strip_tags(root, *_STYLES)
    # After an unknown tag in the head, the parser may leave the page's text there.
    lxml.etree.strip_tags(root, "head", "body")
    root.tag = "div"
    whole_size = text_size(root)
    part = root if full else _main_part(root, whole_size)
    if not full and text_size(part) < whole_size - 200:
        notes.append(_MAIN_TEXT_ONLY)
    if has_scripts and whole_size < 100:
        notes.append(_NEEDS_SCRIPTS)
    text = joined_lines([as_markdown(part, base)], is_page=True)
    return Text(text.content, title, " ".join([*notes, text.note]).strip())


def _parsed(markup: bytes) -> Any:
    markup = markup.translate(bytes.maketrans(_CONTROLS, b" " * len(_CONTROLS)))
    for pattern in _UNPARSED:
        markup = re.sub(pattern, b" ", markup)
    parser = lxml.html.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True, collect_ids=False
    )
    # This spares a look-up in Python for each element that is visited.
    parser.set_element_class_lookup(lxml.etree.ElementDefaultClassLookup(lxml.html.HtmlElement))
    # The parser refuses a page with no element.
    return lxml.html.document_fromstring(markup + b"<p>", parser)


def _main_part(root: Any, size: int) -> Any:
    if size > MIN_ARTICLE_CHARS and (article := find_article(root)) is not None:
        if article.find(".//h1") is None and (headings := article.xpath("preceding::h1")):
            headings[-1].tail, article.text = article.text, None
            article.insert(0, headings[-1])
        return article
    # On a page that is a table of contents, the navigation is the content.
    menus = root.xpath(".//nav[not(ancestor::nav or ancestor::main or ancestor::article)]")
    if sum(map(text_size, menus)) < size / 2:
        for menu in menus:
            menu.drop_tree()
    return root
