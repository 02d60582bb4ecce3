"""Telling whether a message is written as a slash command, whether or not such a command exists."""

import re

_COMMAND = re.compile(r"/(\d{0,8}[A-Za-z][\w-]{0,63})(?:\s+(.*))?", re.DOTALL)
#: A skill may have a name such as `写作`, `2048` or `node.js`.
ANY_NAME = re.compile(r"/(\w[\w.+-]{0,63})(?:\s+(.*))?", re.DOTALL)


def parse(text: str, form: re.Pattern[str] = _COMMAND) -> tuple[str, str] | None:
    """Return the command's name in lower case and its arguments, or None if the text is no command."""
    match = form.fullmatch(text.strip()) if text.lstrip().startswith("/") else None
    return (match[1].lower(), match[2] or "") if match else None


def name_in(text: str) -> str:
    """Return the name of the command that the text begins with, or an empty string."""
    parsed = parse(text)
    return parsed[0] if parsed else ""
