"""Telling what a model says from what it only shows as Markdown code."""

import re
from collections.abc import Iterator

_CODE = re.compile(r"(`{3,}+|~{3,}+).*?(?:\1|\Z)|`[^`\n]++`", re.S)


def outside_code(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield the matches that are in no fenced block and no code span."""
    spans, code_start, code_end = _CODE.finditer(text), 0, 0
    for found in pattern.finditer(text):
        while code_end <= found.start():
            code = next(spans, None)
            code_start, code_end = code.span() if code else (len(text), len(text) + 1)
        if found.start() < code_start:
            yield found
