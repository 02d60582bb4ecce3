"""DingTalk in Stream mode.

Messages arrive on a socket, once only. Replies go to the webhook that came with the chat's last message,
which needs no permission. Once that has expired they go through the open API.
"""

import re
import time
from typing import Any

import msgspec
import structlog
from msgspec import Struct

from hermes_gateway import outside_json
from hermes_gateway.config.options import read_options
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address, Attachment, Part, Upload
from hermes_gateway.markdown import Dialect, to_markdown
from hermes_gateway.platforms import markup, transport
from hermes_gateway.platforms.base import BasePlatformAdapter, Capabilities, Host
from hermes_gateway.platforms.dingtalk.api import MESSAGE_TOPIC, Api
from hermes_gateway.platforms.dingtalk.messages import Message
from hermes_gateway.platforms.errors import PlatformError, Refused, TextRefused

log = structlog.get_logger("hermes.dingtalk")

#: The chat id that stands for the group behind `DINGTALK_WEBHOOK_URL`.
WEBHOOK_CHAT = "webhook"

#: Webhooks are said to take 20,000 bytes, and the open API's limit is not known.
_TEXT_BYTES = 14_000
_TITLE_LENGTH = 30
_VOICE_BYTES = 2 << 20
#: An expired route is kept this long, since it tells why a late message cannot be sent.
_EXPIRED_SECONDS = 7 * 86400
#: Code is not in the subset of Markdown that DingTalk documents.
_DIALECT = Dialect(escape=markup.escape, heading_levels=6, line_break="  \n", knows_code=False)


class Options(Struct, frozen=True):
    client_id: str
    client_secret: str
    base_url: str = "https://api.dingtalk.com"
    webhook_url: str = ""


class _Headers(Struct, rename="camel"):
    topic: str = ""
    message_id: str = ""


class _Frame(Struct):
    type: str
    headers: _Headers
    data: str = "{}"


class _Route(Struct):
    """How to reach a conversation, as of its last message."""

    webhook: str
    expires_at: float
    is_direct: bool
    staff_id: str


