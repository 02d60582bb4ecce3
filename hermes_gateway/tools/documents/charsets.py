"""Decoding a page as a browser does: by its byte order mark, then its header, then its own declaration."""

import codecs
import contextlib
import re

_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
#: Pages that name the first of a pair use the characters of the second, which has more.
_WIDER = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "big5hkscs",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "tis-620": "cp874",
}
#: The web's names that Python does not know.
_LABELS = {
    "windows-31j": "cp932",
    "windows-874": "cp874",
    "windows-949": "cp949",
    "iso-8859-8-i": "iso8859-8",
}
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_DECLARATION = re.compile(
    rb"""(?:<meta\s[^<>]{0,500}?charset|<\?xml\s[^<>]{0,100}?encoding)\s*=\s*["']?\s*([\w-]{1,40})""",
    re.IGNORECASE,
)


def decode(body: bytes, header: str, is_markup: bool) -> str | None:
    """Return the text, or None if no usable character set is named and the bytes are not UTF-8."""
    labels = [name for mark, name in _MARKS.items() if body.startswith(mark)] + [header]
    declared = is_markup and _DECLARATION.search(_COMMENT.sub(b"", body[: 1 << 15]))
    # A declaration that can be read as ASCII is not in UTF-16, whatever it says.
    if declared and not declared[1].lower().startswith(b"utf-16"):
        labels.append(declared[1].decode())
    for label in labels:
        if (text := decode_as(body, label)) is not None:
            return text
    with contextlib.suppress(UnicodeError):
        return body.decode()
    return None


def decode_as(body: bytes, label: str) -> str | None:
    """Return the text, or None if the label names no character set."""
    label = label.lower().removeprefix("x-")
    with contextlib.suppress(LookupError, ValueError):
        name = codecs.lookup(_LABELS.get(label, label)).name
        # Servers say ASCII when they have not looked. The others are no character sets, and one is very slow.
        if name not in ("ascii", "punycode", "unicode-escape", "raw-unicode-escape"):
            return body.decode(_WIDER.get(name, name), errors="replace")
    return None
