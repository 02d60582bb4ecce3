"""Speech to text on this machine: with faster-whisper, or with a command of the operator's."""

import asyncio
import importlib.util
import os
import sys
from pathlib import Path

from hermes_gateway.config.settings import Settings
from hermes_gateway.config.speech import SpeechCommand
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.speech import programs
from hermes_gateway.models.speech.audio import format_of
from hermes_gateway.models.speech.conversion import converted

MAX_TRANSCRIPT_BYTES = 1 << 20
NO_WHISPER = (
    "stt.provider is local, but faster-whisper is not installed. "
    f"To get it, {programs.how_to_install('whisper')}. "
    "Or, to send recordings to a service, run `hermes config set stt.provider groq`, or `openai`."
)


def has_whisper() -> bool:
    return importlib.util.find_spec("faster_whisper") is not None


def _language(settings: Settings) -> str:
    """Return the code that the settings give, or an empty string if the language is to be detected."""
    stt = settings.stt
    written = stt.local.language or stt.language or settings.environment.get("HERMES_LOCAL_STT_LANGUAGE", "")
    code = written.strip().lower().replace("_", "-").partition("-")[0]
    return "" if code == "auto" else code


class WhisperTranscriber:
    """Starts a process for each recording, so that the model takes no memory between voice notes."""

    is_local = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.name = settings.stt.local.model

    async def transcribe(self, path: Path) -> str:
        settings, local = self._settings, self._settings.stt.local
        if not has_whisper():
            raise ModelError(NO_WHISPER)
        worker, model = "hermes_gateway.models.speech.whisper_worker", os.path.expanduser(local.model)
        argv = (sys.executable, "-P", "-X", "utf8", "-m", worker, str(path), model, _language(settings))
        cure = "Its settings are under stt.local in config.yaml."
        hub = {name: value for name, value in settings.environment.items() if name.startswith("HF_")}
        words = await programs.run_program(
            "faster-whisper", argv, settings, local.timeout, cure=cure, variables=hub
        )
        return words.strip()


class CommandTranscriber:
    """Runs a command, which writes the words to a `.txt` file in a given folder, or prints them."""

    is_local = True

    def __init__(self, name: str, entry: SpeechCommand, settings: Settings) -> None:
        #: Where the command is set.
        self.name = name
        self._entry = entry
        self._settings = settings

    async def transcribe(self, path: Path) -> str:
        entry, settings = self._entry, self._settings
        with programs.private_folder() as folder:
            audio = await converted(await asyncio.to_thread(path.read_bytes), "wav", settings)
            recording, output = folder / f"recording.{format_of(audio) or 'ogg'}", folder / "output"
            await asyncio.to_thread(recording.write_bytes, audio)
            output.mkdir()
            values = {
                "input_path": recording,
                "output_dir": output,
                "output_path": output / "transcript.txt",
                "format": "txt",
                "model": entry.model or settings.stt.local.model,
                "language": entry.language or _language(settings) or "en",
            }
            printed = await programs.run_command(self.name, entry, values, settings)
            if (written := min(output.glob("*.txt"), default=None)) is None:
                return printed.strip()
            with written.open("rb") as file:
                return file.read(MAX_TRANSCRIPT_BYTES).decode("utf-8-sig", errors="replace").strip()
