"""The value types that extensions written for hermes-agent expect, and conversions to and from ours."""

from __future__ import annotations

import enum
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import datetime
from itertools import zip_longest
from typing import Any

from hermes_gateway.chat.commands import parsing
from hermes_gateway.chat.sessions.manager import session_key
from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Attachment, Inbound, Source
from hermes_gateway.platforms.content import IMAGE_TYPES


class Platform(enum.StrEnum):
    """A platform's name. Any other name, such as a plugin's, becomes a member when it is first used."""

    LOCAL = "local"
    TELEGRAM = "telegram"
    DISCORD = "discord"
    FEISHU = "feishu"
    DINGTALK = "dingtalk"
    WEBHOOK = "webhook"
    # Extensions compare with these too.
    API_SERVER = "api_server"
    EMAIL = "email"
    MATRIX = "matrix"
    SIGNAL = "signal"
    SLACK = "slack"
    WECOM = "wecom"
    WEIXIN = "weixin"
    WHATSAPP = "whatsapp"

    @classmethod
    def _missing_(cls, value: object) -> Any:
        if not isinstance(value, str):
            return None
        member = str.__new__(cls, name := value.strip().lower())
        member._name_, member._value_ = name.upper(), name
        return cls._value2member_map_.setdefault(name, member)


@dataclass
class HomeChannel:
    platform: Platform
    chat_id: str
    name: str = "Home"
    thread_id: str | None = None


@dataclass
class PlatformConfig:
    """The settings of one platform."""

    enabled: bool = False
    token: str | None = None
    home_channel: HomeChannel | None = None
    reply_to_mode: str = "first"
    extra: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: PlatformSettings) -> PlatformConfig:
        to = settings.home_channel
        home = HomeChannel(Platform(to.platform), to.chat_id, thread_id=to.thread_id or None) if to else None
        return cls(True, settings.token or None, home, settings.reply_to_mode, dict(settings.extra))


class GatewayConfig:
    """The settings of the platforms that are switched on, as they are when it is built."""

    def __init__(self) -> None:
        configured = host().settings.now.platforms
        self.platforms = {Platform(name): PlatformConfig.of(each) for name, each in configured.items()}

    def get_connected_platforms(self) -> list[Platform]:
        return list(self.platforms)

    def get_home_channel(self, platform: Platform) -> HomeChannel | None:
        return self.platforms.get(platform, PlatformConfig()).home_channel


@dataclass
class SessionSource:
    """The chat that a message came from, and its sender. Ours is `Source`."""

    platform: Platform
    chat_id: str
    chat_name: str | None = None
    chat_type: str = "dm"
    user_id: str | None = None
    user_name: str | None = None
    thread_id: str | None = None
    is_bot: bool = False

    @classmethod
    def of(cls, source: Source) -> SessionSource:
        return cls(
            platform=Platform(source.platform),
            chat_id=source.chat_id,
            chat_name=source.chat_name or None,
            chat_type=source.chat_type,
            user_id=source.user_id or None,
            user_name=source.user_name or None,
            thread_id=source.thread_id or None,
            is_bot=source.is_bot,
        )

    def as_source(self) -> Source:
        return Source(
            str(self.platform),
            str(self.chat_id),
            "" if self.user_id is None else str(self.user_id),
            "dm" if self.chat_type == "dm" else "forum" if self.chat_type == "forum" else "group",
            str(self.thread_id or ""),
            str(self.user_name or ""),
            str(self.chat_name or ""),
            is_bot=bool(self.is_bot),
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def build_session_key(source: SessionSource, *_: Any, **__: Any) -> str:
    """Return the session key under the settings in force. Further arguments are ignored."""
    return session_key(host().known_ids.after_moves(source.as_source()), host().settings.now).text


class MessageType(enum.Enum):
    TEXT = "text"
    COMMAND = "command"
    PHOTO = "photo"
    VIDEO = "video"
    AUDIO = "audio"
    VOICE = "voice"
    DOCUMENT = "document"
    STICKER = "sticker"
    LOCATION = "location"


@dataclass
class MessageEvent:
    """An incoming message. Ours is `Inbound`."""

    text: str
    message_type: MessageType = MessageType.TEXT
    source: SessionSource | None = None
    raw_message: Any = None
    message_id: str | None = None
    #: Paths of files that the adapter has saved.
    media_urls: list[str] = field(default_factory=list)
    media_types: list[str] = field(default_factory=list)
    reply_to_message_id: str | None = None
    reply_to_text: str | None = None
    internal: bool = False
    timestamp: datetime = field(default_factory=datetime.now)

    def is_command(self) -> bool:
        return parsing.parse(self.text) is not None

    def get_command(self) -> str | None:
        return typed[0] if (typed := parsing.parse(self.text)) else None

    def get_command_args(self) -> str:
        return typed[1] if (typed := parsing.parse(self.text)) else self.text

    def as_inbound(self) -> Inbound:
        """Convert it. It counts as addressed to the bot, since such adapters check mentions themselves."""
        if self.source is None:
            raise ValueError("A MessageEvent needs a source: use `self.build_source(chat_id, ...)`.")
        source, message_id = self.source.as_source(), str(self.message_id or "")
        is_empty = not (self.text or self.media_urls) and self.message_type is not MessageType.TEXT
        return Inbound(
            f"{source.chat_id}:{message_id or os.urandom(8).hex()}",
            source,
            self.text or "",
            message_id,
            self.timestamp.timestamp(),
            addressed=True,
            quoted_id=str(self.reply_to_message_id or ""),
            quoted_text=self.reply_to_text or "",
            attachments=tuple(self._attachments()),
            unread=(f"the {self.message_type.value}",) if is_empty else (),
        )

    def _attachments(self) -> Iterator[Attachment]:
        """Yield the files. Where a message holds several kinds, `media_types` tells them apart."""
        for path, mime_type in zip_longest(self.media_urls, self.media_types[: len(self.media_urls)]):
            is_picture = self.message_type in (MessageType.PHOTO, MessageType.STICKER)
            if mime_type in IMAGE_TYPES or (
                is_picture and str(mime_type or "image").startswith(("image", "photo"))
            ):
                yield Attachment("image", str(path), os.path.basename(path))
            else:
                is_voice = self.message_type is MessageType.VOICE
                yield Attachment("voice" if is_voice else "document", str(path), os.path.basename(path))
