"""Telling what a model says from what it only shows as Markdown code."""

import re

_CODE = re.compile(r"(`{3,}+|~{3,}+).*?(?:\1|\Z)|`[^`\n]++`", re.S)


def first_outside_code(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """The first match that is in no fenced block and no code span."""
    found = pattern.search(text)
    for code in _CODE.finditer(text) if found else ():
        if not found or found.start() < code.start():
            break
        if found.start() < code.end():
            found = pattern.search(text, code.end())
    return found
