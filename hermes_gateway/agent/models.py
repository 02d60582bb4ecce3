"""The model clients in use, rebuilt when the settings change."""

from collections.abc import Callable

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.base import Model, ModelError

NO_MODEL = (
    "No model is configured. Put a key such as OPENROUTER_API_KEY in {env}, "
    "or set model.base_url and model.default in {config}."
)
#: Platforms where nobody could take the offline model for a real one.
_LOCAL = ("fake", "cli")


class ModelClients:
    def __init__(self, settings: LiveSettings, build: Callable[[Settings, str], Model | None]) -> None:
        self._settings = settings
        self._build = build
        self._built_from = settings.now
        self._clients: dict[str, Model | None] = {}

    def check(self, settings: Settings) -> None:
        """Raises `ConfigError` if these settings would leave a real platform without a model."""
        real = [name for name in settings.platforms if name not in _LOCAL]
        if self._build(settings, "") is None and real:
            raise ConfigError(f"{real[0]} is switched on, and needs a model. {_no_model(settings)}")

    def forget(self) -> None:
        self._clients = {}

    def configured(self, name: str = "") -> Model | None:
        if self._built_from is not self._settings.now or len(self._clients) > 32:
            self._built_from, self._clients = self._settings.now, {}
        if name not in self._clients:
            try:
                self._clients[name] = self._build(self._built_from, name)
            except ConfigError as error:
                raise ModelError(str(error)) from None
        return self._clients[name]

    def for_platform(self, platform: str, name: str = "") -> Model:
        if model := self.configured(name):
            return model
        if platform not in _LOCAL:
            raise ModelError(_no_model(self._settings.now))
        from hermes_gateway.models.clients.offline import OfflineModel

        return OfflineModel()


def _no_model(settings: Settings) -> str:
    return NO_MODEL.format(env=settings.home.env, config=settings.home.config)
