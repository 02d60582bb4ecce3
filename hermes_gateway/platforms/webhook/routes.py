"""The settings of inbound webhooks: `platforms.webhook.extra` and the `WEBHOOK_*` variables."""

import re
from typing import Annotated, Any

import structlog
from msgspec import Meta, Struct

from hermes_gateway.config.amounts import Count
from hermes_gateway.config.convert import Converter, Keys, is_blank, plain_key
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address

log = structlog.get_logger("hermes.config")

#: As a target in `deliver`, it keeps the reply in the transcript and sends it nowhere.
NO_TARGET = "log"


class WebhookSettings(Struct, frozen=True):
    routes: dict[str, Any]
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] = 8644
    #: This and `rate_limit` hold for the routes that have none of their own.
    secret: str = ""
    rate_limit: Count = 30
    max_body_bytes: Count = 1 << 20


class _Chat(Struct, frozen=True):
    chat_id: str = ""
    thread_id: str = ""


class Route(Struct, frozen=True):
    """One URL that takes deliveries: who may call it, which events it takes, and what becomes of them."""

    secret: str
    #: Deliveries a minute.
    rate_limit: Count
    #: If this is empty, the route takes every event but GitHub's `ping`.
    events: frozenset[str] = frozenset()
    prompt: str = "The webhook sent the event {__event__}, with this payload:\n\n{__raw__}"
    #: The targets of the reply. If there are none, it goes to the first home channel.
    deliver: tuple[str, ...] = ()
    #: hermes-agent's way to name the chat of a bare platform in `deliver`.
    deliver_extra: _Chat = _Chat()
    #: The filled prompt is the message, and no model is asked.
    deliver_only: bool = False
    tools: tuple[str, ...] = ()

    def takes(self, event: str) -> bool:
        return event in self.events if self.events else event != "ping"

    @property
    def targets(self) -> list[str]:
        """The targets in `deliver`. One that names only a platform gets the chat of `deliver_extra`."""
        extra, targets = self.deliver_extra, []
        for target in self.deliver or ("",):
            if target.lower() == NO_TARGET:
                continue
            if target and Address.parse(target).platform == target.strip().lower():
                target = str(Address(target, extra.chat_id, extra.thread_id))
            targets.append(target)
        return targets


def read_route(platform: PlatformSettings, settings: WebhookSettings, name: str) -> Route:
    """Read one route. They are read one by one, so that a `ConfigError` in one stops no other."""

    def subject(keys: Keys) -> str:
        location = platform.locations.get("routes", "config.yaml")
        return f"{location}: {'.'.join(map(str, ('routes', name, *keys)))}"

    warnings: list[str] = []
    converter = Converter(subject, warnings)
    written = converter.mapping(settings.routes[name], ())
    shared = {"secret": settings.secret, "rate_limit": settings.rate_limit}
    own = {plain_key(key): value for key, value in written.items() if not is_blank(value)}
    route: Route = converter.convert(Route, shared | own, ())
    for warning in warnings:
        log.warning(warning)
    if not re.fullmatch(r"[\w.-]+", name):
        raise ConfigError(f"{subject(())} is part of a URL. Name it with letters, digits, - and _ only.")
    if route.secret == "INSECURE_NO_AUTH" or route.secret.startswith("${"):
        raise ConfigError(
            f"{subject(('secret',))} is a placeholder, so anyone could call this route. "
            "Set it, or the variable that it names, to the output of `openssl rand -hex 32`."
        )
    for key in ("filters", "script"):
        if own.get(key):
            raise ConfigError(
                f"{subject((key,))} is not supported, and without it more would get through than you meant. "
                "Remove it, and choose deliveries with `events`."
            )
    if route.deliver_only and not route.targets:
        raise ConfigError(f"{subject(('deliver',))} must name a chat, since deliver_only is set.")
    return route
