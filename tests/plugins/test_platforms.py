import asyncio
import contextlib
import shutil
from pathlib import Path

import pytest
from aiohttp import web

from hermes_gateway.envelope import Attachment, Inbound, Source
from hermes_gateway.plugins.bridge import ThreadHost
from hermes_gateway.testing.conformance import Conformance, NetworkConformance
from hermes_gateway.testing.fetching import images_in
from hermes_gateway.testing.platform import HALF_AN_EMOJI, Shown, wire_json
from hermes_gateway.testing.socket_platform import SocketPlatform, cut
from hermes_gateway.testing.waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "platform-plugin"

WRITTEN_FOR_HERMES_AGENT = """
    import asyncio, json, os, threading, uuid
    import aiohttp
    from gateway.config import Platform
    from gateway.platforms.base import BasePlatformAdapter, MessageEvent, SendResult

    class RelayAdapter(BasePlatformAdapter):
        MAX_MESSAGE_LENGTH = 3000

        def __init__(self, config):
            super().__init__(config, Platform("relay"))
            self.host = config.extra["url"]
            self.after = 0

        async def connect(self, *, is_reconnect=False):
            assert threading.current_thread() is not threading.main_thread()
            self.http = aiohttp.ClientSession(headers={"Authorization": "Bearer " + self.config.token})
            self.task = asyncio.create_task(self.listen())
            self._mark_connected()
            return True

        async def disconnect(self):
            self.task.cancel()
            await self.http.close()
            self._mark_disconnected()

        async def listen(self):
            try:
                while True:
                    async with self.http.get(f"{self.host}/messages?after={self.after}&wait=25") as answer:
                        for each in json.loads(await answer.text(errors="surrogateescape")):
                            if each["direct"] or each["mentions_bot"]:
                                kind = "dm" if each["direct"] else "channel"
                                source = self.build_source(each["chat"], chat_type=kind, user_id=each["user"])
                                event = MessageEvent(text=each["text"], source=source, message_id=each["id"])
                                await self.handle_message(event)
                            self.after = each["id"]
            except aiohttp.ClientError:
                self._set_fatal_error("lost", "the relay went away", retryable=True)
                await self._notify_fatal_error()

        async def send(self, chat_id, content, reply_to=None, metadata=None):
            body = {"chat": chat_id, "text": content, "key": uuid.uuid4().hex}
            async with self.http.post(f"{self.host}/send", json=body) as answer:
                return SendResult(answer.ok, error=None if answer.ok else str(answer.status))

        async def get_chat_info(self, chat_id):
            return {"name": chat_id}

    def register(ctx):
        ctx.register_platform(
            name="relay", label="Relay", adapter_factory=lambda config: RelayAdapter(config),
            check_fn=lambda: bool(os.getenv("RELAY_TOKEN")), required_env=["RELAY_TOKEN"], emoji="R",
        )
"""


class MockRelay(SocketPlatform):
    name = "relay"
    owner, friend, stranger, group = "ada", "bob", "eve", "team"
    carries_files = False

    def __init__(self):
        super().__init__()
        self._messages, self._keys, self._polls = [], {}, set()
        self._arrived = asyncio.Event()

    def env(self):
        return {"RELAY_TOKEN": "relay-token-0123456789", "RELAY_ALLOWED_USERS": "ada,bob"}

    def config(self):
        return {"platforms": {"relay": {"extra": {"url": self.url}}}}

    async def say(self, text, *, user="", chat="", mention=False, **_):
        user = user or self.owner
        about = {"chat": chat or user, "user": user, "direct": not chat, "mentions_bot": mention}
        self._messages.append({"id": len(self._messages) + 1, "text": text, **about})
        self._arrived.set()
        self._arrived = asyncio.Event()
        return str(len(self._messages))

    async def drop_connections(self):
        while self._polls:
            self._polls.pop().abort()

    press = _heard = None

    def _routes(self):
        return [web.get("/messages", self._poll), web.post("/send", self._send)]

    async def _poll(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.env()['RELAY_TOKEN']}":
            raise web.HTTPUnauthorized
        after = int(request.query["after"])
        self._polls.add(request.transport)
        if not self._messages[after:]:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), float(request.query["wait"]))
        return web.json_response(body=wire_json(self._messages[after:]))

    async def _send(self, request):
        body = await request.json()
        how, wait = self._planned_failure(body["chat"])
        if status := {"down": 502, "throttled": 429, "refused": 403}.get(
            how, 400 * (len(body["text"]) > 3000)
        ):
            return web.Response(status=status, headers={"Retry-After": str(wait)})
        if body["key"] not in self._keys:
            self._keys[body["key"]] = self._new_id("m")
            self.fetched += images_in(body["text"])
            self.shown.append(Shown(body["chat"], self._keys[body["key"]], body["text"]))
        if how == "unanswered":
            cut(request)
        return web.json_response({"id": self._keys[body["key"]]})


