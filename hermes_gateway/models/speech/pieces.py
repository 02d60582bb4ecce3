"""Cutting a long text into pieces that are spoken one by one."""

import re

#: Where a cut is least noticed comes first: after a paragraph, a sentence, a clause, a word.
_BREAKS = (r"\n", r"[.!?…]\s|[。！？]", r"[,;:]\s|[，；、]", r"\s")


def split_for_speech(text: str, limit: int) -> list[str]:
    """Return pieces of at most `limit` bytes of UTF-8. In any script, a byte takes about as long to say."""
    pieces, at = [], 0
    while at < len(text):
        piece = text[at : at + limit].encode()[:limit].decode(errors="ignore")
        if at + len(piece) < len(text):
            piece = piece[: _last_break(piece)]
        at += len(piece)
        pieces.append(piece.strip())
    return list(filter(None, pieces))


def _last_break(piece: str) -> int:
    for pattern in _BREAKS:
        if ends := [found.end() for found in re.compile(pattern).finditer(piece, len(piece) // 2)]:
            return ends[-1]
    return len(piece)
