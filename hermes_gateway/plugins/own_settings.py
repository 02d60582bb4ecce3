"""A plugin's `settings` in config.yaml. An edit reloads the plugin, unless the plugin itself made it."""

import copy
import threading
from typing import Any

from hermes_gateway.config.paths import Home

#: Far more than can be written between a reload reading the file and looking for plugins.
REMEMBERED = 100


class OwnSettings:
    """It outlasts the plugin's versions."""

    def __init__(self, home: Home, key: str, values: Any) -> None:
        self._home = home
        self._key = key
        self._lock = threading.Lock()
        #: As last read from the file, and after each write since.
        self._states = [values]
        self._version = repr(values)
        self._edits = 0

    def version(self, values: Any) -> str:
        """Given what the file holds now, a text that changes only when someone else has changed that."""
        with self._lock:
            if values in self._states:
                del self._states[: len(self._states) - 1 - self._states[::-1].index(values)]
            else:
                self._edits += 1
                self._states, self._version = [values], f"{self._edits} {values!r}"
            return self._version

    def get(self, dotted: str, default: Any) -> Any:
        value = self._states[-1]
        for key in dotted.split("."):
            if not isinstance(value, dict) or key not in value:
                return default
            value = value[key]
        return copy.deepcopy(value)

    def set(self, dotted: str, value: Any) -> None:
        from hermes_gateway.config.files.edit import set_config

        with self._lock:
            is_unedited = self._on_disk() == self._states[-1]
            if is_unedited and self.get(dotted, self) == value:
                return
            set_config(self._home, ("plugins", "entries", self._key, "settings", *dotted.split(".")), value)
            if not is_unedited:
                self._edits += 1
                self._version = f"{self._edits} {self._version}"[:1000]
            self._states = [*self._states[-REMEMBERED:], self._on_disk()]

    def _on_disk(self) -> Any:
        from hermes_gateway.config.loader import load_settings

        return load_settings(self._home).plugins.entries.get(self._key, {}).get("settings")
