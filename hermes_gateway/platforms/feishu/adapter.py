"""Feishu and Lark, over the long connection or a webhook."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import aiohttp
import msgspec
import structlog

from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address, Attachment, Part, Source, Upload
from hermes_gateway.platforms import transport
from hermes_gateway.platforms.base import BasePlatformAdapter, Capabilities, Host
from hermes_gateway.platforms.content import Content
from hermes_gateway.platforms.errors import Refused
from hermes_gateway.platforms.feishu import cards, options
from hermes_gateway.platforms.feishu.api import Api, FeishuRefused, message_path
from hermes_gateway.platforms.feishu.intake import UNPUBLISHED, Intake

if TYPE_CHECKING:
    from hermes_gateway.platforms.feishu.long_connection import LongConnection
    from hermes_gateway.platforms.feishu.webhook import Webhook

log = structlog.get_logger("hermes.feishu")

_CARD_REFUSED = {230025, 230099}
_ID_TYPES = {"ou_": "open_id", "on_": "union_id"}
_IMAGE_BYTES, _FILE_BYTES = 10 << 20, 30 << 20
_MOST_CHAT_PAGES = 20


class FeishuAdapter(BasePlatformAdapter):
    """Sends text as cards through Feishu's API, and receives in the way that `connection_mode` names."""

    name = "feishu"
    capabilities = Capabilities(
        idempotent=True, buttons=True, uploads=True, edit_interval=0.5, group_edit_interval=1.0
    )

    def __init__(self, settings: PlatformSettings, host: Host) -> None:
        super().__init__(settings, host)
        chosen = options.read(settings)
        self._api = Api(host, chosen.api_url, chosen.app_id, chosen.app_secret)
        self._intake = Intake(host, self._api, chosen)
        self._receiver: LongConnection | Webhook
        # One mode needs aiohttp's server and the other protobuf, so only the chosen one is imported.
        if chosen.connection_mode == "webhook":
            from hermes_gateway.platforms.feishu import webhook

            self._receiver = webhook.Webhook(chosen, self.receiving, self._intake.take)
        else:
            from hermes_gateway.platforms.feishu import long_connection

            self._receiver = long_connection.LongConnection(self._api, self.receiving, self._intake.take)

    async def listen(self) -> None:
        await self._intake.learn_bot_id()
        await self._receiver.listen(self.host.http)

    @property
    def unfinished_setup(self) -> str:
        return "" if self._intake.bot_id else UNPUBLISHED

    async def thread_start(self, source: Source) -> tuple[Content, str]:
        return await self._intake.fetch_content(source.thread_id), ""

    def render(self, markdown: str) -> list[Part]:
        return cards.render(markdown)

    async def _deliver(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        async def post(content: str, kind: str = "interactive") -> dict[str, Any]:
            return await self._post(to, reply_to, {"msg_type": kind, "content": content, "uuid": key})

        sent = await (post(*await self._upload(part.upload)) if part.upload else _as_card(to, part, post))
        return str(sent.get("message_id", ""))

    async def _post(self, to: Address, reply_to: str, body: dict[str, Any]) -> dict[str, Any]:
        for parent in dict.fromkeys(filter(None, (reply_to, to.thread_id))):
            try:
                reply = body | {"reply_in_thread": bool(to.thread_id)}
                return await self._api.call("POST", f"{message_path(parent)}/reply", reply)
            except FeishuRefused as error:
                if error.code in _CARD_REFUSED:
                    raise
                log.info("A message cannot be replied to, so the answer goes without it", reason=str(error))
        id_type = _ID_TYPES.get(to.chat_id[:3], "chat_id")
        body = body | {"receive_id": to.chat_id}
        return await self._api.call("POST", "im/v1/messages", body, receive_id_type=id_type)

    async def _upload(self, upload: Upload) -> tuple[str, str]:
        """Upload the file, and return the content and the type of a message that shows it."""
        if not (data := await transport.read_upload(upload, _FILE_BYTES)):
            raise Refused(f"{upload.name} is empty, which Feishu does not take")
        if upload.is_image and len(data) <= _IMAGE_BYTES:
            try:
                return await self._upload_as("image", data, image_type="message")
            except FeishuRefused as error:
                log.info("An image was refused, so it goes as a file", reason=str(error))
        if recording := await transport.measure_voice(upload, _FILE_BYTES):
            length = str(round(recording.seconds * 1000))
            try:
                content, _ = await self._upload_as(
                    "file", data, file_type="opus", file_name="voice.opus", duration=length
                )
                return content, "audio"
            except FeishuRefused as error:
                log.info("A voice message was refused, so it goes as a file", reason=str(error))
        return await self._upload_as("file", data, file_type="stream", file_name=upload.name)

    async def _upload_as(self, kind: str, data: bytes, **fields: str) -> tuple[str, str]:
        def form() -> aiohttp.FormData:
            form = aiohttp.FormData(fields)
            form.add_field(kind, data, filename=kind)
            return form

        key = (await self._api.upload(f"im/v1/{kind}s", form)).get(f"{kind}_key")
        return msgspec.json.encode({f"{kind}_key": key}).decode(), kind

    async def _edit(self, to: Address, message_id: str, part: Part) -> None:
        path = message_path(message_id)
        await _as_card(to, part, lambda content: self._api.call("PATCH", path, {"content": content}))

    async def _delete(self, to: Address, message_id: str) -> None:
        await self._api.call("DELETE", message_path(message_id))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._api.download(f"im/v1/messages/{attachment.handle}", limit)

    async def channels(self) -> Mapping[str, str]:
        return await self._names("im/v1/chats", "chat_id")

    async def member_names(self, chat_id: str) -> Mapping[str, str]:
        return await self._names(f"im/v1/chats/{quote(chat_id, safe='')}/members", "member_id")

    async def _names(self, path: str, id_field: str) -> dict[str, str]:
        names: dict[str, str] = {}
        page: dict[str, str] = {}
        for _ in range(_MOST_CHAT_PAGES):
            data = await self._api.call("GET", path, page_size="100", **page)
            names |= {item[id_field]: item.get("name", "") for item in data.get("items") or ()}
            if not data.get("has_more"):
                break
            page = {"page_token": data["page_token"]}
        return names


async def _as_card(
    to: Address, part: Part, send: Callable[[str], Awaitable[dict[str, Any]]]
) -> dict[str, Any]:
    try:
        return await send(cards.card(part, to.thread_id, plain=False))
    except FeishuRefused as error:
        if error.code not in _CARD_REFUSED:
            raise
        log.warning("Markdown was refused, so it goes as plain text", reason=str(error))
    return await send(cards.card(part, to.thread_id, plain=True))
