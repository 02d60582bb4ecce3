"""Text to speech: choosing the provider that `tts` names, and getting audio in the format that is wanted."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.speech import SpeechCommand, command_named
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.speech import programs, services
from hermes_gateway.models.speech.audio import format_of
from hermes_gateway.models.speech.conversion import converted
from hermes_gateway.models.speech.openai_key import VOICE_KEY

EDGE_TIMEOUT = 180
_HOW_TO_GET_A_VOICE = (
    f"For Edge's free voices, {programs.how_to_install('edge-tts')}. Or set tts.provider in config.yaml to "
    "openai, to elevenlabs, or to a command under tts.providers."
)


class Speaker(NamedTuple):
    """The provider that speaks under one version of the settings."""

    name: str
    settings: Settings
    #: Takes the text and the format that is wanted, which it may ignore.
    make_audio: Callable[[str, str, Settings], Awaitable[bytes]]

    async def speak(self, text: str, wanted: str = "ogg") -> bytes:
        """Return audio, in the format `wanted` if the provider or a converter can. Raises `ModelError`."""
        # Nothing could mask a secret once it is sound.
        text = Secrets(self.settings).mask(text)
        try:
            audio = await self.make_audio(text, wanted, self.settings)
        except ConfigError as error:
            raise ModelError(str(error)) from None
        if not format_of(audio):
            raise ModelError(
                f"What the voice {self.name} made is not Ogg, MP3, WAV, FLAC or M4A audio.",
                cure="Check its settings under `tts` in config.yaml.",
            )
        return await converted(audio, wanted, self.settings)


def choose_speaker(settings: Settings) -> Speaker:
    """Raises `ModelError` if no provider is set up, or the one that is named is unknown or not installed."""
    name = settings.tts.provider.strip().lower() or _first_set_up(settings)
    if entry := command_named(name, settings.tts.providers):
        return Speaker(name, settings, partial(_speak_with_command, f"tts.providers.{name}", entry))
    if name == "openai":
        return Speaker(name, settings, services.speak_with_openai)
    if name == "elevenlabs":
        return Speaker(name, settings, services.speak_with_elevenlabs)
    if name == "edge" and (program := programs.find_program("edge-tts", settings)):
        return Speaker(name, settings, partial(_speak_with_edge, program))
    causes = {"": "No voice is set up.", "edge": "tts.provider is edge, but edge-tts is not installed."}
    raise ModelError(causes.get(name, f"The tts.provider {name} is not supported."), cure=_HOW_TO_GET_A_VOICE)


def _first_set_up(settings: Settings) -> str:
    """Return the provider for a home that names none. What was set up for speech alone comes first."""
    tts, variable = settings.tts, settings.environment.get
    candidates = (
        *((name.lower(), True) for name in tts.providers),
        ("openai", tts.openai.base_url or tts.openai.api_key),
        ("edge", programs.find_program("edge-tts", settings)),
        ("elevenlabs", tts.elevenlabs.api_key or variable(services.ELEVENLABS_KEY)),
        ("openai", variable(VOICE_KEY) or variable("OPENAI_API_KEY")),
    )
    return next((name for name, is_set_up in candidates if is_set_up), "")


async def _speak_with_command(
    config_key: str, entry: SpeechCommand, text: str, wanted: str, settings: Settings
) -> bytes:
    ending = re.sub(r"\W", "", entry.output_format.lower())
    with programs.private_folder() as folder:
        words, audio = folder / "text.txt", folder / f"speech.{ending}"
        words.write_bytes(text.encode())
        values = {
            "input_path": words,
            "text_path": words,
            "output_path": audio,
            "format": ending,
            "voice": entry.voice,
            "model": entry.model,
            "speed": f"{entry.speed or settings.tts.speed:g}",
        }
        await programs.run_command(config_key, entry, values, settings, stdin=text.encode())
        return await asyncio.to_thread(programs.read_audio, audio, f"The command of {config_key}")


async def _speak_with_edge(program: str, text: str, wanted: str, settings: Settings) -> bytes:
    """edge-tts is under the LGPL, so it is run as a program, and never imported."""
    edge = settings.tts.edge
    rate = round(((edge.speed or settings.tts.speed) - 1) * 100)
    with programs.private_folder() as folder:
        words, audio = folder / "text.txt", folder / "speech.mp3"
        words.write_bytes(text.encode())
        argv = (program, f"--file={words}", f"--voice={edge.voice}", f"--rate={rate:+d}%")
        cure = "Check the network, and that tts.edge.voice speaks this language: `edge-tts --list-voices`."
        await programs.run_program(
            "edge-tts", (*argv, f"--write-media={audio}"), settings, EDGE_TIMEOUT, cure=cure
        )
        return await asyncio.to_thread(programs.read_audio, audio, "edge-tts")
