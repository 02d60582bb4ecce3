"""Knowing a document by its first bytes, since chats and servers often give it a wrong name or type."""

import os

PDF = b"%PDF-"
ZIP = b"PK\x03\x04"
#: Office files from before 2007 start so, and so do newer ones that have a password.
OLE = b"\xd0\xcf\x11\xe0"
#: How much of a file `is_document` needs.
HEAD_BYTES = 1024

_OFFICE_SUFFIXES = (".docx", ".doc", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OFFICE_PARTS = (
    b"[Content_Types].xml",
    b"_rels/",
    b"word/",
    b"xl/",
    b"docProps/",
    b"opendocument.spreadsheet",
)


def is_document(head: bytes, name: str) -> bool:
    """Whether the file is, or claims to be, a PDF or an Office file. Text with such a name is not."""
    suffix = os.path.splitext(name)[1].lower()
    if head.lstrip().startswith(PDF) or (suffix == ".pdf" and PDF in head):
        return True
    if head.startswith(ZIP) and suffix in ("", ".bin"):
        return any(part in head for part in _OFFICE_PARTS)
    return suffix in (".pdf", *_OFFICE_SUFFIXES) and b"\0" in head
