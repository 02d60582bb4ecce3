"""What the outbox and a live reply both know of the preview of an answer that is being written."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.envelope import SessionKey
from hermes_gateway.store.outbox import Outgoing, Preview


class OpenPreview(Struct, eq=False):
    """A running turn's preview. The live reply records it, and the outbox notes what is sent after it."""

    session_key: SessionKey
    recorded: Preview
    #: The answer must not be edited into the preview, for example because a later message stands below it.
    is_buried: bool = False

    def note_later_message(self, message: Outgoing) -> None:
        is_same_conversation = message.to == self.recorded.to and message.session_key in (
            "",
            self.session_key.text,
        )
        if is_same_conversation and self.recorded.key:
            self.is_buried = True


def deleting_progress_last(messages: Sequence[Outgoing]) -> Sequence[Outgoing]:
    """Move a progress message from the first reply to a last one without text, which only deletes it."""
    first = messages[0] if messages else None
    if not (first and (preview := first.preview) and preview.is_progress and (first.text or first.uploads)):
        return messages
    # A wait that the platform has asked for holds for the reply too.
    wait = replace(preview, key="", message_id="") if preview.not_before else None
    return replace(first, preview=wait), *messages[1:], Outgoing(preview.to, "", preview=preview)
