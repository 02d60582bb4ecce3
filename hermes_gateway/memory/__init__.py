"""What the agent remembers between conversations: notes in files, and an archive that a provider holds."""

from pathlib import Path

from hermes_gateway.config.settings import Settings


def provider_name(settings: Settings) -> str:
    return settings.memory.provider_name


def sqlite_path(settings: Settings) -> Path:
    return settings.memory.sqlite.file(settings.home.root)
