"""Telling the kinds of Office file apart, and refusing those that cannot be read."""

import zipfile
from typing import BinaryIO

from hermes_gateway.tools.documents.formats import OLE
from hermes_gateway.tools.documents.text import Text, Unreadable

MAX_UNPACKED_BYTES = 200 << 20
_OTHER_KIND = "Only PDF, docx, xlsx, xls and ods files can be read. Save it as one of those."
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin"}


def read_office(file: BinaryIO, head: bytes) -> Text:
    if head.startswith(OLE):
        body = file.read()
        if _has_stream(body, "EncryptedPackage"):
            raise Unreadable("It is protected by a password. Save a copy without one.")
        is_workbook = _has_stream(body, "Workbook") and not _has_stream(body, "WordDocument")
    else:
        archive = zipfile.ZipFile(file)
        # A file that lies about its sizes meets the worker's limit on memory instead.
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise Unreadable(
                f"It unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB. Split it, or save it as text."
            )
        names = archive.namelist()
        if any(name.startswith("word/") for name in names):
            from hermes_gateway.tools.documents.word import read_word

            return read_word(archive)
        is_workbook = not _WORKBOOK_PARTS.isdisjoint(names) or b"opendocument.spreadsheet" in head[:200]
    if not is_workbook:
        raise Unreadable(_OTHER_KIND)
    from hermes_gateway.tools.documents.workbook import read_workbook

    return read_workbook(file, is_zip=not head.startswith(OLE))


def _has_stream(body: bytes, name: str) -> bool:
    return f"{name}\0".encode("utf-16-le") in body
