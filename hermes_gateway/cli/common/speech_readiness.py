"""What a home's speech settings ask for and this installation lacks."""

from collections.abc import Iterator

from hermes_gateway.chat.outbound.voice_modes import FILE_NAME
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.speech import LOCAL_STT_COMMAND, command_named
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.speech.local_transcription import NO_WHISPER, has_whisper
from hermes_gateway.models.speech.synthesis import choose_speaker


def missing_for_speech(settings: Settings) -> Iterator[str]:
    """Yield a sentence with cause and cure for each direction of speech that is in use and cannot work."""
    stt = settings.stt
    wants_whisper = (
        stt.enabled and stt.provider.lower() == "local" and stt.is_on_this_machine(settings.providers)
    )
    has_command = settings.environment.get(LOCAL_STT_COMMAND) or command_named("local", stt.providers)
    if wants_whisper and not (has_whisper() or has_command):
        yield f"Voice notes are not understood. {NO_WHISPER}"
    # hermes-agent names a voice in every config.yaml, so that alone does not show that one is wanted.
    if settings.voice.auto_tts or (settings.home.root / FILE_NAME).exists():
        try:
            choose_speaker(settings)
        except ModelError as error:
            yield f"Answers cannot be spoken. {error}"
