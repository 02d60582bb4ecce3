"""The path of the home folder."""

from pathlib import Path

from hermes_gateway.config.paths import Home


def get_hermes_home() -> Path:
    return Home.current().root


def display_hermes_home() -> str:
    root = get_hermes_home()
    return f"~/{root.relative_to(Path.home())}" if root.is_relative_to(Path.home()) else str(root)
