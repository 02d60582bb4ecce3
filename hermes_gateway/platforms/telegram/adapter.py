"""The Telegram adapter: what it sends. What it receives is in `receiver`."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address, Attachment, Part, Upload
from hermes_gateway.markdown.spans import Span, to_spans
from hermes_gateway.platforms import transport
from hermes_gateway.platforms.base import BasePlatformAdapter, Capabilities, Host
from hermes_gateway.platforms.errors import Refused
from hermes_gateway.platforms.telegram.api import BotApi, ChatMigrated
from hermes_gateway.platforms.telegram.options import checked_options
from hermes_gateway.platforms.telegram.receiver import Receiver
from hermes_gateway.platforms.telegram.wire import File, Sent

log = structlog.get_logger("hermes.telegram")

_TEXT_LIMIT = 4096
_PHOTO_LIMIT = 10 << 20
_FILE_LIMIT = 50 << 20
_VOICE_ENDINGS = (".ogg", ".mp3", ".m4a")
_GENERAL_TOPIC = "1"
_ENTITY_TYPES = {"strike": "strikethrough", "quote": "blockquote", "link": "text_link"}
_decode_sent = outside_json.decoder(Sent)


class TelegramAdapter(BasePlatformAdapter):
    """Sends through the Bot API, and receives by long polling or by webhook."""

    name = "telegram"
    capabilities = Capabilities(
        buttons=True,
        uploads=True,
        edit_interval=1.0,
        group_edit_interval=3.5,
        drafts=True,
        typing_seconds=5.0,
    )

    def __init__(self, settings: PlatformSettings, host: Host) -> None:
        super().__init__(settings, host)
        self._options = checked_options(settings)
        self._api = BotApi(settings.token, self._options, host.http)
        bot_id = int(settings.token.partition(":")[0])
        self._receiver = Receiver(self._api, bot_id, self._options, host, self.receiving)

    async def listen(self) -> None:
        if self._options.webhook_url:
            # A bot that polls is spared aiohttp's server.
            from hermes_gateway.platforms.telegram import webhook

            await webhook.listen(
                self._api, self._receiver, self._options, self.settings.token, self.receiving
            )
        else:
            await self._receiver.poll()

    def after_reload(self) -> None:
        self._receiver.check_menu()

    async def close(self) -> None:
        await self._receiver.close()
        await self._api.close()

    def render(self, markdown: str) -> list[Part]:
        pieces = to_spans(markdown, _TEXT_LIMIT)
        return [Part(text, [_entity(span) for span in spans] or None) for text, spans in pieces]

    async def _deliver(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        params = _chat_params(to.chat_id, to.thread_id)
        if part.is_quiet:
            params["disable_notification"] = True
        if reply_to.isdecimal():
            params["reply_parameters"] = {"message_id": int(reply_to), "allow_sending_without_reply": True}
        try:
            if part.upload:
                sent = await self._upload(params, part.upload)
            else:
                sent = await self._write("sendMessage", params, part)
        except ChatMigrated as moved:
            await self.host.chat_moved(to.chat_id, moved.chat_id)
            return await self._deliver(Address(self.name, moved.chat_id), part, key=key, reply_to="")
        except Refused as error:
            if not (to.thread_id and _mentions(error, "thread not found", "topic_closed", "topic_deleted")):
                raise
            log.warning("The topic is gone or closed, so the message goes to its chat", chat=str(to))
            return await self._deliver(Address(self.name, to.chat_id), part, key=key, reply_to="")
        return str(_decode_sent(sent).message_id)

    async def _edit(self, to: Address, message_id: str, part: Part) -> None:
        try:
            await self._write("editMessageText", {"chat_id": to.chat_id, "message_id": int(message_id)}, part)
        except Refused as error:
            if not _mentions(error, "not modified"):
                raise

    async def _delete(self, to: Address, message_id: str) -> None:
        try:
            await self._api.call("deleteMessage", {"chat_id": to.chat_id, "message_id": int(message_id)})
        except Refused as error:
            if not _mentions(error, "to delete not found"):
                raise

    async def _draft(self, to: Address, draft_id: int, part: Part) -> None:
        await self._write(
            "sendMessageDraft", _chat_params(to.chat_id, to.thread_id) | {"draft_id": draft_id}, part
        )

    async def send_typing(self, chat_id: str, metadata: Mapping[str, Any] | None = None) -> None:
        params = _chat_params(chat_id, str((metadata or {}).get("thread_id") or ""))
        await self._api.call("sendChatAction", params | {"action": "typing"})

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        if attachment.size > limit:
            raise Refused(f"the file is larger than {limit} bytes")
        file = outside_json.decode(await self._api.call("getFile", {"file_id": attachment.handle}), File)
        return await self._api.download(file.file_path, limit)

    async def _write(self, method: str, params: dict[str, Any], part: Part) -> msgspec.Raw:
        params["text"] = part.text
        if self._options.disable_link_previews or part.is_quiet:
            params["link_preview_options"] = {"is_disabled": True}
        if part.buttons:
            buttons = [{"text": button.label, "callback_data": button.command} for button in part.buttons]
            params["reply_markup"] = {
                "inline_keyboard": [buttons[i : i + 2] for i in range(0, len(buttons), 2)]
            }
        if part.markup:
            try:
                return await self._api.call(method, params | {"entities": part.markup})
            except Refused as error:
                if not _mentions(error, "entit", "url"):
                    raise
                log.warning("Telegram refused the formatting, so the text goes out plain", error=str(error))
                params["text"] += "".join(f"\n{entity['url']}" for entity in part.markup if "url" in entity)
        return await self._api.call(method, params)

    async def _upload(self, params: dict[str, Any], upload: Upload) -> msgspec.Raw:
        if upload.is_image:
            try:
                return await self._api.call_with_file("sendPhoto", params, "photo", upload, _PHOTO_LIMIT)
            except Refused as error:
                log.info("Telegram refused an image as a photo, so it goes as a file", error=str(error))
        if upload.is_voice and upload.name.endswith(_VOICE_ENDINGS):
            recording = await transport.measure_voice(upload, _FILE_LIMIT)
            voice = params | ({"duration": math.ceil(recording.seconds)} if recording else {})
            try:
                return await self._api.call_with_file("sendVoice", voice, "voice", upload, _FILE_LIMIT)
            except Refused as error:
                log.info("Telegram refused a voice message, so it goes as a file", error=str(error))
        return await self._api.call_with_file("sendDocument", params, "document", upload, _FILE_LIMIT)


def _chat_params(chat_id: str, thread_id: str) -> dict[str, Any]:
    # Telegram knows a forum's General topic only by the absence of an id.
    if thread_id.isdecimal() and thread_id != _GENERAL_TOPIC:
        return {"chat_id": chat_id, "message_thread_id": int(thread_id)}
    return {"chat_id": chat_id}


def _entity(span: Span) -> dict[str, Any]:
    entity = {"type": _ENTITY_TYPES.get(span.kind, span.kind), "offset": span.offset, "length": span.length}
    if span.value:
        entity["url" if span.kind == "link" else "language"] = span.value
    return entity


def _mentions(error: Refused, *phrases: str) -> bool:
    """Whether the error holds one of the phrases. Telegram's refusals differ by their wording alone."""
    return any(phrase in str(error).lower() for phrase in phrases)
