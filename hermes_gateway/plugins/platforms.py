"""`ctx.register_platform`: checking what a plugin's platform needs, and building its adapter."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import structlog

from hermes_gateway.compat.host_api import host
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.extensions.loaders import load_errors
from hermes_gateway.extensions.runtime.loop_thread import LoopThread
from hermes_gateway.extensions.signatures import keywords_of
from hermes_gateway.hooks.extension import DEFAULT_TIMEOUT
from hermes_gateway.platforms import registry
from hermes_gateway.platforms.base import BasePlatformAdapter, Host
from hermes_gateway.plugins.bridge import PluginAdapter, ThreadHost
from hermes_gateway.plugins.plugin import Plugin

log = structlog.get_logger("hermes.platforms")


@dataclass
class PluginPlatform:
    plugin: Plugin
    name: str
    factory: Callable[..., Any]
    check: Callable[[], object] | None
    validate: Callable[[Any], object] | None
    variables: tuple[str, ...]
    install_hint: str
    extra: dict[str, Any]

    def point_out_problems(self) -> None:
        core, gateway, name = self.plugin.core, host().gateway, self.name
        variable = f"{name}_allowed_users".upper().replace("-", "_")
        if name in (*registry.ADAPTERS, "webhook"):
            self.plugin.report(f"the platform {name} is built in, so this plugin's is not used.")
        elif name not in core.settings.now.platforms:
            self.plugin.report(
                f"its platform is off. Run `hermes config set platforms.{name}.enabled true`, then restart."
            )
        elif gateway and core.extensions.start_late:
            self.plugin.report(f"this version of the platform {name} needs `hermes gateway restart`.")
        if (own := self.extra.get("allowed_users_env")) and own != variable and os.environ.get(own):
            self.plugin.report(f"{own} is not read. Rename it to {variable}.")

    async def build(self, settings: PlatformSettings, gateway: Host) -> BasePlatformAdapter:
        """Raises `ConfigError`, whatever goes wrong, so that the other platforms start."""
        loop_thread, lane_host = LoopThread(self.name), ThreadHost(gateway)
        try:
            async with asyncio.timeout(DEFAULT_TIMEOUT):
                inner, loop = await loop_thread.run(
                    lambda: (self._make(settings, lane_host), asyncio.get_running_loop())
                )
        except Exception as error:
            loop_thread.close()
            if isinstance(error, ConfigError):
                raise
            why = load_errors.explain(self.plugin.extension, error)
            raise ConfigError(f"The plugin {self.plugin.extension.name} could not build it: {why}") from None
        self.plugin.on_release.append(self._ask_for_restart)
        return PluginAdapter(settings, gateway, inner, loop_thread, loop)

    def _make(self, settings: PlatformSettings, gateway: Host) -> BasePlatformAdapter:
        missing = [name for name in self.variables if not os.environ.get(name)]
        lacks = f" {', '.join(missing)} is not set in .env." if missing else ""
        if self.check and not self.check():
            raise ConfigError(f"Its plugin says that it cannot run.{lacks} {self.install_hint}".strip())
        if sum(keywords_of(self.factory)[0].values()) == 2:
            self._validate(settings, lacks)
            adapter: BasePlatformAdapter = self.factory(settings, gateway)
            return adapter
        from hermes_gateway.compat.foreign_adapter import ForeignAdapter, rebase_foreign_classes
        from hermes_gateway.compat.host_api.shapes import PlatformConfig

        self._validate(config := PlatformConfig.of(settings), lacks)
        rebase_foreign_classes()
        return ForeignAdapter(
            settings, gateway, self.factory(config), self.extra.get("max_message_length") or 0
        )

    def _validate(self, config: object, lacks: str) -> None:
        if not (self.validate(config) if self.validate else not lacks):
            raise ConfigError(f"Its plugin does not accept the settings in platforms.{self.name}.{lacks}")

    def _ask_for_restart(self) -> None:
        gateway = host().gateway
        if gateway and gateway.status.ready:
            text = f"The plugin of {self.name} changed, but its adapter runs until `hermes gateway restart`."
            log.warning(text)
            self.plugin.core.faults.report(f"platform:{self.name}", text)
