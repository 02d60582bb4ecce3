"""Telegram's own settings."""

import re
from typing import Annotated

from msgspec import Meta, Struct
from yarl import URL

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.options import read_options
from hermes_gateway.config.platforms import PlatformSettings


class Options(Struct, frozen=True):
    #: The token follows directly.
    base_url: str = "https://api.telegram.org/bot"
    #: By default, `base_url` with `/file` before its `/bot`.
    base_file_url: str = ""
    proxy: str = ""
    poll_timeout: Annotated[int, Meta(ge=1, le=50)] = 30
    #: To make a preview Telegram fetches the link, so a misled model could leak a chat with no click.
    disable_link_previews: bool = True
    command_menu: bool = True
    webhook_url: str = ""
    webhook_host: str = "127.0.0.1"
    webhook_port: Annotated[int, Meta(ge=1, le=65535)] = 8443
    webhook_secret: str = ""


_HOST = r"([^\s/]*@)?([\w.-]+|\[[\da-f:]+\])"
_HTTP_URL = rf"https?://{_HOST}(:\d+)?"
_FORMS = {
    "base_url": (rf"{_HTTP_URL}/\S*", "a URL such as https://api.telegram.org/bot"),
    "base_file_url": (rf"({_HTTP_URL}/\S*)?", "a URL such as https://api.telegram.org/file/bot"),
    "proxy": (rf"({_HTTP_URL}|(?-i:socks(4|5h?))://{_HOST}:\d+)?/?", "a URL such as socks5://127.0.0.1:1080"),
    "webhook_url": (rf"({_HTTP_URL}(/\S*)?)?", "a URL such as https://bot.example.org/telegram"),
    "webhook_secret": (r"[\w-]{0,256}", "at most 256 letters, digits, _ and -"),
}


def checked_options(settings: PlatformSettings) -> Options:
    if not re.fullmatch(r"\d+:[\w-]+", settings.token, re.ASCII):
        raise ConfigError(
            "TELEGRAM_BOT_TOKEN is not a bot token. "
            "Put the whole one from @BotFather in .env: digits, a colon, then letters and digits."
        )
    options = read_options(settings, Options)
    for key, (form, wanted) in _FORMS.items():
        if not _has_form(getattr(options, key), form):
            raise ConfigError(f"{settings.locations.get(key, 'telegram')}: {key} must be {wanted}.")
    return options


def _has_form(value: str, form: str) -> bool:
    try:
        URL(value)  # It knows which ports and addresses exist.
    except ValueError:
        return False
    return bool(re.fullmatch(form, value, re.ASCII | re.IGNORECASE))
