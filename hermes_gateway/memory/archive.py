"""The archive: any number of entries, which a provider holds and which are recalled by searching."""

from collections.abc import Collection, Mapping

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.memory.providers.base import Entry, Provider, key_of
from hermes_gateway.memory.providers.connection import ProviderConnection
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.schema import Write
from hermes_gateway.system.health import Faults

#: Begins the key of each entry that is a copy of a note in MEMORY.md or USER.md.
NOTE = "note"


class Archive:
    """Reads from the chosen provider within a timeout, and writes to it through a stored queue."""

    def __init__(
        self, name: str, provider: Provider, settings: LiveSettings, database: Database, faults: Faults
    ) -> None:
        self.provider = provider
        self._name = name
        self._database = database
        self.connection = ProviderConnection(
            name, "memory_writes", settings, database, faults, self._deliver, provider.check
        )

    async def search(self, scope: str, query: str, limit: int) -> list[Entry]:
        """Return the entries that match best. Raises `ProviderDown` if the provider fails."""
        found = await self.connection.read(lambda: self.provider.search(scope, query, limit))
        return [entry for entry in found if not self._is_being_deleted(scope, entry.key)]

    async def write(self, scope: str, texts: Mapping[str, str | None], *along: Write) -> None:
        """Store each text under its key, or delete the key if the text is None.

        This returns once the writes are safely queued, in one transaction with `along`. It raises
        `ProviderDown` if the queue is full.
        """
        await self.connection.write(
            {f"{scope} {key}": (scope, key, text) for key, text in texts.items()}, *along
        )

    async def mirror(self, scope: str, notes: Collection[str]) -> None:
        """Keep the provider's copies of the files in step with them, however they were edited."""
        record = f"{self._name} {scope}"
        copied = set(state.get(self._database.reader, "memory_copies", record) or ())
        wanted = {key_of(text, NOTE): text for text in notes}
        if changes := {key: wanted.get(key) for key in sorted(copied ^ wanted.keys())}:
            await self.write(scope, changes, state.put("memory_copies", record, list(wanted) or None))

    async def settle(self) -> bool:
        """Wait a little for the queued writes, and return whether all have reached the provider."""
        return await self.connection.settle()

    def _is_being_deleted(self, scope: str, key: str) -> bool:
        if queued := self.connection.pending.get(f"{scope} {key}"):
            _, (_, _, text) = queued
            return not text
        return False

    async def _deliver(self, write: tuple[str, str, str | None]) -> None:
        await self.provider.store(*write)
