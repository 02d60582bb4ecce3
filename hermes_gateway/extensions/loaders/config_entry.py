"""One entry under `hooks` in config.yaml, and what shell hooks and outbound webhooks have in common."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hermes_gateway.config.convert import Keys
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.yaml_file import YamlFile
from hermes_gateway.config.settings import Settings
from hermes_gateway.extensions.loaders.subscriptions import salvage, subscribe
from hermes_gateway.hooks.call import Handler
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.hooks.options import Options

T = TypeVar("T", bound=Options)


class ConfigEntry(msgspec.Struct):
    """One entry as it is written, and where it stands in the file."""

    settings: Settings
    file: YamlFile
    keys: Keys
    written: dict[str, Any]

    @property
    def location(self) -> str:
        return self.file.location_of(*self.keys)

    def text(self, key: str) -> str:
        """Return a value as it is written, which is known even when the entry as a whole is refused."""
        return str(self.written.get(key) or "").strip()

    def read(self, kind: type[T], extension: Extension, event: str = "") -> T | None:
        """Check the entry against `kind`, and fill in the extension. Returns None if it is invalid."""
        self.file.warnings.clear()
        entry: T | None
        try:
            entry = options = self.file.converter.convert(kind, self.written, self.keys)
            events = getattr(entry, "events", ())
            extension.problems += self.file.warnings
        except ConfigError as error:
            entry, extension.error = None, " ".join([str(error), *self.file.warnings])
            events, options = salvage(self.file, self.written)
        subscribe(extension, [event] if event else events, options, self.location)
        for each in extension.subscriptions:
            each.matcher_text = self.text("matcher")
            each.matcher = _matcher(each.matcher_text)
        if not options.enabled:
            extension.disabled = f"{self.location}: enabled is false"
        return entry


#: What an entry declares: the extension, and its handler unless the extension has an error.
DeclaredHook = tuple[Extension, Handler | None]


def hook_input(event: str, payload: dict[str, Any], session_id: str, profile: str) -> dict[str, Any]:
    """Return the JSON object that a shell hook reads and that a webhook receives."""
    return {
        "hook_event_name": event,
        "tool_name": payload.pop("tool_name", None),
        "tool_input": payload.pop("args") if isinstance(payload.get("args"), dict) else None,
        "session_id": payload.pop("session_id", session_id),
        "cwd": str(Path.cwd()),
        "profile": profile,
        "extra": payload,
    }


def _matcher(pattern: str) -> Callable[[str], object] | None:
    if pattern in ("", "*"):
        return None
    try:
        return re.compile(pattern).fullmatch
    except re.error:
        return pattern.__eq__
