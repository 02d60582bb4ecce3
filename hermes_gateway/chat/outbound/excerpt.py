"""Quoting the start of a text in a chat."""


def excerpt(text: str) -> str:
    """One line that can stand between backticks. Mask secrets first, or the cut may leave half of one."""
    words = " ".join(text[:200].replace("`", "'").split())
    return words[:60] + "…" * (len(words) > 60)
