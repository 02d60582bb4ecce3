"""Discord's adapter. discord.py is imported on first use, on another thread."""

import asyncio
import base64
import time
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Annotated, Any

import msgspec
import structlog
from yarl import URL

from hermes_gateway.config.options import read_options
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address, Attachment, Inbound, Part, Source
from hermes_gateway.markdown import to_markdown, utf16_length
from hermes_gateway.platforms import command_menu, transport
from hermes_gateway.platforms.base import BasePlatformAdapter, Capabilities, Host
from hermes_gateway.platforms.content import Content, Json
from hermes_gateway.platforms.discord.commands import NO_PINGS, SUPPRESS_EMBEDS, publish_menu
from hermes_gateway.platforms.discord.connection import Connection, ConnectionLimits
from hermes_gateway.platforms.discord.content import author_of, name_of
from hermes_gateway.platforms.discord.content import read as read_content
from hermes_gateway.platforms.discord.directory import Directory
from hermes_gateway.platforms.discord.inbound import is_written
from hermes_gateway.platforms.discord.intake import Intake
from hermes_gateway.platforms.discord.progress import Progress
from hermes_gateway.platforms.discord.rest import ApiError, File, Rest
from hermes_gateway.platforms.errors import Refused
from hermes_gateway.system.tasks import start_task

log = structlog.get_logger("hermes.discord")

_MEDIA_SERVER = "https://media.discordapp.net"
_SUPPRESS_NOTIFICATIONS = 1 << 12
_MESSAGES = "/channels/{channel_id}/messages"
_MESSAGE = "/channels/{channel_id}/messages/{id}"
_UNKNOWN_MESSAGE, _INVALID_BODY, _CANNOT_REPLY, _THREAD_EXISTS = 10008, 50035, 160002, 160004
_NOT_A_TEXT_CHANNEL, _WRONG_CHANNEL_TYPE = 50008, 50024
_IS_VOICE_MESSAGE = 1 << 13
#: The largest file that any server takes. Discord itself refuses one that is too large for this server.
_LARGEST_UPLOAD = 100 << 20


class Options(msgspec.Struct, frozen=True):
    base_url: Annotated[str, msgspec.Meta(pattern="^https?://")] = "https://discord.com/api/v10"
    proxy: Annotated[str, msgspec.Meta(pattern="^(https?://|$)")] = ""
    auto_thread: bool = True
    no_thread_channels: frozenset[str] = frozenset()
    slash_commands: bool = True
    message_content: bool = True
    #: To make a preview Discord fetches the link, so a misled model could leak a chat with no click.
    disable_link_previews: bool = True
    catch_up_hours: Annotated[float, msgspec.Meta(ge=0)] = 168.0


