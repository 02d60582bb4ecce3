"""Wiring of the plugin loader, which is imported only once a home has a plugin."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hermes_gateway.models.factory import build_model
from hermes_gateway.plugins.presence import may_have_plugins

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.app.core import Core
    from hermes_gateway.config.settings import Settings
    from hermes_gateway.hooks.extension import Candidate
    from hermes_gateway.models.base import Model
    from hermes_gateway.plugins.contributions import PluginContributions
    from hermes_gateway.plugins.loader import PluginLoader


class Plugins:
    """What the other parts call for plugins' sake. Until the first plugin is found, it does nothing."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._loader: PluginLoader | None = None
        self._contributions: PluginContributions | None = None

    def find(self, settings: Settings) -> list[Candidate]:
        """The loader of plugins, for the extension manager."""
        if not may_have_plugins(settings):
            return []
        if self._loader is None:
            self._loader, self._contributions = self._build()
        return self._loader.find(settings)

    def publish(self) -> None:
        """Pass on what plugins provide. It is called whenever the running extensions have changed."""
        if self._contributions:
            self._contributions.publish()

    def prompt_section(self, turn: Turn) -> str:
        return self._contributions.prompt_section(turn) if self._contributions else ""

    def build_model(self, settings: Settings, name: str) -> Model | None:
        """Build the configured model, with plugins' providers to choose from and their middleware on it."""
        provided = self._core.extensions.provided
        model = build_model(settings, self._core.http, name, dict(provided("model_providers")))
        for wrap in reversed(provided("model_wrappers")):
            model = model and wrap(model)
        return model

    def _build(self) -> tuple[PluginLoader, PluginContributions]:
        # A home without plugins is spared the whole plugin API.
        from hermes_gateway.plugins.contributions import PluginContributions
        from hermes_gateway.plugins.loader import PluginLoader

        core = self._core
        contributions = PluginContributions(
            core.extensions.provided, core.tools, lambda: core.skills, core.models.forget
        )
        return PluginLoader(core), contributions
