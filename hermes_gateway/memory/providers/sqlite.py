"""The default provider: one file, which is not made until there is something to store."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from hermes_gateway.memory.providers.base import Entry, Provider
from hermes_gateway.store.search.text_index import TextIndex
from hermes_gateway.store.sqlite.connection import WATCH_SECONDS
from hermes_gateway.store.sqlite.failures import explained

T = TypeVar("T")


class SqliteProvider(Provider):
    """Keeps entries in a full-text index, which it reads and writes on a thread of its own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "memory")
        self._index: TextIndex | None = None
        #: The loop asks this whether a scope has any entry, so that an empty scope needs no thread.
        self._reader: TextIndex | None = None
        #: Keeps the thread from closing `_reader` while the loop uses it.
        self._reading = threading.Lock()
        self._watching: asyncio.TimerHandle | None = None

    async def store(self, scope: str, key: str, text: str | None) -> None:
        def put(index: TextIndex) -> None:
            with index.transaction():
                index.put(scope, key, text)
            # Writes are rare, so no memory need rest in a WAL that could be deleted.
            index.connection.checkpoint()

        await self._run(put)

    async def retrieve(self, scope: str, key: str) -> str | None:
        return await self._run(lambda index: index.get(scope, key)) if self._may_hold(scope) else None

    async def search(self, scope: str, query: str, limit: int) -> list[Entry]:
        if not self._may_hold(scope):
            return []
        return [Entry(*row) for row in await self._run(lambda index: index.search([scope], query, limit))]

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)

    def _may_hold(self, scope: str) -> bool:
        with self._reading:
            return self._path.exists() and (self._reader is None or self._reader.has_scope(scope))

    def _watch(self) -> None:
        """Disconnect if the WAL was deleted, since no other process can open the file until then."""
        with self._reading:
            if self._reader and self._reader.connection.locks.lost_files():
                self._thread.submit(self._disconnect)
        self._watching = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._watch)

    async def _run(self, work: Callable[[TextIndex], T]) -> T:
        def run() -> T:
            # Writes to a file that has been deleted would be lost.
            if self._index is None or self._index.connection.locks.lost_files():
                self._disconnect()
                self._index = TextIndex(self._path)
                self._reader = TextIndex(self._path)
            with explained(self._path):
                return work(self._index)

        if self._watching is None:
            self._watch()
        return await asyncio.wrap_future(self._thread.submit(run))

    def _disconnect(self) -> None:
        with self._reading:
            opened, self._index, self._reader = (self._index, self._reader), None, None
        for each in filter(None, opened):
            each.close()
