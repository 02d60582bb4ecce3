import asyncio

import pytest

from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.platforms.telegram.adapter import TelegramAdapter
from hermes_gateway.system import net
from hermes_gateway.testing.telegram import MockTelegram
from hermes_gateway.testing.waiting import until


class Bench:
    """The gateway's side of an adapter, kept in memory."""

    def __init__(self, telegram, http):
        self.telegram, self.http = telegram, http
        self.accepted, self.moves, self.state = [], [], {}
        self.disk_works = asyncio.Event()
        self.disk_works.set()
        self.adapters, self.listeners = [], []

    def adapter(self, token=MockTelegram.token, **extra):
        extra = {"base_url": f"{self.telegram.url}/bot", **extra}
        self.adapters.append(TelegramAdapter(PlatformSettings("telegram", token, extra=extra), self))
        return self.adapters[-1]

    def listen(self, adapter=None, **extra):
        self.listeners.append(asyncio.create_task((adapter or self.adapter(**extra)).listen()))
        return self.listeners[-1]

    async def received(self, count):
        await until(lambda: len(self.accepted) >= count, f"{count} messages")
        return self.accepted

    async def accept(self, messages):
        await self.disk_works.wait()
        self.accepted += messages

    async def serves(self, source):
        return True

    async def has_accepted(self, key):
        return False

    async def logged_text(self, message):
        return None

    def recall_all(self, prefix):
        return {key: value for key, value in self.state.items() if key.startswith(prefix) and value}

    def recall(self, key):
        return self.state.get(key)

    def remember(self, key, value):
        self.state[key] = value

    async def chat_moved(self, old_id, new_id):
        self.moves.append((old_id, new_id))

    def commands(self):
        return {"new": "Start afresh", "reload-mcp": "Not a name that Telegram takes", "bare": ""}


@pytest.fixture
async def bench(telegram):
    async with net.open_session() as http:
        bench = Bench(telegram, http)
        yield bench
        for listener in bench.listeners:
            listener.cancel()
        await asyncio.gather(*bench.listeners, return_exceptions=True)
        for adapter in bench.adapters:
            await adapter.close()
