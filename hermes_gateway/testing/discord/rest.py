"""The REST side of the mock Discord: what each route does and refuses."""

import base64
import re
import time
from collections.abc import Callable
from typing import Any

from aiohttp import web

from hermes_gateway.testing.discord.gateway import DAILY_IDENTIFIES, Json
from hermes_gateway.testing.discord.middleware import ApiError, RestMiddleware, throttled
from hermes_gateway.testing.discord.server import (
    APPLICATION,
    BOT,
    BOT_ROLE,
    DM,
    GUILD,
    TEXT,
    THREAD,
    Server,
    timestamp,
    user_object,
)
from hermes_gateway.testing.fetching import links_in
from hermes_gateway.testing.platform import FailingSends, MockPlatform, Shown

MAX_FILE = 10 << 20
_SUPPRESS_EMBEDS = 4
_IS_VOICE_MESSAGE = 1 << 13


def _require_valid(condition: object) -> None:
    if not condition:
        raise ApiError(400, 50035, "Invalid Form Body")


class MockRest(RestMiddleware):
    """Discord's REST routes. Each public method serves one route, and returns the JSON of its answer."""

    def __init__(self, server: Server, platform: MockPlatform) -> None:
        super().__init__()
        self.server, self._platform = server, platform
        self._by_id: dict[str, Shown] = {}
        self.nonces: dict[str, tuple[float, Json]] = {}
        self.failing = FailingSends()
        #: Texts that notified someone.
        self.pings: list[str] = []
        #: AutoMod blocks messages that hold it.
        self.forbidden_word = ""
        #: Whether the bot has the permission Send Voice Messages.
        self.may_send_voice = True
        self.typing: list[str] = []
        self.commands: list[Json] = []
        #: When each interaction was made, and the response that it got in time, both by its token.
        self.interactions: dict[str, float] = {}
        self.responses: dict[str, Json] = {}

    def routes(self) -> list[web.RouteDef]:
        table: list[tuple[str, str, Callable[[web.Request, Any], Any]]] = [
            ("GET", "/gateway/bot", self.gateway_bot),
            ("GET", "/users/@me/guilds", self.guilds),
            ("POST", "/users/@me/channels", self.open_dm),
            ("GET", f"/guilds/{GUILD}/channels", self.guild_channels),
            ("GET", f"/guilds/{GUILD}/roles", self.guild_roles),
            ("GET", f"/guilds/{GUILD}/members/{{user}}", self.member),
            ("GET", "/channels/{channel}", self.channel),
            ("POST", "/channels/{channel}/typing", self.type),
            ("GET", "/channels/{channel}/messages", self.history),
            ("POST", "/channels/{channel}/messages", self.create),
            ("GET", "/channels/{channel}/messages/{message}", self.message),
            ("PATCH", "/channels/{channel}/messages/{message}", self.edit),
            ("DELETE", "/channels/{channel}/messages/{message}", self.delete),
            ("POST", "/channels/{channel}/messages/{message}/threads", self.start_thread),
            ("PUT", f"/applications/{APPLICATION}/commands", self.set_commands),
            ("POST", "/interactions/{id}/{token}/callback", self.respond),
        ]
        api = [web.route(method, "/api/v10" + path, self._with_checks(call)) for method, path, call in table]
        return [*api, web.get("/attachments/{file}", self._file)]

    async def _file(self, request: web.Request) -> web.Response:
        self.requests["file"] += 1
        if "Authorization" in request.headers or request.query.get("hm") != self.server.signature:
            raise web.HTTPNotFound(text="This content is no longer available.")
        return web.Response(body=self.server.files[request.match_info["file"]])

    def gateway_bot(self, request: web.Request, body: None) -> Json:
        left = DAILY_IDENTIFIES - self.server.gateway.identifies
        limit = {"total": DAILY_IDENTIFIES, "remaining": left, "reset_after": 3_600_000, "max_concurrency": 1}
        return {"url": self.server.url.replace("http", "ws", 1), "shards": 1, "session_start_limit": limit}

    def guilds(self, request: web.Request, body: None) -> list[Json]:
        return [{"id": GUILD, "name": "Home"}]

    def open_dm(self, request: web.Request, body: Json) -> Json:
        if not re.fullmatch(r"\d{17,20}", body["recipient_id"]):
            raise ApiError(400, 50033, "Invalid Recipient(s)")
        return self.server.direct_chat(body["recipient_id"])

    def guild_channels(self, request: web.Request, body: None) -> list[Json]:
        return self.server.guild_channels()

    def guild_roles(self, request: web.Request, body: None) -> list[Json]:
        return [{"id": GUILD, "name": "@everyone"}, {"id": BOT_ROLE, "name": "Bot", "tags": {"bot_id": BOT}}]

    def member(self, request: web.Request, body: None) -> Json:
        user = request.match_info["user"]
        return {"user": user_object(user), "roles": self.server.roles.get(user, [])}

    def channel(self, request: web.Request, body: object = None) -> Json:
        channel = self.server.channels.get(request.match_info["channel"])
        if channel is None:
            raise ApiError(404, 10003, "Unknown Channel")
        if channel["id"] in self.server.hidden:
            raise ApiError(403, 50001, "Missing Access")
        return channel

    def type(self, request: web.Request, body: None) -> None:
        self.typing.append(self.channel(request)["id"])

    def history(self, request: web.Request, body: None) -> list[Json]:
        channel, limit = self.channel(request)["id"], int(request.query.get("limit", 50))
        _require_valid(1 <= limit <= 100 and request.query["after"].isdecimal())
        if channel in self.server.without_history:
            return []
        messages, after = self.server.messages[channel], int(request.query["after"])
        ids = sorted(number for number in map(int, messages) if number > after)[:limit]
        return [self.server.view(messages[str(number)]) for number in reversed(ids)]

    def message(self, request: web.Request, body: None) -> Json:
        return self.server.view(self._stored(request))

    def create(self, request: web.Request, body: Json) -> Json:
        channel = self.channel(request)
        self._fail_if_planned(request, channel)
        buttons, files, nonce = self._check(body), body.get("files", {}), body.get("nonce", "")
        _require_valid(len(nonce) <= 25)
        if not (body.get("content", "").strip() or files or buttons):
            raise ApiError(400, 50006, "Cannot send an empty message")
        if self.forbidden_word and self.forbidden_word in body.get("content", ""):
            raise ApiError(400, 200000, "Message was blocked by automatic moderation")
        if any(len(content) > MAX_FILE for content in files.values()):
            raise ApiError(413, 40005, "Request entity too large")
        if channel.get("thread_metadata", {}).get("locked"):
            raise ApiError(403, 160005, "Thread is locked")
        made_at, message = self.nonces.get(nonce, (0.0, {}))
        if nonce and body.get("enforce_nonce") and time.time() - made_at < 120:
            return message
        seconds = self._voice_seconds(body) if body.get("flags", 0) & _IS_VOICE_MESSAGE else 0
        reply_to = self._reference(channel["id"], body)
        attachments = [self.server.attach(name, content, None) for name, content in files.items()]
        text = body.get("content", "")
        message = self.server.post(channel["id"], BOT, text, attachments=attachments)
        self.nonces[nonce] = time.time(), message
        chat, thread = (
            (channel["parent_id"], channel["id"]) if "parent_id" in channel else (channel["id"], "")
        )
        shown = Shown(chat, message["id"], text, thread, reply_to, buttons, files, raw=body)
        shown.is_voice, shown.voice_seconds = bool(seconds), seconds
        self._by_id[message["id"]] = shown
        self._platform.shown.append(shown)
        return self.server.view(message)

    def edit(self, request: web.Request, body: Json) -> Json:
        channel, message = self.channel(request), self._stored(request)
        self._fail_if_planned(request, channel)
        buttons = self._check(body)
        if message["author"]["id"] != BOT:
            raise ApiError(403, 50005, "Cannot edit a message authored by another user")
        if channel.get("thread_metadata", {}).get("archived"):
            raise ApiError(400, 50083, "Thread is archived")
        shown = self._by_id[message["id"]]
        if not (body.get("content", shown.text).strip() or shown.files):
            raise ApiError(400, 50006, "Cannot send an empty message")
        shown.earlier.append(shown.text)
        shown.text, shown.raw = body.get("content", shown.text), body
        if "components" in body:
            shown.buttons = buttons
        message.update(content=shown.text, edited_timestamp=timestamp(time.time()))
        self.server.announce("MESSAGE_UPDATE", message)
        return self.server.view(message)

    def delete(self, request: web.Request, body: None) -> None:
        message = self._stored(request)
        del self.server.messages[message["channel_id"]][message["id"]]
        self._platform.shown.remove(self._by_id.pop(message["id"]))

    def start_thread(self, request: web.Request, body: Json) -> Json:
        channel, message = self.channel(request), self._stored(request)
        _require_valid(1 <= len(body["name"].strip().encode("utf-16-le")) // 2 <= 100)
        if channel["type"] in (DM, THREAD):
            raise ApiError(400, 50024, "Cannot execute action on this channel type")
        if channel["type"] != TEXT or channel.get("no_threads"):
            raise ApiError(403, 50013, "Missing Permissions")
        if message["id"] in self.server.channels:
            raise ApiError(400, 160004, "A thread has already been created for this message")
        return self.server.add_thread(message["id"], channel["id"], body["name"], BOT)

    def set_commands(self, request: web.Request, body: list[Json]) -> list[Json]:
        _require_valid(len({command["name"] for command in body}) == len(body) <= 100)
        for item in (item for command in body for item in (command, *command.get("options", ()))):
            _require_valid(
                re.fullmatch(r"[-\w]{1,32}", item["name"]) and item["name"] == item["name"].lower()
            )
            _require_valid(1 <= len(item["description"]) <= 100)
        self.commands = body
        return body

    def respond(self, request: web.Request, body: Json) -> None:
        token = request.match_info["token"]
        if token in self.responses:
            raise ApiError(400, 40060, "Interaction has already been acknowledged.")
        if time.time() - self.interactions.get(token, 0) > 3:
            raise ApiError(404, 10062, "Unknown interaction")
        _require_valid(body["type"] in ((6, 7, 4, 5) if token.startswith("press") else (4, 5)))
        self._check(body.get("data", {}))
        self.responses[token] = body

    def _stored(self, request: web.Request) -> Json:
        message = self.server.messages[self.channel(request)["id"]].get(request.match_info["message"])
        if message is None:
            raise ApiError(404, 10008, "Unknown Message")
        return message

    def _check(self, body: Json) -> dict[str, str]:
        """Check a message's text and buttons, and note pings and previews. Returns the buttons."""
        text, rows = body.get("content", ""), body.get("components", [])
        # The unit of the limit is not documented, so this is the stricter one.
        _require_valid(len(text.encode("utf-16-le")) // 2 <= 2000)
        _require_valid(len(rows) <= 5 and all(1 <= len(row["components"]) <= 5 for row in rows))
        buttons = [button for row in rows for button in row["components"]]
        _require_valid(all(0 < len(b["label"]) <= 80 and 0 < len(b["custom_id"]) <= 100 for b in buttons))
        _require_valid(len({button["custom_id"] for button in buttons}) == len(buttons))
        allowed = body.get(
            "allowed_mentions", {"parse": ["everyone", "users", "roles"], "replied_user": True}
        )
        mentions = allowed.get("parse") and re.search(r"@everyone|@here|<@[!&]?\d+>", text)
        if mentions or (allowed.get("replied_user") and "message_reference" in body):
            self.pings.append(text)
        # Whether an edit without flags keeps the earlier ones is not documented, so here it does not.
        if not body.get("flags", 0) & _SUPPRESS_EMBEDS:
            self._platform.fetched += links_in(text)
        return {button["label"]: button["custom_id"] for button in buttons}

    def _voice_seconds(self, body: Json) -> float:
        """Check a voice message, and return its length."""
        if not self.may_send_voice:
            raise ApiError(403, 50013, "Missing Permissions")
        if body.get("content") or body.get("components"):
            raise ApiError(400, 50159, "Voice messages do not support additional content.")
        if [kind.partition("/")[0] for kind in body.get("file_types", ())] != ["audio"]:
            raise ApiError(400, 50160, "Voice messages must have a single audio attachment.")
        [about] = body.get("attachments") or [{}]
        if not (about.get("id") == 0 and about.get("duration_secs") and about.get("waveform")):
            raise ApiError(400, 50161, "Voice messages must have supporting metadata.")
        _require_valid(len(base64.b64decode(about["waveform"], validate=True)) <= 256)
        return float(about["duration_secs"])

    def _reference(self, channel: str, body: Json) -> str:
        """Check a message's reference, and return the id of the message that it replies to, or ""."""
        if not (reference := body.get("message_reference")):
            return ""
        _require_valid(reference["message_id"].isdecimal())
        if channel in self.server.without_history:
            raise ApiError(400, 160002, "Cannot reply without permission to read message history")
        found = reference["message_id"] in self.server.messages[channel]
        _require_valid(found or not reference.get("fail_if_not_exists", True))
        return str(reference["message_id"]) if found else ""

    def _fail_if_planned(self, request: web.Request, channel: Json) -> None:
        if not (how := self.failing.next_in(channel["id"], channel.get("parent_id"))):
            return
        if how == "down":
            raise web.HTTPBadGateway(text="<html>bad gateway</html>")
        if how == "throttled":
            raise throttled(self.failing.wait)
        if how == "refused":
            raise ApiError(403, 50013, "Missing Permissions")
        # The route goes on to its end, but its answer has nowhere to go.
        assert request.transport
        request.transport.abort()
