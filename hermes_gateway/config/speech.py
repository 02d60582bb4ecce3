"""The sections of config.yaml about speech: `stt`, `tts` and `voice`."""

from collections.abc import Collection
from typing import Annotated

from msgspec import Meta, Struct, field

from hermes_gateway.config.amounts import Seconds
from hermes_gateway.config.model import ServiceSettings

#: hermes-agent keeps the command for `stt.provider: local_command` in this variable.
LOCAL_STT_COMMAND = "HERMES_LOCAL_STT_COMMAND"

Speed = Annotated[float, Meta(gt=0)]


class SpeechCommand(Struct, frozen=True):
    """An entry under `tts.providers` or `stt.providers`: a shell command with placeholders."""

    type: str = "command"
    command: str = ""
    #: The ending of `{output_path}` for a command that speaks. Many programs choose the format by it.
    output_format: str = "mp3"
    voice: str = ""
    model: str = ""
    language: str = ""
    speed: Speed | None = None
    timeout: Seconds = 300
    #: Secret variables that the command may see all the same.
    env_passthrough: tuple[str, ...] = ()


class LocalTranscription(Struct, frozen=True):
    """The `stt.local` section, for faster-whisper."""

    #: A size such as `small`, a repository on Hugging Face, or a folder.
    model: str = "base"
    language: str = ""
    #: The first use includes the model's download.
    timeout: Seconds = 600


class TranscriptionSettings(ServiceSettings, frozen=True):
    """The `stt` section: what transcribes voice messages."""

    enabled: bool = True
    #: An ISO 639-1 code. If it is empty, the model detects the language.
    language: str = ""
    #: The sender is shown what was understood.
    echo_transcripts: bool = True
    #: With no `provider` and no service's key in the environment, a key in here is used.
    openai: ServiceSettings = ServiceSettings()
    local: LocalTranscription = LocalTranscription()
    providers: dict[str, SpeechCommand] = field(default_factory=dict)

    def is_on_this_machine(self, servers: Collection[str]) -> bool:
        """Return whether `provider` is Whisper or a command. `servers` are the names under `providers`."""
        name = self.provider.strip().lower()
        if (entry := command_named(name, self.providers)) and entry.command:
            return True
        return name in ("local", "local_command") and name not in map(str.lower, servers)


class EdgeVoice(Struct, frozen=True):
    voice: str = "en-US-AriaNeural"
    speed: Speed | None = None


class OpenAiVoice(ServiceSettings, frozen=True):
    model: str = "gpt-4o-mini-tts"
    voice: str = "alloy"
    speed: Speed | None = None


class ElevenLabsVoice(ServiceSettings, frozen=True):
    base_url: str = "https://api.elevenlabs.io/v1"
    voice_id: str = "pNInz6obpgDQGcFmaJgB"
    model_id: str = "eleven_multilingual_v2"


class SynthesisSettings(Struct, frozen=True):
    """The `tts` section: what turns text into speech."""

    #: If it is empty, the first that is set up is used.
    provider: str = ""
    #: A provider's own `speed` wins.
    speed: Speed = 1.0
    edge: EdgeVoice = EdgeVoice()
    openai: OpenAiVoice = OpenAiVoice()
    elevenlabs: ElevenLabsVoice = ElevenLabsVoice()
    providers: dict[str, SpeechCommand] = {}


class VoiceSettings(Struct, frozen=True):
    """The `voice` section."""

    #: In a chat where nobody has used /voice, a voice note is answered by voice.
    auto_tts: bool = False


def command_named(name: str, entries: dict[str, SpeechCommand]) -> SpeechCommand | None:
    """Return the entry with this name, in any letter case."""
    return next((entry for key, entry in entries.items() if key.lower() == name.strip().lower()), None)
