"""The default provider: one file, which is not made until there is something to store."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from hermes_gateway.memory.provider import Entry, Provider
from hermes_gateway.store.failures import explained
from hermes_gateway.store.text_index import TextIndex

T = TypeVar("T")


class SqliteProvider(Provider):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "memory")
        self._index: TextIndex | None = None
        #: For one look-up by key on the loop, which spares those who have stored nothing the thread.
        self._reader: TextIndex | None = None

    async def store(self, scope: str, key: str, text: str | None) -> None:
        def put(index: TextIndex) -> None:
            with index.transaction():
                index.put(scope, key, text)
            # Nothing watches this file between writes, so no memory may rest in a WAL that could be deleted.
            index.connection.checkpoint()

        await self._run(put)

    async def retrieve(self, scope: str, key: str) -> str | None:
        return await self._run(lambda index: index.get(scope, key)) if self._may_hold(scope) else None

    async def search(self, scope: str, query: str, limit: int) -> list[Entry]:
        if not self._may_hold(scope):
            return []
        return [Entry(*row) for row in await self._run(lambda index: index.search([scope], query, limit))]

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)

    def _may_hold(self, scope: str) -> bool:
        return self._path.exists() and (self._reader is None or self._reader.has_scope(scope))

    async def _run(self, work: Callable[[TextIndex], T]) -> T:
        def run() -> T:
            # Writes to a file that has been deleted would be lost.
            if self._index is None or self._index.connection.locks.lost_files():
                self._disconnect()
                self._index = TextIndex(self._path)
                self._reader = TextIndex(self._path)
            with explained(self._path):
                return work(self._index)

        return await asyncio.wrap_future(self._thread.submit(run))

    def _disconnect(self) -> None:
        opened, self._index, self._reader = (self._index, self._reader), None, None
        for each in filter(None, opened):
            each.close()
