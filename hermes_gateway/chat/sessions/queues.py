"""Work that runs in order for each key, and side by side for different keys."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Generic, TypeVar

import structlog

from hermes_gateway.system.tasks import start_task

log = structlog.get_logger("hermes.chat")

K = TypeVar("K", bound=Hashable)
Job = Callable[[], Awaitable[object]]


class KeyedQueues(Generic[K]):
    """A queue of jobs for each key, with a task that runs them one after the other.

    A key with no work has neither queue nor task. The queues have no limit, so callers bound what they put.
    """

    def __init__(self, paused: bool = False, after_job: Callable[[K], None] = lambda _key: None) -> None:
        """`after_job` is called with the key each time one of its jobs has ended and left the queue."""
        self._queues: dict[K, deque[Job]] = {}
        self._tasks: dict[K, asyncio.Task[None]] = {}
        self._after_job = after_job
        self.is_paused = paused

    def __len__(self) -> int:
        return len(self._queues)

    def depth(self, key: K) -> int:
        """Count the key's jobs, including the one that is running."""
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

    async def drain(self, timeout: float | None) -> None:
        """Wait until the queues that are at work have run empty or paused, or the timeout has passed."""
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=timeout)

    async def stop(self, timeout: float) -> None:
        """Start no more jobs. Those that are running get `timeout` seconds, and are then cancelled."""
        self.pause()
        await self.drain(timeout)
        for task in self._tasks.values():
            task.cancel()
        await self.drain(1)

    def _start(self, key: K) -> None:
        if key not in self._tasks:
            # The context is empty, or the first job's log fields and causes would cling to all that follow.
            self._tasks[key] = start_task(self._work(key), context=contextvars.Context())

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
                self._after_job(key)
        finally:
            del self._tasks[key]
            if not queue:
                del self._queues[key]
