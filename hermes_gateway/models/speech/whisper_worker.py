"""The child process that transcribes one recording with faster-whisper, and prints the words.

It imports nothing of the gateway's, so that it can run in another Python.
"""

import sys

_NOT_INSTALLED = "faster-whisper is not installed for {python}"


def main(recording: str, name: str, language: str) -> None:
    try:
        from faster_whisper import WhisperModel
    except ModuleNotFoundError:
        sys.exit(_NOT_INSTALLED.format(python=sys.executable))
    try:
        # Otherwise each voice note would wait for the model hub.
        model = WhisperModel(name, device="cpu", compute_type="int8", local_files_only=True)
    except (OSError, RuntimeError):
        model = WhisperModel(name, device="cpu", compute_type="int8")
    # Without the filter, Whisper makes up words for silence.
    segments, _ = model.transcribe(recording, language=language or None, vad_filter=True)
    print("".join(segment.text for segment in segments))


if __name__ == "__main__":
    main(*sys.argv[1:])
