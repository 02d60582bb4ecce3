"""What a chat sees of its turn while it runs."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import structlog

from hermes_gateway.agent.turn import TurnObserver
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.envelope import Address
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.system.tasks import start_task

log = structlog.get_logger("hermes.chat")

#: An answer that comes sooner needs no sign that it is coming.
TYPING_AFTER = 0.25


class Presence(TurnObserver):
    """Shows the typing sign while a turn runs, and sends the turn's notices to its chat."""

    #: Given the name and arguments of each call, if those are to be logged.
    log_tool: Callable[[str, dict[str, Any]], None] | None = None

    def __init__(self, outbox: Outbox, adapter: BasePlatformAdapter | None, to: Address | None) -> None:
        self._outbox = outbox
        self._to, self._typing_adapter = to, adapter
        self._typing: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self.start_typing()

    def on_tool(self, name: str, arguments: dict[str, Any]) -> None:
        if self.log_tool:
            self.log_tool(name, arguments)

    async def settle(self) -> None:
        """Called when the turn is over, just before its reply is stored."""

    def close(self) -> None:
        # A background command can still ask a question, after which typing would begin again for good.
        self._typing_adapter = None
        self.stop_typing()

    @contextlib.contextmanager
    def while_person_decides(self) -> Iterator[None]:
        self.stop_typing()
        try:
            yield
        finally:
            self.start_typing()

    def start_typing(self) -> None:
        adapter, to = self._typing_adapter, self._to
        if adapter and to and adapter.capabilities.typing_seconds:
            self._typing = asyncio.get_running_loop().call_later(TYPING_AFTER, self._type, adapter, to)

    def stop_typing(self) -> None:
        if self._typing:
            self._typing.cancel()

    async def tell(self, text: str) -> None:
        if self._to:
            await self._outbox.send(Outgoing(self._to, text, "notice"))

    def _type(self, adapter: BasePlatformAdapter, to: Address) -> None:
        self._typing = start_task(_keep_typing(adapter, to))


async def _keep_typing(adapter: BasePlatformAdapter, to: Address) -> None:
    try:
        while True:
            await adapter.send_typing(to.chat_id, {"thread_id": to.thread_id} if to.thread_id else None)
            await asyncio.sleep(adapter.capabilities.typing_seconds * 0.9)
    except Exception as error:
        # The sign is only a courtesy, and a platform that refuses requests should not get more of them.
        log.debug("Stopped showing the typing sign", platform=to.platform, chat=to.chat_id, error=str(error))
