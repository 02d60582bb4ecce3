"""The request to stop or restart, which may come from a signal, the control socket or a chat."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class StopRequest:
    """Knows whether the gateway was asked to end, and how. A stop overrides a restart."""

    def __init__(self) -> None:
        #: `stop` or `restart`, and empty until either is asked for.
        self.reason = ""
        self._made = asyncio.Event()
        self._timeout: asyncio.Timeout | None = None

    def stop(self) -> None:
        self.reason = "stop"
        self._made.set()
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    def restart(self) -> None:
        self.reason = self.reason or "restart"
        self._made.set()

    async def wait(self) -> None:
        await self._made.wait()

    @contextlib.asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, except that `stop` makes it expire at once."""
        try:
            async with asyncio.timeout(seconds) as self._timeout:
                yield
        finally:
            self._timeout = None
