"""Passing a message through whatever hooks have wrapped around `adapter.send`.

The wrappers are extension code, so they run on lanes. The innermost `send` hands back here what
they made of the text, and the outbox delivers that without ever running them again.
"""

import asyncio
import contextvars

import structlog
from msgspec import Struct, field

from hermes_gateway.envelope import Address
from hermes_gateway.extensions.runtime.loop_thread import LoopThread
from hermes_gateway.hooks.extension import DEFAULT_TIMEOUT
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store.outbox import Outgoing

log = structlog.get_logger("hermes.hooks")

#: So that a wrapper which blocks for one chat does not hold up the others.
LANES = 16


class _Passage(Struct):
    to: Address
    texts: list[str] = field(default_factory=list)
    is_open: bool = True


_passage: contextvars.ContextVar[_Passage | None] = contextvars.ContextVar("passage", default=None)


def capture(platform: str, chat_id: str, text: str) -> bool:
    """For the innermost `send`: whether this is the outbox's own message coming through."""
    passage = _passage.get()
    if (
        passage is None
        or not passage.is_open
        or (passage.to.platform, passage.to.chat_id) != (platform, chat_id)
    ):
        return False
    passage.texts.append(text)
    return True


class WrappedSend:
    def __init__(self) -> None:
        self._free: list[LoopThread] = []
        self._places = asyncio.Semaphore(LANES)

    async def texts(self, adapter: BasePlatformAdapter, message: Outgoing, text: str) -> list[str]:
        """What reached the innermost `send`: nothing if a wrapper dropped it, the original if one failed."""
        passage, to = _Passage(message.to), message.to
        metadata = {"thread_id": to.thread_id} if to.thread_id else None

        def send() -> object:
            _passage.set(passage)
            return adapter.send(to.chat_id, text, message.reply_to or None, metadata)

        async with self._places:
            loop_thread = self._free.pop() if self._free else LoopThread("send")
            try:
                async with asyncio.timeout(DEFAULT_TIMEOUT) as deadline:
                    await loop_thread.run(send)
            except Exception as error:
                log.error(f"[hooks] Error in a wrapper of {adapter.name}'s send: {error!r}", exc_info=error)
                passage.texts = passage.texts or [text]
            finally:
                passage.is_open = False
                if deadline.expired():
                    loop_thread.close()
                else:
                    self._free.append(loop_thread)
        return passage.texts
