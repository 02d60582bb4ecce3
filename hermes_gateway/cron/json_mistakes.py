"""Naming what people write into JSON by hand that it does not allow."""

import json
import re

#: What stands where the parser stopped, then the cause and the cure.
_MISTAKES = (
    (r",\s*[]}]", "a comma before a closing bracket", "Remove it"),
    (
        r'(?<=")(?!//|/\*|#\s)[\w#/@$]',
        "a quote inside a text, or a missing one before this",
        'Close each text, and write a quote inside it as \\"',
    ),
    (r"//|/\*|#", "it cannot hold a comment", "Remove it"),
    ("```", "a Markdown fence", "Remove its lines"),
    ("['‘’“”]", "the wrong kind of quotes", 'Use straight double quotes (")'),
    ("True|False|None", "Python's spelling", "Write true, false and null"),
)


def explain(error: json.JSONDecodeError) -> str:
    """Return the line, the column, the cause and the cure, worded to follow the file's name."""
    text, position = error.doc, error.pos
    # Before 3.13, Python points at the bracket and not at the comma.
    if text.startswith(("]", "}"), position) and (before := text[:position].rstrip()).endswith(","):
        error = json.JSONDecodeError(error.msg, text, len(before) - 1)
    cause, cure = next(
        ((cause, cure) for pattern, cause, cure in _MISTAKES if re.compile(pattern).match(text, error.pos)),
        (error.msg if text.strip() else "it is empty", "Mend it, or move it away"),
    )
    return f":{error.lineno}:{error.colno}: this is not JSON ({cause}). {cure}."
