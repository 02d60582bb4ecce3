"""The one way to start an asyncio task, so that each has an owner and its log lines say what it is for.

A task's owner is the code that awaits or cancels it. An owner of one task keeps what `start_task`
returns. An owner of any number keeps a `TaskSet`, and closes that when it is closed itself.
"""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import Any, TypeVar

import structlog

log = structlog.get_logger("hermes.gateway")

T = TypeVar("T")


def start_task(
    work: Coroutine[Any, Any, T], *, context: contextvars.Context | None = None, **log_fields: object
) -> asyncio.Task[T]:
    """Run `work` with `log_fields`, such as `platform`, `chat` and `turn`, on every line that it logs.

    The task inherits the log fields of its starter, and the chain of extensions that caused the work.
    A task that will go on to serve others must not, and passes an empty `context`.
    """
    if log_fields:
        context = context.copy() if context is not None else contextvars.copy_context()
        context.run(structlog.contextvars.bind_contextvars, **log_fields)
    return asyncio.get_running_loop().create_task(work, context=context)


class TaskSet:
    """The running tasks of one owner. It keeps them alive, logs their failures, and ends them together."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(
        self,
        work: Coroutine[Any, Any, T],
        *,
        context: contextvars.Context | None = None,
        **log_fields: object,
    ) -> asyncio.Task[T]:
        """Like `start_task`. An exception that `work` raises is logged."""
        task = start_task(work, context=context, **log_fields)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def wait(self, timeout: float | None = None) -> None:
        """Wait until the tasks that are running have ended, or the timeout has passed."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def close(self, timeout: float | None = None) -> None:
        """Cancel every task, and wait for them to end."""
        self.cancel()
        await self.wait(timeout)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error(f"{getattr(task.get_coro(), '__qualname__', 'A task')} failed", exc_info=error)
