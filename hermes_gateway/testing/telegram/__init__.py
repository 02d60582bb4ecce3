"""A Telegram Bot API on loopback, with people to talk to the bot."""

import asyncio
import contextlib
import json
import math
import mimetypes
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self

from aiohttp import web

from hermes_gateway.system import net
from hermes_gateway.system.tasks import start_task
from hermes_gateway.testing.fetching import links_in
from hermes_gateway.testing.platform import MockPlatform, Shown, is_ogg_opus, wire_json
from hermes_gateway.testing.telegram import rules as rules
from hermes_gateway.testing.telegram.rules import ApiError, Json, require
from hermes_gateway.testing.telegram.updates import UpdateQueue

BOT: Json = {"id": 7000000001, "is_bot": True, "first_name": "Hermes", "username": "our_bot"}
TOKEN = f"{BOT['id']}:AAmock-token_mock-token_mock-token00"
_JSON_FIELDS = {"entities", "reply_markup", "reply_parameters", "allowed_updates", "commands"}
_SENDS = {"sendMessage", "editMessageText", "sendMessageDraft", "sendPhoto", "sendDocument", "sendVoice"}


@dataclass
class _Outage:
    """How the sends to one chat fail: `left` more of them, after `spared` that still succeed."""

    how: str
    left: float
    wait: float
    spared: int = 0


