"""Finding the part of a page that holds its article.

Readability says where the article is. Its own copy of it lacks whatever does not look like prose, such as
lists of links and short tables, so the whole element around what it kept is used instead.
"""

import copy
import re
from typing import Any

import lxml.html

MIN_ARTICLE_CHARS = 500
#: On larger pages, Readability takes seconds.
MAX_ELEMENTS = 20_000
_AROUND_TAGS = ("nav", "aside", "header", "footer")
_AROUND_NAMES = re.compile(
    r"nav|menu|sidebar|header|footer|masthead|banner|cookie|consent|related|share|promo|advert|comment|contentinfo",
    re.IGNORECASE,
)


def find_article(body: Any) -> Any:
    """Return the element that holds the article, or None if the page has other content that matters."""
    elements = list(body.iter())
    if len(elements) > MAX_ELEMENTS:
        return None
    # Short pages are spared this import.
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
    article = [step[0] for step in zip(*paths, strict=False) if len(set(step)) == 1][-1]
    # The page's own word for where its content is counts too.
    article = next(iter(article.xpath("ancestor::main | ancestor::*[@role='main']")), article)
    return article if article is not body and _is_all_that_matters(article, body) else None


def text_size(element: Any) -> int:
    return _size(element.text_content())


def _is_all_that_matters(article: Any, body: Any) -> bool:
    # In a forum, one post looks like an article and the rest like its comments.
    if _prose_size(article) < max(MIN_ARTICLE_CHARS, _prose_size(body) / 2):
        return False
    outside, inner = 0.0, article
    while inner is not body:
        parent = inner.getparent()
        outside += _content_size(parent, without=inner)
        inner = parent
    return outside < text_size(article) / 4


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
    return len("".join((text or "").split()))
