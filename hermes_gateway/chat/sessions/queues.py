"""Work that runs in order for each key, and side by side for different keys."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Generic, TypeVar

import structlog

log = structlog.get_logger("hermes.chat")

K = TypeVar("K", bound=Hashable)
Job = Callable[[], Awaitable[object]]


class KeyedQueues(Generic[K]):
    """A key with no work costs nothing. Callers bound how much they put."""

    def __init__(self, paused: bool = False) -> None:
        self._queues: dict[K, deque[Job]] = {}
        self._tasks: dict[K, asyncio.Task[None]] = {}
        self.is_paused = paused

    def __len__(self) -> int:
        return len(self._queues)

    def depth(self, key: K) -> int:
        """Including the job that is running."""
        return len(self._queues.get(key, ()))

    def __iter__(self) -> Iterator[K]:
        return iter(list(self._queues))

    def put(self, key: K, job: Job) -> None:
        self._queues.setdefault(key, deque()).append(job)
        if not self.is_paused:
            self._start(key)

    def pause(self) -> None:
        self.is_paused = True

    def resume(self) -> None:
        self.is_paused = False
        for key in self._queues:
            self._start(key)

    async def drain(self, patience: float | None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=patience)

    async def stop(self, patience: float) -> None:
        """Start nothing more. What is running gets this long, and is then cancelled."""
        self.pause()
        await self.drain(patience)
        for task in self._tasks.values():
            task.cancel()
        await self.drain(1)

    def _start(self, key: K) -> None:
        if key not in self._tasks:
            # An empty context, or the first job's log fields and causes would cling to all that follow.
            self._tasks[key] = asyncio.create_task(self._work(key), context=contextvars.Context())

    async def _work(self, key: K) -> None:
        queue = self._queues[key]
        try:
            while queue and not self.is_paused:
                try:
                    await queue[0]()
                except Exception:
                    # What it was working on is still in the database, and comes back at the next start.
                    log.exception("A queued job failed", queue=str(key))
                queue.popleft()
        finally:
            del self._tasks[key]
            if not queue:
                del self._queues[key]
