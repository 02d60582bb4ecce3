"""Making untrusted text safe to show."""


def printable(text: str) -> str:
    """Return `text` with control characters and direction marks written as escapes.

    They could otherwise control a terminal, or disguise a command that someone is asked to approve.
    """
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)