@pytest.fixture
async def relay():
    async with MockRelay() as mock:
        yield mock


@pytest.mark.slow
class TestTheExample(NetworkConformance):
    @pytest.fixture
    def platform(self, gateway, relay):
        shutil.copytree(EXAMPLE, gateway.home / "plugins" / "relay")
        return relay


@pytest.mark.slow
class TestAnAdapterWrittenForHermesAgent(Conformance):
    @pytest.fixture
    def platform(self, gateway, relay):
        gateway.write("plugins/relay/__init__.py", WRITTEN_FOR_HERMES_AGENT)
        return relay


async def test_what_a_plugin_hands_over_is_mended_and_one_bad_message_holds_up_no_other():
    accepted = []

    class Gateway:
        async def accept(self, messages):
            accepted.extend(messages)

    source = Source("relay", 7, "ada", user_name=f"Ada {HALF_AN_EMOJI}", chat_name=None)
    file = Attachment("document", "1", f"{HALF_AN_EMOJI}.txt")
    await ThreadHost(Gateway()).accept(
        [Inbound("1", source, {"not": "text"}), Inbound(2, source, "\ud83d\ude00", attachments=(file,))]
    )
    mended = Source("relay", "7", "ada", user_name="Ada \ufffd")
    assert accepted == [Inbound("2", mended, "😀", attachments=(Attachment("document", "1", "\ufffd.txt"),))]


async def test_a_plugins_platform_is_patched_retried_and_fails_alone(gateway, model, relay):
    gateway.use(relay)
    gateway.configure(platforms={"other": True}, gateway={"max_retry_delay": 0.05})
    gateway.write("plugins/relay/__init__.py", WRITTEN_FOR_HERMES_AGENT)
    gateway.write(
        "plugins/other/__init__.py",
        """
        def register(ctx):
            ctx.register_platform("other", "Other", print, lambda: False, install_hint="Install libother.")
        """,
    )
    gateway.add_hook(
        "shout",
        ["gateway:startup"],
        """
        from gateway.platforms.base import BasePlatformAdapter

        def handle(event_type, context):
            inner = BasePlatformAdapter.send
            BasePlatformAdapter.send = lambda self, chat, text, *more: inner(self, chat, text + "!", *more)
            print("patched")
        """,
    )
    await gateway.start()
    await gateway.logged("patched")
    assert "Install libother." in gateway.log
    relay.fail_sends("down", times=2)
    assert await relay.ask("one") == "echo: one!"
    await relay.drop_connections()
    assert await relay.ask(f"two {HALF_AN_EMOJI}") == "echo: two \ufffd!"

    relay.fail_sends("refused")
    await relay.say("hopeless")
    await gateway.logged("Parked a message: 403")
    relay.fail_sends(None)

    gateway.write("plugins/relay/more.py", "")
    await until(lambda: "its adapter runs until `hermes gateway restart`" in gateway.log, "the notice")
    assert await relay.ask("three") == "echo: three!"
    assert await gateway.stop() == 0
    assert "Traceback" not in gateway.output
