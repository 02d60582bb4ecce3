"""The HTTP API of the mock Feishu."""

import json
import math
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from aiohttp import web

from hermes_gateway.platforms import markup
from hermes_gateway.testing.fetching import images_in
from hermes_gateway.testing.platform import Shown, is_ogg_opus, wire_json
from hermes_gateway.testing.socket_platform import Json, SocketPlatform, cut

APP_ID, APP_SECRET, BOT = "cli_a1b2c3d4e5f6", "feishu-secret-0123456789", "ou_bot"
#: What stands for a card in an event, and in a fetch that does not ask for the card as it was sent.
SIMPLIFIED_CARD = '{"title": null, "elements": [[{"tag": "text", "text": "Upgrade to see this card"}]]}'

_CODE = re.compile(r"(?<!\\)(`+).+?\1", re.DOTALL)


def refusal(code: int, message: str, **headers: str) -> web.HTTPException:
    body = json.dumps({"code": code, "msg": message})
    return web.HTTPBadRequest(text=body, content_type="application/json", headers=headers)


def _elements(elements: list[Json]) -> Iterator[Json]:
    for element in elements:
        yield element
        yield from _elements(element.get("columns", []) + element.get("elements", []))


class FeishuApi(SocketPlatform):
    """The routes that a bot calls, and the messages that they store. `MockFeishu` adds the events."""

    name = "feishu"
    owner, friend, stranger, group = "ou_owner", "ou_friend", "ou_stranger", "oc_group"

    def __init__(self, *, rate_limits: bool = True) -> None:
        super().__init__(rate_limits=rate_limits)
        #: The groups that the bot is in, with their names.
        self.groups = {self.group: "general"}
        #: The names of every group's members by open id, or None if the app may not list them.
        self.member_names: dict[str, str] | None = None
        #: Every message that was not withdrawn, by id, as a fetch returns it.
        self.messages: dict[str, Json] = {}
        #: The `at` tags that cards have acted on.
        self.pings: list[str] = []
        self.refuse_markdown = False
        #: Whether the organisation has used up the month's API calls.
        self.over_quota = False
        self.published = True
        #: By the id of a merged forward, all the messages in it.
        self._forwarded: dict[str, list[Json]] = {}
        self._files: dict[str, tuple[str, bytes]] = {}
        #: The declared length of each file that was uploaded as `opus`, in seconds.
        self._recordings: dict[str, float] = {}
        self._by_id: dict[str, Shown] = {}
        self._by_uuid: dict[str, Json] = {}

    def direct_chat(self, user: str) -> str:
        return f"oc_with_{user}"

    def _routes(self) -> list[web.RouteDef]:
        def route(method: str, path: str, handle: Callable[[web.Request], Awaitable[Any]]) -> web.RouteDef:
            async def handler(request: web.Request) -> web.Response:
                if not self._token_works(request.headers.get("Authorization", "").removeprefix("Bearer ")):
                    raise refusal(99991663, "Invalid access token for authorization")
                answer = await handle(request)
                if isinstance(answer, web.Response):
                    return answer
                return web.json_response(body=wire_json({"code": 0, "msg": "success", "data": answer}))

            return web.route(method, f"/open-apis/{path}", handler)

        return [
            web.post("/open-apis/auth/v3/tenant_access_token/internal", self._token),
            route("GET", "bot/v3/info", self._bot),
            route("GET", "im/v1/chats", self._chats),
            route("GET", "im/v1/chats/{id}/members", self._members),
            route("POST", "im/v1/{kind:image|file}s", self._upload),
            route("POST", "im/v1/messages", self._create),
            route("POST", "im/v1/messages/{id}/reply", self._reply),
            route("GET", "im/v1/messages/{id}", self._fetch),
            route("PATCH", "im/v1/messages/{id}", self._update),
            route("DELETE", "im/v1/messages/{id}", self._withdraw),
            route("GET", "im/v1/messages/{id}/resources/{key}", self._resource),
        ]

    async def _token(self, request: web.Request) -> web.Response:
        body = await request.json()
        if (body.get("app_id"), body.get("app_secret")) != (APP_ID, APP_SECRET):
            return web.json_response({"code": 10014, "msg": "app secret invalid"})
        token, seconds = self._issue_token()
        return web.json_response(
            {"code": 0, "msg": "ok", "tenant_access_token": token, "expire": int(seconds)}
        )

    async def _bot(self, _: web.Request) -> web.Response:
        if not self.published:
            raise refusal(11205, "app do not have bot")
        return web.json_response({"code": 0, "msg": "ok", "bot": {"open_id": BOT, "app_name": "Hermes"}})

    async def _chats(self, request: web.Request) -> Json:
        return self._page(request, [{"chat_id": chat, "name": name} for chat, name in self.groups.items()])

    async def _members(self, request: web.Request) -> Json:
        if self.member_names is None:
            raise refusal(
                99991672, "Access denied. One of the following scopes is required: [im:chat.members:read]"
            )
        members = [
            {"member_id_type": "open_id", "member_id": user, "name": name}
            for user, name in self.member_names.items()
        ]
        return self._page(request, members)

    def _page(self, request: web.Request, items: list[Json]) -> Json:
        start = int(request.query.get("page_token", 0))
        end = start + min(int(request.query.get("page_size", 20)), 100)
        return {"items": items[start:end], "has_more": end < len(items), "page_token": str(end)}

    async def _upload(self, request: web.Request) -> Json:
        kind, form = request.match_info["kind"], await request.post()
        file = form.get(kind)
        if not isinstance(file, web.FileField) or f"{kind}_type" not in form:
            raise refusal(234001, "Invalid request param")
        with file.file:
            data = file.file.read()
        if not 0 < len(data) <= (10 if kind == "image" else 30) << 20:
            raise refusal(234006, "The file is empty or exceeds the size limit")
        key = self._new_id(f"{kind}_")
        if form.get("file_type") == "opus":
            if not is_ogg_opus(data):
                raise refusal(234001, "Invalid request param")
            self._recordings[key] = int(str(form.get("duration", 0))) / 1000
        self._files[key] = (str(form["file_name"]) if kind == "file" else "image", data)
        return {f"{kind}_key": key}

    async def _resource(self, request: web.Request) -> web.Response:
        key = request.match_info["key"]
        message = self._message(request)
        holders = (message, *self._forwarded.get(message["message_id"], ()))
        in_message = any(key in holder["body"]["content"] for holder in holders)
        if not in_message or not key.startswith(f"{request.query.get('type')}_"):
            raise refusal(234003, "File not in message")
        return web.Response(body=self._files[key][1])

    def _message(self, request: web.Request) -> Json:
        if request.match_info["id"] not in self.messages:
            raise refusal(230011, "The message is recalled")
        return self.messages[request.match_info["id"]]

    async def _fetch(self, request: web.Request) -> Json:
        message = self._message(request)
        as_sent = request.query.get("card_msg_content_type") == "user_card_content"
        if message["msg_type"] == "interactive" and not as_sent:
            message = message | {"body": {"content": SIMPLIFIED_CARD}}
        return {"items": [message, *self._forwarded.get(message["message_id"], ())]}

    async def _withdraw(self, request: web.Request) -> Json:
        self.withdraw(self._message(request)["message_id"])
        return {}

    def withdraw(self, message_id: str) -> None:
        del self.messages[message_id]
        if message_id in self._by_id:
            self.shown.remove(self._by_id.pop(message_id))

    async def _create(self, request: web.Request) -> Json:
        chat = (await request.json())["receive_id"]
        prefix = {"chat_id": "oc_", "open_id": "ou_"}.get(request.query.get("receive_id_type", ""))
        if not prefix or not chat.startswith(prefix):
            raise refusal(230001, "invalid receive_id")
        chat = self.direct_chat(chat) if prefix == "ou_" else chat
        if chat not in self.groups and not chat.startswith("oc_with_"):
            raise refusal(230002, "The bot can not be outside the group")
        return await self._send(request, Shown(chat, self._new_id("om_"), ""))

    async def _reply(self, request: web.Request) -> Json:
        parent = self._message(request)
        in_thread = (await request.json()).get("reply_in_thread")
        thread = parent["thread"] or (parent["message_id"] if in_thread else "")
        shown = Shown(parent["chat_id"], self._new_id("om_"), "", thread, parent["message_id"])
        return await self._send(request, shown)

    async def _send(self, request: web.Request, shown: Shown) -> Json:
        body = await request.json()
        if len(uuid := body.get("uuid", "")) > 50:
            raise refusal(99992402, "field validation failed: uuid")
        self._fail_if_due(request, shown.chat, bucket=shown.chat)
        if uuid not in self._by_uuid:
            self._show(request, shown, body["msg_type"], body)
            self.shown.append(shown)
            self._by_id[shown.message_id] = shown
            if uuid:
                self._by_uuid[uuid] = {"message_id": shown.message_id, "chat_id": shown.chat}
        return self._by_uuid.get(uuid, {"message_id": shown.message_id, "chat_id": shown.chat})

    async def _update(self, request: web.Request) -> Json:
        body, message = await request.json(), self._message(request)
        cards = (json.loads(content) for content in (message["body"]["content"], body["content"]))
        if not all(card.get("config", {}).get("update_multi") for card in cards):
            raise refusal(230001, "Only a card with update_multi can be updated")
        shown = self._by_id[message["message_id"]]
        self._fail_if_due(request, shown.chat, bucket=shown.message_id)
        before = shown.text
        self._show(request, shown, "interactive", body)
        shown.earlier.append(before)
        return {}

    def _fail_if_due(self, request: web.Request, chat: str, bucket: str) -> None:
        """Fail this send if the quota is used up, `fail_sends` says so, or the rate limit is reached."""
        if self.over_quota:
            body = json.dumps({"code": 99991403, "msg": "This month's API call quota has been exceeded"})
            raise web.HTTPTooManyRequests(text=body, content_type="application/json")
        how, wait = self._planned_failure(chat)
        if how == "down":
            raise web.HTTPBadGateway(text="<html>Bad Gateway</html>")
        if how == "refused":
            raise refusal(230013, "Bot has NO availability to this user")
        if how != "throttled":
            wait = self._rate_limit_wait(bucket, 5, 1.0)
        if wait:
            reset = {"x-ogw-ratelimit-reset": str(math.ceil(wait))}
            raise refusal(230020, "This operation triggers the frequency limit", **reset)
        if how == "unanswered":
            cut(request)

    def _show(self, request: web.Request, shown: Shown, kind: str, body: Json) -> None:
        """Check the content of a send or an update, and fill in `shown` from it."""
        if not isinstance(body["content"], str):
            raise refusal(230001, "content is not a string of JSON")
        if (request.content_length or 0) > (150_000 if kind == "text" else 30_000):
            raise refusal(230025, "The length of the message content reaches its limit")
        if self.forbidden_word and self.forbidden_word in body["content"]:
            raise refusal(230028, "The messages do NOT pass the audit")
        content = json.loads(body["content"])
        if kind == "interactive":
            shown.text, shown.buttons = self._read_card(content)
        elif kind == "text":
            shown.text = content["text"]
        elif kind in ("audio", "file") and (kind == "audio") != (content["file_key"] in self._recordings):
            raise refusal(230055, "The type of file upload does not match the type of message being sent")
        elif kind == "audio":
            shown.files = dict([self._files[content["file_key"]]])
            shown.is_voice, shown.voice_seconds = True, self._recordings[content["file_key"]]
        elif content.get(f"{kind}_key") in self._files:
            shown.files = dict([self._files[content[f"{kind}_key"]]])
        else:
            raise refusal(230001, "invalid message content")
        shown.raw = body
        self._record(shown.message_id, shown.chat, shown.thread, APP_ID, kind, body["content"])

    def _record(self, message_id: str, chat: str, thread: str, sender: str, kind: str, content: str) -> None:
        self.messages[message_id] = {
            "message_id": message_id,
            "chat_id": chat,
            "thread": thread,
            "sender": {"id": sender},
            "msg_type": kind,
            "body": {"content": content},
        }

    def _read_card(self, card: Json) -> tuple[str, dict[str, str]]:
        """Return a card's text, and the command of each of its buttons by label."""
        texts, buttons = [], {}
        for element in _elements(card["body"]["elements"]):
            if element["tag"] == "markdown":
                # A remote image counts as fetched, so that no test relies on the card's refusal.
                self.fetched += images_in(element["content"])
                prose = _CODE.sub("", element["content"])
                if self.refuse_markdown or re.search(r"!\[[^\]]*\]\((?!img_)", prose):
                    raise refusal(230099, "Failed to create card content")
                self.pings += re.findall(r"<at\b[^>]*>", prose)
                texts.append(markup.unescape_tags(element["content"]))
            elif element["tag"] == "div":
                texts.append(element["text"]["content"])
            elif element["tag"] == "button":
                buttons[element["text"]["content"]] = element["behaviors"][0]["value"]["command"]
            elif element["tag"] not in ("column_set", "column"):
                raise refusal(230099, f"Failed to create card content: unsupported tag {element['tag']}")
        return "\n".join(texts), buttons

    def _button_value(self, message: Shown, label: str) -> Json:
        elements = _elements(json.loads(message.raw["content"])["body"]["elements"])
        [button] = (each for each in elements if each["tag"] == "button" and each["text"]["content"] == label)
        return dict(button["behaviors"][0]["value"])
