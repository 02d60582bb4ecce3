"""The built-in platforms, and the two jobs that need all their specs: loading settings, parsing targets."""

import importlib

from hermes_gateway.config.loader import read_settings
from hermes_gateway.config.paths import Home
from hermes_gateway.config.platforms import KnownPlatform
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.traits import Traits
from hermes_gateway.envelope import Address
from hermes_gateway.platforms.spec import PlatformSpec

#: The folders that hold a platform. The first chat service is the one that `hermes setup` suggests, and a
#: message without a target goes to the first that has a home channel.
_FOLDERS = (
    "fake",
    "telegram",
    "discord",
    "feishu",
    "dingtalk",
    "webhook",
)

SPECS: dict[str, PlatformSpec] = {
    name: importlib.import_module(f"{__package__}.{name}.spec").SPEC for name in _FOLDERS
}
#: The platforms on which people talk to the bot. They can be set up and probed, and need an allow-list.
CHAT_SERVICES = {name: spec for name, spec in SPECS.items() if spec.is_chat_service}

#: These start turns too, and so appear as the platform of a `Source`, but have no adapter.
_HEADLESS = (
    KnownPlatform(name="cli", traits=Traits(headless=True, local=True)),
    KnownPlatform(name="cron", traits=Traits(headless=True, unattended=True)),
    KnownPlatform(name="boot", traits=Traits(headless=True)),
    KnownPlatform(name="extension", traits=Traits(headless=True)),
)


def load_settings(home: Home, *, config_text: str | None = None, env_text: str | None = None) -> Settings:
    """Read config.yaml and .env. A text that is given stands in for its file, to try an unsaved edit."""
    return read_settings(home, [*SPECS.values(), *_HEADLESS], config_text=config_text, env_text=env_text)


def parse_target(target: str) -> Address:
    """Parse a target by the rules of the platform that it names. A plugin's platform has the usual rules."""
    address = Address.parse(target)
    spec = SPECS.get(address.platform)
    return Address.parse(target, spec.split_target) if spec else address
