"""The way to a provider that may be down: no turn waits for it twice, and no write to it is lost.

A write is committed to gateway.db first, and delivered from there in order, at least once.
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

log = structlog.get_logger("hermes.memory")
T = TypeVar("T")

BACKLOG = 10_000
WRITE_TIMEOUT = 120.0
#: How often a write may fail while later ones work, before it is given up on.
STRIKES = 5


class ProviderDown(Exception):
    """The text gives the cause."""


class ProviderConnection:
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
        #: Writes by subject, the oldest first, each with its number.
        self.pending: dict[str, tuple[int, Any]] = dict(
            sorted(state.get_all(database.reader, queue).items(), key=lambda item: item[1][0])
        )
        self._strikes: Counter[str] = Counter()
        self._trouble = ""
        self._is_down = False
        #: Reads that failed in a row. A provider may pass its check and still hang on each of them.
        self._relapses = 0
        self._is_checked = False
        self._worker: asyncio.Task[None] | None = None
        self._wake()

    async def read(self, work: Callable[[], Awaitable[T]]) -> T:
        """Raises `ProviderDown`, and at once if that is already known."""
        if not self._is_down:
            try:
                async with asyncio.timeout(self._settings.now.memory.timeout):
                    answer = await work()
            except Exception as error:
                # The turn goes on without, and the worker finds out when the provider is back.
                self._failed(error)
                self._is_down, self._is_checked = True, False
                self._relapses += 1
                self._wake()
            else:
                self._relapses = 0
                return answer
        raise ProviderDown(self._trouble)

    def write(self, writes: dict[str, Any], *along: Write) -> asyncio.Future[None]:
        """Replaces a waiting write on the same subject. Raises `ProviderDown` if too many writes wait."""
        if len(self.pending) >= BACKLOG:
            log.error("A memory write was refused: too many are waiting", provider=self._name)
            raise ProviderDown(f"{BACKLOG} writes are already waiting for {self._name}.")
        for subject, value in writes.items():
            self.pending.pop(subject, None)
            self.pending[subject] = (self._database.new_id(), value)
        self._wake()
        return self._database.commit(*(state.put(self._queue, it, self.pending[it]) for it in writes), *along)

    async def settle(self) -> bool:
        """Wait a little for the writes. Returns whether they have all arrived."""
        if self._worker and self.pending and not self._trouble:
            await asyncio.wait([self._worker], timeout=self._settings.now.memory.timeout)
        return not self.pending

    def close(self) -> None:
        if self._worker:
            self._worker.cancel()
        self._faults.clear(self._part)

    @property
    def _part(self) -> str:
        return f"memory:{self._name}"

    def _wake(self) -> None:
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work(), context=contextvars.Context())

    async def _work(self) -> None:
        rounds = 0
        while self.pending or not self._is_checked:
            if self._trouble:
                rounds += 1
                await asyncio.sleep(backoff(rounds + 3 * max(self._relapses - 1, 0), 0.2, 30))
            if not self._is_checked:
                self._is_checked = await self._attempt(self._check)
                self._is_down = not self._is_checked
            if self._is_checked and await self._deliver_all(patience=rounds) and self._is_checked:
                if self._trouble:
                    log.info("The memory provider works again", provider=self._name)
                self._trouble = ""
                self._faults.clear(self._part)

    async def _deliver_all(self, patience: int) -> bool:
        """The longer it has failed, the further it looks past failures, so a bad write blocks no other."""
        failed: list[str] = []
        struck = 0
        for subject, write in list(self.pending.items()):
            if len(failed) > patience:
                break
            if self.pending.get(subject) is not write:
                continue
            if not await self._attempt(lambda: self._deliver(write[1])):  # noqa: B023
                failed.append(subject)
                continue
            if self.pending.get(subject) is write:
                self._forget(subject)
            self._strikes.update(failed[struck:])
            struck = len(failed)
        for subject in failed:
            if self._strikes[subject] >= STRIKES:
                log.error("Gave up on a memory write that alone keeps failing", provider=self._name)
                self._forget(subject)
        return not any(subject in self.pending for subject in failed)

    def _forget(self, subject: str) -> None:
        del self.pending[subject], self._strikes[subject]
        self._database.commit(state.put(self._queue, subject, None))

    async def _attempt(self, work: Callable[[], Awaitable[object]]) -> bool:
        try:
            async with asyncio.timeout(WRITE_TIMEOUT):
                await work()
        except Exception as error:
            # It is tried again.
            self._failed(error)
            return False
        return True

    def _failed(self, error: Exception) -> None:
        cause = "it does not answer in time" if isinstance(error, TimeoutError) else str(error) or repr(error)
        trouble = self._settings.shown(f"The memory provider {self._name} fails: {cause[:400].rstrip('.')}.")
        if trouble != self._trouble:
            log.error(trouble)
        self._trouble = trouble
        self._faults.report(
            self._part, f"{trouble} Chats go on without it, and its writes are kept for later."
        )
