"""hermes-agent's variable for an OpenAI key that is meant for speech only."""

from hermes_gateway.config.settings import Settings

VOICE_KEY = "VOICE_TOOLS_OPENAI_KEY"


def may_send_voice_key(settings: Settings, base_url: str) -> bool:
    """Return whether the key is set, and requests for the provider `openai` would go to OpenAI itself."""
    entry_url = any(it.base_url for name, it in settings.providers.items() if name.lower() == "openai")
    is_elsewhere = entry_url or base_url.rstrip("/") not in ("", "https://api.openai.com/v1")
    return bool(settings.environment.get(VOICE_KEY)) and not is_elsewhere