class DingTalkAdapter(BasePlatformAdapter):
    """Receives over a Stream socket, and remembers for each conversation how it can be answered."""

    name = "dingtalk"
    capabilities = Capabilities(voice=True)

    def __init__(
        self, settings: PlatformSettings, host: Host, limits: transport.SocketLimits = transport.SOCKET_LIMITS
    ) -> None:
        super().__init__(settings, host)
        self._limits = limits
        options = read_options(settings, Options)
        self._api = Api(host, options.base_url.rstrip("/"), options.client_id, options.client_secret)
        self._group_webhook = options.webhook_url

    async def listen(self) -> None:
        asked_to_move = False

        async def handle(data: bytes) -> None:
            nonlocal asked_to_move
            self.receiving.succeeded()
            try:
                frame = outside_json.decode(data, _Frame)
            except transport.UNREADABLE as error:
                log.warning("Skipped a frame that cannot be read", reason=str(error)[:200])
                return
            if (frame.type, frame.headers.topic) == ("SYSTEM", "disconnect"):
                asked_to_move = True
                await socket.close()
            else:
                await self._answer(socket, frame)

        url = await self._api.socket_url()
        async with transport.open_socket(self.host.http, url, self._limits) as socket:
            self.receiving.succeeded()
            self._forget_old_routes()
            await transport.handle_frames(socket, handle)
        if not asked_to_move:
            raise PlatformError("the socket closed")

    def _forget_old_routes(self) -> None:
        """Drop expired routes, but for the direct chats of staff: nothing else links those to staff ids."""
        for key, stored in self.host.recall_all("route:").items():
            route = _Route(**stored)
            if route.expires_at < time.time() - _EXPIRED_SECONDS and not (route.is_direct and route.staff_id):
                self.host.remember(key, None)

    async def _answer(self, socket: transport.Socket, frame: _Frame) -> None:
        if frame.headers.topic == MESSAGE_TOPIC:
            await self._receive(frame.data)
        data = {"SYSTEM": frame.data, "EVENT": '{"status":"SUCCESS"}'}.get(frame.type, '{"response":null}')
        headers = {"messageId": frame.headers.message_id, "contentType": "application/json"}
        await socket.send_json({"code": 200, "message": "OK", "headers": headers, "data": data})

    async def _receive(self, data: str) -> None:
        try:
            message = outside_json.decode(data, Message, strict=False)
            expires_at = message.session_webhook_expired_time / 1000
            if message.create_at:
                # Our clock may run ahead of DingTalk's. An address that is tried too late is only refused.
                expires_at += max(0, time.time() - message.create_at / 1000)
            inbound = message.inbound()
        except transport.UNREADABLE as error:
            log.warning("Skipped a message that cannot be read", reason=str(error)[:200])
            return
        route = _Route(message.session_webhook, expires_at, message.is_direct, message.staff_id)
        self.host.remember(f"route:{message.conversation_id}", msgspec.to_builtins(route))
        await self.host.accept([inbound])

    def render(self, markdown: str) -> list[Part]:
        return [Part(text) for text in to_markdown(markdown, _TEXT_BYTES, markup.nested_size, _DIALECT)]

    async def _deliver(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        if part.upload:
            await self._send_voice(to.chat_id, part.upload)
        else:
            await self._post(to.chat_id, {"title": _title(part.text), "text": part.text})
        # DingTalk gives no id that a later message could refer to.
        return key

    async def _post(self, chat: str, markdown: dict[str, Any]) -> None:
        if chat == WEBHOOK_CHAT:
            if not self._group_webhook:
                raise Refused("DINGTALK_WEBHOOK_URL is not set")
            return await self._api.send_by_webhook(self._group_webhook, markdown)
        route = self._route_to(chat)
        if time.time() < route.expires_at:
            try:
                return await self._api.send_by_webhook(route.webhook, markdown)
            except TextRefused:
                raise
            except Refused as error:
                log.info("A reply address was refused, so the open API is tried", reason=str(error))
        return await self._send_by_api(chat, route, "sampleMarkdown", markdown)

    async def _send_voice(self, chat: str, upload: Upload) -> None:
        if not upload.is_voice:
            raise Refused("files cannot be sent to DingTalk")
        if chat == WEBHOOK_CHAT:
            raise Refused("a custom robot's webhook takes no voice messages")
        if not (recording := await transport.measure_voice(upload, _VOICE_BYTES)):
            raise Refused("DingTalk takes voice only as Ogg Opus. Install ffmpeg, which converts to that")
        media_id = await self._api.upload_voice(await transport.read_upload(upload, _VOICE_BYTES))
        fields = {"mediaId": media_id, "duration": str(round(recording.seconds * 1000))}
        await self._send_by_api(chat, self._route_to(chat), "sampleAudio", fields)

    def _route_to(self, chat: str) -> _Route:
        # A chat that never wrote is a group, or else a person's staff id.
        known = self.host.recall(f"route:{chat}")
        return _Route(**known) if known else _Route("", 0, not chat.startswith("cid"), chat)

    async def _send_by_api(self, chat: str, route: _Route, kind: str, fields: dict[str, str]) -> None:
        if not route.is_direct:
            return await self._api.send_to_group(chat, kind, fields)
        if not route.staff_id:
            raise Refused("the reply address has expired, and DingTalk gave no staff id: publish the bot")
        return await self._api.send_to_person(route.staff_id, kind, fields)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._api.download(attachment.handle, limit)


def _title(text: str) -> str:
    """Return the first few words, which the chat list and the notification show."""
    words = re.sub(r"```\w*|&#\d+;|[#*>`~\\]", "", text[:200]).split()
    return " ".join(words)[:_TITLE_LENGTH] or "Hermes"
