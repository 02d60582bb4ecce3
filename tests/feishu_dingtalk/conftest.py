import asyncio
import contextlib

import pytest

from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.platforms.dingtalk.adapter import DingTalkAdapter
from hermes_gateway.platforms.feishu.adapter import FeishuAdapter
from hermes_gateway.system import net
from hermes_gateway.testing.dingtalk import MockDingTalk
from hermes_gateway.testing.feishu import MockFeishu
from hermes_gateway.testing.waiting import until


class Bot:
    """An adapter, and the least of a gateway that it needs."""

    def __init__(self, mock, http, **options):
        self.http, self.accepted, self.state, self._read = http, [], {}, 0
        #: While it is clear, storing a message takes forever.
        self.disk = asyncio.Event()
        self.disk.set()
        self.storing = 0
        extra = {name.split("_", 1)[1].lower(): value for name, value in mock.env().items() if value}
        settings = PlatformSettings(mock.name, extra=extra | {"base_url": mock.url} | options)
        self.adapter = {"feishu": FeishuAdapter, "dingtalk": DingTalkAdapter}[mock.name](settings, self)
        self.listening = None

    async def accept(self, messages):
        self.storing += 1
        await self.disk.wait()
        self.accepted += messages

    async def serves(self, source):
        return True

    def recall(self, key):
        return self.state.get(key)

    def recall_all(self, prefix):
        return {key: value for key, value in self.state.items() if key.startswith(prefix) and value}

    def remember(self, key, value):
        self.state[key] = value

    async def listen(self):
        self.listening = asyncio.create_task(self.adapter.listen())
        await until(lambda: self.adapter.receiving.state == "ok" or self.listening.done())
        return self

    async def next(self):
        await until(lambda: len(self.accepted) > self._read, "a message to be accepted")
        self._read += 1
        return self.accepted[self._read - 1]


@pytest.fixture
async def make_bot():
    bots = []
    async with net.open_session() as http:
        yield lambda mock, **options: bots.append(Bot(mock, http, **options)) or bots[-1]
        for bot in bots:
            if bot.listening and bot.listening.cancel():
                with contextlib.suppress(asyncio.CancelledError):
                    await bot.listening


@pytest.fixture
async def feishu():
    async with MockFeishu(rate_limits=False) as mock:
        yield mock


@pytest.fixture
async def dingtalk():
    async with MockDingTalk() as mock:
        yield mock
