"""The limits on turns that are at work together: their number, and the size of their histories.

First come, first served, and a session asks for one place at a time, so no chat can starve another.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from hermes_gateway.agent.session import Session
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import SessionKey


class TurnLimiter:
    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._count = settings.now.gateway.max_concurrent_turns
        #: By session key. None until the history is loaded.
        self._taken: dict[SessionKey, Session | None] = {}
        self._next_in_line, self._freed = asyncio.Lock(), asyncio.Event()

    @contextlib.asynccontextmanager
    async def taken(self, key: SessionKey) -> AsyncIterator[None]:
        async with self._next_in_line:
            while self._is_full():
                self._freed.clear()
                await self._freed.wait()
        self._taken[key] = None
        try:
            yield
        finally:
            self.leave(key)

    def occupy(self, key: SessionKey, session: Session) -> None:
        """For a turn that has been let in. It does not wait again, even if it has left meanwhile."""
        self._taken[key] = session

    def leave(self, key: SessionKey) -> None:
        self._taken.pop(key, None)
        self._freed.set()

    def _is_full(self) -> bool:
        """A turn at work holds about five times its history, in objects and in the request."""
        most = self._settings.now.gateway.max_history_mb * 2**20
        return len(self._taken) >= self._count or sum(it.size for it in self._taken.values() if it) >= most
