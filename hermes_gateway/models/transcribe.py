"""Speech to text: choosing the transcriber, and the client of OpenAI's `audio/transcriptions` API."""

import asyncio
from pathlib import Path
from typing import Any, Protocol

from aiohttp import ClientSession, FormData
from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from hermes_gateway.config.model import ServiceSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.speech import LOCAL_STT_COMMAND, SpeechCommand, command_named
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.clients.transport import Transport
from hermes_gateway.models.directory import has_key
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.resolve import Resolver
from hermes_gateway.models.speech.openai_key import VOICE_KEY, may_send_voice_key

MAX_AUDIO_BYTES = 25 << 20

_DEFAULT_MODELS = {
    "groq": "whisper-large-v3-turbo",
    "openai": "gpt-transcribe",
    "mistral": "voxtral-mini-transcribe-latest",
}
#: Servers that copy OpenAI's API go on answering to the name of its first model.
_FIRST_MODEL = "whisper-1"
#: Models that their vendors shut down in 2027. hermes-agent wrote some of these names into every config.yaml.
_RETIRED = {
    ("api.openai.com", "whisper-1"): _DEFAULT_MODELS["openai"],
    ("api.openai.com", "gpt-4o-transcribe"): _DEFAULT_MODELS["openai"],
    ("api.openai.com", "gpt-4o-mini-transcribe"): _DEFAULT_MODELS["openai"],
    ("api.mistral.ai", "voxtral-mini-latest"): _DEFAULT_MODELS["mistral"],
}


class _Transcript(Struct):
    text: str


class Transcriber(Protocol):
    """Turns recordings into text."""

    name: str
    #: It takes this machine's memory and processors.
    is_local: bool

    async def transcribe(self, path: Path) -> str:
        """Return the words that are spoken in the file. Raises `ModelError`."""


class ServiceTranscriber:
    """Turns recordings into text at one endpoint."""

    is_local = False

    def __init__(self, endpoint: Endpoint, http: ClientSession, language: str = "") -> None:
        self._transport = Transport(endpoint, http, "audio/transcriptions")
        self.name = _RETIRED.get((str(self._transport.host), endpoint.name), endpoint.name)
        hint = {"languages": [language]} if "gpt-transcribe" in self.name else {"language": language}
        self._fields = _form_fields({"model": self.name, **(hint if language else {}), **endpoint.extra_body})

    async def transcribe(self, path: Path) -> str:
        audio = await asyncio.to_thread(_read, path)
        # Servers go by the name's ending, and know Telegram's voice notes only as .ogg.
        suffix = ".ogg" if path.suffix.lower() in (".oga", ".opus", "") else path.suffix.lower()

        def form() -> FormData:
            data = FormData(self._fields)
            data.add_field("file", audio, filename=f"audio{suffix}")
            return data

        return (await self._transport.fetch(form, _Transcript)).text.strip()


def build_transcriber(settings: Settings, http: ClientSession) -> Transcriber | None:
    """Return None if `stt` is off, or if it names nothing, no service has a key and Whisper is missing."""
    stt = settings.stt
    if not stt.enabled:
        return None
    # Whoever chose a transcriber on this machine has not agreed to send recordings to a service.
    if stt.is_on_this_machine(settings.providers):
        return _local_transcriber(stt.provider.strip().lower(), settings)
    return _service_transcriber(settings, http) or _local_transcriber("", settings)


def _local_transcriber(name: str, settings: Settings) -> Transcriber | None:
    """Return the transcriber with this name, or for no name the one that is set up."""
    from hermes_gateway.models.speech import local_transcription as local

    if entry := command_named(name, settings.stt.providers):
        return local.CommandTranscriber(f"stt.providers.{name}", entry, settings)
    if command := settings.environment.get(LOCAL_STT_COMMAND, "").strip():
        if name == "local_command" or not local.has_whisper():
            return local.CommandTranscriber(LOCAL_STT_COMMAND, SpeechCommand(command=command), settings)
    elif name == "local_command":
        raise ModelError(f"stt.provider is local_command, so put {LOCAL_STT_COMMAND}=... in .env.")
    return local.WhisperTranscriber(settings) if name or local.has_whisper() else None


def _service_transcriber(settings: Settings, http: ClientSession) -> Transcriber | None:
    resolver = Resolver(settings)
    service: ServiceSettings = settings.stt
    has_voice_key = may_send_voice_key(settings, service.base_url)
    if not (service.provider or service.base_url):
        usable = (
            it
            for it in _DEFAULT_MODELS
            if resolver.directory.key_of(it) or (it == "openai" and has_voice_key)
        )
        if provider := next(usable, ""):
            service = replace(service, provider=provider)
        elif has_key(settings.stt.openai):
            service = replace(settings.stt.openai, provider="openai")
        else:
            return None
    if service.provider.lower() == "openai" and not service.key_env:
        # hermes-agent sends its key for speech to the server that this variable names.
        if not service.base_url and (url := settings.environment.get("STT_OPENAI_BASE_URL")):
            model = service.model or _FIRST_MODEL
            service = replace(service, base_url=url, key_env="OPENAI_API_KEY", model=model)
        if has_voice_key:
            service = replace(service, key_env=VOICE_KEY)
    model = service.model or _DEFAULT_MODELS.get(service.provider.lower(), _FIRST_MODEL)
    endpoint = resolver.service(replace(service, model=model), "stt")
    return ServiceTranscriber(endpoint, http, settings.stt.language)


def _form_fields(fields: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the fields of a form. A list becomes one `name[]` for each item, as OpenAI's client sends it."""
    pairs = [
        (f"{name}[]" if isinstance(value, list) else name, item)
        for name, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    return [
        (name, it if isinstance(it, str) else encode(it).decode()) for name, it in pairs if it is not None
    ]


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_AUDIO_BYTES:
            raise ModelError(f"The recording is over {MAX_AUDIO_BYTES >> 20} MiB. Send a shorter one.")
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"The recording cannot be read ({error.strerror}). Send it again.") from None
