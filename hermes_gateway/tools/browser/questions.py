"""The questions that a page raises while one call runs, and time limits that stand still for them."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Iterator

from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import Concern, Person, ToolError

MAX_QUESTIONS = 4


class Questions:
    def __init__(self, person: Person) -> None:
        self._person = person
        self._task_context = contextvars.copy_context()
        self._tasks = TaskSet()
        #: Each task returns why the answer was no, or an empty string.
        self._asked: dict[tuple[str, ...], asyncio.Task[str]] = {}
        self._limits: dict[asyncio.Timeout, float] = {}
        self._pauses = 0

    async def ask(self, concern: Concern) -> None:
        """Ask once for all who need the same host. Raises `ToolError` unless the answer is yes."""
        if concern.grants not in self._asked:
            if len(self._asked) >= MAX_QUESTIONS:
                raise ToolError(f"One call may ask about {MAX_QUESTIONS} hosts, so any more were refused.")
            self._asked[concern.grants] = self._tasks.start(
                self._ask(concern), context=self._task_context.copy()
            )
        await asyncio.wait([task := self._asked[concern.grants]])
        if refusal := "The call ended first." if task.cancelled() else task.result():
            raise ToolError(refusal)

    async def wait(self) -> bool:
        """Wait for the open questions, and return whether there were any."""
        were_open = bool(self._tasks)
        await self._tasks.wait()
        return were_open

    async def close(self) -> None:
        await self._tasks.close()

    @contextlib.asynccontextmanager
    async def time_limit(self, seconds: float) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, but the time starts anew after each question."""
        async with asyncio.timeout(None if self._pauses else seconds) as limit:
            self._limits[limit] = seconds
            try:
                yield
            finally:
                del self._limits[limit]

    @contextlib.contextmanager
    def not_counted(self) -> Iterator[None]:
        self._change_pauses(+1)
        try:
            yield
        finally:
            self._change_pauses(-1)

    def _change_pauses(self, change: int) -> None:
        self._pauses += change
        for limit, seconds in self._limits.items():
            if not limit.expired():
                limit.reschedule(None if self._pauses else asyncio.get_running_loop().time() + seconds)

    async def _ask(self, concern: Concern) -> str:
        try:
            with self.not_counted():
                await self._person.require_approval(concern)
        except ToolError as error:
            return str(error)
        return ""
