"""What every command does before it runs an agent or an extension."""

import click

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.loader import apply_environment
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.logs.lean_imports import import_structlog


def log_level() -> str | None:
    """Return the value of `hermes --log-level`, if it was given."""
    level: str | None = click.get_current_context().find_root().params.get("log_level")
    return level


def prepare(*, level: str | None = None, console: bool = True) -> LiveSettings:
    """Read the settings, put .env into the environment, and start the log."""
    import_structlog()
    # These load structlog and asyncio, which a command's `--help` and usage errors do without.
    import structlog

    from hermes_gateway.service.logs.setup import configure_logging

    home = Home.current()
    home.require_no_pending_restore()
    settings = LiveSettings(load_settings(home))
    apply_environment(settings.now)
    configure_logging(settings.now, settings.secrets, level=level, console=console)
    for warning in settings.now.warnings:
        structlog.get_logger("hermes.config").warning(warning)
    return settings
