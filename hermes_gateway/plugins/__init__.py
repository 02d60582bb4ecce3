"""The loader of plugins. In a home without any, nothing else of this package is imported."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hermes_gateway.app.core import Core
    from hermes_gateway.config.settings import Settings
    from hermes_gateway.hooks.extension import Candidate
    from hermes_gateway.models.base import Model
    from hermes_gateway.plugins.loader import PluginLoader


class Plugins:
    def __init__(self, core: Core) -> None:
        self._core = core

    def find(self, settings: Settings) -> list[Candidate]:
        return self._loader.find(settings) if may_have_plugins(settings) else []

    def build_model(self, settings: Settings, name: str) -> Model | None:
        """The configured model, with plugins' providers to choose from and their middleware around it."""
        from hermes_gateway.models.factory import build_model

        extensions = self._core.extensions
        model = build_model(settings, self._core.http, name, dict(extensions.provided("model_providers")))
        for wrap in reversed(extensions.provided("model_wrappers")):
            model = model and wrap(model)
        return model

    @functools.cached_property
    def _loader(self) -> PluginLoader:
        from hermes_gateway.plugins.loader import PluginLoader

        return PluginLoader(self._core)


def may_have_plugins(settings: Settings) -> bool:
    in_home = settings.home.plugins.is_dir() and any(settings.home.plugins.iterdir())
    return in_home or names_any_plugin(settings) or settings.is_set("HERMES_ENABLE_PROJECT_PLUGINS")


def names_any_plugin(settings: Settings) -> bool:
    is_built_in = memory_provider(settings).lower() in ("", "sqlite", "redis", "chromadb")
    return bool(settings.plugins.enabled or settings.plugins.entries or not is_built_in)


def memory_provider(settings: Settings) -> str:
    memory = settings.raw.get("memory")
    return str(memory.get("provider") or "").strip() if isinstance(memory, dict) else ""
