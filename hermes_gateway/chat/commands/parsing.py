"""Telling whether a message is written as a slash command, whether or not such a command exists."""

import re

_COMMAND = re.compile(r"/(\d{0,8}[A-Za-z][\w-]{0,63})(?:\s+(.*))?", re.DOTALL)


def parse(text: str) -> tuple[str, str] | None:
    """Return the command's name in lower case and its arguments, or None if the text is no command."""
    match = _COMMAND.fullmatch(text.strip()) if text.lstrip().startswith("/") else None
    return (match[1].lower(), match[2] or "") if match else None


def name_in(text: str) -> str:
    """Return the name of the command that the text begins with, or an empty string."""
    parsed = parse(text)
    return parsed[0] if parsed else ""
