"""Converts the untyped `extra` of a platform's settings into its adapter's own struct of options."""

from typing import TypeVar

import structlog
from msgspec import Struct

from hermes_gateway.config.convert import Converter, Keys
from hermes_gateway.config.platforms import PlatformSettings

log = structlog.get_logger("hermes.config")

Options = TypeVar("Options", bound=Struct)


def read_options(settings: PlatformSettings, kind: type[Options]) -> Options:
    """Return the options as `kind`. Raise `ConfigError` for a bad or missing value, and log a near miss."""

    def subject(keys: Keys) -> str:
        if not keys:
            return f"platforms.{settings.name}"
        key = str(keys[0])
        names = f"{settings.name}_{key}".upper() + f" (platforms.{settings.name}.extra.{key})"
        return f"{settings.locations.get(key, '.env')}: {names}"

    warnings: list[str] = []
    options: Options = Converter(subject, warnings).convert(kind, settings.extra, ())
    for warning in warnings:
        log.warning(warning)
    return options
