"""Feishu's own settings: `FEISHU_<NAME>` in .env, or `platforms.feishu.extra.<name>` in config.yaml."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.options import read_options
from hermes_gateway.config.platforms import PlatformSettings

_DOMAINS = {"feishu": "https://open.feishu.cn", "lark": "https://open.larksuite.com"}


class Options(Struct, frozen=True):
    """The app's credentials, its server, and the way in which its events arrive."""

    app_id: str
    app_secret: str
    domain: Literal["feishu", "lark"] = "feishu"
    base_url: str = ""
    connection_mode: Literal["websocket", "webhook"] = "websocket"
    webhook_host: str = "127.0.0.1"
    webhook_port: Annotated[int, Meta(ge=1, le=65535)] = 8765
    webhook_path: str = "/feishu/webhook"
    encrypt_key: str = ""
    verification_token: str = ""

    @property
    def api_url(self) -> str:
        return self.base_url.rstrip("/") or _DOMAINS[self.domain]


def read(settings: PlatformSettings) -> Options:
    options = read_options(settings, Options)
    if options.connection_mode == "webhook" and not (options.encrypt_key or options.verification_token):
        raise ConfigError(
            f"{settings.locations.get('connection_mode', 'FEISHU_CONNECTION_MODE')}: "
            "in webhook mode anyone who reaches the port could write as any user. "
            "Set FEISHU_ENCRYPT_KEY or FEISHU_VERIFICATION_TOKEN "
            "to the value under Events & Callbacks in the developer console."
        )
    return options
