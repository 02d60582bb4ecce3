"""What holds the archive: any number of entries, each under a scope and a key."""

import hashlib
from abc import ABC, abstractmethod
from typing import NamedTuple


class Entry(NamedTuple):
    key: str
    text: str


def key_of(text: str, kind: str = "fact") -> str:
    """From the text, so that a write which is repeated after a crash stores nothing twice."""
    return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:20]}"


class Provider(ABC):
    """Any method may raise or hang: the caller keeps deadlines, and retries writes."""

    #: One that does not is used only for the owner.
    separates_users = True

    @abstractmethod
    async def store(self, scope: str, key: str, text: str | None) -> None:
        """None deletes."""

    @abstractmethod
    async def retrieve(self, scope: str, key: str) -> str | None: ...

    @abstractmethod
    async def search(self, scope: str, query: str, limit: int) -> list[Entry]:
        """The best first."""

    async def check(self) -> None:
        """Raises unless it works."""
        await self.search("owner", "check", 1)

    async def close(self) -> None:
        return None
