"""The text of a Word file, one paragraph or table row to a line.

python-docx would leave out tracked insertions, content controls and text boxes, and load every picture.
"""

import re
import zipfile
from collections.abc import Iterator
from typing import Any

from hermes_gateway.tools.documents.text import Text, Unreadable, joined_lines, table_row
from hermes_gateway.tools.documents.word_lists import ListLabels, value_at
from hermes_gateway.tools.documents.word_package import Part, qualified
from hermes_gateway.tools.web.links import as_one_word

_PARAGRAPH, _ROW, _CELL, _TEXT = map(qualified, ("w:p", "w:tr", "w:tc", "w:t"))
_MATH_TEXT, _LINK, _ID = map(qualified, ("m:t", "w:hyperlink", "w:id"))
_CHARACTERS = {
    qualified("w:tab"): "\t",
    qualified("w:br"): "\n",
    qualified("w:cr"): "\n",
    qualified("w:noBreakHyphen"): "-",
}
_NOTES = ("footnote", "endnote", "comment")
_REFERENCES = {qualified(f"w:{kind}Reference"): kind for kind in _NOTES}
#: Formatting, deleted text, and the second copy of a text box that is kept for old programs.
_UNSEEN = set(map(qualified, ("w:pPr", "w:rPr", "w:del", "w:moveFrom", "mc:Fallback")))


def read_word(archive: zipfile.ZipFile) -> Text:
    if (document := next(Part(archive).related("officeDocument"), None)) is None:
        raise Unreadable("It is damaged, or in the Strict Open XML format. Save it as an ordinary docx file.")
    text = joined_lines(_Reader(document).lines())
    if not text.content:
        raise Unreadable("The document holds no text. If it holds pictures, send those as pictures.")
    return text


class _Reader:
    def __init__(self, document: Part) -> None:
        self._document = document
        self._styles = {
            each.get(qualified("w:styleId")): each
            for root in self._visit_parts("styles")
            for each in root.iterchildren(qualified("w:style"))
        }
        self._labels = ListLabels(next(self._visit_parts("numbering"), None))
        self._links = document.links

    def lines(self) -> Iterator[str]:
        for block in self._document.outermost(_PARAGRAPH, _ROW):
            if next(block.iterancestors(*_UNSEEN), None) is None and (line := self._line(block)):
                yield line
        for kind in _NOTES:
            for root in self._visit_parts(f"{kind}s"):
                for note in root:
                    if words := " ".join(self._blocks(note)):
                        yield f"[{kind} {note.get(_ID)}]: {words}"
        for kind in ("header", "footer"):
            texts = [" ".join(self._blocks(root)) for root in self._visit_parts(kind)]
            yield from (f"[{kind}]: {words}" for words in dict.fromkeys(texts) if words)

    def _visit_parts(self, kind: str) -> Iterator[Any]:
        """Yield the XML of each part of this kind. Meanwhile, links are looked up in that part."""
        for part in self._document.related(kind):
            self._links = part.links
            yield part.root()

    def _blocks(self, parent: Any) -> Iterator[str]:
        return filter(None, map(self._line, _nearest(parent, _PARAGRAPH, _ROW)))

    def _line(self, block: Any) -> str:
        if block.tag == _ROW:
            return table_row(self._cells(block))
        lead, words = self._lead(block), self._inline(block).strip()
        return words and lead + words

    def _cells(self, row: Any) -> Iterator[str]:
        for cell in _nearest(row, _CELL):
            yield " ".join(self._blocks(cell))
            # A merged cell must not move the next ones into other columns.
            yield from [""] * (int(value_at(cell, "w:tcPr/w:gridSpan") or 1) - 1)

    def _lead(self, paragraph: Any) -> str:
        """Return a heading's marks and a list item's label."""
        style = self._styles.get(value_at(paragraph, "w:pPr/w:pStyle"))
        heading = re.fullmatch(r"title|heading ([1-6])", value_at(style, "w:name").lower())
        return ("#" * int(heading[1] or 1) + " " if heading else "") + self._labels.next(paragraph, style)

    def _inline(self, element: Any) -> str:
        tag = element.tag
        if tag in (_TEXT, _MATH_TEXT):
            return element.text or ""
        if tag in _UNSEEN:
            return ""
        if tag in _CHARACTERS:
            return _CHARACTERS[tag]
        if tag in _REFERENCES:
            return f"[{_REFERENCES[tag]} {element.get(_ID)}]"
        words = "".join(map(self._inline, element))
        if tag == _LINK and (target := self._links.get(element.get(qualified("r:id")))):
            link = "#".join(filter(None, (target, element.get(qualified("w:anchor")))))
            return f"[{words}]({as_one_word(link)})"
        return f"{words}\n" if tag == _PARAGRAPH else words


def _nearest(parent: Any, *tags: str) -> Iterator[Any]:
    """Yield the children with these tags, also those that are wrapped, as in a content control."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif child.tag not in _UNSEEN:
            yield from _nearest(child, *tags)