class DiscordAdapter(BasePlatformAdapter):
    """Receives over Discord's gateway socket, catches up from history, and sends through its REST API."""

    name = "discord"
    capabilities = Capabilities(
        idempotent=True,
        buttons=True,
        uploads=True,
        edit_interval=1.2,
        group_edit_interval=1.2,
        typing_seconds=10,
    )

    def __init__(
        self, settings: PlatformSettings, host: Host, limits: ConnectionLimits | None = None
    ) -> None:
        super().__init__(settings, host)
        self._limits = limits or ConnectionLimits()
        self._menu_may_differ = asyncio.Event()
        self._options = options = read_options(settings, Options)
        self._started_at = time.time()
        self._rest = Rest(
            host, settings.token.removeprefix("Bot "), options.base_url.rstrip("/"), options.proxy
        )
        self._directory = Directory(self._rest)

    @cached_property
    def _progress(self) -> Progress:
        # A token starts with its bot's id, which stays when the token is reset.
        account = self._options.base_url + self._rest.token.partition(".")[0]
        return Progress(self.host, account, self._started_at)

    @cached_property
    def _connection(self) -> Connection:
        return Connection(
            self._rest, self._progress, self._limits, message_content=self._options.message_content
        )

    async def listen(self) -> None:
        progress, hours = self._progress, self._options.catch_up_hours
        await progress.save()
        intake = Intake(self.settings, self.host, self._rest, self._directory, progress, hours)
        jobs = [intake.run(self.receiving), self._connection.run(intake.take)]
        if self._options.slash_commands:
            jobs.append(self._menu(intake))
        # A TaskGroup would drop a cancellation that coincides with the loss of the socket.
        tasks = [start_task(job) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await progress.save()
        error = done.pop().exception()
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if error:
            raise error

    async def _menu(self, intake: Intake) -> None:
        await intake.established.wait()
        publish = partial(publish_menu, self._rest, self.host, self._progress.position.application_id)
        await command_menu.keep_published(publish, self._menu_may_differ)

    def after_reload(self) -> None:
        self._menu_may_differ.set()

    def render(self, markdown: str) -> list[Part]:
        return [Part(text) for text in to_markdown(markdown, 2000, utf16_length)]

    async def _deliver(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        channel, once = to.thread_id or to.chat_id, {"nonce": key, "enforce_nonce": True}
        body: Json = self._body(part) | once
        if part.is_quiet:
            body["flags"] = SUPPRESS_EMBEDS | _SUPPRESS_NOTIFICATIONS
        if not (upload := part.upload):
            return await self._create(channel, body, None, reply_to)
        file = File(" ".join(upload.name.split()), await transport.read_upload(upload, _LARGEST_UPLOAD))
        if recording := await transport.measure_voice(upload, _LARGEST_UPLOAD):
            attachment = {
                "id": 0,
                "filename": file.name,
                "duration_secs": round(recording.seconds, 2),
                "waveform": base64.b64encode(recording.waveform).decode(),
            }
            voice = {"flags": _IS_VOICE_MESSAGE, "attachments": [attachment], "allowed_mentions": NO_PINGS}
            try:
                # Discord ignores the length and the waveform of a file that is not declared as audio.
                return await self._create(channel, voice | once, file._replace(type="audio/ogg"), reply_to)
            except ApiError as error:
                log.info("Discord refused a voice message, so it goes as a file", error=str(error))
        return await self._create(channel, body, file, reply_to)

    async def _create(self, channel: str, body: Json, file: File | None, reply_to: str) -> str:
        # The message that a thread grew from has the thread's id, and stands outside it.
        if reply_to.isdecimal() and reply_to != channel:
            reply = body | {"message_reference": {"message_id": reply_to, "fail_if_not_exists": False}}
            try:
                return str(
                    (await self._rest.call("POST", _MESSAGES, reply, file=file, channel_id=channel))["id"]
                )
            except ApiError as error:
                if error.code not in (_CANNOT_REPLY, _INVALID_BODY):
                    raise
                log.info("Discord refused a reply, so it goes as an ordinary message", error=str(error))
        return str((await self._rest.call("POST", _MESSAGES, body, file=file, channel_id=channel))["id"])

    async def _edit(self, to: Address, message_id: str, part: Part) -> None:
        await self._rest.call(
            "PATCH", _MESSAGE, self._body(part), channel_id=to.thread_id or to.chat_id, id=message_id
        )

    async def _delete(self, to: Address, message_id: str) -> None:
        try:
            await self._rest.call("DELETE", _MESSAGE, channel_id=to.thread_id or to.chat_id, id=message_id)
        except ApiError as error:
            if error.code != _UNKNOWN_MESSAGE:
                raise

    async def send_typing(self, chat_id: str, metadata: Mapping[str, Any] | None = None) -> None:
        channel = (metadata or {}).get("thread_id") or chat_id
        await self._rest.call("POST", "/channels/{channel_id}/typing", channel_id=str(channel))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        channel, message_id, file_id, url = attachment.handle.split("/", 3)
        if url.startswith("/"):
            # A sticker comes without a link. A stand-in for Discord serves its own.
            server = URL(self._options.base_url).origin()
            url = (_MEDIA_SERVER if server.host == "discord.com" else str(server)) + url
        fetch = partial(transport.download, self.host.http, limit=limit, proxy=self._rest.proxy)
        if (content := await fetch(url)) is None:
            message = await self._rest.call_when_allowed("GET", _MESSAGE, channel_id=channel, id=message_id)
            handles = [file.handle.split("/", 3) for file in read_content(message, "/").attachments]
            renewed = [link for _, _, number, link in handles if number == file_id and link[0] != "/"]
            if not renewed or (content := await fetch(renewed[0])) is None:
                raise Refused("the file is no longer on Discord")
        return content

    def wants_thread(self, message: Inbound) -> bool:
        source = message.source
        inline = self.settings.free_response_chats | self._options.no_thread_channels
        return (
            self._options.auto_thread
            and source.chat_type == "group"
            and not source.thread_id
            and bool(message.message_id)
            and inline.isdisjoint((source.chat_id, "*"))
        )

    async def open_thread(self, message: Inbound) -> Source:
        source = message.source
        # Fifty characters fit the limit of 100, however it counts them.
        body = {"name": " ".join(message.text.split())[:50] or "Hermes", "auto_archive_duration": 1440}
        try:
            path = f"{_MESSAGE}/threads"
            await self._rest.call("POST", path, body, channel_id=source.chat_id, id=message.message_id)
        except ApiError as error:
            if error.code != _THREAD_EXISTS:
                log.warning("Cannot open a thread, so the answer goes to the channel", error=str(error))
                return source
        return msgspec.structs.replace(source, thread_id=message.message_id)

    async def thread_start(self, source: Source) -> tuple[Content, str] | None:
        if (await self._directory.channel(source.thread_id)).owner == self._progress.position.bot_id:
            return None  # The bot opened it to answer that very message.
        # The message has the thread's id. It stands in the channel or, in a forum, in the thread itself.
        for channel in (source.chat_id, source.thread_id):
            try:
                message = await self._rest.call("GET", _MESSAGE, channel_id=channel, id=source.thread_id)
            except ApiError as error:
                if error.code not in (_UNKNOWN_MESSAGE, _WRONG_CHANNEL_TYPE, _NOT_A_TEXT_CHANNEL):
                    raise
            else:
                if not is_written(message):
                    break
                start = read_content(message, f"{channel}/{message['id']}")
                start.sent_by(author_of(message, self._progress.position.bot_id))
                return start, name_of(message["author"])
        return None

    async def locate(self, to: Address) -> Address:
        if to.thread_id not in ("", to.chat_id):
            return to
        channel = await self._directory.channel(to.chat_id)
        return Address(self.name, channel.parent, channel.id) if channel.parent else to

    def direct_chat(self, user_id: str) -> str:
        return self._progress.direct_chats.get(user_id, "")

    async def channels(self) -> Mapping[str, str]:
        return await self._directory.names()

    async def close(self) -> None:
        await self._rest.close()

    def _body(self, part: Part) -> Json:
        """Return what a send and an edit have in common."""
        buttons = [
            {"type": 2, "style": 2, "label": b.label[:80], "custom_id": b.command} for b in part.buttons
        ]
        rows = [{"type": 1, "components": buttons[first : first + 5]} for first in range(0, len(buttons), 5)]
        flags = SUPPRESS_EMBEDS if self._options.disable_link_previews or part.is_quiet else 0
        return {"content": part.text, "components": rows, "allowed_mentions": NO_PINGS, "flags": flags}
