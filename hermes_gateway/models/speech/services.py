"""The services that speak: any with OpenAI's `audio/speech`, and ElevenLabs."""

from functools import partial
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from hermes_gateway.config.settings import Settings
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.clients.transport import Transport
from hermes_gateway.models.directory import has_key
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.resolve import Resolver
from hermes_gateway.models.speech.openai_key import VOICE_KEY, may_send_voice_key
from hermes_gateway.models.speech.pieces import split_for_speech
from hermes_gateway.models.speech.programs import MAX_AUDIO_BYTES
from hermes_gateway.system import net

ELEVENLABS_KEY = "ELEVENLABS_API_KEY"
#: OpenAI takes 4,096 characters in a request, and each model of ElevenLabs at least as many.
REQUEST_BYTES = 4000
IDLE_TIMEOUT = 90


async def speak_with_openai(text: str, wanted: str, settings: Settings) -> bytes:
    voice = replace(settings.tts.openai, provider="openai")
    if not has_key(voice) and may_send_voice_key(settings, voice.base_url):
        voice = replace(voice, key_env=VOICE_KEY)
    endpoint, pieces = Resolver(settings).service(voice, "tts.openai"), split_for_speech(text, REQUEST_BYTES)
    speed = voice.speed or settings.tts.speed
    options = {
        "model": endpoint.name,
        "voice": voice.voice,
        "response_format": "opus" if _may_be_opus(wanted, pieces) else "mp3",
        "speed": None if speed == 1 else min(max(speed, 0.25), 4),
    }
    bodies = [options | {"input": piece} for piece in pieces]
    return await _post_all(endpoint, "audio/speech", "authorization", bodies, "tts.openai")


async def speak_with_elevenlabs(text: str, wanted: str, settings: Settings) -> bytes:
    voice = settings.tts.elevenlabs
    voice = voice if has_key(voice) else replace(voice, key_env=ELEVENLABS_KEY)
    endpoint = Resolver(settings).service(replace(voice, model=voice.model_id), "tts.elevenlabs")
    pieces = split_for_speech(text, REQUEST_BYTES)
    output_format = "opus_48000_64" if _may_be_opus(wanted, pieces) else "mp3_44100_128"
    url = f"{endpoint.base_url.removesuffix('/v1')}/v1?output_format={output_format}"
    bodies = [{"text": piece, "model_id": voice.model_id} for piece in pieces]
    path = f"text-to-speech/{quote(voice.voice_id.strip(), safe='')}"
    return await _post_all(replace(endpoint, base_url=url), path, "xi-api-key", bodies, "tts.elevenlabs")


def _may_be_opus(wanted: str, pieces: list[str]) -> bool:
    """Only MP3 files can be joined end to end. Most players stop after the first of several Ogg files."""
    return wanted == "ogg" and len(pieces) == 1


async def _post_all(
    endpoint: Endpoint, path: str, key_header: str, bodies: list[dict[str, Any]], config_key: str
) -> bytes:
    audio = b""
    async with net.open_session() as http:
        transport = Transport(replace(endpoint, idle_timeout=IDLE_TIMEOUT), http, path, key_header=key_header)
        read = partial(transport.read_body, limit=MAX_AUDIO_BYTES)
        try:
            for body in bodies:
                audio += await transport.retrying(partial(transport.post, transport.encode(body), read))
        except ModelError as error:
            # The usual cures name the settings of the chat model.
            cure = f"Check the key, its credit, and the settings under {config_key} in config.yaml."
            raise ModelError(error.cause, cure=cure) from None
    return audio
