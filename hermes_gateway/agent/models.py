"""The model clients in use, rebuilt when the settings change."""

from collections.abc import Callable

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.base import Model, ModelError
from hermes_gateway.models.clients.offline import OfflineModel

NO_MODEL = (
    "No model is configured. Put a key such as OPENROUTER_API_KEY in {env}, "
    "or set model.base_url and model.default in {config}."
)


class ModelClients:
    """Keeps a client for each model name in use, so that what it learns about its server lasts."""

    def __init__(self, settings: LiveSettings, build: Callable[[Settings, str], Model | None]) -> None:
        self._settings = settings
        self._build = build
        self._built_from = settings.now
        self._clients: dict[str, Model | None] = {}

    def check(self, settings: Settings) -> None:
        """Raise `ConfigError` if these settings would leave a real platform without a model."""
        real = [name for name in settings.platforms if not settings.traits_of(name).local]
        if self._build(settings, "") is None and real:
            raise ConfigError(f"{real[0]} is switched on, and needs a model. {_no_model(settings)}")

    def forget(self) -> None:
        """Drop all clients, so that each is built again when it is next needed."""
        self._clients = {}

    def configured(self, name: str = "") -> Model | None:
        """Return the client for `name`, or for the main model. It is None if no model is configured."""
        if self._built_from is not self._settings.now or len(self._clients) > 32:
            self._built_from, self._clients = self._settings.now, {}
        if name not in self._clients:
            try:
                self._clients[name] = self._build(self._built_from, name)
            except ConfigError as error:
                raise ModelError(str(error)) from None
        return self._clients[name]

    def for_platform(self, platform: str, name: str = "") -> Model:
        """Return the client for a turn. With no model configured, a local platform gets the stand-in."""
        if model := self.configured(name):
            return model
        # Only the operator uses a local platform, so nobody can take the stand-in for a real model.
        if not self._settings.now.traits_of(platform).local:
            raise ModelError(_no_model(self._settings.now))
        return OfflineModel()


def _no_model(settings: Settings) -> str:
    return NO_MODEL.format(env=settings.home.env, config=settings.home.config)
