"""Passing a message through whatever hooks have wrapped around `adapter.send`.

The wrappers are extension code, so they run on threads of their own. The innermost `send` sends nothing:
it hands back what the wrappers made of the text, and the outbox delivers that without running them again.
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

#: There are several threads, so that a wrapper which blocks for one chat does not hold up the others.
MAX_THREADS = 16


class _Capture(Struct):
    """Collects the texts that reach the innermost `send` while one message passes through the wrappers."""

    to: Address
    texts: list[str] = field(default_factory=list)
    is_open: bool = True


_current: contextvars.ContextVar[_Capture | None] = contextvars.ContextVar("wrapped_send", default=None)


def capture(platform: str, chat_id: str, text: str) -> bool:
    """Take the text and return True if it is the outbox's own message, coming out of the wrappers."""
    capturing = _current.get()
    if (
        capturing is None
        or not capturing.is_open
        or (capturing.to.platform, capturing.to.chat_id) != (platform, chat_id)
    ):
        return False
    capturing.texts.append(text)
    return True


class WrappedSend:
    """Calls an adapter's wrapped `send` on a pool of threads."""

    def __init__(self) -> None:
        self._free: list[LoopThread] = []
        self._slots = asyncio.Semaphore(MAX_THREADS)

    async def texts(self, adapter: BasePlatformAdapter, message: Outgoing, text: str) -> list[str]:
        """Return the texts that reach the innermost `send`.

        There are none if a wrapper dropped the message. If one failed first, the original text is returned.
        """
        capturing, to = _Capture(message.to), message.to
        metadata = {"thread_id": to.thread_id} if to.thread_id else None

        def send() -> object:
            _current.set(capturing)
            return adapter.send(to.chat_id, text, message.reply_to or None, metadata)

        async with self._slots:
            loop_thread = self._free.pop() if self._free else LoopThread("send")
            try:
                async with asyncio.timeout(DEFAULT_TIMEOUT) as deadline:
                    await loop_thread.run(send)
            except Exception as error:
                log.error(f"[hooks] Error in a wrapper of {adapter.name}'s send: {error!r}", exc_info=error)
                capturing.texts = capturing.texts or [text]
            finally:
                capturing.is_open = False
                if deadline.expired():
                    loop_thread.close()
                else:
                    self._free.append(loop_thread)
        return capturing.texts
