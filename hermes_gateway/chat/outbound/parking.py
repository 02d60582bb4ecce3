"""What a chat is told when one of its messages is given up, or *parked*."""

from hermes_gateway.chat.outbound import outgoing_files
from hermes_gateway.chat.outbound.rendering import RestNotSaved
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.errors import TextRefused
from hermes_gateway.store.outbox import Item

UNSAVED_NOTICE = "I could not send a long message, since I cannot write a file. `hermes outbox list` has it."
REVIEW_NOTICE = "The platform's content review refused my message. `hermes outbox list` says why."


def notice_for(item: Item, error: Exception, reason: str, home: Home) -> str:
    """Return the notice, or an empty string where it would most likely fail as the message did."""
    unsent = (item.parts or ())[item.sent :]
    if unsent and (upload := unsent[0].upload):
        text = f"I could not send `{upload.name}`: {reason}"
        if upload.path == outgoing_files.rest_path(home, item.id):
            text += f"\n\n{outgoing_files.where_the_rest_is(item.id)}"
        return text
    if isinstance(error, RestNotSaved):
        return UNSAVED_NOTICE
    return REVIEW_NOTICE if isinstance(error, TextRefused) and item.body.origin != "notice" else ""
