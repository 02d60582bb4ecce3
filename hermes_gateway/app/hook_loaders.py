"""Wiring of the loaders of hook folders, shell hooks and outbound webhooks."""

import aiohttp

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.extensions.loaders.folders import find_hook_folders
from hermes_gateway.extensions.loaders.sources import Sources
from hermes_gateway.extensions.sender import Sender
from hermes_gateway.hooks.extension import Candidate, Extension

#: What an isolated hook's process runs. structlog is imported first, without its heavy optional libraries.
ISOLATED_HOOK_PROGRAM = (
    "from hermes_gateway.service.logs.lean_imports import import_structlog; import_structlog(); "
    "from hermes_gateway.compat.isolated_hook import main; main()"
)


class HookLoaders:
    """Gives each loader what its hooks need, and imports the optional ones when a home first uses them."""

    def __init__(self, settings: LiveSettings, http: aiohttp.ClientSession, messenger: Sender) -> None:
        self._settings = settings
        self._http = http
        self._messenger = messenger

    def find_configured(self, settings: Settings) -> list[Candidate]:
        if not settings.hooks:
            return []
        # With shell hooks, webhooks and their durable feeds, this is a feature that most homes never use.
        from hermes_gateway.extensions.loaders.configured import find_configured_hooks

        return find_configured_hooks(settings, self._http)

    def find_folders(self, settings: Settings) -> list[Candidate]:
        return find_hook_folders(settings, self._load_isolated)

    async def _load_isolated(
        self, declared: Extension, sources: Sources, memory_mb: int, timeout: float
    ) -> Extension:
        # Isolation is optional too, and brings in pickle.
        from hermes_gateway.extensions.runtime.isolation import Supervisor
        from hermes_gateway.extensions.runtime.isolation_process import ProcessSetup

        setup = ProcessSetup(ISOLATED_HOOK_PROGRAM, memory_mb, self._messenger)
        return await Supervisor(declared, sources, self._settings, setup, timeout).start()
