"""Platforms that hermes-agent would serve with these settings, and that would go unserved here."""

from hermes_gateway.config.convert import plain_key
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.spellings import gateway_json

#: Each entry names the variables that together switch the platform on.
_SWITCHES = {
    "api_server": ("API_SERVER_ENABLED", "API_SERVER_KEY"),
    "bluebubbles": ("BLUEBUBBLES_SERVER_URL BLUEBUBBLES_PASSWORD",),
    "email": ("EMAIL_ADDRESS EMAIL_PASSWORD EMAIL_IMAP_HOST",),
    "google_chat": ("GOOGLE_CHAT_SERVICE_ACCOUNT_JSON", "GOOGLE_CHAT_SUBSCRIPTION_NAME"),
    "homeassistant": ("HASS_TOKEN",),
    "irc": ("IRC_SERVER IRC_CHANNEL",),
    "line": ("LINE_CHANNEL_ACCESS_TOKEN LINE_CHANNEL_SECRET",),
    "matrix": ("MATRIX_ACCESS_TOKEN", "MATRIX_PASSWORD"),
    "mattermost": ("MATTERMOST_TOKEN",),
    "msgraph_webhook": ("MSGRAPH_WEBHOOK_ENABLED",),
    "ntfy": ("NTFY_TOPIC",),
    "photon": ("PHOTON_PROJECT_ID PHOTON_PROJECT_SECRET",),
    "qqbot": ("QQ_APP_ID", "QQ_CLIENT_SECRET"),
    "raft": ("RAFT_PROFILE",),
    "relay": ("GATEWAY_RELAY_URL",),
    "signal": ("SIGNAL_HTTP_URL SIGNAL_ACCOUNT",),
    "simplex": ("SIMPLEX_WS_URL",),
    "slack": ("SLACK_BOT_TOKEN",),
    "sms": ("TWILIO_ACCOUNT_SID",),
    "teams": ("TEAMS_CLIENT_ID TEAMS_CLIENT_SECRET",),
    "wecom": ("WECOM_BOT_ID WECOM_SECRET",),
    "wecom_callback": ("WECOM_CALLBACK_CORP_ID WECOM_CALLBACK_CORP_SECRET",),
    "weixin": ("WEIXIN_TOKEN", "WEIXIN_ACCOUNT_ID"),
    "whatsapp": ("WHATSAPP_ENABLED",),
    "whatsapp_cloud": ("WHATSAPP_CLOUD_PHONE_NUMBER_ID WHATSAPP_CLOUD_ACCESS_TOKEN",),
    "yuanbao": ("YUANBAO_APP_ID YUANBAO_APP_SECRET", "YUANBAO_APP_KEY YUANBAO_APP_SECRET"),
}
_OFF = ("", "0", "false", "no", "off")


def missing_platforms(settings: Settings) -> dict[str, str]:
    """Return a text with the cause and the cure for each platform that would go unserved.

    A platform that is switched on under `platforms` is left out: it is judged when its adapter is built.
    """
    found = {}
    for name, block in gateway_json.older_platforms(settings.home.root).items():
        if _enabled(block) and name not in settings.platforms and not _is_switched_off(name, settings):
            cure = "Install a plugin that provides it" if name in _SWITCHES else "Move it to config.yaml"
            found[name] = f"{gateway_json.NAME} switches on {name}, which is not served here. {cure}."
    for name, switches in _SWITCHES.items():
        causes = [f"{each.split()[0]} is set" for each in switches if _are_set(each.split(), settings)]
        if _enabled(settings.raw, name):
            causes.append(f"{name}.enabled is true in config.yaml")
        if causes and name not in settings.platforms and not _is_switched_off(name, settings):
            found[name] = (
                f"{causes[0]}, but {name} is not served here. Install a plugin that provides it, "
                f"or run `hermes config set platforms.{name}.enabled false`."
            )
    return found


def _are_set(variables: list[str], settings: Settings) -> bool:
    return all(settings.environment.get(name, "").strip().lower() not in _OFF for name in variables)


def _is_switched_off(name: str, settings: Settings) -> bool:
    locations = ((name,), ("platforms", name), ("gateway", "platforms", name))
    return any(_enabled(settings.raw, *keys) is False for keys in locations)


def _enabled(value: object, *keys: str) -> bool | None:
    """Return whether the section at `keys` is switched on, or None if it does not say."""
    for key in (*keys, "enabled"):
        if not isinstance(value, dict):
            return value if key == "enabled" and isinstance(value, bool) else None
        value = next((entry for name, entry in value.items() if plain_key(name) == key), None)
    return None if value is None else str(value).strip().lower() not in _OFF
