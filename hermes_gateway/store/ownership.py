"""Says whom a conversation belongs to, which decides who may search it."""

from hermes_gateway.config.traits import TraitsOf
from hermes_gateway.envelope import SessionKey, Source


def conversation_owner(source: Source, session_key: SessionKey, traits_of: TraitsOf) -> str:
    """Name whom a conversation belongs to: a person, a person in one group, a group, a job or a route.

    The result is stored, in the search index and as the scope of memories, so its form must not change.
    """
    traits = traits_of(source.platform)
    if traits.unattended:
        return f"{source.platform}:{source.chat_id}"
    if source.chat_type == "dm":
        return source.platform if traits.operator_only else f"{source.platform}:{source.user_id}"
    is_personal = source.user_id and session_key.conversation.is_personal_to(source)
    return f"{source.lasting_address}@{source.user_id if is_personal else ''}"


def has_owner(session_key: SessionKey, traits_of: TraitsOf) -> bool:
    """Whether a session is somebody's conversation. An agent that a hook ran for a person is not."""
    traits = traits_of(session_key.headless_platform)
    return session_key.is_chat or traits.operator_only or traits.scheduled
