"""The text of a PDF, page by page."""

import ctypes
import time
from collections.abc import Iterator
from typing import BinaryIO

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from hermes_gateway.tools.documents.text import Text, Unreadable, joined_lines
from hermes_gateway.tools.web.links import as_one_word

#: The pages that were read by then are worth more than the error at the worker's time limit.
MAX_SECONDS = 40
_OCR = "Add a text layer with OCR, such as `ocrmypdf`, or send the pages as pictures."


def read_pdf(file: BinaryIO) -> Text:
    try:
        document = pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("The PDF is protected by a password. Save a copy without one.") from None
        raise
    document.init_forms()
    deadline, count = time.monotonic() + MAX_SECONDS, len(document)
    has_text: list[bool] = []
    notes = []

    def pages() -> Iterator[str]:
        for index in range(count):
            if time.monotonic() > deadline:
                notes.append(
                    f"There was time for only {index} of {count} pages. For the rest, split the file."
                )
                return
            try:
                words = _page_text(document, index)
            except pdfium.PdfiumError:
                yield f"[Page {index + 1} of {count} is damaged]"
                continue
            has_text.append(bool(words))
            yield f"[Page {index + 1} of {count}]\n{words or '[No text]'}"

    text = joined_lines(pages())
    if not has_text:
        raise ValueError("none of its pages can be opened")
    if not any(has_text):
        raise Unreadable(f"The PDF holds no text, so it is probably a scan. {_OCR}")
    if not all(has_text):
        notes.append(f"Pages marked [No text] are blank or scanned. {_OCR}")
    return Text(text.content, document.get_metadata_value("Title"), " ".join([*notes, text.note]).strip())


def _page_text(document: pdfium.PdfDocument, index: int) -> str:
    page = document[index]
    links = list(dict.fromkeys(_links(document, page)))
    if document.formenv:
        # What was typed into a form is not part of the page until it is flattened and loaded again.
        page.flatten()
        page.close()
        page = document[index]
    words: str = page.get_textpage().get_text_range()
    page.close()
    # PDFium marks a hyphen at the end of a line so. It may belong to the word, and therefore stays.
    words = words.replace("\r\n", "\n").replace("\ufffe", "-").replace("\0", "").strip()
    return "\n".join([words, *(f"Link: {link}" for link in links if link not in words)]) if words else ""


def _links(document: pdfium.PdfDocument, page: pdfium.PdfPage) -> Iterator[str]:
    position, link, buffer = ctypes.c_int(0), raw.FPDF_LINK(), ctypes.create_string_buffer(2048)
    while raw.FPDFLink_Enumerate(page, position, link):
        size = raw.FPDFAction_GetURIPath(document, raw.FPDFLink_GetAction(link), buffer, len(buffer))
        if 0 < size <= len(buffer) and buffer.value.startswith(b"http"):
            yield as_one_word(buffer.value.decode(errors="replace"))
