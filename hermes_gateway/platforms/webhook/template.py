"""Fills `{dotted.paths}` in a route's text from a payload. One pass, so a payload's own braces stay text."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from hermes_gateway.markdown.verbatim import as_entity, verbatim_positions

MAX_VALUE_LENGTH = 8000

_FIELD = re.compile(r"\{([A-Za-z_][\w-]*(?:\.[\w-]+)*)\}")
_MARKS = re.compile(
    r"[\\`*\[\]<>~|^]|\$(?!\d)|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|(?<!\S)[#=+-]|(?<=\d)[.)](?!\S)"
)


def fill(template: str, payload: Any, event: str, escape: Callable[[str], str]) -> tuple[str, list[str]]:
    """Return the filled text, and the paths that the payload lacks. Those stay as they were written."""
    special, missing = {"__raw__": payload, "__event__": event}, []

    def replace(field: re.Match[str]) -> str:
        path = field[1]
        try:
            value = special[path] if path in special else _look_up(payload, path)
        except (LookupError, TypeError, ValueError):
            missing.append(path)
            return field[0]
        return escape(_as_text(value))

    return _FIELD.sub(replace, template), missing


def as_markdown(value: str) -> str:
    """Markdown that shows the value as it is, so that a payload cannot disguise a link."""
    escaped = _MARKS.sub(r"\\\g<0>", value)
    # Backslashes would show in a word that looks like a path or a regex.
    return _MARKS.sub(lambda mark: as_entity(mark[0]), value) if verbatim_positions(escaped) else escaped


def _look_up(value: Any, path: str) -> Any:
    for step in path.split("."):
        value = value[int(step) if isinstance(value, list) else step]
    return value


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    extra = len(text) - MAX_VALUE_LENGTH
    return text if extra <= 0 else f"{text[:MAX_VALUE_LENGTH]}… ({extra} more characters)"
