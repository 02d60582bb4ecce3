"""Facts about the chat and the session that an extension is working for."""

from hermes_gateway.hooks.call import cause

_OF_SOURCE = ("platform", "chat_id", "chat_name", "thread_id", "user_id", "user_name")


def get_session_env(name: str, default: str = "") -> str:
    """Return a fact such as `HERMES_SESSION_CHAT_ID` about the event, tool call or command in hand."""
    if not (chain := cause.get()):
        return default
    scope = chain[-1].scope
    facts = {key: getattr(scope.source, key) for key in _OF_SOURCE} if scope.source else {}
    facts |= {"key": scope.session_key.text, "id": scope.session_id}
    return facts.get(name.removeprefix("HERMES_SESSION_").lower()) or default