class MockTelegram(MockPlatform):
    """Telegram's Bot API for one bot, with a `group` and a `forum`. It serves polling and webhooks."""

    name = "telegram"
    owner, friend, stranger = "1001", "1002", "6666"
    group = "-1001234567890"
    forum = "-1009876543210"
    #: The forum's one topic besides General.
    topic = "77"
    token = TOKEN
    carries_forwards = True

    def __init__(self, rate_limits: bool = False) -> None:
        super().__init__()
        self._rates = rules.Rates() if rate_limits else None
        self.url = ""
        #: The chats of people whose privacy settings forbid voice messages.
        self.forbids_voice: set[str] = set()
        self.updates = UpdateQueue()
        #: Method and parameters of every call, refused ones too.
        self.calls: list[tuple[str, Json]] = []
        self.commands: list[Json] = []
        self.drafts: list[str] = []
        self.unanswered_presses: set[str] = set()
        #: Sends that came while their chat had been told to wait.
        self.impatient_sends = 0
        self.refuses_entities = False
        #: Awaited with the chat's id before each send is dealt with.
        self.before_send: Callable[[str], Awaitable[None]] | None = None
        self._messages: dict[tuple[str, str], Json] = {}
        self._last_id: Counter[str] = Counter()
        self._files: dict[str, bytes] = {}
        self._moved: dict[str, int] = {}
        self._outages: dict[str, _Outage] = {}
        self._throttled_until: dict[str, float] = {}
        self._polls: set[asyncio.BaseTransport] = set()
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        routes = [
            web.route("*", "/bot{token}/{method}", self._handle),
            web.get(f"/file/bot{TOKEN}/files/{{id}}", self._serve_file),
        ]
        port = await self._stack.enter_async_context(net.serve("127.0.0.1", 0, routes, max_body=50 << 20))
        self.url = f"http://127.0.0.1:{port}"
        self._stack.callback(start_task(self.updates.push_forever()).cancel)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def env(self) -> dict[str, str]:
        return {"TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_ALLOWED_USERS": f"{self.owner},{self.friend}"}

    def config(self) -> dict[str, Any]:
        return {"platforms": {"telegram": {"extra": {"base_url": f"{self.url}/bot"}}}}

    def called(self, method: str) -> list[Json]:
        """Return the parameters of every call of this Bot API method."""
        return [params for name, params in self.calls if name == method]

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
        **fields: Any,
    ) -> str:
        """Write to the bot. Several files make an album. `fields` go into the message as they are."""
        user = user or self.owner
        chat = chat or user
        text = f"@{BOT['username']} {text}" if mention else text
        if quote:
            quoted = self._messages[quote.chat, quote.message_id]
            fields["reply_to_message"] = {key: it for key, it in quoted.items() if key != "reply_to_message"}
        if files and len(files) > 1:
            fields["media_group_id"] = f"album{self.updates.next_id}"
        for content in [self.media(*file) for file in (files or {}).items()] or [{}]:
            if text:
                keys = ("caption", "caption_entities") if content else ("text", "entities")
                content |= {keys[0]: text, keys[1]: rules.entities_of(text)}
            message, text = self._post(chat, thread, _person(user), content | fields), ""
            self.updates.add("message", message)
        return str(message["message_id"])

    def edit(self, message_id: str, text: str, *, chat: str = "") -> None:
        self.touch(message_id, chat=chat, text=text, entities=rules.entities_of(text))

    def touch(self, message_id: str, *, chat: str = "", **changes: Any) -> None:
        """Report an edit. Telegram also does that for a reaction, a link's preview or a vote."""
        key = chat or self.owner, message_id
        self._messages[key] = self._messages[key] | changes | {"edit_date": int(time.time())}
        self.updates.add("edited_message", self._messages[key])

    async def forward(self, text: str, comment: str = "", *, chat: str = "", mention: bool = False) -> None:
        """Forward a channel's post. The comment comes first, as an ordinary message."""
        if comment:
            await self.say(comment, chat=chat, mention=mention)
        channel = {"id": -1005550001111, "type": "channel", "title": "Gazette"}
        origin = {"type": "channel", "chat": channel, "message_id": 8, "date": 1700000000}
        await self.say(text, chat=chat, forward_origin=origin)

    def withdraw(self, message_id: str, *, chat: str = "") -> None:
        """Delete a person's message. Telegram does not tell bots of that."""
        del self._messages[chat or self.owner, message_id]

    def migrate(self, old: str, new: str, *, announce: bool = True) -> None:
        """Upgrade the group `old` to the supergroup `new`. With `announce`, the bot gets updates about it."""
        self._moved[old] = int(new)
        if announce:
            owner = _person(self.owner)
            self.updates.add("message", self._post(old, "", owner, {"migrate_to_chat_id": int(new)}))
            self.updates.add("message", self._post(new, "", owner, {"migrate_from_chat_id": int(old)}))

    async def press(self, message: Shown, label: str, *, user: str = "", chat: str = "") -> None:
        press = {
            "id": f"press{self.updates.next_id}",
            "from": _person(user or self.owner),
            "chat_instance": "1",
            "message": self._messages[message.chat, message.message_id]
            | {"chat": self._chat(chat or message.chat)},
            "data": message.buttons[label],
        }
        self.unanswered_presses.add(str(press["id"]))
        self.updates.add("callback_query", press)

    def fail_sends(
        self, how: str | None, *, chat: str = "", times: int = 0, wait: float = 1.0, after: int = 0
    ) -> None:
        """Like `MockPlatform.fail_sends`, but the first `after` sends still succeed."""
        if how:
            self._outages[chat] = _Outage(how, times or math.inf, wait, after)
        else:
            self._outages = {key: outage for key, outage in self._outages.items() if chat and key != chat}

    async def drop_connections(self) -> None:
        for transport in self._polls:
            transport.close()

    async def _handle(self, request: web.Request) -> web.Response:
        method, params = request.match_info["method"], await _parameters(request)
        transport = request.transport
        assert transport is not None
        self.calls.append((method, params))
        try:
            if request.match_info["token"] != TOKEN:
                raise ApiError(401, "Unauthorized")
            if method == "getUpdates":
                self._polls.add(transport)
                return _success(await self.updates.poll(params))
            if self.before_send and method in _SENDS:
                await self.before_send(str(params["chat_id"]))
            is_cut = method in _SENDS and self._fail_if_due(str(params["chat_id"]))
            result = self._answer(method, params)
            if is_cut:
                transport.close()
            return _success(result)
        except ApiError as error:
            return web.json_response(error.body, status=error.status)
        finally:
            self._polls.discard(transport)

    def _fail_if_due(self, chat: str) -> bool:
        """Raise the failure that is due, or return whether the send is to go unanswered."""
        if (wait := self._throttled_until.get(chat, 0) - time.monotonic()) > 0:
            self.impatient_sends += 1
            raise ApiError(429, "Too Many Requests", retry_after=math.ceil(wait))
        if self._rates and (wait := self._rates.take(chat)):
            raise ApiError(429, "Too Many Requests", retry_after=math.ceil(wait))
        outage = self._outages.get(chat) or self._outages.get("")
        if not outage or not outage.left:
            return False
        if outage.spared:
            outage.spared -= 1
            return False
        outage.left -= 1
        match outage.how:
            case "down":
                raise ApiError(502, "Bad Gateway")
            case "refused":
                raise ApiError(400, "Bad Request: chat not found")
            case "throttled":
                self._throttled_until[chat] = time.monotonic() + outage.wait
                raise ApiError(429, "Too Many Requests", retry_after=math.ceil(outage.wait))
        return True

    def _answer(self, method: str, params: Json) -> object:
        chat = str(params.get("chat_id", ""))
        if chat in self._moved:
            upgraded = "Bad Request: group chat was upgraded to a supergroup chat"
            raise ApiError(400, upgraded, migrate_to_chat_id=self._moved[chat])
        require("chat_id" not in params or chat.removeprefix("-").isdecimal(), "chat not found")
        match method:
            case "getMe":
                return BOT
            case "sendMessage" | "sendPhoto" | "sendDocument" | "sendVoice":
                return self._send(method, chat, params)
            case "editMessageText":
                return self._edit(self._find(chat, params, "edit"), params)
            case "deleteMessage":
                self.shown.remove(self._find(chat, params, "delete"))
            case "sendMessageDraft":
                require(int(chat) > 0 and int(params["draft_id"]), "TEXTDRAFT_PEER_INVALID")
                self.drafts.append(self._checked_text(params))
            case "sendChatAction":
                require(params["action"] == "typing", "wrong parameter action in request")
            case "answerCallbackQuery":
                require(params["callback_query_id"] in self.unanswered_presses, "query is too old")
                self.unanswered_presses.remove(params["callback_query_id"])
            case "getFile":
                require(params["file_id"] in self._files, "invalid file_id")
                require(len(self._files[params["file_id"]]) <= 20 << 20, "file is too big")
                return self._file(params["file_id"]) | {"file_path": f"files/{params['file_id']}"}
            case "setMyCommands":
                rules.check_commands(params["commands"])
                self.commands = params["commands"]
            case "setWebhook" | "deleteWebhook":
                self.updates.set_webhook(params)
            case "getWebhookInfo":
                return self.updates.webhook_info()
            case _:
                raise ApiError(404, "Not Found")
        return True

    def _send(self, method: str, chat: str, params: Json) -> Json:
        thread = str(params.get("message_thread_id", ""))
        require(not thread or (chat, thread) == (self.forum, self.topic), "message thread not found")
        reply = params.get("reply_parameters", {})
        reply_to = str(reply.get("message_id", ""))
        if reply_to and (chat, reply_to) not in self._messages:
            require(reply.get("allow_sending_without_reply"), "message to be replied not found")
            reply_to = ""
        buttons = rules.checked_buttons(params.get("reply_markup", {}))
        shown = Shown(chat, "", "", thread, reply_to, buttons, raw=params)
        if method == "sendMessage":
            shown.text = self._checked_text(params)
            content = {"text": shown.text}
            self._preview_links(params)
        elif isinstance(url := params[method.removeprefix("send").lower()], str):
            self.fetched.append(url)
            raise ApiError(400, "Bad Request: failed to get HTTP URL content")
        else:
            name, data = params[method.removeprefix("send").lower()]
            require(data, "file must be non-empty")
            is_picture = data.startswith((b"\x89PNG", b"\xff\xd8")) and len(data) <= 10 << 20
            require(method != "sendPhoto" or is_picture, "IMAGE_PROCESS_FAILED")
            if method == "sendVoice":
                require(chat not in self.forbids_voice, "VOICE_MESSAGES_FORBIDDEN")
                # Telegram takes any other format too, but shows it as a file.
                shown.is_voice = (
                    is_ogg_opus(data) or data.startswith((b"ID3", b"\xff")) or b"ftyp" in data[:8]
                )
                shown.voice_seconds = int(params.get("duration", 0))
            shown.files, content = {name: data}, self.media(name, data)
        message = self._post(chat, thread, BOT, content)
        shown.message_id = str(message["message_id"])
        self.shown.append(shown)
        return message

    def _edit(self, shown: Shown, params: Json) -> Json:
        text, buttons = self._checked_text(params), rules.checked_buttons(params.get("reply_markup", {}))
        before = (shown.text, shown.buttons, shown.raw.get("entities"))
        require((text, buttons, params.get("entities")) != before, "message is not modified")
        self._preview_links(params)
        shown.earlier.append(shown.text)
        shown.text, shown.buttons, shown.raw = text, buttons, params
        self._messages[shown.chat, shown.message_id]["text"] = text
        return self._messages[shown.chat, shown.message_id]

    def _preview_links(self, params: Json) -> None:
        """Each send and each edit decides anew. The address of a labelled link counts too."""
        if not params.get("link_preview_options", {}).get("is_disabled"):
            labelled = [entity["url"] for entity in params.get("entities", ()) if "url" in entity]
            self.fetched += links_in(params["text"]) + labelled

    def _checked_text(self, params: Json) -> str:
        text, entities = params.get("text", ""), params.get("entities", [])
        require("parse_mode" not in params, "this mock takes entities, not parse_mode")
        require(not (entities and self.refuses_entities), "can't parse entities")
        rules.check_text(text, entities)
        return str(text)

    def _find(self, chat: str, params: Json, verb: str) -> Shown:
        found = [m for m in self.shown if (m.chat, m.message_id) == (chat, str(params["message_id"]))]
        require(found, f"message to {verb} not found")
        return found[0]

    def _post(self, chat: str, thread: str, sender: Json, content: Json) -> Json:
        self._last_id[chat] += 1
        message = {"message_id": self._last_id[chat], "date": int(time.time()), "chat": self._chat(chat)}
        if thread:
            created = {"from": BOT, "forum_topic_created": {"name": "Topic", "icon_color": 0}}
            opening = message | created | {"message_id": int(thread)}
            message |= {
                "message_thread_id": int(thread),
                "is_topic_message": True,
                "reply_to_message": opening,
            }
        message |= {"from": sender, **content}
        self._messages[chat, str(message["message_id"])] = message
        return message

    def _chat(self, chat: str) -> Json:
        if int(chat) > 0:
            return {"id": int(chat), "type": "private", "first_name": f"User{chat}"}
        kind = "supergroup" if chat.startswith("-100") else "group"
        return {
            "id": int(chat),
            "type": kind,
            "title": "Team",
            **({"is_forum": True} if chat == self.forum else {}),
        }

    def media(self, name: str, content: bytes) -> Json:
        """Keep a file, and return the field that a message has for it."""
        file_id = f"file{len(self._files)}"
        self._files[file_id] = content
        file, mime_type = self._file(file_id), mimetypes.guess_type(name)[0] or "application/octet-stream"
        if mime_type.startswith("image/"):
            thumbnail = {"file_id": "thumbnail", "file_unique_id": "thumbnail", "width": 90, "height": 90}
            return {"photo": [thumbnail, file | {"width": 800, "height": 800}]}
        if name.endswith(".ogg"):
            return {"voice": file | {"duration": 1, "mime_type": "audio/ogg"}}
        return {"document": file | {"file_name": name, "mime_type": mime_type}}

    def _file(self, file_id: str) -> Json:
        return {"file_id": file_id, "file_unique_id": file_id, "file_size": len(self._files[file_id])}

    async def _serve_file(self, request: web.Request) -> web.Response:
        return web.Response(body=self._files[request.match_info["id"]])


def _success(result: object) -> web.Response:
    return web.json_response(body=wire_json({"ok": True, "result": result}))


def _person(user: str) -> Json:
    return {"id": int(user), "is_bot": False, "first_name": f"User{user}"}


async def _parameters(request: web.Request) -> Json:
    if request.content_type == "application/json":
        return dict(await request.json())
    params: Json = {}
    for key, value in (*request.query.items(), *(await request.post()).items()):
        if isinstance(value, web.FileField):
            with value.file:
                params[key] = (value.filename, value.file.read())
        else:
            params[key] = json.loads(value) if key in _JSON_FIELDS or key == "drop_pending_updates" else value
    return params
