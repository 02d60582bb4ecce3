"""The adapter in this process, between the mock Discord and a host that keeps things in memory."""

import asyncio
import json

import pytest

from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.platforms.discord.adapter import DiscordAdapter
from hermes_gateway.platforms.errors import Misconfigured, PlatformError
from hermes_gateway.system import net
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.waiting import until


class Bot:
    """Is the adapter's host, and runs one adapter after another on the same memory."""

    def __init__(self, discord, http):
        self.discord, self.http = discord, http
        self.inbox, self.memory, self.errors = {}, {}, []
        self.menu = {"new": "Start again", "model": "Show or set the model"}
        self.disk_works = asyncio.Event()
        self.disk_works.set()
        self.offered = 0
        self.adapter = self.listening = self.limits = None

    async def accept(self, messages):
        self.offered += len(messages)
        await self.disk_works.wait()
        for message in messages:
            self.inbox.setdefault(message.key, message)

    def recall(self, key):
        return self.recall_all(key).get(key)

    def recall_all(self, prefix):
        found = {key: json.loads(value) for key, value in self.memory.items() if key.startswith(prefix)}
        return {key: value for key, value in found.items() if value is not None}

    def remember(self, key, value):
        self.memory[key] = json.dumps(value)
        done = asyncio.get_running_loop().create_future()
        done.set_result(None)
        return done

    def commands(self):
        return self.menu

    def build(self, extra=None, **settings):
        extra = self.discord.config()["platforms"]["discord"]["extra"] | (extra or {})
        defaults = {
            "token": self.discord.env()["DISCORD_BOT_TOKEN"],
            "allowed_users": frozenset({self.discord.owner, self.discord.friend}),
        }
        own = PlatformSettings("discord", extra=extra, **defaults | settings)
        self.adapter = DiscordAdapter(own, self, self.limits)
        return self.adapter

    def launch(self, extra=None, **settings):
        async def listen(adapter):
            while True:
                try:
                    await adapter.listen()
                except PlatformError as error:
                    self.errors.append(error)
                    if isinstance(error, Misconfigured):
                        return
                    await asyncio.sleep(0.02)

        self.listening = asyncio.create_task(listen(self.build(extra, **settings)))

    async def start(self, extra=None, **settings):
        self.launch(extra, **settings)
        await until(lambda: self.adapter.receiving.state == "ok" or self.listening.done(), "a session")
        assert not self.listening.done(), (self.listening.result(), self.errors)

    async def stop(self):
        if self.listening:
            self.listening.cancel()
            await asyncio.wait([self.listening])
            assert self.listening.cancelled() or not self.listening.exception()
        if self.adapter:
            await self.adapter.close()

    async def received(self, count):
        await until(lambda: len(self.inbox) >= count, f"{count} messages")
        return list(self.inbox.values())

    async def texts(self, count):
        return [message.text for message in await self.received(count)]


@pytest.fixture
async def discord():
    async with MockDiscord() as mock:
        yield mock


@pytest.fixture
async def bot(discord):
    async with net.open_session() as http:
        bot = Bot(discord, http)
        yield bot
        await bot.stop()
