"""The fake platform as a `MockPlatform`. The gateway is its server, reached by the control socket."""

import asyncio
import json
from typing import Any, Self

from hermes_gateway.config.paths import Home
from hermes_gateway.service.control.client import socket_address
from hermes_gateway.system.tasks import start_task
from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.platform import MockPlatform, Shown


class MockFake(MockPlatform):
    """Drives the fake platform of a running gateway.

    It sees only what is sent after `attached` or `say`, since the fake platform keeps no history.
    """

    name = "fake"
    owner, friend, stranger, group = "owner", "friend", "stranger", "team"
    carries_files = False

    def __init__(self, gateway: GatewayProcess) -> None:
        super().__init__()
        self._gateway = gateway
        self._watching: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.drop_connections()

    def env(self) -> dict[str, str]:
        return {}

    def config(self) -> dict[str, Any]:
        return {"platforms": {"fake": {"enabled": True, "allow_from": [self.owner, self.friend]}}}

    async def attached(self) -> None:
        if self._watching is None or self._watching.done():
            with socket_address(Home(self._gateway.home)) as address:
                reader, writer = await asyncio.open_unix_connection(address, limit=1 << 24)
            writer.write(b'{"method": "fake.watch", "params": {}}\n')
            await reader.readline()
            self._watching = start_task(self._watch(reader))
            self._watching.add_done_callback(lambda _: writer.close())

    async def say(
        self,
        text: str,
        *,
        user: str = "",
        chat: str = "",
        mention: bool = False,
        quote: Shown | None = None,
        files: dict[str, bytes] | None = None,
    ) -> str:
        assert not quote and not files, "the fake platform takes text only"
        await self.attached()
        user = user or self.owner
        return str(await self._gateway.call("fake.post", text=text, user=user, chat=chat, addressed=mention))

    async def press(self, message: Shown, label: str, *, user: str = "", chat: str = "") -> None:
        await self.say(message.buttons[label], user=user, chat=chat or message.chat, mention=True)

    def fail_sends(self, how: str | None, *, chat: str = "", times: int = 0, wait: float = 1.0) -> None:
        assert how is None, "the fake platform's sends cannot fail"

    async def drop_connections(self) -> None:
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])

    async def _watch(self, reader: asyncio.StreamReader) -> None:
        async for line in reader:
            if sent := json.loads(line).get("item"):
                buttons = {button["label"]: button["command"] for button in sent.get("buttons", ())}
                chat, message_id, text = sent["chat"], sent["message_id"], sent.get("text", "")
                self.shown.append(Shown(chat, message_id, text, sent["thread"], buttons=buttons, raw=sent))
