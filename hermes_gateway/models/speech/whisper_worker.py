"""The child process that transcribes one recording with faster-whisper, and prints the words.

It imports nothing of the gateway's, so that it can run in another Python.
"""

import sys

#: A recording is decoded into memory whole, which takes about 4 MB a minute.
MAX_MINUTES = 30
#: Playlists are not among them, since those would open other files.
_CONTAINERS = "ogg,mp3,wav,flac,mov,matroska,aac,amr,aiff"


def main(recording: str, name: str, language: str) -> None:
    try:
        import av
        from faster_whisper import WhisperModel
    except ModuleNotFoundError:
        sys.exit(f"faster-whisper is not installed for {sys.executable}")
    try:
        with av.open(recording, options={"format_whitelist": _CONTAINERS}) as container:
            if (container.duration or 0) > MAX_MINUTES * 60 * av.time_base:
                sys.exit(f"the recording is longer than {MAX_MINUTES} minutes")
    except av.FFmpegError:
        sys.exit("the recording is damaged, or in an unknown format")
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
