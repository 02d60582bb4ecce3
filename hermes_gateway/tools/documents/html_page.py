"""An HTML page as Markdown, with every link absolute."""

import contextlib
import re
import sys
from itertools import islice
from typing import Any
from urllib.parse import urljoin

import lxml.etree
import lxml.html
from markdownify import MarkdownConverter

from hermes_gateway.tools.documents.main_text import MIN_ARTICLE_CHARS, find_article, text_size
from hermes_gateway.tools.documents.text import Text, joined_lines
from hermes_gateway.tools.web.links import as_one_word

#: The converter needs about two kilobytes of memory for each.
MAX_ELEMENTS = 80_000
_UNSEEN = ("script", "style", "template", "svg", "select", "title")
#: These only change how text looks. Highlighted code has one for each word.
_STYLES = ("span", "font", "b", "strong", "i", "em", "u")
#: The converter would join the text of these to that of their neighbours.
_BLOCKS = (
    "main",
    "header",
    "footer",
    "nav",
    "aside",
    "form",
    "details",
    "summary",
    "address",
    "center",
    "figure",
)
#: Browsers go on after the closing tags, and the parser does not. lxml refuses to store control characters.
_UNPARSED = re.compile(
    r"""</(?:body|html)\s*> | [\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]
    | &\#0*(?:[1-8]|1[124-9]|2\d|3[01]|6553[45])(?!\d);?
    | &\#x0*(?:[1-8bcef]|1[\da-f]|fff[ef])(?![\da-f]);?""",
    re.IGNORECASE | re.VERBOSE,
)
_MAIN_TEXT_ONLY = "This is the main text. For menus, comments and the like too, pass full=true."
_NEEDS_SCRIPTS = "The page has almost no text without JavaScript. Use a browser, or another source."


def read_html(markup: str, url: str, full: bool) -> Text:
    # The parser nests up to 2048 elements, and the converter takes a few calls for each.
    sys.setrecursionlimit(10_000)
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # The parser refuses a page with no element.
    markup = _UNPARSED.sub(" ", markup) + "<p>"
    root = lxml.html.document_fromstring(markup.encode(errors="replace"), parser)
    title = " ".join(root.xpath("string((//title[not(ancestor::svg)])[1])").split())
    base = _absolute(url, root.xpath("string(//base/@href)")) or url
    has_scripts = root.find(".//script") is not None
    lxml.etree.strip_elements(root, *_UNSEEN, with_tail=False)
    lxml.etree.strip_tags(root, *_STYLES)
    # After an unknown tag in the head, the parser may leave the page's text there.
    lxml.etree.strip_tags(root, "head", "body")
    root.tag = "div"
    notes = []
    if _cut_after(root, MAX_ELEMENTS):
        notes.append("The page is so large that only its first part was read.")
    whole_size = text_size(root)
    part = root if full else _main_part(root)
    if text_size(part) < whole_size - 200:
        notes.append(_MAIN_TEXT_ONLY)
    if has_scripts and whole_size < 100:
        notes.append(_NEEDS_SCRIPTS)
    text = joined_lines([_markdown(part, base)])
    return Text(text.content, title, " ".join([*notes, text.note]).strip())


def _cut_after(root: Any, count: int) -> bool:
    """Remove all that follows the first `count` elements. Return whether there was any."""
    if (last := next(islice(root.iter(), count, None), None)) is None:
        return False
    for element in (last, *last.iterancestors()):
        for sibling in list(element.itersiblings()):
            element.getparent().remove(sibling)
    return True


def _main_part(root: Any) -> Any:
    if text_size(root) > MIN_ARTICLE_CHARS and (article := find_article(root)) is not None:
        if article.find(".//h1") is None and (headings := article.xpath("preceding::h1")):
            headings[-1].tail, article.text = article.text, None
            article.insert(0, headings[-1])
        return article
    # On a page that is a table of contents, the navigation is the content.
    menus = root.xpath(".//nav[not(ancestor::nav or ancestor::main or ancestor::article)]")
    if sum(map(text_size, menus)) < text_size(root) / 2:
        for menu in menus:
            menu.drop_tree()
    return root


def _markdown(part: Any, base: str) -> str:
    for table in part.xpath("descendant-or-self::table[@role='presentation' or .//table or .//h1 or .//h2]"):
        # It only lays the page out, and a cell in Markdown would put all of its text on one line.
        for each in (table, *table.xpath("./tr | ./tr/td | ./tbody/tr | ./tbody/tr/td")):
            each.tag = "div"
    for numbered in part.iter("ol"):
        first = int(start) if re.fullmatch(r"\d{1,9}", start := numbered.get("start", "")) else 1
        for number, item in enumerate(numbered.iterchildren("li"), first):
            item.set("value", item.get("value") or str(number))
    for element in part.iter():
        wanted = {name: element.get(name) for name in ("value", "alt")}
        if re.fullmatch(r"[0-9]{1,2}", span := element.get("colspan", "")):
            wanted["colspan"] = span
        if attribute := {"a": "href", "img": "src", "iframe": "src", "frame": "src"}.get(element.tag):
            # Under its own name, each letter that is not ASCII would come back as several percent codes.
            wanted["link"] = _absolute(base, element.get(attribute, ""))
        if element.tag in _BLOCKS:
            element.tag = "div"
        element.attrib.clear()
        element.attrib.update({name: value for name, value in wanted.items() if value})
    converter = _Converter(
        bs4_options="lxml",
        heading_style="atx",
        wrap=True,
        wrap_width=None,
        escape_asterisks=False,
        escape_underscores=False,
        sup_symbol="<sup>",
        strip=["video"],
    )
    text = converter.convert(lxml.html.tostring(part, encoding="unicode", with_tail=False))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip()


def _absolute(base: str, target: str) -> str:
    """Return the link in full, or an empty string for one that leads to no other place."""
    target = target.strip()
    if target and not target.lower().startswith(("#", "javascript:", "data:")):
        with contextlib.suppress(ValueError):
            return as_one_word(urljoin(base, target))
    return ""


class _Converter(MarkdownConverter):
    """Keeps the links that the library would drop: those in code, on pictures and in frames.

    It also writes items and rows itself, since the library's time for them grows with their number squared.
    """

    def convert_li(self, el: Any, text: str, parent_tags: set[str]) -> str:
        lead = f"{el['value']}. " if el.get("value") else "- "
        return text.strip() and lead + text.strip().replace("\n", "\n" + " " * len(lead)) + "\n"

    def convert_tr(self, el: Any, text: str, parent_tags: set[str]) -> str:
        is_heading = all(cell.name != "td" for cell in el.children)
        return f"|{text}\n" + ("|" + " --- |" * text.count(" |") + "\n" if is_heading else "")

    def convert_a(self, el: Any, text: str, parent_tags: set[str]) -> str:
        if not el.get("link"):
            return text
        before, after = (" " if end.isspace() else "" for end in (text[:1], text[-1:]))
        return f"{before}[{' '.join(text.split())}]({el['link']}){after}"

    def convert_img(self, el: Any, text: str, parent_tags: set[str]) -> str:
        # A picture with no description is mostly decoration.
        words = " ".join(el.get("alt", "").split())
        return f"![{words}]({el['link']})" if words and el.get("link") and "a" not in parent_tags else words

    def convert_iframe(self, el: Any, text: str, parent_tags: set[str]) -> str:
        return f"\n[Frame]({el['link']})\n{text}" if el.get("link") else text

    convert_frame = convert_iframe
