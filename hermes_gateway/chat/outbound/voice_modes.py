"""Which chats are answered by voice. The modes are kept in hermes-agent's file, under `platform:chat id`."""

import asyncio
from typing import Literal

import msgspec
import structlog

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.envelope import Address, Source
from hermes_gateway.tools.files import replace_file

log = structlog.get_logger("hermes.chat")

FILE_NAME = "gateway_voice_mode.json"
Mode = Literal["off", "voice_only", "all"]
_MODES: tuple[Mode, ...] = ("off", "voice_only", "all")


class VoiceModes:
    """Reads the file at the first answer and after each reload, so that a turn reads nothing."""

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._read_under: Settings | None = None
        self._stored: dict[str, object] = {}
        self._writing = asyncio.Lock()

    def of(self, source: Source) -> Mode:
        stored = self._current()
        written = (stored.get(f"{source.platform}:{chat_id}") for chat_id in source.chat_ids)
        found = (mode for each in written for mode in _MODES if mode == each)
        return next(found, "voice_only" if self._settings.now.voice.auto_tts else "off")

    def is_switched_off(self, chat: Address) -> bool:
        """Return whether somebody has said `/voice off` there."""
        return self._current().get(f"{chat.platform}:{chat.chat_id}") == "off"

    async def set(self, source: Source, mode: Mode) -> None:
        """Raises `ConfigError` if the file cannot be read or written."""
        path = self._settings.now.home.root / FILE_NAME
        async with self._writing:
            stored = self._read() | {f"{source.platform}:{source.chat_id}": mode}
            content = msgspec.json.format(msgspec.json.encode(stored)) + b"\n"
            try:
                await asyncio.to_thread(replace_file, str(path), content, 0o600)
            except OSError as error:
                raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
            self._stored = stored

    def _current(self) -> dict[str, object]:
        if self._settings.now is not self._read_under:
            self._read_under = self._settings.now
            try:
                self._stored = self._read()
            except ConfigError as error:
                log.warning(str(error))
        return self._stored

    def _read(self) -> dict[str, object]:
        path = self._settings.now.home.root / FILE_NAME
        try:
            return msgspec.json.decode(
                read_text(path, missing_ok=True).strip() or "{}", type=dict[str, object]
            )
        except msgspec.DecodeError as error:
            raise ConfigError(f"{path} is not a JSON object ({error}). Mend it or delete it.") from None
