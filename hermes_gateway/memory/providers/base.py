"""The interface of a provider, which holds the archive's entries, each under a scope and a key."""

import hashlib
from abc import ABC, abstractmethod
from typing import NamedTuple


class Entry(NamedTuple):
    key: str
    text: str


def key_of(text: str, kind: str = "fact") -> str:
    """Derive a key from the text, so that a write which is repeated after a crash stores nothing twice."""
    return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:20]}"


class Provider(ABC):
    """Stores and searches entries. Any method may raise or hang: the caller sets timeouts and retries."""

    #: A provider that cannot keep users apart is used only for the owner.
    separates_users = True

    @abstractmethod
    async def store(self, scope: str, key: str, text: str | None) -> None:
        """Store the text under the key, or delete the entry if the text is None."""

    @abstractmethod
    async def retrieve(self, scope: str, key: str) -> str | None: ...

    @abstractmethod
    async def search(self, scope: str, query: str, limit: int) -> list[Entry]:
        """Return up to `limit` entries that match the query, the best first."""

    async def check(self) -> None:
        """Raise an exception unless the provider works."""
        await self.search("owner", "check", 1)

    async def close(self) -> None:
        return None
