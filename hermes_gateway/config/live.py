"""The settings in force, for parts that must follow a reload."""

from hermes_gateway.config.secrets import Secrets
from hermes_gateway.config.settings import Settings
from hermes_gateway.outside_json import fix_surrogates


class LiveSettings:
    """Holds the current settings. Read `now` at each use, since a reload replaces it."""

    def __init__(self, settings: Settings) -> None:
        self.now = settings
        self.secrets = Secrets(settings)

    def replace(self, settings: Settings) -> None:
        self.now = settings
        self.secrets.update(settings)

    def shown(self, text: str) -> str:
        """Return text from a tool, a model or a hook with secrets masked and lone surrogates replaced."""
        return self.secrets.mask(fix_surrogates(text))
