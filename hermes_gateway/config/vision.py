"""The `auxiliary.vision` section of config.yaml."""

from msgspec import Struct

from hermes_gateway.config.amounts import Seconds
from hermes_gateway.config.model import FallbackSettings

#: These providers stand for the conversation's own.
_SAME_PROVIDER = ("", "auto", "main")


class VisionSettings(FallbackSettings, frozen=True):
    """The model that looks at images for the tools. With none named, the turn's own model does."""

    timeout: Seconds = 120

    @property
    def names_provider(self) -> bool:
        return self.provider.strip().lower() not in _SAME_PROVIDER

    @property
    def names_model(self) -> bool:
        return bool(self.names_provider or self.model or self.base_url)


class AuxiliarySettings(Struct, frozen=True):
    """The `auxiliary` section: models for side tasks."""

    vision: VisionSettings = VisionSettings()
