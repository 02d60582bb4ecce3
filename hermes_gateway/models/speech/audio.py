"""Telling audio formats apart, and measuring Ogg Opus, which is the format of voice messages."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

#: The formats, each named by its usual file ending. `ogg` is Ogg with Opus in it.
FORMATS = ("ogg", "mp3", "wav", "flac", "m4a")
ENDINGS = (*(f".{name}" for name in FORMATS), ".opus", ".oga")

#: The signature, the position in samples, and the number of segments.
_PAGE = struct.Struct("<4s2xq12xB")
_SAMPLES_PER_SECOND = 48_000
_MOST_POINTS = 256
_TEXT_BYTES_PER_MINUTE = 1000
#: This is 128 kbit/s, as in a usual MP3.
_AUDIO_BYTES_PER_MINUTE = 960_000


class Recording(NamedTuple):
    """What a platform wants to know about a voice message."""

    seconds: float
    #: One byte for each stretch of time, for the picture that Discord draws.
    waveform: bytes


def format_of(audio: bytes) -> str:
    """Return one of `FORMATS`, `oga` for Ogg with another codec, or an empty string for anything else."""
    if audio.startswith(b"OggS"):
        return "ogg" if audio[28:36] == b"OpusHead" else "oga"
    if audio.startswith(b"RIFF") and audio[8:12] == b"WAVE":
        return "wav"
    if audio.startswith(b"fLaC"):
        return "flac"
    if audio[4:8] == b"ftyp":
        return "m4a"
    starts_with_frame = len(audio) > 1 and audio[0] == 0xFF and audio[1] & 0xE6 == 0xE2
    return "mp3" if audio.startswith(b"ID3") or starts_with_frame else ""


def measure(audio: bytes) -> Recording | None:
    """Return the length and the waveform of Ogg Opus, or None for anything else and for no sound at all."""
    if format_of(audio) != "ogg":
        return None
    samples, sizes = 0, bytearray()
    for position, segments in _pages(audio):
        samples = max(samples, position)
        if position > 0:
            sizes += segments
    # The encoder's first samples are not played.
    samples -= int.from_bytes(audio[38:40], "little")
    if samples <= 0 or not any(sizes):
        return None
    seconds = samples / _SAMPLES_PER_SECOND
    return Recording(seconds, _waveform(sizes, min(_MOST_POINTS, len(sizes), int(seconds * 10) or 1)))


def minutes_to_speak(text: str) -> float:
    return len(text.encode(errors="replace")) / _TEXT_BYTES_PER_MINUTE


def minutes_of(audio: bytes) -> float:
    """Return a recording's length, or what its size suggests if it states none or too little."""
    recording = measure(audio)
    return max(recording.seconds / 60 if recording else 0, len(audio) / _AUDIO_BYTES_PER_MINUTE)


def _pages(audio: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each page's position in samples and the sizes of its segments, up to the first damage."""
    at = 0
    while at + _PAGE.size <= len(audio):
        signature, position, count = _PAGE.unpack_from(audio, at)
        if signature != b"OggS":
            return
        at += _PAGE.size
        segments = audio[at : at + count]
        at += count + sum(segments)
        yield position, segments


def _waveform(sizes: bytearray, points: int) -> bytes:
    """Opus spends few bytes on a pause, so the sizes of its packets outline the speech with no decoding."""
    stretches = (sizes[at * len(sizes) // points : (at + 1) * len(sizes) // points] for at in range(points))
    levels = [sum(stretch) / len(stretch) for stretch in stretches]
    highest = max(levels)
    return bytes(round(255 * (level / highest) ** 2) for level in levels)
