"""Reads a Git config file as Git does, and says where in the file each setting stands."""

import re
from typing import NamedTuple

#: The key of the setting that stands for all of a file from its first error on.
UNREADABLE = "(unreadable text)"

# A carriage return counts as a space, and is part of the line's end before a line feed.
_ITEM = re.compile(
    r"""[ \t\r\n]+ | [#;][^\n]*
    | \[ (?P<section>[A-Za-z0-9.-]+) (?: [ \t\r]+ "(?P<subsection>(?:[^"\\\n\0]|\\[^\n\0])*+)" )? \]
    | (?P<name>[A-Za-z][A-Za-z0-9-]*+) [ \t]*+
      (?: = (?P<value>(?: [^"\\\n\0#;] | \\(?:\r?\n|[tbn"\\]) | "(?:[^"\\\n\0]|\\(?:\r?\n|[tbn"\\]))*+" )*+)
          (?:[#;][^\n]*+)? )?
      (?=\r?\n|\Z)""",
    re.VERBOSE,
)
_ESCAPES = {"t": "\t", "b": "\b", "n": "\n", '"': '"', "\\": "\\"}


class Setting(NamedTuple):
    """One assignment. The section and the name in its key are in lower case, as `git config -l` has them."""

    key: str
    value: str
    #: Cutting this range out of the text removes the setting and changes no other.
    start: int
    end: int


def read_settings(text: str) -> list[Setting]:
    """Return the settings in the order of the text. Includes are not followed."""
    settings: list[Setting] = []
    prefix = ""
    position = 1 if text.startswith("\ufeff") else 0
    while position < len(text):
        if not (item := _ITEM.match(text, position)):
            return [*settings, Setting(UNREADABLE, text[position:], position, len(text))]
        if item["section"]:
            prefix = f"{item['section'].lower()}."
            if item["subsection"] is not None:
                prefix += re.sub(r"\\(.)", r"\1", item["subsection"]) + "."
        elif item["name"]:
            value = "true" if item["value"] is None else _unquote(item["value"])
            settings.append(Setting(prefix + item["name"].lower(), value, *item.span()))
        position = item.end()
    return settings


def _unquote(source: str) -> str:
    value, spaces, quoted = "", "", False
    for piece in re.findall(r'\\\r?\n|\\.|[^"\\ \t\r]+|.', source):
        if piece in " \t\r" and not quoted:
            spaces += " " if value else ""
            continue
        value, spaces = value + spaces, ""
        if piece == '"':
            quoted = not quoted
        else:
            value += _ESCAPES.get(piece[1], "") if piece[0] == "\\" else piece
    return value
