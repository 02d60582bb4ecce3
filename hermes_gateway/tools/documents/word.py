"""The text of a Word file, one paragraph or table row to a line.

python-docx's own `text` leaves out tracked insertions, content controls and text boxes, so the XML is walked.
"""

import io
import re
from collections.abc import Iterator
from typing import Any

import docx
from docx.opc.part import XmlPart
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from hermes_gateway.tools.documents.text import Text, Unreadable, joined_lines, table_row
from hermes_gateway.tools.documents.word_lists import ListLabels, value_at

_PARAGRAPH, _TABLE, _ROW, _CELL, _TEXT = map(qn, ("w:p", "w:tbl", "w:tr", "w:tc", "w:t"))
_MATH_TEXT, _LINK, _ID = map(qn, ("m:t", "w:hyperlink", "w:id"))
_CHARACTERS = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
_NOTES = ("footnote", "endnote", "comment")
_REFERENCES = {qn(f"w:{kind}Reference"): kind for kind in _NOTES}
#: Formatting, deleted text, and the second copy of a text box that is kept for old programs.
_UNSEEN = {
    *map(qn, ("w:pPr", "w:rPr", "w:del", "w:moveFrom")),
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
}


def read_word(body: bytes) -> Text:
    text = joined_lines(_Reader(docx.Document(io.BytesIO(body))).lines())
    if not text.content:
        raise Unreadable("The document holds no text. If it holds pictures, send those as pictures.")
    return text


class _Reader:
    def __init__(self, document: Any) -> None:
        self._document = document
        self._styles = {style.styleId: style for style in document.styles.element.iterchildren(qn("w:style"))}
        self._labels = ListLabels(next(self._visit_parts("numbering"), None))
        self._relations = document.part.rels

    def lines(self) -> Iterator[str]:
        yield from self._blocks(self._document.element.body)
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
        for relation in self._document.part.rels.values():
            if relation.reltype.endswith(f"/{kind}") and not relation.is_external:
                part = relation.target_part
                self._relations = part.rels
                yield part.element if isinstance(part, XmlPart) else parse_xml(part.blob)

    def _blocks(self, parent: Any) -> Iterator[str]:
        for block in _nearest(parent, _PARAGRAPH, _TABLE):
            if block.tag == _TABLE:
                yield from map(table_row, map(self._cells, _nearest(block, _ROW)))
                continue
            lead = self._lead(block)
            if words := self._inline(block).strip():
                yield lead + words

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
        if tag == _LINK and (relation := self._relations.get(element.get(qn("r:id")))):
            return f"[{words}]({relation.target_ref})"
        return f"{words}\n" if tag == _PARAGRAPH else words


def _nearest(parent: Any, *tags: str) -> Iterator[Any]:
    """Yield the children with these tags, also those that are wrapped, as in a content control."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif child.tag not in _UNSEEN:
            yield from _nearest(child, *tags)
