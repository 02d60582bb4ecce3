"""Adding to an answer the markers of the speech that its turn made, since models often forget them."""

import os

from msgspec.structs import replace

from hermes_gateway.agent.history import NOTED
from hermes_gateway.agent.turn import Turn, is_silent_report
from hermes_gateway.models.base import Message
from hermes_gateway.tools.speech_files import TOOL_NAME, spoken_in


def with_forgotten_speech(turn: Turn, answer: Message) -> Message:
    """Return the answer with a marker for each audio file that neither it nor a later call has used."""
    session, text = turn.session, answer.content or ""
    messages = session.messages[(turn.first_seq or 0) - session.row.next_seq :]
    if NOTED in messages:
        # The turn's start has been summarised, and what stands before the summary is from other turns.
        messages = messages[messages.index(NOTED) :]
    if not (spoken := spoken_in(messages)) or is_silent_report(text):
        return answer
    calls = [call.function for message in messages for call in message.tool_calls]
    arguments = "\n".join(call.arguments for call in calls if call.name != TOOL_NAME)
    tags = [
        each.media_tag
        for each in spoken
        if f"MEDIA:{each.file_path}" not in text and os.path.basename(each.file_path) not in arguments
    ]
    return replace(answer, content="\n\n".join((text, *dict.fromkeys(tags))).lstrip()) if tags else answer
