"""A mock DingTalk server, with methods that act as its users."""

import asyncio
import json
import mimetypes
import random
import time
from typing import Any

from aiohttp import WSMsgType, web

from hermes_gateway.platforms import markup
from hermes_gateway.testing.fetching import images_in
from hermes_gateway.testing.platform import Shown, is_ogg_opus, wire_json
from hermes_gateway.testing.socket_platform import Json, SocketPlatform, cut
from hermes_gateway.testing.waiting import DEFAULT_TIMEOUT

CLIENT_ID, CLIENT_SECRET = "dingabcdef123456", "dingtalk-secret-0123456789"
MESSAGE_TOPIC = "/v1.0/im/bot/messages/get"
_MAX_BYTES = 20_000
#: The ways in which the open API says "too fast".
TOO_FAST = {
    "Forbidden.AccessDenied.QpsLimitForApi": 403,
    "send.too.fast": 400,
    "send.byToken.tooFast": 400,
    "too.many.group": 400,
    "too.many.people": 400,
}


def _error(status: int, code: str) -> web.Response:
    return web.json_response({"code": code, "message": code}, status=status)


def _errcode(code: int, text: str) -> web.Response:
    return web.json_response({"errcode": code, "errmsg": text})


def _as_quoted(content: Any) -> Any:
    """Return a message's content as a quote carries it, where the pieces of a rich text have other fields."""
    if not (isinstance(content, dict) and "richText" in content):
        return content
    pieces = [
        {"msgType": "text", "content": piece["text"]}
        if "text" in piece
        else {"msgType": piece.get("type"), "downloadCode": piece.get("downloadCode")}
        for piece in content["richText"]
    ]
    return {"richText": pieces}


