"""Converting audio with ffmpeg or opusenc, if one of them is installed."""

import asyncio

import structlog

from hermes_gateway.config.settings import Settings
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.speech.audio import format_of
from hermes_gateway.models.speech.programs import find_program, private_folder, read_audio, run_program

log = structlog.get_logger("hermes.models")

TIMEOUT = 120
_FFMPEG_OPTIONS = {
    "ogg": ("-c:a", "libopus", "-b:a", "32k", "-ac", "1"),
    # whisper.cpp takes no other kind of WAV.
    "wav": ("-ar", "16000", "-ac", "1"),
}


async def converted(audio: bytes, wanted: str, settings: Settings) -> bytes:
    """Return the audio in the format `wanted`, or as it is if nothing on this machine can convert it."""
    if (present := format_of(audio)) in ("", wanted):
        return audio
    try:
        with private_folder() as folder:
            source, target = folder / f"in.{present}", folder / f"out.{wanted}"
            if not (argv := _converter(str(source), present, str(target), wanted, settings)):
                return audio
            await asyncio.to_thread(source.write_bytes, audio)
            await run_program(argv[0], argv, settings, TIMEOUT)
            return await asyncio.to_thread(read_audio, target, argv[0])
    except ModelError as error:
        log.warning(f"Audio stays in its own format: {error}")
        return audio


def _converter(source: str, present: str, target: str, wanted: str, settings: Settings) -> tuple[str, ...]:
    if wanted == "ogg" and present in ("wav", "flac") and (opusenc := find_program("opusenc", settings)):
        return (opusenc, "--quiet", "--downmix-mono", "--bitrate", "32", source, target)
    if ffmpeg := find_program("ffmpeg", settings):
        # Left to guess, ffmpeg could take the file for a playlist, and open whatever that names.
        reading = ("-protocol_whitelist", "file", "-f", "ogg" if present == "oga" else present, "-i", source)
        return (ffmpeg, "-nostdin", "-v", "error", *reading, "-vn", *_FFMPEG_OPTIONS.get(wanted, ()), target)
    return ()
