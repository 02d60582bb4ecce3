"""Showing other people's text without letting it act."""


def printable(text: str) -> str:
    """With controls and direction marks written out: they could drive a terminal or disguise a command."""
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)
