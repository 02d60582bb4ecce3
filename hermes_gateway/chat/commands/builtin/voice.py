"""/voice: whether this chat's answers are spoken too."""

from msgspec import Struct

from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.voice_modes import Mode, VoiceModes
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.base import ModelError

_MODE_BY_WORD: dict[str, Mode] = {
    "on": "voice_only",
    "enable": "voice_only",
    "tts": "all",
    "all": "all",
    "off": "off",
    "disable": "off",
}
_DESCRIBED: dict[Mode, str] = {
    "off": "I answer in text only.",
    "voice_only": "I answer voice notes by voice as well as in text.",
    "all": "I speak every answer, and send its text too.",
}
_USAGE = "`/voice on` answers voice notes by voice, `/voice tts` speaks every answer, and `/voice off` none."


class VoiceCommands(Struct, frozen=True):
    """The command that sets a chat's voice mode."""

    settings: LiveSettings
    modes: VoiceModes
    outbox: Outbox

    @command("voice", "Answer by voice, or stop that", args_hint="on|tts|off|status", urgent=True)
    async def voice(self, call: Invocation) -> str:
        word, source = call.args.strip().lower(), call.source
        if word in ("join", "channel", "leave"):
            return f"Voice channels are not supported, only voice messages. {_USAGE}"
        if word == "status":
            return self._status(self.modes.of(source))
        toggled: Mode = "voice_only" if self.modes.of(source) == "off" else "off"
        if (mode := _MODE_BY_WORD.get(word) if word else toggled) is None:
            return _USAGE
        if mode != "off" and not self.outbox.takes_voice(source.address):
            return f"Audio cannot be sent on {source.platform}."
        try:
            await self.modes.set(source, mode)
        except ConfigError as error:
            return f"The voice mode was not changed: {error}"
        return self._status(mode)

    def _status(self, mode: Mode) -> str:
        if mode == "off":
            return f"{_DESCRIBED[mode]} {_USAGE}"
        from hermes_gateway.models.speech.synthesis import choose_speaker

        try:
            return f"{_DESCRIBED[mode]} The voice is {choose_speaker(self.settings.now).name}."
        except ModelError as error:
            return f"{_DESCRIBED[mode]} But I cannot speak yet. {error}"
