"""MEMORY.md and USER.md: a few entries, small enough to be in every prompt, that people may edit by hand."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from hermes_gateway.config.files.edit import locked, replace_file
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.memory.scopes import OWNER

SEPARATOR = "\n§\n"
_SEPARATORS = re.compile(r"^[ \t]*§[ \t]*$", re.MULTILINE)


def limits(settings: Settings) -> dict[str, int]:
    """Return how many characters each file may hold, by target, for the files that are switched on."""
    memory = settings.memory
    enabled = {}
    if memory.memory_enabled:
        enabled["memory"] = memory.memory_char_limit
    if memory.user_profile_enabled:
        enabled["user"] = memory.user_char_limit
    return enabled


def path_of(settings: Settings, scope: str, target: str) -> Path:
    folder = "memories" if scope == OWNER else f"memories/users/{quote(scope, safe=':@')}"
    return settings.home.root / f"{folder}/{target.upper()}.md"


def split(text: str) -> list[str]:
    """Return the entries of a file's text, without blank and repeated ones."""
    entries = map(str.strip, _SEPARATORS.split(text.replace("\r\n", "\n")))
    return list(dict.fromkeys(filter(None, entries)))


def size(entries: list[str]) -> int:
    return len(SEPARATOR.join(entries))


def read(path: Path) -> list[str]:
    """Return the file's entries, or none if it is missing. Raises `ConfigError` if it cannot be read."""
    return split(read_text(path)) if os.path.lexists(path) else []


def edit(path: Path, change: Callable[[list[str]], list[str]]) -> list[str]:
    """Apply `change` to the file's entries, and return the new ones.

    This blocks, since it takes a lock against other sessions and `hermes chat`.
    """
    for folder in reversed(path.parents[:3]):
        folder.mkdir(mode=0o700, exist_ok=True)
    with locked(path.parent):
        before = read(path)
        if (after := change(before.copy())) != before:
            replace_file(path, SEPARATOR.join(after))
        return after
