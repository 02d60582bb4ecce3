"""A mock Feishu server, with methods that act as its users."""

import asyncio
import base64
import contextlib
import json
import mimetypes
import os
import random
import time
from collections.abc import Iterator
from typing import Any, Self

import aiohttp
from aiohttp import web

from hermes_gateway.platforms.feishu import crypto, frames
from hermes_gateway.system.tasks import start_task
from hermes_gateway.testing.feishu.api import APP_ID, APP_SECRET, BOT, SIMPLIFIED_CARD, FeishuApi
from hermes_gateway.testing.platform import Shown, wire_json
from hermes_gateway.testing.ports import reserve_port
from hermes_gateway.testing.socket_platform import Json

SERVICE = 33554678
_MERGED = "Merged and Forwarded Message"
ENCRYPT_KEY, VERIFICATION_TOKEN = "feishu-encrypt-key-0123", "feishu-verification-token"


class MockFeishu(FeishuApi):
    """Feishu on loopback. Events go out on the long connection, or to the bot's webhook with `webhook`.

    An event is sent again until it is acknowledged. A message gets a new `event_id` each time.
    """

    carries_forwards = True

    def __init__(self, *, rate_limits: bool = True, webhook: bool = False, encrypted: bool = True) -> None:
        super().__init__(rate_limits=rate_limits)
        self.webhook_port = self._exit.enter_context(reserve_port()) if webhook else 0
        self.encrypt_key = ENCRYPT_KEY if encrypted else ""
        #: Whether the app holds `im:message.group_msg`. Without it a group delivers only mentions.
        self.hears_whole_groups = True
        #: Events larger than this are sent in pieces, and not in order.
        self.piece_bytes = 1 << 16
        self.ping_interval = 120
        self.pings_heard = 0
        self.resend_after = 0.05 if webhook else 3.0
        self.unacknowledged: dict[str, Json] = {}
        self._tickets: set[str] = set()
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        self._http = await self._exit.enter_async_context(aiohttp.ClientSession())
        return await super().__aenter__()

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks.values():
            task.cancel()
        await super().__aexit__()

    def env(self) -> dict[str, str]:
        env = {"APP_ID": APP_ID, "APP_SECRET": APP_SECRET, "ALLOWED_USERS": f"{self.owner},{self.friend}"}
        if self.webhook_port:
            env |= {"CONNECTION_MODE": "webhook", "WEBHOOK_PORT": str(self.webhook_port)}
            env |= {"ENCRYPT_KEY": self.encrypt_key, "VERIFICATION_TOKEN": VERIFICATION_TOKEN}
        return {f"FEISHU_{name}": value for name, value in env.items()}

    async def say(
        self,
        text: str,
        *,
        user: str = "",
        chat: str = "",
        mention: bool = False,
        quote: Shown | None = None,
        files: dict[str, bytes] | None = None,
        thread: str = "",
    ) -> str:
        """Write to the bot. `thread` is the id of a thread's first message.

        A file alone is a message of the type `file`. Otherwise files and words share a rich text.
        """
        user = user or self.owner
        chat = chat or (quote.chat if quote else self.direct_chat(user))
        fields: Json = {}
        if mention:
            text = f"@_user_1 {text}"
            fields["mentions"] = [{"key": "@_user_1", "id": {"open_id": BOT}, "name": "Hermes"}]
        if quote:
            fields |= {"root_id": quote.message_id, "parent_id": quote.message_id}
        if thread:
            fields |= {"root_id": thread, "parent_id": thread, "thread_id": f"omt_{thread}"}
        images, others = [], []
        for name, data in (files or {}).items():
            if (key := self.keep_file(name, data)).startswith("image_"):
                images.append([{"tag": "img", "image_key": key}])
            else:
                others.append({"file_key": key, "file_name": name, "is_folder": False})
        if not files:
            return await self.post("text", {"text": text}, user, chat, **fields)
        if len(others) == 1 and not (text or images):
            return await self.post("file", others[0], user, chat, **fields)
        rich_text = {"title": "", "content": [[{"tag": "text", "text": text}] if text else [], *images]}
        return await self.post(
            "post", rich_text | ({"files": others} if others else {}), user, chat, **fields
        )

    def keep_file(self, name: str, data: bytes) -> str:
        """Store a file for the bot to download, and return its key."""
        is_image = (mimetypes.guess_type(name)[0] or "").startswith("image/")
        self._files[key := self._new_id("image_" if is_image else "file_")] = (name, data)
        return key

    async def forward(self, text: str, comment: str = "") -> None:
        """Forward a message. The comment follows as a reply to the forward."""
        forward = await self.forward_merged([("text", {"text": text})])
        if comment:
            await self.say(comment, quote=Shown(self.direct_chat(self.owner), forward, ""))

    async def forward_merged(self, messages: list[tuple[str, Any]], *, user: str = "") -> str:
        """Forward several of the friend's messages as one, and return its id.

        Each is a type and its content. The content of a nested `merge_forward` is such a list again.
        """

        def flattened(messages: list[tuple[str, Any]], upper: str) -> Iterator[Json]:
            for kind, content in messages:
                is_nested, own_id = kind == "merge_forward", self._new_id("om_")
                body = {"content": _MERGED if is_nested else json.dumps(content)}
                ids = {"message_id": own_id, "upper_message_id": upper}
                yield ids | {"sender": {"id": self.friend}, "msg_type": kind, "body": body}
                if is_nested:
                    yield from flattened(content, own_id)

        user, message_id = user or self.owner, self._new_id("om_")
        self._forwarded[message_id] = list(flattened(messages, message_id))
        return await self.post("merge_forward", _MERGED, user, self.direct_chat(user), message_id=message_id)

    async def post(self, kind: str, content: Json | str, user: str, chat: str, **fields: Any) -> str:
        """Send a message of any type. `fields` go into the event's `message`."""
        message_id, is_direct = fields.get("message_id") or self._new_id("om_"), chat.startswith("oc_with_")
        thread = fields.get("root_id", message_id) if "thread_id" in fields else ""
        content = content if isinstance(content, str) else json.dumps(content)
        self._record(message_id, chat, thread, user, kind, content)
        if not is_direct:
            self.groups.setdefault(chat, chat)
        message = {
            "message_id": message_id,
            "create_time": str(int(time.time() * 1000)),
            "chat_id": chat,
            "chat_type": "p2p" if is_direct else "group",
            "message_type": kind,
            "content": SIMPLIFIED_CARD if kind == "interactive" else content,
        }
        sender = {"sender_id": self._ids(user), "sender_type": "user"}
        if is_direct or self.hears_whole_groups or "mentions" in fields:
            await self.push("im.message.receive_v1", {"sender": sender, "message": message | fields})
        return message_id

    async def press(self, message: Shown, label: str, *, user: str = "", chat: str = "") -> None:
        event = {
            "operator": self._ids(user or self.owner),
            "action": {"tag": "button", "value": self._button_value(message, label)},
            "context": {"open_message_id": message.message_id, "open_chat_id": chat or message.chat},
        }
        await self.push("card.action.trigger", event)

    def _ids(self, user: str) -> Json:
        return {"open_id": user, "union_id": user.replace("ou_", "on_"), "user_id": None}

    async def push(self, kind: str, event: Json) -> None:
        """Send an event of any type, and go on resending it until the bot acknowledges it."""
        per_second = 1e6 if kind == "card.action.trigger" else 1e3
        number = self._new_id("")
        header = {"event_id": number, "event_type": kind, "app_id": APP_ID, "token": VERIFICATION_TOKEN}
        header["create_time"] = str(int(time.time() * per_second))
        self.last_event = self.unacknowledged[number] = {"schema": "2.0", "header": header, "event": event}
        await self._attempt(number)
        if number in self.unacknowledged:
            self._tasks[number] = start_task(self._resend(number))

    async def redeliver(self) -> None:
        """Send the last event again, as if its acknowledgement had been lost."""
        self.unacknowledged[number := self._new_id("")] = self.last_event
        await self._attempt(number)

    async def _resend(self, number: str) -> None:
        while number in self.unacknowledged:
            await asyncio.sleep(self.resend_after)
            await self._attempt(number)

    async def _attempt(self, number: str) -> None:
        if (event := self.unacknowledged.get(number)) is None:
            return
        if event["header"]["event_type"] == "im.message.receive_v1":
            event["header"]["event_id"] = self._new_id("")
        with contextlib.suppress(ConnectionError, aiohttp.ClientError):
            if self.webhook_port:
                if (await self.call_webhook(*self.webhook_request(event)))[0] == 200:
                    self.unacknowledged.pop(number, None)
            elif self.sockets:
                socket = random.choice(list(self.sockets))
                for frame in self.frames_of(number, wire_json(event)):
                    await socket.send_bytes(frame)

    def frames_of(self, number: str, payload: bytes) -> list[bytes]:
        """Return the socket frames that carry a payload, with the last piece first."""
        pieces = [
            payload[start : start + self.piece_bytes] for start in range(0, len(payload), self.piece_bytes)
        ]
        headers = {"type": "event", "message_id": number, "trace_id": number, "sum": str(len(pieces))}
        return [
            frames.encode(frames.DATA, SERVICE, headers | {"seq": str(index)}, piece)
            for index, piece in reversed(list(enumerate(pieces)))
        ]

    def webhook_request(self, event: Json) -> tuple[bytes, dict[str, str]]:
        """Return the body and the headers that carry an event or a challenge to the webhook."""
        body = wire_json(event)
        if not self.encrypt_key:
            return body, {}
        iv, padder = os.urandom(16), crypto.PADDING.padder()
        encrypted = (
            crypto.cipher(self.encrypt_key, iv).encryptor().update(padder.update(body) + padder.finalize())
        )
        body = json.dumps({"encrypt": base64.b64encode(iv + encrypted).decode()}).encode()
        if event.get("type") == "url_verification":
            return body, {}
        timestamp, nonce = str(int(time.time())), iv.hex()
        return body, {
            "X-Lark-Request-Timestamp": timestamp,
            "X-Lark-Request-Nonce": nonce,
            "X-Lark-Signature": crypto.signature(self.encrypt_key, timestamp, nonce, body),
        }

    async def call_webhook(self, body: bytes, headers: dict[str, str]) -> tuple[int, str]:
        url = f"http://127.0.0.1:{self.webhook_port}/feishu/webhook"
        async with self._http.post(url, data=body, headers=headers) as response:
            return response.status, await response.text()

    def _routes(self) -> list[web.RouteDef]:
        own = [web.post("/callback/ws/endpoint", self._endpoint), web.get("/ws/v2", self._upgrade)]
        return super()._routes() + own

    def _client_config(self) -> Json:
        reconnecting = {"ReconnectCount": -1, "ReconnectInterval": 120, "ReconnectNonce": 30}
        return {"PingInterval": self.ping_interval, **reconnecting}

    async def _endpoint(self, request: web.Request) -> web.Response:
        body = await request.json()
        if (body.get("AppID"), body.get("AppSecret")) != (APP_ID, APP_SECRET):
            return web.json_response({"code": 514, "msg": "auth failed"})
        self._tickets.add(ticket := self._new_id(""))
        url = f"ws{self.url[4:]}/ws/v2?device_id={ticket}&service_id={SERVICE}"
        return web.json_response({"code": 0, "data": {"URL": url, "ClientConfig": self._client_config()}})

    async def _upgrade(self, request: web.Request) -> web.StreamResponse:
        ticket = request.query.get("device_id", "")
        if self._refuses_connection() or ticket not in self._tickets or len(self.sockets) >= 50:
            code = "1000040350" if len(self.sockets) >= 50 else "1000040343"
            headers = {
                "handshake-status": "514",
                "handshake-msg": "auth failed",
                "handshake-autherrcode": code,
            }
            return web.Response(status=400, headers=headers)
        self._tickets.remove(ticket)
        return await self._hold_socket(request)

    async def _opened(self, socket: web.WebSocketResponse) -> None:
        for number in list(self.unacknowledged):
            await self._attempt(number)

    async def _heard(self, socket: web.WebSocketResponse, data: Any) -> None:
        frame, headers = frames.decode(data)
        if frame.service != SERVICE:
            await socket.close()
        elif frame.method == frames.CONTROL and headers["type"] == "ping":
            self.pings_heard += 1
            config = json.dumps(self._client_config()).encode()
            await socket.send_bytes(frames.encode(frames.CONTROL, SERVICE, {"type": "pong"}, config))
        elif json.loads(frame.payload)["code"] == 200 and "biz_rt" in headers:
            self.unacknowledged.pop(number := headers["message_id"], None)
            if task := self._tasks.pop(number, None):
                task.cancel()
