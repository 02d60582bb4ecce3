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
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.resolve import Resolver
from hermes_gateway.models.transport import Transport

MAX_AUDIO_BYTES = 25 << 20

_DEFAULT_MODELS = {
    "groq": "whisper-large-v3-turbo",
    "openai": "gpt-transcribe",
    "mistral": "voxtral-mini-transcribe-latest",
}
#: Models that their vendors shut down in 2027. hermes-agent wrote their names into every config.yaml.
_RETIRED = {
    ("api.openai.com", "whisper-1"): _DEFAULT_MODELS["openai"],
    ("api.mistral.ai", "voxtral-mini-latest"): _DEFAULT_MODELS["mistral"],
}


class _Transcript(Struct):
    text: str


class Transcriber:
    def __init__(self, endpoint: Endpoint, http: ClientSession, language: str = "") -> None:
        self._transport = Transport(endpoint, http, "audio/transcriptions")
        self.name = _RETIRED.get((str(self._transport.host), endpoint.name), endpoint.name)
        hint = {"languages": [language]} if "gpt-transcribe" in self.name else {"language": language}
        self._fields = _form_fields({"model": self.name, **(hint if language else {}), **endpoint.extra_body})

    async def transcribe(self, path: Path) -> str:
        """Raises `ModelError`."""
        audio = await asyncio.to_thread(_read, path)
        # Servers go by the name's ending, and know Telegram's voice notes only as .ogg.
        suffix = ".ogg" if path.suffix.lower() in (".oga", ".opus", "") else path.suffix.lower()

        def form() -> FormData:
            data = FormData(self._fields)
            data.add_field("file", audio, filename=f"audio{suffix}")
            return data

        return (await self._transport.fetch(form, _Transcript)).text.strip()


def build_transcriber(settings: Settings, http: ClientSession) -> Transcriber | None:
    """None when `stt` is off, or names no server and no provider that transcribes has a key."""
    stt, resolver = settings.stt, Resolver(settings)
    if not stt.enabled:
        return None
    if not (stt.provider or stt.base_url):
        stt = replace(stt, provider=next(filter(resolver.key_of, _DEFAULT_MODELS), ""))
        if not stt.provider:
            return None
    # Servers that copy OpenAI's API go on answering to the name of its first model.
    stt = replace(stt, model=stt.model or _DEFAULT_MODELS.get(stt.provider.lower(), "whisper-1"))
    voice_key = "VOICE_TOOLS_OPENAI_KEY"
    if (
        stt.provider.lower() == "openai"
        and not (stt.base_url or stt.key_env)
        and settings.environment.get(voice_key)
    ):
        stt = replace(stt, key_env=voice_key)
    return Transcriber(resolver.service(stt, "stt"), http, stt.language)


def _form_fields(fields: dict[str, Any]) -> list[tuple[str, str]]:
    """A list becomes one `name[]` for each item, as OpenAI's client sends it."""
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
