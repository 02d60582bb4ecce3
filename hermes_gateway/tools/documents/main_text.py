"""Finding the part of a page that holds its article.

Unless the page marks it, Readability says where the article is.
Its own copy of it lacks whatever does not look like prose, such as lists of links and short tables,
so the whole element around what it kept is used instead.
"""

import copy
import re
from itertools import islice
from typing import Any

import lxml.etree
import lxml.html

MIN_ARTICLE_CHARS = 500
#: On larger pages, Readability takes seconds, and tens of megabytes.
MAX_ELEMENTS = 10_000
_AROUND_TAGS = ("nav", "aside", "header", "footer")
_AROUND_NAMES = re.compile(
    r"nav|menu|sidebar|header|footer|masthead|banner|cookie|consent|related|share|promo|advert|comment|contentinfo",
    re.IGNORECASE,
)


def find_article(body: Any) -> Any:
    """Return the element that holds the article, or None if the page has other content that matters."""
    marked = body.xpath(".//main | .//*[@role='main']") or body.xpath(".//article")
    article = marked[0] if len(marked) == 1 else _guess_article(body)
    if article is None or article is body:
        return None
    return article if _is_all_that_matters(article, body) else None


def _guess_article(body: Any) -> Any:
    elements = list(islice(body.iter(), MAX_ELEMENTS + 1))
    if len(elements) > MAX_ELEMENTS:
        return None
    # Importing Readability costs more than reading a page, so it is asked only if an element could qualify.
    least = _least_prose(body)
    if all(_prose_size(child) < least for child in body):
        return None
    from readability.readability import Document, Unparseable

    numbered = copy.deepcopy(body)
    for number, element in enumerate(numbered.iter()):
        element.set("data-n", str(number))
    try:
        summary = Document(lxml.html.tostring(numbered, encoding="unicode")).summary()
    except Unparseable:
        return None
    kept = [elements[int(number)] for number in re.findall(r'<\w+ [^<>]*?data-n="(\d+)"', summary)]
    if not kept:
        return None
    paths = ([*reversed(list(each.iterancestors())), each] for each in kept)
    return [step[0] for step in zip(*paths, strict=False) if len(set(step)) == 1][-1]


def text_size(element: Any) -> int:
    return _size(lxml.etree.tostring(element, method="text", encoding="unicode", with_tail=False))


def _is_all_that_matters(article: Any, body: Any) -> bool:
    if _prose_size(article) < _least_prose(body):
        return False
    outside, inner = 0.0, article
    while inner is not body:
        parent = inner.getparent()
        outside += _content_size(parent, without=inner)
        inner = parent
    return outside < text_size(article) / 4


def _least_prose(body: Any) -> float:
    # In a forum, one post looks like an article and the rest like its comments.
    return max(MIN_ARTICLE_CHARS, _prose_size(body) / 2)


def _content_size(element: Any, without: Any = None) -> float:
    """Measure the text that is not marked as surroundings. A table or a block of code counts as endless."""
    size: float = _size(element.text)
    for child in element:
        size += _size(child.tail)
        names = " ".join(child.get(name, "") for name in ("class", "id", "role"))
        if child is not without and child.tag not in _AROUND_TAGS and not _AROUND_NAMES.search(names):
            size += float("inf") if child.tag in ("table", "pre") else _content_size(child)
    return size


def _prose_size(element: Any) -> int:
    return text_size(element) - sum(map(text_size, element.iter("a")))


def _size(text: str | None) -> int:
    """Count all but white space. Splitting a large page into words would take ten times its memory."""
    return len(text) - sum(map(text.count, " \n\t\r\xa0")) if text else 0
