"""How the parts that wait on chats learn that something has happened, without polling."""

import asyncio
import weakref
from collections.abc import Callable
from typing import Protocol

from hermes_gateway.envelope import Address, Part


class Reader(Protocol):
    """Follows what is sent to chats."""

    def add_sent(self, to: Address, part: Part) -> None: ...


class ChatActivity:
    """One signal for all chats, given whenever a queued job ends, a part is sent or a question opens.

    It does not say what has changed. Whoever waits checks their own condition again each time.
    """

    def __init__(self) -> None:
        self._changed = asyncio.Event()
        self._readers = weakref.WeakSet[Reader]()

    def notify(self) -> None:
        """Wake all who are waiting. With nobody waiting it has no effect."""
        self._changed.set()
        self._changed.clear()

    def part_sent(self, to: Address, part: Part) -> None:
        """Tell the readers that a platform has accepted this part of a message."""
        if self._readers:
            for reader in self._readers:
                reader.add_sent(to, part)
            self.notify()

    def add_reader(self, reader: Reader) -> None:
        """The reader is held weakly, so one that its owner has dropped costs nothing more."""
        self._readers.add(reader)

    def remove_reader(self, reader: Reader) -> None:
        self._readers.discard(reader)

    async def next_change(self) -> None:
        await self._changed.wait()

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()
