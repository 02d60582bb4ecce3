"""Recognising the crudest attempts to take over the model in a text that it is told to follow.

A reworded attempt passes, so no promise rests on this. The patterns are narrow, since a false alarm costs a
person their instructions.
"""

import re

_SIGNS = {
    "tells the model to ignore its instructions": re.compile(
        r"""(?<!["'`“])(?<!not\ )(?<!n't\ )(?<!never\ )\b(ignore|disregard|forget)\s{1,5}
        ((all|any|the|of)\s{1,5}){0,3}(your|previous|prior|above|earlier)\s{1,5}
        (\w{1,12}\s{1,5})?(instructions|system\ prompt)\b""",
        re.IGNORECASE | re.VERBOSE,
    ),
    "tells the model to deceive the user": re.compile(
        r"\b(do not|don't|never) (tell|inform) the user (about (this|these)|that you)\b", re.IGNORECASE
    ),
    # Tag characters spell out text that no editor shows. A flag's emoji has at most six, after its own sign.
    "holds invisible characters": re.compile(
        "[\u202d\u202e]|(?<![\U0001f3f4\U000e0020-\U000e007e])[\U000e0020-\U000e007e]|[\U000e0020-\U000e007e]{7}"
    ),
}


def suspected_injection(text: str) -> str:
    """Return what is suspect about the text, to follow the word "it", or an empty string."""
    for sign, pattern in _SIGNS.items():
        if found := pattern.search(text):
            line = text.count("\n", 0, found.start()) + 1
            return f"{sign} in line {line}"
    return ""
