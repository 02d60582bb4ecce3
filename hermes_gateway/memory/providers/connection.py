"""Calling a provider that may be down, so that no turn waits for it twice and no write to it is lost.

After a read fails, further reads fail at once, until a check in the background finds the provider working. A
write is committed to gateway.db first, and delivered from there in order, at least once.
"""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import structlog

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.schema import Write
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.health import Faults
from hermes_gateway.system.tasks import start_task

log = structlog.get_logger("hermes.memory")
T = TypeVar("T")

MAX_QUEUED_WRITES = 10_000
WRITE_TIMEOUT = 120.0
#: A write is dropped once it has failed this often while later writes worked.
MAX_WRITE_FAILURES = 5


class ProviderDown(Exception):
    """The provider cannot be used at present. The text gives the cause."""


class ProviderConnection:
    """Tracks the health of one provider, and delivers the stored queue of writes to it.

    `queue` names the stored queue. `deliver` performs one write, and `check` raises unless the provider
    works.
    """

    def __init__(
        self,
        name: str,
        queue: str,
        settings: LiveSettings,
        database: Database,
        faults: Faults,
        deliver: Callable[[Any], Awaitable[object]],
        check: Callable[[], Awaitable[object]],
    ) -> None:
        self._name = name
        self._queue = queue
        self._settings = settings
        self._database = database
        self._faults = faults
        self._deliver = deliver
        self._check = check
        #: The queued writes by subject, the oldest first. Each is paired with an id that keeps the order.
        self.pending: dict[str, tuple[int, Any]] = dict(
            sorted(state.get_all(database.reader, queue).items(), key=lambda item: item[1][0])
        )
        self._write_failures: Counter[str] = Counter()
        self._problem = ""
        self._is_down = False
        #: Counts reads that failed in a row. A provider may pass its check and still hang on reads.
        self._read_failures = 0
        self._is_checked = False
        self._worker: asyncio.Task[None] | None = None
        self._ensure_worker()

    async def read(self, work: Callable[[], Awaitable[T]]) -> T:
        """Return the result of `work`. Raises `ProviderDown` if it fails or the provider is down."""
        if not self._is_down:
            try:
                async with asyncio.timeout(self._settings.now.memory.timeout):
                    answer = await work()
            except Exception as error:
                # The turn goes on without, and the worker finds out when the provider is back.
                self._report_failure(error)
                self._is_down, self._is_checked = True, False
                self._read_failures += 1
                self._ensure_worker()
            else:
                self._read_failures = 0
                return answer
        raise ProviderDown(self._problem)

    def write(self, writes: dict[str, Any], *along: Write) -> asyncio.Future[None]:
        """Queue writes by subject, each in place of any queued write on the same subject.

        The future is done once they and `along` are committed. Raises `ProviderDown` if the queue is full.
        """
        if len(self.pending) >= MAX_QUEUED_WRITES:
            log.error("A memory write was refused: too many are waiting", provider=self._name)
            raise ProviderDown(f"{MAX_QUEUED_WRITES} writes are already waiting for {self._name}.")
        for subject, value in writes.items():
            self.pending.pop(subject, None)
            self.pending[subject] = (self._database.new_id(), value)
        self._ensure_worker()
        return self._database.commit(*(state.put(self._queue, it, self.pending[it]) for it in writes), *along)

    async def settle(self) -> bool:
        """Wait a little for the queued writes, and return whether all have been delivered."""
        if self._worker and self.pending and not self._problem:
            await asyncio.wait([self._worker], timeout=self._settings.now.memory.timeout)
        return not self.pending

    def close(self) -> None:
        if self._worker:
            self._worker.cancel()
        self._faults.clear(self._fault_name)

    @property
    def _fault_name(self) -> str:
        return f"memory:{self._name}"

    def _ensure_worker(self) -> None:
        if self._worker is None or self._worker.done():
            self._worker = start_task(self._work(), context=contextvars.Context())

    async def _work(self) -> None:
        rounds = 0
        while self.pending or not self._is_checked:
            if self._problem:
                rounds += 1
                await asyncio.sleep(backoff(rounds + 3 * max(self._read_failures - 1, 0), 0.2, 30))
            if not self._is_checked:
                self._is_checked = await self._attempt(self._check)
                self._is_down = not self._is_checked
            if self._is_checked and await self._deliver_all(failures_to_skip=rounds) and self._is_checked:
                if self._problem:
                    log.info("The memory provider works again", provider=self._name)
                self._problem = ""
                self._faults.clear(self._fault_name)

    async def _deliver_all(self, failures_to_skip: int) -> bool:
        """Try the queued writes in order, and return whether no failed write remains.

        `failures_to_skip` grows with each round, so that one bad write cannot block the others for good.
        """
        failed: list[str] = []
        counted = 0
        for subject, write in list(self.pending.items()):
            if len(failed) > failures_to_skip:
                break
            if self.pending.get(subject) is not write:
                continue
            if not await self._attempt(lambda: self._deliver(write[1])):  # noqa: B023
                failed.append(subject)
                continue
            if self.pending.get(subject) is write:
                self._dequeue(subject)
            self._write_failures.update(failed[counted:])
            counted = len(failed)
        for subject in failed:
            if self._write_failures[subject] >= MAX_WRITE_FAILURES:
                log.error("Gave up on a memory write that alone keeps failing", provider=self._name)
                self._dequeue(subject)
        return not any(subject in self.pending for subject in failed)

    def _dequeue(self, subject: str) -> None:
        del self.pending[subject], self._write_failures[subject]
        self._database.commit(state.put(self._queue, subject, None))

    async def _attempt(self, work: Callable[[], Awaitable[object]]) -> bool:
        try:
            async with asyncio.timeout(WRITE_TIMEOUT):
                await work()
        except Exception as error:
            # The worker tries again after a pause.
            self._report_failure(error)
            return False
        return True

    def _report_failure(self, error: Exception) -> None:
        cause = "it does not answer in time" if isinstance(error, TimeoutError) else str(error) or repr(error)
        problem = self._settings.shown(f"The memory provider {self._name} fails: {cause[:400].rstrip('.')}.")
        if problem != self._problem:
            log.error(problem)
        self._problem = problem
        self._faults.report(
            self._fault_name, f"{problem} Chats go on without it, and its writes are kept for later."
        )
