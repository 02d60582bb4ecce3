from hermes_gateway.hooks.call import cause

_OF_SOURCE = ("platform", "chat_id", "chat_name", "thread_id", "user_id", "user_name")


def get_session_env(name: str, default: str = "") -> str:
    """About the event, tool call or command that the caller is handling."""
    if not (chain := cause.get()):
        return default
    scope = chain[-1].scope
    facts = {key: getattr(scope.source, key) for key in _OF_SOURCE} if scope.source else {}
    facts |= {"key": scope.session_key.text, "id": scope.session_id}
    return facts.get(name.removeprefix("HERMES_SESSION_").lower()) or default
