"""The text that the model gets for a person's message."""

from hermes_gateway.agent.turn import Steering
from hermes_gateway.chat.sessions.manager import is_shared
from hermes_gateway.envelope import Inbound, Relayed, SessionKey, block_quote


def as_the_model_reads_it(message: Inbound, key: SessionKey) -> str:
    """Add the speaker, a quote and notes. The sender's words come first, for hooks that see an excerpt."""
    source, text = message.source, message.text
    if is_shared(source, key):
        text = f"[{source.user_name or source.user_id}] {text}"
    if message.edited:
        text += "\n\n[This is the user's edit of an earlier message, and replaces it.]"
    if quote := message.quoted_text.strip():
        author = f" from {message.quoted_author}" if message.quoted_author else ""
        text += f"\n\n[In reply to this message{author}:]\n{block_quote(quote)}"
    if message.unread:
        text += f"\n\n[This could not be read, and the user was told: {', '.join(message.unread)}.]"
    return text


def written_by_sender(message: Inbound) -> str:
    """Return the words that are surely the sender's. Some platforms put a quoted message after `>`."""
    lines = [] if message.source.is_bot else message.own_words.split("\n")
    return "\n".join(line for line in lines if not line.startswith(">"))


def relayed_by_sender(message: Inbound) -> tuple[Relayed, ...]:
    return () if message.source.is_bot else message.relayed


def as_steering(message: Inbound, key: SessionKey) -> Steering:
    return Steering(
        as_the_model_reads_it(message, key), written_by_sender(message), relayed_by_sender(message)
    )
