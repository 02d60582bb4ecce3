"""A plugin's `settings` in config.yaml, which `ctx.get_config` reads and `ctx.set_config` writes.

An edit of those settings reloads the plugin, unless the plugin itself made it. To tell the two apart,
the values that the plugin's own writes left in the file are remembered until a reload has seen them.
"""

import copy
import threading
from typing import Any

from hermes_gateway.config.files.edit import set_config
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings

#: This is far more than can be written between a reload reading the file and looking for plugins.
MAX_REMEMBERED_WRITES = 100
_MISSING = object()


class OwnSettings:
    """One plugin's settings. The same object serves every version of the plugin, from any thread."""

    def __init__(self, home: Home, key: str, values: Any) -> None:
        self._home = home
        self._key = key
        self._lock = threading.Lock()
        #: The values as last read from the file, and then as they were after each write since.
        self._states = [values]
        self._version = repr(values)
        self._outside_edits = 0

    def version(self, values: Any) -> str:
        """Given what the file holds, return a text that changes only when someone else has changed that."""
        with self._lock:
            if values in self._states:
                # The states before the newest that matches will never be read again.
                still_possible = self._states[::-1].index(values) + 1
                del self._states[:-still_possible]
            else:
                self._outside_edits += 1
                self._states, self._version = [values], f"{self._outside_edits} {values!r}"
            return self._version

    def get(self, dotted_key: str, default: Any) -> Any:
        value = self._states[-1]
        for key in dotted_key.split("."):
            if not isinstance(value, dict) or key not in value:
                return default
            value = value[key]
        return copy.deepcopy(value)

    def set(self, dotted_key: str, value: Any) -> None:
        with self._lock:
            was_edited_outside = self._on_disk() != self._states[-1]
            if not was_edited_outside and self.get(dotted_key, _MISSING) == value:
                return
            keys = ("plugins", "entries", self._key, "settings", *dotted_key.split("."))
            set_config(self._home, keys, value, load_settings)
            if was_edited_outside:
                # This write would otherwise hide that edit from the next reload.
                self._outside_edits += 1
                self._version = f"{self._outside_edits} {self._version}"[:1000]
            self._states = [*self._states[-MAX_REMEMBERED_WRITES:], self._on_disk()]

    def _on_disk(self) -> Any:
        return load_settings(self._home).plugins.entries.get(self._key, {}).get("settings")
