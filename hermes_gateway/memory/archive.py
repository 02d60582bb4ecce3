"""The chosen provider, behind deadlines and a queue of writes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.memory import sqlite_path
from hermes_gateway.memory.providers.base import Entry, Provider, key_of
from hermes_gateway.memory.providers.connection import ProviderConnection
from hermes_gateway.memory.providers.sqlite import SqliteProvider
from hermes_gateway.store import state
from hermes_gateway.store.schema import Write

if TYPE_CHECKING:
    from hermes_gateway.app.core import Core

#: The kind of key that a copy of an entry of MEMORY.md or USER.md has.
NOTE = "note"


class _Missing(Provider):
    """Its writes wait, and go to whichever provider is named next."""

    async def _refuse(self, *_: Any) -> Any:
        raise ConfigError(
            "there is none of that name. Set memory.provider to sqlite, redis, chromadb or the name of a "
            "plugin that `hermes plugins list` shows as loaded"
        )

    store = retrieve = search = _refuse  # type: ignore[assignment]


def built_in(name: str, core: Core) -> Provider:
    settings = core.settings.now
    if name == "redis":
        from hermes_gateway.memory.providers.redis import RedisProvider

        return RedisProvider(settings.memory.redis)
    if name == "chromadb":
        from hermes_gateway.memory.providers.chroma import ChromaProvider

        return ChromaProvider(settings.memory.chromadb, core.http, core.embeddings)
    return SqliteProvider(sqlite_path(settings)) if name == "sqlite" else _Missing()


class Archive:
    def __init__(self, name: str, provider: Provider, core: Core) -> None:
        self.provider = provider
        self._name = name
        self._database = core.database
        self.link = ProviderConnection(
            name, "memory_writes", core.settings, core.database, core.faults, self._deliver, provider.check
        )

    async def search(self, scope: str, query: str, limit: int) -> list[Entry]:
        """Raises `Down`."""
        found = await self.link.read(lambda: self.provider.search(scope, query, limit))
        waiting = (self.link.pending.get(f"{scope} {entry.key}") for entry in found)
        return [entry for entry, write in zip(found, waiting, strict=True) if not write or write[1][2]]

    async def write(self, scope: str, texts: Mapping[str, str | None], *along: Write) -> None:
        """By key; None deletes. Returns once they cannot be lost. Raises `Down`."""
        await self.link.write({f"{scope} {key}": (scope, key, text) for key, text in texts.items()}, *along)

    async def mirror(self, scope: str, notes: Collection[str]) -> None:
        """Keep the provider's copies of the files in step with them, however they were edited."""
        record = f"{self._name} {scope}"
        copied = set(state.get(self._database.reader, "memory_copies", record) or ())
        wanted = {key_of(text, NOTE): text for text in notes}
        if changes := {key: wanted.get(key) for key in sorted(copied ^ wanted.keys())}:
            await self.write(scope, changes, state.put("memory_copies", record, list(wanted) or None))

    async def _deliver(self, write: tuple[str, str, str | None]) -> None:
        await self.provider.store(*write)
