"""A mock Discord server, with methods that act as its users."""

import mimetypes
import re
import time
from contextlib import AsyncExitStack
from typing import Any, Self

from aiohttp import web

from hermes_gateway.system import net
from hermes_gateway.testing.discord.gateway import Json
from hermes_gateway.testing.discord.rest import MAX_FILE, MockRest
from hermes_gateway.testing.discord.server import BOT, DM, GUILD, TOKEN, Server, timestamp, user_object
from hermes_gateway.testing.platform import FailingSends, MockPlatform, Shown
from hermes_gateway.testing.waiting import until


class MockDiscord(MockPlatform):
    """Discord's REST API and gateway socket on loopback, with one server whose #general is `group`.

    `server` holds the channels and messages, `socket` the sessions, and `rest` the requests and limits.
    """

    name = "discord"
    owner, friend, stranger = "100000000000000101", "100000000000000102", "100000000000000103"
    group = "500000000000000001"
    carries_forwards = True

    def __init__(self, *, rate_limits: bool = True) -> None:
        super().__init__()
        self.server = Server()
        self.socket = self.server.gateway
        self.rest = MockRest(self.server, self)
        self.server.add_channel(self.group, "general")
        if not rate_limits:
            self.rest.bucket = self.rest.per_second = 10**9
        self._exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        routes = [
            *self.rest.routes(),
            web.get("/stickers/{id}.{suffix}", self._sticker),
            web.get("/", self.socket.handle),
            web.get("/resume", self.socket.handle),
        ]
        port = await self._exit.enter_async_context(net.serve("127.0.0.1", 0, routes, 2 * MAX_FILE))
        self.server.url = f"http://127.0.0.1:{port}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self.socket.cut()
        await self._exit.aclose()

    def env(self) -> dict[str, str]:
        return {"DISCORD_BOT_TOKEN": TOKEN, "DISCORD_ALLOWED_USERS": f"{self.owner},{self.friend}"}

    def config(self) -> dict[str, Any]:
        return {"platforms": {"discord": {"extra": {"base_url": f"{self.server.url}/api/v10"}}}}

    def direct_chat(self, user: str) -> str:
        return str(self.server.direct_chat(user)["id"])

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
        """Write to the bot. `chat` may be a thread. A quote is written where the quoted message stands."""
        user, fields = user or self.owner, dict[str, Any]()
        channel = (quote.thread or quote.chat) if quote else (chat or self.direct_chat(user))
        if channel not in self.server.channels:
            self.server.add_channel(channel, f"channel-{channel[-3:]}")
        if quote:
            quoted = self.server.view(self.server.messages[channel][quote.message_id])
            fields = {
                "type": 19,
                "message_reference": {"message_id": quoted["id"]},
                "referenced_message": quoted,
            }
        text = f"<@{BOT}> {text}" if mention else text
        fields["mentions"] = [user_object(named) for named in re.findall(r"<@!?(\d+)>", text)]
        fields["mention_roles"] = re.findall(r"<@&(\d+)>", text)
        fields["attachments"] = [
            self.server.attach(name, content, mimetypes.guess_type(name)[0])
            for name, content in (files or {}).items()
        ]
        return str(self.server.post(channel, user, text, **fields)["id"])

    async def forward(self, text: str, comment: str = "", *, chat: str = "", mention: bool = False) -> None:
        """Forward a message. The comment follows as an ordinary message."""
        chat, snapshot = chat or self.direct_chat(self.owner), {"type": 0, "content": text, "attachments": []}
        reference = {"type": 1, "channel_id": self.group, "message_id": self.server.new_id()}
        self.server.post(
            chat, self.owner, "", message_reference=reference, message_snapshots=[{"message": snapshot}]
        )
        if comment:
            await self.say(comment, chat=chat, mention=mention)

    async def edit(self, message_id: str, text: str, *, chat: str = "") -> None:
        message = self.server.messages[chat or self.direct_chat(self.owner)][message_id]
        message.update(content=text, edited_timestamp=timestamp(time.time()))
        self.server.announce("MESSAGE_UPDATE", message)

    async def press(self, message: Shown, label: str, *, user: str = "", chat: str = "") -> None:
        data = {"custom_id": message.buttons[label], "component_type": 2}
        where = chat or message.thread or message.chat
        self._interact("press", 3, data, user or self.owner, where, message={"id": message.message_id})

    async def command(self, name: str, argument: str = "", *, user: str = "", chat: str = "") -> Json:
        """Pick a command from the menu, once it is there. Returns the response to the interaction."""
        command, *_ = await until(lambda: [c for c in self.rest.commands if c["name"] == name], f"/{name}")
        data: Json = {"name": name, "type": 1}
        if argument:
            data["options"] = [{"name": command["options"][0]["name"], "type": 3, "value": argument}]
        user = user or self.owner
        token = self._interact("command", 2, data, user, chat or self.direct_chat(user))
        await until(lambda: token in self.rest.responses, "a response within 3 s")
        return self.rest.responses[token]

    def fail_sends(self, how: str | None, *, chat: str = "", times: int = 0, wait: float = 1.0) -> None:
        self.rest.failing = FailingSends(how, chat, times, wait)

    async def drop_connections(self) -> None:
        self.socket.cut()

    async def _sticker(self, request: web.Request) -> web.Response:
        return web.Response(body=self.server.files[request.match_info["id"]])

    def _interact(self, prefix: str, kind: int, data: Json, user: str, chat: str, **fields: object) -> str:
        """Dispatch an interaction to the bot, and return its token."""
        channel, number = self.server.channels[chat], self.server.new_id()
        token = f"{prefix}-{number}"
        event = {"id": number, "type": kind, "token": token, "data": data, "channel_id": chat, **fields}
        if channel["type"] == DM:
            event["user"] = user_object(user)
        else:
            member = {"user": user_object(user), "roles": self.server.roles.get(user, [])}
            event |= {"guild_id": GUILD, "member": member}
        self.rest.interactions[token] = time.time()
        self.socket.dispatch("INTERACTION_CREATE", event | {"channel": channel})
        return token
