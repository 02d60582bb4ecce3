"""Whose a conversation is, which decides who may search it."""

from hermes_gateway.envelope import SessionKey, Source

#: Here each job or route is on its own.
UNATTENDED = ("cron", "webhook")


def place_of(source: Source, session_key: SessionKey) -> str:
    """A person's in private, a person's in one group, or a whole group's."""
    if source.platform in UNATTENDED:
        return f"{source.platform}:{source.chat_id}"
    if source.chat_type == "dm":
        return "cli" if source.platform == "cli" else f"{source.platform}:{source.user_id}"
    is_personal = source.user_id and session_key.conversation.is_personal(source.user_id)
    return f"{source.lasting_address}@{source.user_id if is_personal else ''}"
