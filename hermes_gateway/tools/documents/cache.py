"""The texts that were read last, so that reading on in one costs no second fetch or conversion."""

import sys
import time
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")

MAX_BYTES = 8 << 20
MAX_ENTRIES = 64
MAX_AGE_SECONDS = 900


class TextCache(Generic[Value]):
    """Drops the oldest entries beyond its limits. The newest stays, whatever its size."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Value, int, float]] = {}

    def get(self, key: Hashable) -> Value | None:
        entry = self._entries.get(key)
        return entry[0] if entry and time.monotonic() < entry[2] else None

    def put(self, key: Hashable, value: Value, content: str) -> None:
        """`content` is the text that the value holds, which decides its size."""
        self._entries.pop(key, None)
        self._entries[key] = (value, sys.getsizeof(content), time.monotonic() + MAX_AGE_SECONDS)
        while len(self._entries) > 1 and (
            len(self._entries) > MAX_ENTRIES or sum(size for _, size, _ in self._entries.values()) > MAX_BYTES
        ):
            del self._entries[next(iter(self._entries))]
