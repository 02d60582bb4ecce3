"""The `text_to_speech` tool. It makes one audio file, which the reply then attaches."""

import asyncio
import os
from typing import Annotated

from msgspec import Meta, Struct

from hermes_gateway.models.base import ModelError
from hermes_gateway.models.speech.audio import FORMATS, format_of, minutes_to_speak
from hermes_gateway.tools import editing, files, speech_files
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.located import Located, find

#: This takes about a quarter of an hour to speak.
MAX_TEXT_BYTES = 15_000
_FORMAT_BY_ENDING = {f".{name}": name for name in FORMATS} | {".opus": "ogg"}


class Call(Struct):
    text: str
    output_path: Annotated[str, Meta(description="Only to keep a file, such as talk.mp3")] = ""


def review(call: Call, context: ToolContext) -> Concern | None:
    if (size := len(call.text.encode())) > MAX_TEXT_BYTES:
        raise ToolError(
            f"The text has {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}. Speak it in parts."
        )
    file = _output_file(call, context)
    return editing.write_concern(file, context) if file else None


async def run(call: Call, context: ToolContext) -> str:
    from hermes_gateway.models.speech.synthesis import choose_speaker

    if not (prose := await asyncio.to_thread(_prose, call.text)):
        raise ToolError("The text has no words to speak. Code blocks and emoji are left out.")
    file = _output_file(call, context)
    wanted = _format_for(call.output_path) if file else "ogg"
    try:
        speaker = choose_speaker(context.settings)
        context.spend_speech(minutes_to_speak(prose))
        audio = await speaker.speak(prose, wanted)
    except ModelError as error:
        raise ToolError(f"Nothing was spoken. {error}") from None
    made = format_of(audio)
    if file is None:
        with files.explained("The audio could not be saved"):
            path = await asyncio.to_thread(speech_files.keep, audio, made, context.settings)
    elif made == wanted:
        await editing.before_change([file], context)
        await asyncio.to_thread(_write, file, audio, context)
        context.changed_files.report(call.output_path)
        path = file.name
    else:
        raise ToolError(
            f"The voice {speaker.name} makes {made}, and converting that to {wanted} needs ffmpeg. "
            f"Let output_path end in .{made}, or leave it out."
        )
    is_voice = made == "ogg"
    tag = f"[[audio_as_voice]]\nMEDIA:{path}" if is_voice else f"MEDIA:{path}"
    return result(
        success=True, file_path=path, media_tag=tag, provider=speaker.name, voice_compatible=is_voice
    )


def _prose(text: str) -> str:
    # The Markdown parser is slow to import.
    from hermes_gateway.markdown.spoken import to_prose

    return to_prose(text)


def _format_for(path: str) -> str:
    return _FORMAT_BY_ENDING.get(os.path.splitext(path)[1].lower(), "")


def _output_file(call: Call, context: ToolContext) -> Located | None:
    if not call.output_path:
        return None
    if not (context.offers("write_file") or context.offers("terminal")):
        raise ToolError("output_path needs the `file` toolset, which is not available here. Leave it out.")
    if not _format_for(call.output_path):
        raise ToolError(f"output_path must end in one of {', '.join(_FORMAT_BY_ENDING)}.")
    return find(call.output_path, context, writing=True)


def _write(file: Located, audio: bytes, context: ToolContext) -> None:
    with editing.EDIT_LOCK, files.explained(file.name):
        files.write_resolved(file.path, audio, editing.mode_to_keep(file, context))


TOOL = define_tool(
    speech_files.TOOL_NAME,
    "Speak a text. Your reply then carries the audio as a voice message. To send it to another chat, put "
    "the result's media_tag in that message.",
    toolset="tts",
    arguments=Call,
    run=run,
    review=review,
    summary="say a text as a voice message",
)
