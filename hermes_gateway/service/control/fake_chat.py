"""Talking to the fake platform from outside: the control socket's `fake.*` methods."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from hermes_gateway.chat.inbound.ingress import Ingress
from hermes_gateway.chat.inbound.reply_handle import MOST_UNREAD, ReplyHandle
from hermes_gateway.envelope import Address, Part
from hermes_gateway.platforms.fake.adapter import FakeAdapter


class FakeChat:
    """Writes to the fake platform as one of its users, and shows what the bot sends there."""

    def __init__(self, adapter: FakeAdapter, ingress: Ingress) -> None:
        self._adapter = adapter
        self._ingress = ingress
        #: For each call of `say` that is under way, a future that is set when it ends.
        self._saying: dict[ReplyHandle, asyncio.Future[None]] = {}

    async def post(self, text: str, user: str = "owner", chat: str = "", addressed: bool = True) -> str:
        """Send a message, and return its id once it is stored."""
        message = self._adapter.compose(text, user, chat, addressed)
        await self._ingress.accept([message])
        return message.message_id

    async def say(self, text: str, user: str = "owner", chat: str = "") -> AsyncIterator[str]:
        """Send a message, and yield what the chat is shown until it is dealt with or the agent asks."""
        reply = await self._ingress.accept_one(self._adapter.compose(text, user, chat))
        self._saying[reply] = asyncio.Future()
        try:
            async for shown in reply.texts():
                yield shown
        finally:
            self._saying.pop(reply).set_result(None)

    async def close(self) -> None:
        """Let calls whose answer is complete end, so that they are not told that the gateway stopped."""
        if ending := [ended for reply, ended in self._saying.items() if reply.is_complete()]:
            await asyncio.wait(ending, timeout=1)

    async def watch(self) -> AsyncIterator[dict[str, Any] | None]:
        """Yield None once watching has begun, and then every message that the bot sends on this platform."""
        unread: asyncio.Queue[dict[str, Any]] = asyncio.Queue(MOST_UNREAD)

        def view(to: Address, message_id: str, part: Part) -> None:
            if not unread.full():
                where = {"chat": to.chat_id, "thread": to.thread_id, "message_id": message_id}
                unread.put_nowait(where | msgspec.to_builtins(part))

        with self._adapter.viewed_by(view):
            yield None
            while True:
                yield await unread.get()
