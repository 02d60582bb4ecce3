"""Writing a parsed page as Markdown, with every link absolute.

It walks lxml's tree. A converter library would build a second tree, at several times the time and memory.
"""

import contextlib
import re
from functools import cache, partial
from typing import Any
from urllib.parse import urljoin

from hermes_gateway.tools.web.links import as_one_word

_HEADINGS = {f"h{level}": "#" * level for level in range(1, 7)}
_LISTS = {"ul", "ol", "menu", "dir"}
_LINES = {"dt", "summary", "legend"}
_BLOCKS = {"p", "div", "main", "article", "section", "header", "footer", "nav", "aside", "form", "fieldset"}
_BLOCKS |= {"details", "address", "center", "figure", "figcaption", "caption", "dl", "hr", *_LISTS}
_MARKS = {"sup": ("<sup>", "</sup>"), "q": ('"', '"')}
_MARKS |= dict.fromkeys(("code", "kbd", "samp"), ("`", "`")) | dict.fromkeys(("del", "s"), ("~~", "~~"))
_SPACES = re.compile(r"[ \t\r\n]{2,}|[\t\r\n]")


def as_markdown(part: Any, base: str) -> str:
    for table in part.xpath("descendant-or-self::table[@role='presentation' or .//table or .//h1 or .//h2]"):
        # It only lays the page out, and a cell in Markdown would put all of its text on one line.
        for each in (table, *table.xpath("./tr | ./tr/td | ./tbody/tr | ./tbody/tr/td")):
            each.tag = "div"
    text = _Writer(base).write(part)
    return re.sub(r"\n\n\n+", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip()


def absolute(base: str, target: str) -> str:
    """Return the link in full, or an empty string for one that leads to no other place."""
    target = target.strip()
    if target and not target.lower().startswith(("#", "javascript:", "data:")):
        with contextlib.suppress(ValueError):
            return as_one_word(urljoin(base, target))
    return ""


class _Writer:
    def __init__(self, base: str) -> None:
        self._absolute = cache(partial(absolute, base))
        self._next_number: dict[Any, int] = {}
        #: For each column of the present table, the last row that a cell from above covers.
        self._covered: dict[int, int] = {}
        self._row = self._column = 0

    def write(self, element: Any, within: frozenset[str] = frozenset()) -> str:
        """`within` holds the tags of the element's ancestors."""
        tag = element.tag
        if tag == "table":
            self._covered = {}
        elif tag == "tr":
            self._row, self._column = self._row + 1, 0
        text = self._content(element, within if tag in within else within | {tag})
        if tag == "a":
            return _link(text, self._link(element, "href"))
        if tag == "br":
            return f"\n{text}"
        if tag == "img":
            # A picture with no description is mostly decoration.
            words = _one_line(element.get("alt", ""))
            link = words and "a" not in within and self._link(element, "src")
            return f"![{words}]({link})" if link else words
        if tag in ("iframe", "frame") and (link := self._link(element, "src")):
            return f"\n[Frame]({link})\n{text}"
        if tag in ("td", "th"):
            return self._cell(element, text)
        if tag == "tr":
            rule = "|" + " --- |" * self._column + "\n" if element.find("td") is None else ""
            return f"\n| {text.strip()}\n{rule}" if text.strip() else ""
        if tag == "li":
            lead = self._lead(element)
            return text.strip() and f"\n{lead}" + text.strip().replace("\n", "\n" + " " * len(lead)) + "\n"
        return _marked(tag, text, within)

    def _content(self, element: Any, within: frozenset[str]) -> str:
        if "pre" in within:
            rest = (self.write(child, within) + (child.tail or "") for child in element)
            return (element.text or "") + "".join(rest)
        parts = [_SPACES.sub(" ", text)] if (text := element.text) else []
        for child in element:
            for part in (self.write(child, within), _SPACES.sub(" ", child.tail or "")):
                last = parts[-1][-1] if parts else ""
                if last in (" ", "\n"):
                    part = part.lstrip(" ")
                # Two items that each want a line of their own need only one break between them.
                if last == "\n" and child.tag != "br" and not part.startswith("\n\n"):
                    part = part.removeprefix("\n")
                if part:
                    parts.append(part)
        return "".join(parts)

    def _link(self, element: Any, attribute: str) -> str:
        # An index has thousands of links that differ only in their fragments.
        page, mark, fragment = element.get(attribute, "").strip().partition("#")
        link = self._absolute(page)
        return as_one_word(link + mark + fragment) if link and fragment else link

    def _lead(self, item: Any) -> str:
        if (parent := item.getparent()) is None or parent.tag != "ol":
            return "- "
        number = _number(item, "value", self._next_number.get(parent) or _number(parent, "start", 1))
        self._next_number[parent] = number + 1
        return f"{number}. "

    def _cell(self, cell: Any, text: str) -> str:
        """A merged cell leaves empty ones, so that the others stay in their columns."""
        skipped = 0
        while self._covered.get(self._column, -1) >= self._row:
            self._column, skipped = self._column + 1, skipped + 1
        width = min(_number(cell, "colspan", 1), 50) or 1
        if (height := _number(cell, "rowspan", 1)) > 1:
            self._covered |= dict.fromkeys(range(self._column, self._column + width), self._row + height - 1)
        self._column += width
        return " |" * skipped + " " + _one_line(text).replace("|", r"\|") + " |" * width


def _marked(tag: str, text: str, within: frozenset[str]) -> str:
    if not (words := text.strip()):
        return "\n" if tag in _BLOCKS else text
    if tag in _MARKS and within.isdisjoint(("pre", "code")):
        return _replaced(text, words.join(_MARKS[tag]))
    if tag in _LINES or (tag in _LISTS and "li" in within):
        return f"\n{words}\n"
    if tag in _BLOCKS or tag == "table":
        return f"\n{text}\n" if "pre" in within else f"\n\n{words}\n\n"
    if tag in _HEADINGS:
        return f"\n\n{_HEADINGS[tag] if within.isdisjoint(('a', 'td', 'th')) else ''} {_one_line(words)}\n\n"
    if tag == "pre":
        return "\n\n```\n" + text.strip("\n").rstrip() + "\n```\n\n"
    if tag == "dd":
        return "\n  " + words.replace("\n", "\n  ") + "\n\n"
    if tag == "blockquote":
        return "\n\n> " + words.replace("\n", "\n> ") + "\n\n"
    return text


def _link(text: str, link: str) -> str:
    if link:
        return _replaced(text, f"[{_one_line(text)}]({link})")
    # Manuals put such a link to itself after each heading.
    return "" if text in ("¶", "#") else text


def _replaced(text: str, words: str) -> str:
    """Return `words`, with a space at each end at which `text` has one."""
    return " " * text[:1].isspace() + words + " " * text[-1:].isspace()


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _number(element: Any, attribute: str, default: int) -> int:
    text = element.get(attribute, "")
    return int(text) if text.isdecimal() and len(text) < 10 else default
