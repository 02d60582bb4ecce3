"""Freeing the versions of extensions that have been replaced.

A module and its functions refer to each other, and Python seldom searches old objects for such cycles.
Left to it, dozens of versions would pile up, with their data, files and connections.
"""

import asyncio
import contextvars
import gc

#: For the threads of a released version to end.
GRACE_SECONDS = 0.1


class OldVersionCollector:
    def __init__(self) -> None:
        self._is_due = False
        self._task: asyncio.Task[None] | None = None

    def request(self) -> None:
        self._is_due = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._sweep(), context=contextvars.Context())

    async def _sweep(self) -> None:
        while self._is_due:
            self._is_due = False
            await asyncio.sleep(GRACE_SECONDS)
            # On a thread, since it runs the extensions' finalizers.
            await asyncio.to_thread(gc.collect)
