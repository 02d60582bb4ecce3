"""Speech to text, through an OpenAI-compatible `audio/transcriptions` endpoint."""

import asyncio
from pathlib import Path
from typing import Any

from aiohttp import ClientSession, FormData
from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from hermes_gateway.config.settings import Settings
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.clients.transport import Transport
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.resolve import Resolver

MAX_AUDIO_BYTES = 25 << 20

_DEFAULT_MODELS = {
    "groq": "whisper-large-v3-turbo",
    "openai": "gpt-transcribe",
    "mistral": "voxtral-mini-transcribe-latest",
}
#: Models that their vendors shut down in 2027. hermes-agent wrote some of these names into every config.yaml.
_RETIRED = {
    ("api.openai.com", "whisper-1"): _DEFAULT_MODELS["openai"],
    ("api.openai.com", "gpt-4o-transcribe"): _DEFAULT_MODELS["openai"],
    ("api.openai.com", "gpt-4o-mini-transcribe"): _DEFAULT_MODELS["openai"],
    ("api.mistral.ai", "voxtral-mini-latest"): _DEFAULT_MODELS["mistral"],
}
#: hermes-agent's variable for an OpenAI key that is meant for speech only.
_VOICE_KEY = "VOICE_TOOLS_OPENAI_KEY"


class _Transcript(Struct):
    text: str


class Transcriber:
    """Turns recordings into text at one endpoint."""

    def __init__(self, endpoint: Endpoint, http: ClientSession, language: str = "") -> None:
        self._transport = Transport(endpoint, http, "audio/transcriptions")
        self.name = _RETIRED.get((str(self._transport.host), endpoint.name), endpoint.name)
        hint = {"languages": [language]} if "gpt-transcribe" in self.name else {"language": language}
        self._fields = _form_fields({"model": self.name, **(hint if language else {}), **endpoint.extra_body})

    async def transcribe(self, path: Path) -> str:
        """Return the words that are spoken in the file. Raises `ModelError`."""
        audio = await asyncio.to_thread(_read, path)
        # Servers go by the name's ending, and know Telegram's voice notes only as .ogg.
        suffix = ".ogg" if path.suffix.lower() in (".oga", ".opus", "") else path.suffix.lower()

        def form() -> FormData:
            data = FormData(self._fields)
            data.add_field("file", audio, filename=f"audio{suffix}")
            return data

        return (await self._transport.fetch(form, _Transcript)).text.strip()


def build_transcriber(settings: Settings, http: ClientSession) -> Transcriber | None:
    """Return None if `stt` is off, or if it names no server and no provider of speech has a key."""
    stt, resolver = settings.stt, Resolver(settings)
    # Whoever chose hermes-agent's own transcriber has not agreed to send recordings to a service.
    is_local = stt.provider in ("local", "local_command") and stt.provider not in settings.providers
    if not stt.enabled or is_local:
        return None
    # With a URL in any of these settings, the key and the requests would not be for the same server.
    entry_url = any(it.base_url for name, it in settings.providers.items() if name.lower() == "openai")
    is_elsewhere = stt.base_url or entry_url or settings.environment.get("STT_OPENAI_BASE_URL")
    has_voice_key = settings.environment.get(_VOICE_KEY) and not is_elsewhere
    if not (stt.provider or stt.base_url):
        usable = (
            it
            for it in _DEFAULT_MODELS
            if resolver.directory.key_of(it) or (it == "openai" and has_voice_key)
        )
        stt = replace(stt, provider=next(usable, ""))
        if not stt.provider:
            return None
    if stt.provider.lower() == "openai" and has_voice_key and not stt.key_env:
        stt = replace(stt, key_env=_VOICE_KEY)
    # Servers that copy OpenAI's API go on answering to the name of its first model.
    stt = replace(stt, model=stt.model or _DEFAULT_MODELS.get(stt.provider.lower(), "whisper-1"))
    return Transcriber(resolver.service(stt, "stt"), http, stt.language)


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
