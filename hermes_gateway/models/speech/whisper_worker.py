"""The child process that transcribes one recording with faster-whisper, and prints the words."""

import sys

import av
import numpy
from faster_whisper import WhisperModel

#: A recording is decoded into memory whole, which takes about 4 MB a minute.
MAX_MINUTES = 30
_SAMPLES_PER_SECOND = 16_000
#: Playlists are not among them, since those would open other files.
_CONTAINERS = "ogg,mp3,wav,flac,mov,matroska,aac,amr,aiff"


def _decoded(recording: str) -> bytearray:
    """Return 16-bit samples. They are counted, since a file may state no length or a wrong one."""
    samples, resampler = bytearray(), av.AudioResampler("s16", "mono", _SAMPLES_PER_SECOND)
    try:
        with av.open(recording, options={"format_whitelist": _CONTAINERS}) as container:
            for frame in container.decode(audio=0):
                for resampled in resampler.resample(frame):
                    samples += resampled.to_ndarray().tobytes()
                if len(samples) > MAX_MINUTES * 60 * _SAMPLES_PER_SECOND * 2:
                    sys.exit(f"the recording is longer than {MAX_MINUTES} minutes")
    except (av.FFmpegError, IndexError, ValueError):
        # What came before the damage is still worth hearing.
        if not samples:
            sys.exit("the recording is damaged, or in an unknown format")
    return samples


def main(recording: str, name: str, language: str) -> None:
    audio = numpy.frombuffer(_decoded(recording), numpy.int16) / numpy.float32(1 << 15)
    try:
        # Otherwise each voice note would wait for the model hub.
        model = WhisperModel(name, device="cpu", compute_type="int8", local_files_only=True)
    except (OSError, RuntimeError):
        model = WhisperModel(name, device="cpu", compute_type="int8")
    # Without the filter, Whisper makes up words for silence.
    segments, _ = model.transcribe(audio, language=language or None, vad_filter=True)
    print("".join(segment.text for segment in segments))


if __name__ == "__main__":
    main(*sys.argv[1:])