class MockDingTalk(SocketPlatform):
    """DingTalk's Stream mode, reply webhooks and open API on loopback.

    A message is pushed once and never again, so `say` waits until the bot is connected and has
    acknowledged it. A group delivers only messages that mention the bot. `Shown.raw["route"]` says
    whether the bot sent a message by `webhook` or by `api`.
    """

    name = "dingtalk"
    owner, friend, stranger, group = "manager101", "staff102", "staff103", "cidGroup/+0=="
    carries_forwards = True

    def __init__(self, *, rate_limits: bool = True) -> None:
        super().__init__(rate_limits=rate_limits)
        #: Until the bot is published, messages carry no staff id.
        self.published = True
        self.webhook_seconds = 5400.0
        #: The chat and the expiry time of each reply webhook. Clear it to have them expire early.
        self.sessions: dict[str, tuple[str, float]] = {}
        self.staff = {self.owner, self.friend, self.stranger}
        self.groups = {self.group}
        self.too_fast = "send.byToken.tooFast"
        self._acknowledgements: dict[str, asyncio.Future[Any]] = {}
        self._tickets: dict[str, float] = {}
        #: What people wrote, by id, in the form that a quote of it has.
        self._written: dict[str, Json] = {}
        self._files: dict[str, bytes] = {}
        #: The recordings that the bot has uploaded, by media id.
        self._media: dict[str, bytes] = {}
        self._blocked_until: dict[str, float] = {}
        self._refused: tuple[str, Json] | None = None

    @property
    def group_webhook(self) -> str:
        """The address of a custom robot in `group`."""
        return f"{self.url}/robot/send?access_token=custom-robot-token"

    def env(self) -> dict[str, str]:
        return {
            "DINGTALK_CLIENT_ID": CLIENT_ID,
            "DINGTALK_CLIENT_SECRET": CLIENT_SECRET,
            "DINGTALK_ALLOWED_USERS": f"{self.owner},{self.friend}",
        }

    def direct_chat(self, user: str) -> str:
        return f"cidWith{user}=="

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
        """Write to the bot. Images share a rich text with the words, and other files go before them."""
        user = user or self.owner
        chat = chat or (quote.chat if quote else self.direct_chat(user))
        if chat != self.direct_chat(user) and not (mention or quote):
            return self._new_id("msg")
        images, sent = [], ""
        for name, data in (files or {}).items():
            code = self.keep_file(data)
            if (mimetypes.guess_type(name)[0] or "").startswith("image/"):
                images.append({"type": "picture", "downloadCode": code})
            elif chat == self.direct_chat(user):  # A file cannot mention anyone.
                sent = await self.post("file", user, chat, content={"downloadCode": code, "fileName": name})
        if images:
            return await self.post("richText", user, chat, content={"richText": [{"text": text}, *images]})
        words: Json = {"content": f" {text}" if mention else text}
        if quote and quote.message_id in self._written:
            words |= {"isReplyMsg": True, "repliedMsg": self._written[quote.message_id]}
        elif quote:
            pieces = [{"elementType": "UNKNOWN", "value": "{}"}, {"elementType": "TEXT", "value": quote.text}]
            card = {"cardContent": [{"elementType": "RICHTEXT", "children": pieces}]}
            replied = {"msgId": quote.message_id, "msgType": "interactiveCard", "content": card}
            words |= {"isReplyMsg": True, "repliedMsg": replied}
        return sent if sent and not text else await self.post("text", user, chat, text=words)

    async def forward(self, text: str, comment: str = "") -> None:
        """Forward a chat record. The comment follows as an ordinary message."""
        record = json.dumps([{"senderName": "Friend", "msgType": "text", "content": text}])
        content = {"summary": f"Friend:{text[:20]}", "chatRecord": record}
        await self.post("chatRecord", self.owner, self.direct_chat(self.owner), content=content)
        if comment:
            await self.say(comment)

    def keep_file(self, data: bytes) -> str:
        """Store a file for the bot to download, and return its download code."""
        self._files[code := self._new_id("code")] = data
        return code

    async def post(self, kind: str, user: str, chat: str, **fields: Any) -> str:
        """Send a message of any type, and return its id. `fields` are added to the message."""
        is_direct = chat == self.direct_chat(user)
        self.staff.add(user)
        self.sessions[session := self._new_id("")] = (chat, expires_at := time.time() + self.webhook_seconds)
        message = {
            "msgId": self._new_id("msg"),
            "msgtype": kind,
            "conversationId": chat,
            "conversationType": "1" if is_direct else "2",
            "createAt": int(time.time() * 1000),
            "robotCode": CLIENT_ID,
            "chatbotCorpId": "dingcorp",
            "senderCorpId": "dingcorp",
            "senderId": f"$:LWCP_v1:${user}",
            "senderNick": user.title(),
            "sessionWebhook": f"{self.url}/robot/sendBySession?session={session}",
            "sessionWebhookExpiredTime": int(expires_at * 1000),
        }
        if self.published:
            message["senderStaffId"] = user
        if not is_direct:
            self.groups.add(chat)
            message |= {"conversationTitle": "general", "isInAtList": True}
        self.last_message = message | fields
        content = _as_quoted(fields.get("content") or fields.get("text"))
        self._written[str(message["msgId"])] = {
            "msgId": message["msgId"],
            "msgType": kind,
            "content": content,
        }
        await self.redeliver()
        return str(message["msgId"])

    async def redeliver(self) -> None:
        """Push the last message, and wait for the bot to acknowledge it."""
        ack = await self.push("CALLBACK", MESSAGE_TOPIC, self.last_message)
        assert "response" in ack, f"{ack} does not acknowledge a bot message"

    async def push(self, kind: str, topic: str, data: Any) -> Any:
        """Send a frame to one of the sockets, and return the `data` of its acknowledgement."""
        await self.connected()
        headers = {"topic": topic, "messageId": self._new_id(""), "contentType": "application/json"}
        frame = {"specVersion": "1.0", "type": kind, "headers": headers, "data": json.dumps(data)}
        ack = self._acknowledgements[headers["messageId"]] = asyncio.get_running_loop().create_future()
        await random.choice(list(self.sockets)).send_frame(wire_json(frame), WSMsgType.TEXT)
        async with asyncio.timeout(DEFAULT_TIMEOUT):
            return await ack

    async def ask_to_reconnect(self) -> None:
        """Send DingTalk's routine `disconnect` frame, after which the socket stays open and silent."""
        await self.connected()
        socket, request = self.sockets.popitem()
        self._exit.callback(cut, request)
        await socket.send_json({"type": "SYSTEM", "headers": {"topic": "disconnect"}, "data": "{}"})

    async def press(self, message: Shown, label: str, *, user: str = "", chat: str = "") -> None:
        raise AssertionError("DingTalk's Markdown messages have no buttons")

    def _routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1.0/gateway/connections/open", self._open),
            web.get("/connect", self._upgrade),
            web.post("/v1.0/oauth2/accessToken", self._token),
            web.post("/v1.0/robot/{call:oToMessages/batchSend|groupMessages/send}", self._send_by_api),
            web.post("/v1.0/robot/messageFiles/download", self._download_url),
            web.post("/media/upload", self._upload),
            web.get("/files/{code}", self._download),
            web.post("/robot/{call:send|sendBySession}", self._send_by_webhook),
        ]

    async def _open(self, request: web.Request) -> web.Response:
        body = await request.json()
        if (body.get("clientId"), body.get("clientSecret")) != (CLIENT_ID, CLIENT_SECRET):
            return _error(401, "authFailed")
        if {"type": "CALLBACK", "topic": MESSAGE_TOPIC} not in body.get("subscriptions", ()):
            return _error(400, "invalidSubscriptions")
        self._tickets[ticket := self._new_id("a+/=")] = time.monotonic() + 90
        endpoint = f"ws{self.url[4:]}/connect"
        if "application/json" not in request.headers.get("Accept", ""):
            xml = f"<Result><endpoint>{endpoint}</endpoint><ticket>{ticket}</ticket></Result>"
            return web.Response(text=xml, content_type="application/xml")
        return web.json_response({"endpoint": endpoint, "ticket": ticket})

    async def _upgrade(self, request: web.Request) -> web.StreamResponse:
        expires_at = self._tickets.pop(request.query.get("ticket", ""), 0)
        if self._refuses_connection() or expires_at < time.monotonic():
            return web.Response(status=401)
        return await self._hold_socket(request)

    async def _heard(self, socket: web.WebSocketResponse, data: Any) -> None:
        ack = json.loads(data)
        waiting = self._acknowledgements.pop(ack["headers"].get("messageId"), None)
        if ack["code"] == 200 and waiting and not waiting.done():
            waiting.set_result(json.loads(ack["data"]))

    async def _token(self, request: web.Request) -> web.Response:
        body = await request.json()
        if (body.get("appKey"), body.get("appSecret")) != (CLIENT_ID, CLIENT_SECRET):
            return _error(400, "invalidClientIdOrSecret")
        token, seconds = self._issue_token()
        return web.json_response({"accessToken": token, "expireIn": int(seconds)})

    def _is_the_robot(self, request: web.Request, body: Json) -> bool:
        token = request.headers.get("x-acs-dingtalk-access-token", "")
        return self._token_works(token) and body.get("robotCode") == CLIENT_ID

    async def _download_url(self, request: web.Request) -> web.Response:
        body = await request.json()
        if not self._is_the_robot(request, body):
            return _error(400, "InvalidAuthentication")
        if body.get("downloadCode") not in self._files:
            return _error(400, "invalidParameter.robotCode.downloadCode")
        return web.json_response({"downloadUrl": f"{self.url}/files/{body['downloadCode']}"})

    async def _download(self, request: web.Request) -> web.Response:
        return web.Response(body=self._files[request.match_info["code"]])

    async def _upload(self, request: web.Request) -> web.Response:
        form = await request.post()
        if not self._token_works(request.query.get("access_token", "")):
            return _errcode(40014, "invalid access_token")
        if form.get("type") != "voice" or not isinstance(media := form.get("media"), web.FileField):
            return _errcode(40004, "invalid media type")
        with media.file:
            audio = media.file.read()
        if len(audio) > 2 << 20:
            return _errcode(40006, "invalid file size")
        self._media[media_id := self._new_id("@")] = audio
        return web.json_response({"errcode": 0, "errmsg": "ok", "media_id": media_id, "type": "voice"})

    async def _send_by_webhook(self, request: web.Request) -> web.Response:
        body, is_custom = await request.json(), str(request.url) == self.group_webhook
        chat, expires_at = self.sessions.get(request.query.get("session", ""), (self.group, 0))
        if not is_custom and expires_at < time.time():
            return _errcode(300001, "session does not exist")
        if (request.content_length or 0) > _MAX_BYTES:
            return _errcode(460101, "message too long")
        if body.get("msgtype") != "markdown" or not all(map(body["markdown"].get, ("title", "text"))):
            return _errcode(400602, "miss param")
        if self.forbidden_word and self.forbidden_word in body["markdown"]["text"]:
            return _errcode(430101, "contains an unsafe link")
        how = self._failure_of(request, chat)
        if how == "throttled" or (is_custom and self._rate_limit_wait("custom", 20, 60)):
            return _errcode(130101, "send too fast")
        if how == "refused":
            # The open API, which the bot tries next, refuses the same message.
            self._refused = (chat, body["markdown"])
            return _errcode(400102, "the robot is disabled")
        self._show(chat, body["markdown"], "webhook")
        return _errcode(0, "ok")

    async def _send_by_api(self, request: web.Request) -> web.Response:
        body = await request.json()
        if not self._is_the_robot(request, body):
            return _error(400, "InvalidAuthentication")
        if body.get("msgKey") not in ("sampleMarkdown", "sampleAudio") or not isinstance(
            body.get("msgParam"), str
        ):
            return _error(400, "invalidParameter.msgParam.invalid")
        if len(body["msgParam"].encode()) > _MAX_BYTES:
            return _error(400, "invalidParameter.msgParam.tooLong")
        if self.forbidden_word and self.forbidden_word in body["msgParam"]:
            return _error(400, "contain.unsafe.url")
        sent = {"processQueryKey": self._new_id("query")}
        if request.match_info["call"].startswith("group"):
            if (chat := body.get("openConversationId")) not in self.groups:
                return _error(400, "invalid.openConversationId")
        elif (user := body["userIds"][0]) in self.staff:
            chat = self.direct_chat(user)
        else:
            return web.json_response(sent | {"invalidStaffIdList": [user]})
        markdown = json.loads(body["msgParam"])
        refused, self._refused = self._refused == (chat, markdown), None
        how = "refused" if refused else self._failure_of(request, chat)
        if how == "throttled":
            return _error(TOO_FAST[self.too_fast], self.too_fast)
        if how == "refused":
            return _error(400, "robot.oto.notExist")
        if body["msgKey"] == "sampleMarkdown":
            self._show(chat, markdown, "api")
        elif is_ogg_opus(audio := self._media.get(markdown.get("mediaId"), b"")):
            voice = Shown(chat, self._new_id("msg"), "", files={"voice.ogg": audio}, raw={"route": "api"})
            voice.is_voice, voice.voice_seconds = True, int(markdown["duration"]) / 1000
            self.shown.append(voice)
        else:
            return _error(400, "invalidParameter.msgParam.invalid")
        return web.json_response(sent)

    def _failure_of(self, request: web.Request, chat: str) -> str:
        """Return how this send is to fail, or "". It carries out `down` and `unanswered` itself."""
        # DingTalk announces no wait, so the only way to make a bot keep one is to refuse it until then.
        if time.monotonic() < self._blocked_until.get(chat, 0):
            return "throttled"
        how, wait = self._planned_failure(chat)
        if how == "throttled":
            self._blocked_until[chat] = time.monotonic() + wait
        if how == "down":
            raise web.HTTPBadGateway(text="<html>Bad Gateway</html>")
        if how == "unanswered":
            cut(request)
        return how

    def _show(self, chat: str, markdown: Json, route: str) -> None:
        # DingTalk documents images in its Markdown, but not code.
        self.fetched += images_in(markdown["text"], knows_code=False)
        text = markup.unescape_tags(markdown["text"])
        self.shown.append(
            Shown(chat, self._new_id("msg"), text.replace("  \n", "\n"), raw=markdown | {"route": route})
        )
