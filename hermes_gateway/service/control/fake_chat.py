"""Talking to the fake platform from outside: the control socket's `fake.*` methods."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec

from hermes_gateway.chat.commands import registry
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.inbound.ingress import Ingress
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.approvals import ANSWERS, ChatApprovals
from hermes_gateway.chat.sessions.manager import session_key
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Part
from hermes_gateway.platforms.fake.adapter import FakeAdapter

#: A viewer that has stopped reading misses what comes after this many messages.
UNREAD = 1000


class FakeChat:
    def __init__(
        self,
        settings: LiveSettings,
        adapter: FakeAdapter,
        ingress: Ingress,
        inbox: Inbox,
        outbox: Outbox,
        workers: SessionWorkers,
        approvals: ChatApprovals,
    ) -> None:
        self._settings = settings
        self._adapter = adapter
        self._ingress = ingress
        self._inbox = inbox
        self._outbox = outbox
        self._workers = workers
        self._approvals = approvals
        #: For each open `say`, what is set once it has ended, and how to tell that it is about to.
        self._saying: dict[asyncio.Future[None], Callable[[], bool]] = {}

    async def post(self, text: str, user: str = "owner", chat: str = "", addressed: bool = True) -> str:
        """Returns the message's id once it is stored."""
        message = self._adapter.compose(text, user, chat, addressed)
        await self._ingress.accept([message])
        return message.message_id

    async def say(self, text: str, user: str = "owner", chat: str = "") -> AsyncIterator[str]:
        """What the chat is shown, until the message is dealt with or the agent asks something."""
        message = self._adapter.compose(text, user, chat)
        address, key = message.source.address, session_key(message.source, self._settings.now)
        resumes_turn = registry.name_in(text) in ANSWERS
        shown: list[str] = []
        arrived = asyncio.Event()

        def view(to: Address, _id: str, part: Part) -> None:
            if to == address and len(shown) < UNREAD:
                shown.append(part.text)
                arrived.set()

        def is_over() -> bool:
            is_open = any(self._inbox.holds(key, each) for each in ids)
            if self._outbox.is_sending_to(address):
                return False
            if self._approvals.is_asking_in(ids):
                return True
            if self._approvals.is_asking(key):
                return not (is_open and registry.parse(text))
            return not is_open and not (resumes_turn and self._workers.depth(key))

        with self._adapter.viewed_by(view):
            ids, pause = await self._ingress.accept([message]), 0.001
            self._saying[ended := asyncio.Future[None]()] = is_over
            try:
                while shown or not is_over():
                    while shown:
                        pause = 0.001
                        yield shown.pop(0)
                    arrived.clear()
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(arrived.wait(), pause)
                    pause = min(pause * 2, 0.1)
            finally:
                del self._saying[ended]
                ended.set_result(None)

    async def close(self) -> None:
        """A caller who has had the whole answer must not be told that the gateway stopped before it."""
        if ending := [ended for ended, is_over in self._saying.items() if is_over()]:
            await asyncio.wait(ending, timeout=1)

    async def watch(self) -> AsyncIterator[dict[str, Any] | None]:
        """None once it is watching, then every message that the bot sends on this platform."""
        unread: asyncio.Queue[dict[str, Any]] = asyncio.Queue(UNREAD)

        def view(to: Address, message_id: str, part: Part) -> None:
            if not unread.full():
                where = {"chat": to.chat_id, "thread": to.thread_id, "message_id": message_id}
                unread.put_nowait(where | msgspec.to_builtins(part))

        with self._adapter.viewed_by(view):
            yield None
            while True:
                yield await unread.get()
